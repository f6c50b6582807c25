"""The files and folders that one process has used, each stamped as it was the first time."""

import os
import stat
import time

from overhand_core.reuse.dependencies import (
    LARGEST_HASHED,
    Access,
    FileStamp,
    identity_of,
    stamp_of,
    status_of,
)

MOST_FILES = 20_000
_SYSTEM = (b"/proc/", b"/sys/", b"/dev/", b"/run/")
_IN_MEMORY = (b"/dev/shm/", b"/run/secrets/", b"/run/media/")
_TICK_SECONDS = 0.02  # Within one tick of the system's clock, a second write leaves no trace.


class FileTracker:
    def __init__(self) -> None:
        # Each stamp, with the identity that its file had when it was taken.
        self.used: dict[tuple[bytes, Access], tuple[FileStamp, object]] = {}
        self.ignored: set[bytes] = set()  # with all that is inside them
        self.doubt = ""  # why these may not be all that matters
        self._written: set[bytes] = set()
        self._made: set[bytes] = set()
        self._read_back: set[bytes] = set()  # of those that were made
        self._only_suspected: set[tuple[bytes, Access]] = set()  # of those that count as used
        self._ever_suspected: set[bytes] = set()

    def note(self, path: bytes, access: Access) -> None:
        key = path, access
        self._only_suspected.discard(key)
        if key in self.used or self.doubt or self._is_ignored(path):
            return
        if access is Access.STAT and path in self._written:
            return
        if _is_within(path, self._made):
            self._read_back.add(path)
            return
        if len(self.used) >= MOST_FILES:
            self.doubt = f"it looked at over {MOST_FILES:,} files"
            return
        status = status_of(path)
        if status and access is Access.READ and stat.S_ISFIFO(status.st_mode):
            self.doubt = f"it read from the pipe {os.fsdecode(path)}"
        if status and status.st_size > LARGEST_HASHED:
            age = time.time() - status.st_ctime
            if 0 <= age < _TICK_SECONDS:
                time.sleep(_TICK_SECONDS)
        self.used[key] = FileStamp(path, access, stamp_of(path, access)), identity_of(status)

    def note_writing(self, path: bytes) -> None:
        """To ask whether a log or a marker exists, before writing it, does not count."""
        if self._is_ignored(path):
            return
        folder = os.path.dirname(path)
        self._written |= {path, folder}
        outputs = {(path, Access.READ), (folder, Access.READ), (folder, Access.LIST)}
        for key in (path, Access.STAT), *(self._only_suspected & outputs):
            self.used.pop(key, None)

    def note_making(self, path: bytes) -> None:
        """If the job reads what it has made, as it may a download, that counts as it is left."""
        if (path, Access.STAT) in self.used:
            self._read_back.add(path)
        self.note_writing(path)
        if not self._is_ignored(path):
            self._made.add(path)

    def suspect(self, path: bytes) -> None:
        """A library may read this file, or any in this folder, unless the job writes it."""
        if path in self._ever_suspected or self.doubt or self._is_ignored(path):
            return
        self._ever_suspected.add(path)
        access = Access.LIST if os.path.isdir(path) else Access.READ
        if path not in self._written and (path, access) not in self.used:
            self.note(path, access)
            self._only_suspected.add((path, access))
        if access is Access.LIST and os.access(path, os.R_OK):
            for name in set(os.listdir(path)) - {b"__pycache__"}:
                self.suspect(os.path.join(path, name))

    def stamps(self) -> list[FileStamp]:
        """At the end of a task. A file that has changed since it was used gives `doubt`."""
        stamps = []
        for file, first_identity in self.used.values():
            stamps.append(file)
            if identity_of(status_of(file.path)) == first_identity:
                continue
            was_read = file.access is Access.READ and os.path.isfile(file.path)
            if was_read or stamp_of(file.path, file.access) != file.stamp:
                self.doubt = f"{os.fsdecode(file.path)} changed while it ran"
        self._read_back = set(filter(os.path.isfile, self._read_back))
        for path in sorted(self._read_back):
            stamps.append(FileStamp(path, Access.READ, stamp_of(path, Access.READ)))
        return stamps

    def _is_ignored(self, path: bytes) -> bool:
        if path.startswith(_SYSTEM) and not path.startswith(_IN_MEMORY):
            return True
        return _is_within(path, self.ignored)


def _is_within(path: bytes, others: set[bytes]) -> bool:
    while path and path not in others:
        path = path.rpartition(b"/")[0]
    return bool(path)
