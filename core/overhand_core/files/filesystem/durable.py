"""Making what is on disk outlive a power cut.

A file's contents and its name are separate: the first is synced with the file, and the second with
its folder. So sync a file, rename it, sync the folder, and only then delete what it replaces.
"""

import contextlib
import errno
import io
import os
import sys
import threading
from collections.abc import Iterable
from pathlib import Path
from typing import Any

_AHEAD_BYTES = 4 << 20
_MOST_THREADS = 16
# Some file systems cannot sync a folder, and a folder may be writable without being readable.
_CANNOT_BE_SYNCED = (errno.EINVAL, errno.ENOTSUP, errno.EBADF, errno.EACCES)


def sync(paths: Iterable[str | Path]) -> None:
    """Sync files and folders side by side, which lets the disk serve many with one flush."""
    distinct = list(dict.fromkeys(paths))
    waiting = iter(distinct)
    errors = []

    def work() -> None:
        for path in waiting:
            try:
                _sync(path)
            except OSError as error:
                if error.errno not in _CANNOT_BE_SYNCED:
                    errors.append(OSError(error.errno, error.strerror, str(path)))

    # An executor would refuse to work for a thread that outlives the program's main one.
    count = min(len(distinct) // 4, _MOST_THREADS)
    threads = [threading.Thread(target=work, daemon=True) for _ in range(count)]
    for thread in threads:
        thread.start()
    work()
    for thread in threads:
        thread.join()
    if errors:
        raise errors[0]


class WrittenAhead(io.FileIO):
    """A new file that goes to the disk as it grows, so that syncing it has little to wait for."""

    def __init__(self, path: str) -> None:
        super().__init__(path, "wb")
        self._sent = 0

    def write(self, data: Any) -> int:
        size = super().write(data)
        end = self.tell()
        if end - self._sent >= _AHEAD_BYTES and sys.platform == "linux":
            # On pages that are not yet written, this advice only starts the writing.
            with contextlib.suppress(OSError):
                os.posix_fadvise(self.fileno(), self._sent, 0, os.POSIX_FADV_DONTNEED)
            self._sent = end
        return size


def _sync(path: str | Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
