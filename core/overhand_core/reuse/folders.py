"""A private folder, on disk or on S3, in which a file has its name only once it is whole."""

import contextlib
import functools
import os
import secrets
from collections.abc import Iterator
from typing import BinaryIO

from overhand_core.errors import Error
from overhand_core.files import filesystem
from overhand_core.files.filesystem import durable

STORAGE_ERRORS = (OSError, Error)  # all that a disk, S3 or a damaged file can raise
INCOMING = "incoming"

# Files on disk that are written, and wait to be synced and named: each one's name, by its path.
Drafts = dict[str, str]


class PrivateFolder:
    """A *name* is a path within the folder."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.is_remote = filesystem.is_remote(path)

    def is_private(self) -> bool:
        """Entries hold pickles, so those that another user could have written are never read."""
        if self.is_remote:
            return True
        status = os.stat(self.path)
        return status.st_uid == os.getuid() and not status.st_mode & 0o022

    def open(self, name: str) -> BinaryIO:
        return filesystem.open_read(f"{self.path}/{name}")

    @contextlib.contextmanager
    def drafting(self, name: str, drafts: Drafts) -> Iterator[BinaryIO]:
        """If the block ends without an error, the file joins `drafts`, which are for `seal`."""
        if self.is_remote:
            with filesystem.open_write(f"{self.path}/{name}") as file:
                yield file
            return
        _make_folder(self.path)
        if not self.is_private():
            raise PermissionError(f"{self.path} is not the user's alone")
        _make_folder(f"{self.path}/{INCOMING}")
        path = f"{self.path}/{INCOMING}/{secrets.token_hex(8)}"
        try:
            with open(path, "xb", opener=functools.partial(os.open, mode=0o600)) as file:
                yield file
        except BaseException:
            filesystem.remove(path)
            raise
        drafts[path] = name

    def seal(self, drafts: Drafts) -> None:
        """Sync the drafts and give them their names. If that fails, they are dropped."""
        try:
            durable.sync(drafts)
            for path, name in drafts.items():
                _move(path, f"{self.path}/{name}")
        except OSError:
            for path in drafts:
                self.remove(os.path.relpath(path, self.path))

    def touch(self, name: str) -> None:
        if not self.is_remote:
            with contextlib.suppress(OSError):
                os.utime(f"{self.path}/{name}")

    def remove(self, name: str) -> None:
        """A file or a folder, and the folder above it if that is then empty."""
        path = f"{self.path}/{name}"
        with contextlib.suppress(*STORAGE_ERRORS):
            filesystem.remove(path)
            if not self.is_remote and name.count("/") > 1:
                os.rmdir(os.path.dirname(path))


def _move(path: str, target: str) -> None:
    """The second try is for when a sweep removes the new folder, which is empty, meanwhile."""
    for _ in range(2):
        with contextlib.suppress(FileNotFoundError):
            _make_folder(os.path.dirname(target))
            os.replace(path, target)
            return


def _make_folder(path: str) -> None:
    """Unlike `os.makedirs`, this makes the folders above private too."""
    if not os.path.isdir(path):
        _make_folder(os.path.dirname(path))
        with contextlib.suppress(FileExistsError):
            os.mkdir(path, 0o700)
