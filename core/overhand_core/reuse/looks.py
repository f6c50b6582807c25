"""The files and folders that one process has looked at, each as it was the first time."""

import os
import stat
import time
from collections.abc import Iterable

from .seen import LARGEST_HASHED, How, Look, identity, stamp_of

MOST_LOOKS = 20_000
_SYSTEM = (b"/proc/", b"/sys/", b"/dev/", b"/run/")
_IN_MEMORY = (b"/dev/shm/", b"/run/secrets/", b"/run/media/")
_TICK_SECONDS = 0.02  # Within one tick of the system's clock, a second write leaves no trace.


class Looks:
    def __init__(self) -> None:
        self._looks: dict[tuple[bytes, How], tuple[Look, object]] = {}
        self._ignored: set[bytes] = set()
        self._written: set[bytes] = set()
        self._made: set[bytes] = set()
        self._read_back: set[bytes] = set()  # of those
        self._suspected: set[tuple[bytes, How]] = set()  # the looks that nobody has seen made
        self._met: set[bytes] = set()  # by `suspect`
        self.doubt = ""  # why these may not be all that matters

    def __len__(self) -> int:
        return len(self._looks)

    def ignore(self, paths: Iterable[bytes]) -> None:
        """With all that is inside them."""
        self._ignored.update(paths)

    def note_writing(self, path: bytes) -> None:
        """To ask whether a log or a marker exists, before writing it, does not count."""
        if self._is_ignored(path):
            return
        self._written.add(path)
        self._looks.pop((path, How.ASKED_AFTER), None)
        folder = os.path.dirname(path)
        self._written.add(folder)
        for key in self._suspected & {(path, How.READ), (folder, How.READ), (folder, How.LISTED)}:
            self._looks.pop(key, None)

    def note_making(self, path: bytes) -> None:
        """If the job reads what it has made, as it may a download, that counts as it is left."""
        if (path, How.ASKED_AFTER) in self._looks:
            self._read_back.add(path)
        self.note_writing(path)
        if not self._is_ignored(path):
            self._made.add(path)

    def note(self, path: bytes, how: How) -> None:
        self._suspected.discard((path, how))
        if (path, how) in self._looks or self.doubt or self._is_ignored(path):
            return
        if how is How.ASKED_AFTER and path in self._written:
            return
        if _is_within(path, self._made):
            self._read_back.add(path)
            return
        if len(self._looks) >= MOST_LOOKS:
            self.doubt = f"it looked at over {MOST_LOOKS:,} files"
            return
        status = _status(path)
        if status and how is How.READ and stat.S_ISFIFO(status.st_mode):
            self.doubt = f"it read from the pipe {os.fsdecode(path)}"
        is_new = status and 0 <= time.time() - status.st_ctime < _TICK_SECONDS
        if status and is_new and status.st_size > LARGEST_HASHED:
            time.sleep(_TICK_SECONDS)
        self._looks[path, how] = Look(path, how, stamp_of(path, how)), status and identity(status)

    def suspect(self, path: bytes) -> None:
        """A library may read this file, or any in this folder, unless the job writes it."""
        if path in self._met or self.doubt or self._is_ignored(path):
            return
        self._met.add(path)
        how = How.LISTED if os.path.isdir(path) else How.READ
        if path not in self._written and (path, how) not in self._looks:
            self.note(path, how)
            self._suspected.add((path, how))
        if how is How.LISTED and os.access(path, os.R_OK):
            for name in set(os.listdir(path)) - {b"__pycache__"}:
                self.suspect(os.path.join(path, name))

    def settled(self) -> tuple[Look, ...]:
        """A file that has changed since it was looked at gives `doubt`."""
        for look, first in self._looks.values():
            status = _status(look.path)
            if (status and identity(status)) == first:
                continue
            is_file = look.how is How.READ and status and stat.S_ISREG(status.st_mode)
            if is_file or stamp_of(look.path, look.how) != look.stamp:
                self.doubt = f"{os.fsdecode(look.path)} changed while it ran"
        self._read_back = set(filter(os.path.isfile, self._read_back))
        left = (Look(path, How.READ, stamp_of(path, How.READ)) for path in sorted(self._read_back))
        return (*(look for look, _ in self._looks.values()), *left)

    def _is_ignored(self, path: bytes) -> bool:
        if path.startswith(_SYSTEM) and not path.startswith(_IN_MEMORY):
            return True
        return _is_within(path, self._ignored)


def _is_within(path: bytes, others: set[bytes]) -> bool:
    while path and path not in others:
        path = path.rpartition(b"/")[0]
    return bool(path)


def _status(path: bytes) -> os.stat_result | None:
    try:
        return os.stat(path)
    except OSError:
        return None
