"""Files on disk."""

import contextlib
import glob
import os
import shutil
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from overhand_core.errors import UsageError

from .base import FileInfo, is_hidden, leads_to


def exists(path: str) -> bool:
    return os.path.exists(path)


def open_read(path: str) -> BinaryIO:
    return open(path, "rb")


def open_write(path: str) -> BinaryIO:
    return open(path, "wb")


def describe(path: str) -> FileInfo:
    status = os.stat(path)
    if not stat.S_ISREG(status.st_mode):
        raise UsageError(f"{path} is not a regular file. Save its contents to one first.")
    return FileInfo(path, status.st_size, status.st_mtime_ns, status.st_mtime)


def remove(path: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        if os.path.isdir(path):
            shutil.rmtree(path)
        else:
            os.unlink(path)


def everything_in(folder: str) -> Iterator[FileInfo]:
    for parent, _, names in os.walk(folder):
        for name in names:
            with contextlib.suppress(FileNotFoundError):
                yield describe(os.path.join(parent, name))


def resolve(path: str) -> str:
    return os.path.realpath(path)


def find(pattern: str) -> Iterator[FileInfo]:
    if os.path.lexists(pattern):
        matches = [pattern]
    else:
        fixed, wild = _split_glob(pattern)
        found = glob.glob(wild, root_dir=fixed or None, recursive=True) if wild else []
        matches = [os.path.join(fixed, path) for path in found if not _is_passed_over(path, wild)]
    seen = set()  # `**` matches a folder and also what is in it
    for match in sorted(matches, key=lambda path: path.split(os.sep)):
        for path in _walk(match, ()):
            if path not in seen:
                seen.add(path)
                yield describe(path)


def would_find(pattern: str, folder: str) -> bool:
    fixed, wild = (pattern, "") if os.path.lexists(pattern) else _split_glob(pattern)
    if not Path(folder).is_relative_to(root := resolve(fixed or ".")):
        return False
    return not wild or leads_to(
        Path(wild).parts, Path(folder, "part-r-00000").relative_to(root).parts
    )


def _split_glob(pattern: str) -> tuple[str, str]:
    """The longest leading folder that exists as written, brackets and all, and the rest."""
    fixed = os.path.dirname(pattern)
    while fixed and not os.path.isdir(fixed):
        fixed = os.path.dirname(fixed)
    wild = pattern[len(fixed) :].lstrip(os.sep)
    return fixed, wild if glob.escape(wild) != wild else ""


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
