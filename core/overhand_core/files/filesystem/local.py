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
from operator import attrgetter, itemgetter
from typing import BinaryIO

from overhand_core import limits
from overhand_core.errors import UsageError

from .base import FileInfo, is_hidden, leads_to


class Local:
    """The backend for disks. The functions of `filesystem` describe its methods."""

    def exists(self, path: str) -> bool:
        return os.path.exists(path)

    def open_read(self, path: str) -> BinaryIO:
        return open(path, "rb")

    def open_write(self, path: str) -> BinaryIO:
        return open(path, "wb")

    def describe(self, path: str) -> FileInfo:
        return _info(path, os.stat(path))

    def remove(self, path: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            if os.path.isdir(path):
                shutil.rmtree(path)
            else:
                os.unlink(path)

    def everything_in(self, folder: str) -> Iterator[FileInfo]:
        for parent, _, names in os.walk(folder):
            for name in names:
                with contextlib.suppress(FileNotFoundError):
                    yield self.describe(os.path.join(parent, name))

    def resolve(self, path: str) -> str:
        return os.path.realpath(path)

    def find(self, pattern: str) -> Iterator[FileInfo]:
        fixed, patterns = self.split_glob(pattern)
        if patterns or os.path.lexists(pattern):
            # One more than the limit is enough to refuse them, if they are too many.
            found = itertools.islice(_walk(fixed, patterns), limits.INPUT_FILES + 1)
            yield from sorted(found, key=lambda file: file.path.replace(os.sep, "\0"))

    def split_glob(self, pattern: str) -> tuple[str, list[str]]:
        """The longest leading path that exists as written, and the parts of any glob after it."""
        if os.path.lexists(pattern):
            return pattern, []
        fixed = os.path.dirname(pattern)
        while fixed and not os.path.isdir(fixed):
            fixed = os.path.dirname(fixed)
        wild = pattern[len(fixed) :].lstrip(os.sep)
        return fixed, re.split(f"{os.sep}+", wild) if glob.escape(wild) != wild else []


def entries_in(folder: str, prefix: str = "") -> Iterator[tuple[str, bool]]:
    """Each relative path in a folder, and whether it is a file's. This needs no `stat` for each."""
    with contextlib.suppress(FileNotFoundError, NotADirectoryError):
        for entry in list(os.scandir(folder)):
            yield prefix + entry.name, entry.is_file()
            if entry.is_dir(follow_symlinks=False):
                yield from entries_in(entry.path, f"{prefix}{entry.name}/")


def _info(path: str, status: os.stat_result, is_no_link: bool = False) -> FileInfo:
    if not stat.S_ISREG(status.st_mode):
        raise UsageError(f"{path} is not a regular file. Save its contents to one first.")
    return FileInfo(
        path, status.st_size, status.st_mtime_ns, status.st_mtime, status if is_no_link else None
    )


def _walk(root: str, patterns: list[str]) -> Iterator[FileInfo]:
    """Each file once. Links are followed last, so that a file goes by its own name if it can."""
    waiting = deque([(root, patterns, True)])  # The last says whether it may be a link.
    seen: set[tuple[object, int]] = set()
    while waiting:
        path, patterns, is_link = waiting.popleft()
        status = os.stat(path or os.curdir)
        is_folder = stat.S_ISDIR(status.st_mode)
        # Hard links share an inode, and yet each is a file of its own.
        has_own_inode = status.st_ino and (is_folder or status.st_nlink == 1)
        identity = (status.st_dev, status.st_ino) if has_own_inode else os.path.realpath(path)
        if (identity, len(patterns)) in seen:
            continue
        seen.add((identity, len(patterns)))
        if not is_folder:
            yield _info(path, status, not is_link)
            continue
        steps = list(_steps_from(path, patterns))
        waiting.extendleft(itertools.filterfalse(itemgetter(2), reversed(steps)))
        waiting.extend(filter(itemgetter(2), steps))


def _steps_from(folder: str, patterns: list[str]) -> Iterator[tuple[str, list[str], bool]]:
    """Each path that matches the first pattern, the patterns that remain, and if it is a link."""
    if patterns in ([], ["**"]):
        patterns = ["*"]
    pattern, *rest = patterns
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
        prefix = os.path.join(folder, "")
        for entry in sorted(entries, key=attrgetter("name")):
            name = entry.name
            path = prefix + name
            is_match = not is_hidden(name) if pattern == "*" else leads_to([pattern], [name])
            if is_match and (not rest or os.path.isdir(path)):
                yield path, rest, entry.is_symlink()
