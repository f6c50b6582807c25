"""The one way to a job's input, its output and the cluster's store."""

import contextlib
import fnmatch
import glob
import os
import shutil
import stat
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple

from .errors import UsageError
from .model.spec import InputFile

_MICROSECOND, _SECOND = 10**3, 10**9


class FileInfo(NamedTuple):
    path: str
    size: int
    stamp: int


def open_read(path: str) -> BinaryIO:
    return open(path, "rb")


def open_write(path: str) -> BinaryIO:
    """Never makes a folder, so that a task that outlives its job cannot bring one back."""
    return open(path, "wb")


def join(pieces: Sequence[str], path: str) -> None:
    with open_write(path) as whole:
        for piece in pieces:
            with open_read(piece) as part:
                shutil.copyfileobj(part, whole, 1 << 20)


def make_folder(path: str) -> None:
    os.makedirs(path, exist_ok=True)


def exists(path: str) -> bool:
    return os.path.exists(path)


def describe(path: str) -> FileInfo:
    status = os.stat(path)
    if not stat.S_ISREG(status.st_mode):
        raise UsageError(f"{path} is not a regular file. Save its contents to one first.")
    return FileInfo(path, status.st_size, status.st_mtime_ns)


def is_unchanged(file: InputFile) -> bool:
    now = describe(file.path)
    # A folder shared with a virtual machine may show coarser times than the client saw.
    stamps = (file.stamp - file.stamp % unit for unit in (1, _MICROSECOND, _SECOND))
    return now.size == file.size and (not file.stamp or now.stamp in stamps)


def remove(path: str) -> None:
    """Remove a file or a folder, if it is there."""
    with contextlib.suppress(FileNotFoundError):
        if os.path.isdir(path):
            shutil.rmtree(path)
        else:
            os.unlink(path)


def find(pattern: str) -> Iterator[FileInfo]:
    """The files that a path, folder or glob stands for, by name."""
    if os.path.lexists(pattern):
        matches = [pattern]
    else:
        fixed, wild = split_glob(pattern)
        found = glob.glob(wild, root_dir=fixed or None, recursive=True) if wild else []
        matches = [
            os.path.join(fixed, match) for match in found if not _is_passed_over(match, wild)
        ]
    seen = set()  # `**` matches a folder and also what is in it
    for match in sorted(matches, key=lambda path: path.split(os.sep)):
        for path in _walk(match, ()):
            if path not in seen:
                seen.add(path)
                yield describe(path)


def would_find(pattern: str, folder: str) -> bool:
    """Whether a glob would take in the part files of `folder`, were they there."""
    fixed, wild = split_glob(pattern)
    root = os.path.realpath(fixed or ".")
    if not wild or os.path.lexists(pattern) or not Path(folder).is_relative_to(root):
        return False
    names = Path(folder, "part-r-00000").relative_to(root).parts
    return not any(map(is_hidden, names)) and _leads_to(Path(wild).parts, names)


def _leads_to(patterns: Sequence[str], names: Sequence[str]) -> bool:
    if not patterns or not names:
        return not patterns
    if patterns[0] == "**":
        return _leads_to(patterns[1:], names) or _leads_to(patterns, names[1:])
    return fnmatch.fnmatchcase(names[0], patterns[0]) and _leads_to(patterns[1:], names[1:])


def split_glob(pattern: str) -> tuple[str, str]:
    """The longest leading folder that exists as written, brackets and all, and the rest."""
    fixed = os.path.dirname(pattern)
    while fixed and not os.path.isdir(fixed):
        fixed = os.path.dirname(fixed)
    wild = pattern[len(fixed) :].lstrip(os.sep)
    return fixed, wild if glob.escape(wild) != wild else ""


def is_hidden(name: str) -> bool:
    return name.startswith(("_", "."))


def _is_passed_over(match: str, pattern: str) -> bool:
    spelled_out = pattern.split(os.sep)
    return any(is_hidden(name) and name not in spelled_out for name in match.split(os.sep))


def _walk(path: str, ancestors: tuple[str, ...]) -> Iterator[str]:
    if not os.path.isdir(path):
        yield path
    elif (real := os.path.realpath(path)) not in ancestors:  # A link may lead in a circle.
        for name in sorted(os.listdir(path)):
            if not is_hidden(name):
                yield from _walk(os.path.join(path, name), (*ancestors, real))
