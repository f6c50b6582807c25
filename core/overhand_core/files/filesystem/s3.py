"""Objects on S3, through s3fs. botocore finds the credentials, and they go nowhere else."""

import contextlib
import errno
import functools
import io
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, BinaryIO, cast

from fsspec.asyn import get_loop, sync, sync_wrapper

from overhand_core import retry
from overhand_core.errors import UsageError, needs_extra

from .base import FileInfo
from .remote import Explained, Remote, file_info

with needs_extra("s3", "An s3:// path"):
    import s3fs
    from aiobotocore.session import AioSession
    from botocore.exceptions import ClientError

_COPIES_AT_ONCE = 10
_PART_BYTES = 16 << 20  # An upload has at most 10,000 parts, so one file can be 160 GB.
_DELETING_SECONDS = 10
_TRANSIENT_CODES = ("InternalError", "SlowDown", "ServiceUnavailable", "OperationAborted")
_REFUSALS = {
    "ExpiredToken": "These AWS credentials have expired",
    "InvalidObjectState": "The object is archived, as in Glacier. Restore it first",
    "RequestTimeTooSkewed": "This machine's clock is too far from S3's. Set the time",
}
_SETTINGS_FILES = {"AWS_SHARED_CREDENTIALS_FILE": "credentials", "AWS_CONFIG_FILE": "config"}


class _FileSystem(s3fs.S3FileSystem):  # type: ignore[misc]
    async def _call_s3(self, method: str, *extra: Any, **options: Any) -> Any:
        try:
            return await super()._call_s3(method, *extra, **options)
        except OSError as error:
            if method != "head_object" or _code(error) not in ("400", "403"):
                raise
            # HEAD gives no reason, and says 403 for a missing key if the user may list only part
            # of the bucket. A listing tells which it is.
            bucket, key = options["Bucket"], options["Key"]
            page = await self._call_s3("list_objects_v2", Bucket=bucket, Prefix=key, MaxKeys=1)
            if any(found["Key"] == key for found in page.get("Contents", ())):
                raise
            raise FileNotFoundError from None

    async def _find(self, path: str, **_: Any) -> dict[str, Any]:
        """The listing alone. s3fs would also build a tree of folders, in quadratic time."""
        return {found["name"]: found for found in await self._lsdir(path, delimiter="")}

    call_s3, find = sync_wrapper(_call_s3), sync_wrapper(_find)


def _code(error: BaseException) -> str:
    cause = error.__cause__ or error
    return str(cause.response["Error"].get("Code")) if isinstance(cause, ClientError) else ""


def _settings() -> tuple[object, ...]:
    """All that a connection depends on: the process, AWS's variables, and its files."""
    facts: list[object] = [os.getpid()]
    facts += [(name, os.environ[name]) for name in os.environ if name.startswith("AWS_")]
    for variable, name in _SETTINGS_FILES.items():
        with contextlib.suppress(OSError):
            path = os.path.expanduser(os.environ.get(variable, f"~/.aws/{name}"))
            facts.append(os.stat(path).st_mtime_ns)
    return tuple(facts)


@functools.lru_cache(8)
def _connection(settings: tuple[object, ...]) -> Any:
    session = AioSession()
    retries = {"retries": {"mode": "standard", "max_attempts": 5}}
    return _FileSystem(
        session=session,
        anon=sync(get_loop(), session.get_credentials) is None,  # enough for a public bucket
        fixed_upload_size=True,  # Cloudflare R2 refuses parts of unequal size.
        use_listings_cache=False,
        skip_instance_cache=True,
        config_kwargs={} if "AWS_MAX_ATTEMPTS" in os.environ else retries,
    )


class _Busy(Exception):
    """S3 took a request to delete, and could not do all of it just now."""


class S3(Remote):
    def connect(self, path: str) -> Any:
        if "?versionId=" in path:  # s3fs would cut the name off there.
            raise UsageError(f"A name on S3 cannot have ?versionId= in it: {path}")
        return _connection(_settings())

    def explain(self, error: Exception, system: Any) -> tuple[int, str]:
        if isinstance(error, FileNotFoundError):
            return errno.ENOENT, "No such object or bucket"
        if words := _REFUSALS.get(_code(error)):
            return errno.EACCES, words
        if not isinstance(error, PermissionError):
            return errno.EIO, f"S3 failed ({getattr(error, 'strerror', None) or error})"
        if system and system.anon:
            _connection.cache_clear()  # Whatever gives out credentials may have been away.
            return errno.EACCES, "No AWS credentials were found"
        return errno.EACCES, "S3 refused these AWS credentials"  # Its own text can quote the key.

    def resolve(self, path: str) -> str:
        bucket = path.removeprefix("s3://").partition("/")[0]
        if "@" in bucket or ":" in bucket:
            raise UsageError("An s3:// path cannot hold credentials. Use AWS's variables or files.")
        if not re.fullmatch(r"[\w.-]+", bucket):
            raise UsageError(f"{path} does not start with the name of a bucket.")
        return path.rstrip("/")

    def describe(self, path: str) -> FileInfo:
        """In one request, where s3fs would go on to look for a folder."""
        with self.about(path) as s3:
            bucket, key, _ = s3.split_path(path)
            if not key:
                raise FileNotFoundError
            head = s3.call_s3("head_object", Bucket=bucket, Key=key)
        return file_info(path, head | {"size": head["ContentLength"]})

    @contextlib.contextmanager
    def open_write(self, path: str) -> Iterator[BinaryIO]:
        """The object appears only if the block ends without an error."""
        with self.about(path) as s3:
            file = s3.open(path, "wb", block_size=_PART_BYTES)
        try:
            with io.BufferedWriter(_Upload(file, self, path), 256 << 10) as buffered:
                yield cast(BinaryIO, buffered)
            with self.about(path, s3):
                file.close()
        except BaseException:
            with contextlib.suppress(Exception):
                file.discard()
            file.closed = True
            raise

    def copy_all(self, sources: Mapping[str, str]) -> None:
        """Copy on the server's side, many at a time. `sources` has the source of each target."""

        def copy(target: str) -> None:
            with self.about(target) as s3:
                s3.cp_file(sources[target], target)

        with ThreadPoolExecutor(_COPIES_AT_ONCE) as pool:
            list(pool.map(copy, sources))

    def remove_all(self, paths: Sequence[str]) -> None:
        for start in range(0, len(paths), 1000):
            with self.about(paths[start]) as s3:
                delete = functools.partial(_delete, s3, paths[start : start + 1000])
                retry.persist(delete, lambda error: isinstance(error, _Busy), _DELETING_SECONDS)

    def abort_uploads(self, prefix: str) -> None:
        """Unfinished uploads show in no listing, and are paid for until they are aborted."""
        bucket, _, folder = prefix.removeprefix("s3://").partition("/")
        for asked in (folder, ""):  # MinIO takes only a whole key for a prefix, or none.
            # Those who lack the right to do this must still be able to finish a job.
            with contextlib.suppress(FileNotFoundError, PermissionError), self.about(prefix) as s3:
                while _abort_some(s3, bucket, asked, folder):
                    pass

    def remove(self, path: str) -> None:
        self.abort_uploads(f"{path}/")
        inside = [file.path for file in self.everything_in(path)]
        with contextlib.suppress(FileNotFoundError):
            self.remove_all(inside or [self.describe(path).path])


def _delete(s3: Any, paths: Sequence[str]) -> None:
    """s3fs's own rm() passes over the keys that S3 did not delete."""
    keys = [s3.split_path(path) for path in paths]
    objects = {"Objects": [{"Key": key} for _, key, _ in keys], "Quiet": True}
    answer = s3.call_s3("delete_objects", Bucket=keys[0][0], Delete=objects)
    for failure in answer.get("Errors", ()):
        if failure.get("Code") in _TRANSIENT_CODES:
            raise _Busy(f"{failure['Code']} in deleting {failure.get('Key')}")
        if failure.get("Code") != "NoSuchKey":
            raise s3fs.errors.translate_boto_error(ClientError({"Error": failure}, "DeleteObjects"))


def _abort_some(s3: Any, bucket: str, asked: str, folder: str) -> bool:
    """Abort the uploads in one listing that lie in the folder. Return whether there were any."""
    listed = s3.call_s3("list_multipart_uploads", Bucket=bucket, Prefix=asked).get("Uploads", ())
    ours = [upload for upload in listed if upload["Key"].startswith(folder)]
    for upload in ours:
        s3.call_s3(
            "abort_multipart_upload", Bucket=bucket, Key=upload["Key"], UploadId=upload["UploadId"]
        )
    return bool(ours)


class _Upload(Explained):
    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        with self._explaining():
            return int(self._file.write(data))
