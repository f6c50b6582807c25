"""Reading in place from any file system that fsspec knows."""

import contextlib
import errno
import functools
import io
import itertools
import os
import re
from collections.abc import Iterator
from typing import Any, BinaryIO

import fsspec
from xxhash import xxh3_64_intdigest

from overhand_core.errors import UsageError

from .base import FileInfo, leads_to

_LEAST_READ_AHEAD, _MOST_READ_AHEAD = 64 << 10, 8 << 20
_VERSION_FIELDS = ("ETag", "etag", "mtime", "modify")  # Each file system has a name of its own.


class Remote:
    """A backend that reads through fsspec. `S3` extends it, and can also write."""

    def connect(self, path: str) -> Any:
        scheme = path.partition("://")[0]
        try:
            system, _ = fsspec.url_to_fs(self.resolve(path))
        except ImportError as error:
            package = getattr(error.__cause__, "name", None) or error.name or "a package"
            raise UsageError(f"{scheme}:// needs {package}, which is not installed here.") from None
        system.invalidate_cache()  # A listing from before would be a wrong answer.
        return system

    def explain(self, error: Exception, system: Any) -> tuple[int, str]:
        """An errno, where EIO means that trying again may help, and the words for it."""
        if isinstance(error, FileNotFoundError):
            return errno.ENOENT, "No such file"
        if system:
            system.clear_instance_cache()  # The next try gets a new connection and credentials.
        number = errno.EACCES if isinstance(error, PermissionError) else errno.EIO
        return number, str(error) or type(error).__name__

    @contextlib.contextmanager
    def about(self, path: str, system: Any = None) -> Iterator[Any]:
        """Yield the file system, and turn whatever goes wrong into an OSError for the path."""
        try:
            system = system or self.connect(path)
            yield system
        except (UsageError, MemoryError):
            raise
        except Exception as error:
            raise OSError(*self.explain(error, system), path) from None

    def resolve(self, path: str) -> str:
        scheme, _, rest = path.partition("://")
        if scheme not in fsspec.available_protocols() and scheme not in fsspec.registry:
            raise UsageError(f"{scheme}:// is not supported: fsspec knows no such file system.")
        if "::" in rest:
            raise UsageError(f"A {scheme}:// path cannot be chained to another with ::.")
        if re.match(r"[^/]*:[^/]*@", rest):  # Paths are stored, and shown on the dashboard.
            raise UsageError(f"A {scheme}:// path cannot hold a password. Configure it in fsspec.")
        return f"{scheme}://{rest.rstrip('/')}"

    def describe(self, path: str) -> FileInfo:
        with self.about(path) as system:
            details = system.info(path)
            if details["type"] == "directory":
                raise FileNotFoundError
            return file_info(path, details)

    def exists(self, path: str) -> bool:
        with contextlib.suppress(FileNotFoundError), self.about(path) as system:
            return bool(system.info(path))  # fsspec's own exists() takes any error for a no.
        return False

    def open_read(self, path: str) -> BinaryIO:
        with self.about(path) as system:
            file = system.open(path, "rb", block_size=_LEAST_READ_AHEAD)
            if getattr(file, "details", {}).get("type") == "directory":
                raise FileNotFoundError
        return io.BufferedReader(_Download(file, self, path))

    def everything_in(self, folder: str) -> Iterator[FileInfo]:
        with contextlib.suppress(FileNotFoundError), self.about(folder) as system:
            root = system._strip_protocol(folder).rstrip("/")
            for name, details in system.find(folder, detail=True, on_error="raise").items():
                # Consoles make objects for folders, with a slash at the end.
                if name.startswith(f"{root}/") and not name.endswith("/"):
                    yield file_info(self.resolve(folder) + name.removeprefix(root), details)

    def find(self, pattern: str) -> Iterator[FileInfo]:
        """In an object store, one name can be both a file and a folder."""
        itself = None
        if not pattern.endswith("/"):
            with contextlib.suppress(FileNotFoundError, PermissionError):
                itself = self.describe(self.resolve(pattern))
        if not itself:
            return self._matches(*self.split_glob(pattern))
        with contextlib.suppress(PermissionError):
            if not itself.size and any(self.everything_in(itself.path)):
                return self._matches(itself.path, [])
        return iter([itself])

    def _matches(self, folder: str, patterns: list[str]) -> Iterator[FileInfo]:
        files = sorted(self.everything_in(folder), key=lambda file: file.path.split("/"))
        for file, following in itertools.zip_longest(files, files[1:]):
            has_children = following and following.path.startswith(f"{file.path}/")
            names = file.path[len(folder) + 1 :].split("/")
            # Some tools mark a folder with an empty object of its name.
            if (file.size or not has_children) and leads_to(patterns, names):
                yield file

    def split_glob(self, pattern: str) -> tuple[str, list[str]]:
        """As on disk, a name that exists as written, brackets and all, stands for itself."""
        scheme, _, rest = self.resolve(pattern).partition("://")
        names = rest.split("/")
        for at, name in enumerate(names):
            folder = f"{scheme}://{'/'.join(names[:at])}"
            if re.search(r"[*?[]", name) and not self.exists(f"{folder}/{name}"):
                return folder, names[at:]
        return f"{scheme}://{rest}", []

    def open_write(self, path: str) -> contextlib.AbstractContextManager[BinaryIO]:
        raise _read_only(path)

    def remove(self, path: str) -> None:
        raise _read_only(path)


def _read_only(path: str) -> UsageError:
    return UsageError(f"{path.partition('://')[0]}:// can only be read.")


def file_info(path: str, details: dict[str, Any]) -> FileInfo:
    version = next((str(details[name]) for name in _VERSION_FIELDS if name in details), "")
    stamp = xxh3_64_intdigest(version.strip('"').encode()) >> 2
    modified = details.get("LastModified")
    return FileInfo(path, details["size"], stamp, modified.timestamp() if modified else 0)


class Explained(io.RawIOBase):
    """One of fsspec's files, whose errors become OSErrors that name the path."""

    def __init__(self, file: Any, remote: Remote, path: str) -> None:
        self._file = file
        self._explaining = functools.partial(remote.about, path, getattr(file, "fs", None))

    def tell(self) -> int:
        return int(self._file.tell())


class _Download(Explained):
    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._file.seek(offset, whence)
        return self.tell()

    def readinto(self, buffer: Any) -> int:
        with self._explaining():
            data = self._file.read(len(buffer))
        buffer[: len(data)] = data
        cache = getattr(self._file, "cache", None)
        if cache is not None:
            # A short read fetches little, and a long read takes few requests.
            cache.blocksize = min(cache.blocksize + 2 * len(data), _MOST_READ_AHEAD)
        return len(data)

    def close(self) -> None:
        self._file.close()
        super().close()
