"""Files on disk."""

import contextlib
import glob
import itertools
import os
import re
import shutil
import stat
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from overhand_core import limits
from overhand_core.errors import UsageError

from .base import FileInfo, leads_to


def exists(path: str) -> bool:
    return os.path.exists(path)


def open_read(path: str) -> BinaryIO:
    return open(path, "rb")


def open_write(path: str) -> BinaryIO:
    return open(path, "wb")


def describe(path: str) -> FileInfo:
    return _info(path, os.stat(path))


def _info(path: str, status: os.stat_result) -> FileInfo:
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
    fixed, wild = _split_glob(pattern)
    if wild or os.path.lexists(pattern):
        found = _walk(fixed, tuple(re.split(f"{os.sep}+", wild)) if wild else ())
        enough = itertools.islice(found, limits.INPUT_FILES + 1)  # to refuse, if they are too many
        yield from sorted(enough, key=lambda file: file.path.split(os.sep))


def would_find(pattern: str, path: str) -> bool:
    fixed, wild = _split_glob(pattern)
    root = resolve(fixed or ".")
    if not Path(path).parent.is_relative_to(root):
        return False
    return not wild or leads_to(Path(wild).parts, Path(path).relative_to(root).parts)


def _split_glob(pattern: str) -> tuple[str, str]:
    """The longest leading path that exists as written, brackets and all, and the glob after it."""
    if os.path.lexists(pattern):
        return pattern, ""
    fixed = os.path.dirname(pattern)
    while fixed and not os.path.isdir(fixed):
        fixed = os.path.dirname(fixed)
    wild = pattern[len(fixed) :].lstrip(os.sep)
    return fixed, wild if glob.escape(wild) != wild else ""


def _walk(root: str, patterns: tuple[str, ...]) -> Iterator[FileInfo]:
    """Each file once. Links are followed last, so that a file goes by its own name if it can."""
    waiting = deque([(root, patterns)])
    seen: set[tuple[object, int]] = set()
    while waiting:
        path, patterns = waiting.popleft()
        status = os.stat(path or os.curdir)
        identity = (status.st_dev, status.st_ino) if status.st_ino else resolve(path)
        if (identity, len(patterns)) in seen:
            continue
        seen.add((identity, len(patterns)))
        if not stat.S_ISDIR(status.st_mode):
            yield _info(path, status)
            continue
        steps = list(_steps_from(path, patterns))
        waiting.extendleft((path, rest) for path, rest, is_link in reversed(steps) if not is_link)
        waiting.extend((path, rest) for path, rest, is_link in steps if is_link)


def _steps_from(
    folder: str, patterns: tuple[str, ...]
) -> Iterator[tuple[str, tuple[str, ...], bool]]:
    """Each path that matches the first pattern, the patterns that remain, and if it is a link."""
    if patterns in ((), ("**",)):
        patterns = ("*",)
    pattern, rest = patterns[0], patterns[1:]
    if pattern == "**":
        yield folder, rest, False
        pattern, rest = "*", patterns
    if glob.escape(pattern) == pattern:
        path = os.path.join(folder, pattern)
        is_there = os.path.isdir(path) if rest else os.path.lexists(path)
        if is_there:
            yield path, rest, os.path.islink(path)
        return
    with os.scandir(folder or os.curdir) as entries:
        for entry in sorted(entries, key=lambda entry: entry.name):
            path = os.path.join(folder, entry.name)
            if leads_to([pattern], [entry.name]) and (not rest or os.path.isdir(path)):
                yield path, rest, entry.is_symlink()
