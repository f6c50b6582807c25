"""The record of a job that is running or has failed, which lies beside its entries."""

import contextlib
import os
import sys

import msgspec

from overhand_core.digests import digest_of
from overhand_core.files import filesystem
from overhand_core.plan.graph import Resumed

from .folders import TROUBLE, Draft, PrivateFolder

if sys.platform != "win32":
    import fcntl

JOBS, RECORD = "jobs", "record"


class Record(msgspec.Struct, frozen=True):
    name: str
    started_at: float
    steps: str  # a digest of their outlines and their graph
    files: tuple[tuple[str, str], ...]  # the name and the identity of each input
    reuse: bool
    resumed: tuple[Resumed, ...]  # the job itself, and then those that it took over
    is_running: bool


class Records:
    def __init__(self, folder: PrivateFolder) -> None:
        self._folder = folder
        self._locks: dict[str, int] = {}  # by job

    def write(self, job: str, record: Record) -> None:
        """On disk a running job's is locked, since its process may die and leave it as it is."""
        drafts, encoded = list[Draft](), msgspec.msgpack.encode(record)
        with self._folder.drafting(_name(job), drafts) as file:
            file.write(msgspec.msgpack.encode((encoded, digest_of(encoded))))
        if record.is_running and drafts and sys.platform != "win32":
            self._locks[job] = os.open(drafts[0].path, os.O_RDONLY)
            fcntl.flock(self._locks[job], fcntl.LOCK_SH)
        self._folder.seal(drafts)

    def unlock(self, job: str) -> None:
        if job in self._locks:
            os.close(self._locks.pop(job))

    def read(self, job: str) -> Record | None:
        path = f"{self._folder.path}/{_name(job)}"
        with contextlib.suppress(*TROUBLE, msgspec.DecodeError), filesystem.open_read(path) as file:
            encoded, digest = msgspec.msgpack.decode(file.read(), type=tuple[bytes, str])
            if digest == digest_of(encoded) and self._folder.is_private():
                record = msgspec.msgpack.decode(encoded, type=Record)
                is_running = record.is_running and (self._folder.is_remote or _is_locked(path))
                if record.resumed[0].id == job:
                    return msgspec.structs.replace(record, is_running=is_running)
        return None


def _name(job: str) -> str:
    return f"{JOBS}/{job}/{RECORD}"


def _is_locked(path: str) -> bool:
    if sys.platform != "win32":
        with open(path, "rb") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
    return False
