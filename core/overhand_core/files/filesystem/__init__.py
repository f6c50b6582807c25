"""The one way to a job's input, its output and the cluster's store, wherever they are.

Each function here passes a path to its backend: `local` for disks, `s3` for S3, and `remote` for
any other file system that fsspec knows, which can only be read. A file on the web is downloaded.
"""

import io
import os
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO
from urllib.parse import unquote

from overhand_core.errors import UsageError
from overhand_core.files.descriptions import InputFile

from . import durable
from .base import FileInfo, leads_to, without_secrets
from .local import Local, entries_in

if TYPE_CHECKING:
    from .remote import Remote

__all__ = ["FileInfo", "without_secrets"]

_MICROSECOND, _SECOND = 10**3, 10**9
_LONGEST_NAME = 255
_URL = re.compile(r"([a-zA-Z][\w+.-]*)://")


def _scheme(path: str) -> str:
    url = _URL.match(path)
    return url[1].lower() if url else ""


def is_remote(path: str) -> bool:
    return "://" in path and bool(_scheme(path))


def is_on_the_web(path: str) -> bool:
    """Whether the path is an HTTP URL. Such a file is not read in place: use `download`."""
    return _scheme(path) in ("http", "https")


def path_of(given: str | os.PathLike[str]) -> str:
    """The usual spelling of a user's path: ~ expanded, file:// taken off, and s3a:// as s3://."""
    path = os.path.expanduser(os.fsdecode(given))
    scheme, rest = _scheme(path), path.partition("://")[2]
    if scheme in ("file", "local"):
        return unquote(rest)
    return f"s3://{rest}" if scheme in ("s3", "s3a") else path


def check_writable(path: str) -> None:
    scheme, is_url, _ = path.partition("://")
    if is_url and scheme != "s3":
        raise UsageError(f"Overhand cannot write to {scheme}://. Use a local folder or s3://.")


def _backend(path: str) -> "Local | Remote":
    if not is_remote(path):
        if path.startswith(("s3:/", "http:/", "https:/")):
            raise UsageError(
                f"An {path.partition(':')[0]}:// path has lost a slash. "
                "Give it as a str, and not a Path."
            )
        return Local()
    # These are slow to import, and S3 is an extra.
    if path.startswith("s3://"):
        from .s3 import S3

        return S3()
    from .remote import Remote

    return Remote()


def open_read(path: str) -> BinaryIO:
    return _backend(path).open_read(path)


def open_write(path: str, will_be_synced: bool = False) -> AbstractContextManager[BinaryIO]:
    """Open a new file. Its folder must exist, so a task that outlives its job cannot remake it."""
    if will_be_synced and not is_remote(path):
        return io.BufferedWriter(durable.WrittenAhead(path))
    return _backend(path).open_write(path)


def describe(path: str) -> FileInfo:
    return _backend(path).describe(path)


def exists(path: str) -> bool:
    return _backend(path).exists(path)


def remove(path: str) -> None:
    """Remove a file or a folder, if it is there."""
    _backend(path).remove(path)


def everything_in(folder: str) -> Iterator[FileInfo]:
    """The files in a folder at any depth, hidden ones too."""
    return _backend(folder).everything_in(folder)


def relative_names(folder: str) -> list[str]:
    """The paths of `everything_in` a folder, relative to it."""
    if not is_remote(folder):
        return [name for name, is_file in entries_in(folder) if is_file]
    return [file.path.removeprefix(f"{folder}/") for file in everything_in(folder)]


def find(pattern: str) -> Iterator[FileInfo]:
    """The input files that a path, folder or glob stands for, by name and each once."""
    return _backend(pattern).find(pattern)


def would_find(pattern: str, path: str) -> bool:
    """Whether a file at `path` would lie in this input, or match this glob."""
    if _scheme(pattern) != _scheme(path):
        return False
    fixed, patterns = _backend(pattern).split_glob(pattern)
    inside = path.removeprefix(f"{resolve(fixed).rstrip('/')}/")
    # `find` alone needs a glob's trailing slash, and its "." parts.
    wild = Path(*patterns).parts
    return inside != path and (not wild or leads_to(wild, inside.split("/")))


def resolve(path: str) -> str:
    """The one spelling of a path."""
    return _backend(path).resolve(path)


def join(pieces: Sequence[str], path: str) -> None:
    """Concatenate files into a new one."""
    with open_write(path) as whole:
        for piece in pieces:
            with open_read(piece) as part:
                shutil.copyfileobj(part, whole, 1 << 20)


def download(url: str, folder: Path) -> Path:
    """Copy a remote file into a folder, under its own name."""
    name = unquote(without_secrets(url)) if is_on_the_web(url) else url
    copy = folder / name.rpartition("/")[2][-_LONGEST_NAME:]
    if copy.is_dir():  # The URL ends in a slash, or in dots.
        copy = folder / "index"
    if is_on_the_web(url):
        from . import web

        web.download(url, str(copy))
    else:
        join([url], str(copy))
    return copy


def is_unchanged(file: InputFile) -> bool:
    """Whether a file still has the size and the time that the client saw."""
    now = describe(file.path)
    return _is_as_listed(file, now.size, now.stamp)


def read_if_unchanged(file: InputFile) -> bytes | None:
    """All of a small file on a local disk, with as few calls to the system as can be."""
    descriptor = os.open(file.path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        data, status = os.read(descriptor, file.size + 1), os.fstat(descriptor)
    finally:
        os.close(descriptor)
    is_whole = len(data) == status.st_size
    return data if is_whole and _is_as_listed(file, status.st_size, status.st_mtime_ns) else None


def _is_as_listed(file: InputFile, size: int, stamp: int) -> bool:
    # A folder shared with a virtual machine may show coarser times than the client saw.
    coarser = (file.stamp - file.stamp % unit for unit in (_MICROSECOND, _SECOND))
    return size == file.size and (file.stamp in (0, stamp) or stamp in coarser)
