"""A private folder, on disk or on S3, in which a file has its name only once it is whole."""

import contextlib
import functools
import os
import secrets
from collections.abc import Iterator, Sequence
from typing import BinaryIO, NamedTuple

from overhand_core.errors import Error
from overhand_core.files import filesystem
from overhand_core.files.filesystem import FileInfo, durable

TROUBLE = (OSError, Error)  # all that a disk, S3 or a damaged file can raise
INCOMING = "incoming"


class Draft(NamedTuple):
    """A file on disk that is written, and waits to be synced and named."""

    path: str
    name: str


class PrivateFolder:
    def __init__(self, path: str) -> None:
        self.path, self.is_remote = path, filesystem.is_remote(path)

    def is_private(self) -> bool:
        """Entries hold pickles, so those that another user could have written are never read."""
        if self.is_remote or os.name != "posix":
            return True
        try:
            status = os.stat(self.path)
        except OSError:
            return False
        return status.st_uid == os.getuid() and not status.st_mode & 0o022

    def files_in(self, name: str) -> list[FileInfo]:
        with contextlib.suppress(*TROUBLE):
            if self.is_private():
                return list(filesystem.everything_in(f"{self.path}/{name}".rstrip("/")))
        return []

    def name_of(self, file: FileInfo) -> str:
        return file.path[len(self.path) + 1 :].replace(os.sep, "/")

    @contextlib.contextmanager
    def drafting(self, name: str, drafts: list[Draft]) -> Iterator[BinaryIO]:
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
        drafts.append(Draft(path, name))

    def seal(self, drafts: Sequence[Draft]) -> None:
        try:
            durable.sync(draft.path for draft in drafts)
            for draft in drafts:
                self._name(draft)
        except OSError:
            for draft in drafts:
                filesystem.remove(draft.path)
            raise

    def _name(self, draft: Draft) -> None:
        target = f"{self.path}/{draft.name}"
        for is_last in (False, True):  # A sweep may take the folder, which is empty, meanwhile.
            with contextlib.suppress(*[FileNotFoundError] * (not is_last)):
                _make_folder(os.path.dirname(target))
                os.replace(draft.path, target)
                return

    def touch(self, name: str) -> None:
        if not self.is_remote:
            with contextlib.suppress(OSError):
                os.utime(f"{self.path}/{name}")

    def remove(self, name: str) -> None:
        """A file or a folder, and the folder above it if that is then empty."""
        with contextlib.suppress(*TROUBLE):
            filesystem.remove(path := f"{self.path}/{name}")
            if not self.is_remote and name.count("/") > 1:
                os.rmdir(os.path.dirname(path))


def _make_folder(path: str) -> None:
    """Unlike `os.makedirs`, it makes those above it private too."""
    if not os.path.isdir(path):
        _make_folder(os.path.dirname(path))
        with contextlib.suppress(FileExistsError):
            os.mkdir(path, 0o700)
