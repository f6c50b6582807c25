"""The folder of kept work: the names in it, its bounds, and what goes first.

    v1/tasks/SLOT/ENTRY     work that any job may reuse
    v1/jobs/JOB/SLOT/ENTRY  work that is only for resuming that job
    v1/jobs/JOB/record
    v1/incoming/            files that are being written

Any number of processes may use it at once, with no lock: a file has its name only once it is whole
and synced, and one that goes while it is wanted is a miss.
"""

import contextlib
import math
import os
import shutil
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, Self

from overhand_core import machine
from overhand_core.digests import digest_of
from overhand_core.errors import UsageError
from overhand_core.files import filesystem
from overhand_core.files.filesystem import FileInfo
from overhand_core.messages.status import Kept, KeptWork
from overhand_core.plan.graph import KeptWorkConfig
from overhand_core.sizes import parse_size

from . import entries
from .folders import INCOMING, TROUBLE, PrivateFolder
from .records import JOBS, RECORD, Record, Records

TASKS = "tasks"
SECONDS_TO_RESUME = 24 * 3600
LIMIT_VARIABLE, USUAL_LIMIT = "OVERHAND_KEEP", "10GB"
_SECONDS_TO_WRITE = 3600  # A draft that has not grown for so long has lost its writer.
_CLOCK_SLACK_SECONDS = 2


def users_folder() -> str:
    """For jobs whose cluster, if they have one, does not last."""
    return os.path.join(machine.users_cache(), "kept")


def parse_limit(text: str | None = None) -> int:
    text = text or os.environ.get(LIMIT_VARIABLE) or USUAL_LIMIT
    try:
        return 0 if text == "0" else parse_size(text)
    except UsageError as error:
        raise UsageError(
            f"The limit on kept work, from --keep or ${LIMIT_VARIABLE}: {error}"
        ) from None


def version_of(fingerprint: dict[str, str]) -> str:
    return digest_of(fingerprint) if fingerprint else ""


class EntryName(NamedTuple):
    """Enough to pass over most entries without opening them."""

    shape: str
    version: str
    start: int
    stop: float  # infinite, if the work goes on to its end
    variant: str  # tells apart entries that have relied on different things

    def __str__(self) -> str:
        return ".".join(map(str, self))

    @classmethod
    def of(cls, file: FileInfo) -> Self | None:
        with contextlib.suppress(ValueError):
            shape, version, start, stop, variant = os.path.basename(file.path).split(".")
            return cls(
                shape, version, int(start), math.inf if stop == "inf" else int(stop), variant
            )
        return None


class Shelf:
    def __init__(self, keeping: KeptWorkConfig) -> None:
        self.keeping = keeping
        self.folder = PrivateFolder(f"{keeping.folder}/v{entries.VERSION}")
        self.records = Records(self.folder)

    def room(self, used: int = 0) -> float:
        """For all entries, which have `used` bytes. They leave as much free as they take."""
        if self.folder.is_remote:
            return self.keeping.limit
        there = next(one for one in Path(self.folder.path, RECORD).parents if one.exists())
        return min(self.keeping.limit, (shutil.disk_usage(there).free + used) / 2)

    def sweep(self, needed: float = 0) -> float:
        """Remove what has expired, then the oldest until `needed` fits. Return the room left."""
        self.drop_expired()
        files = self._entries()
        used = sum(file.size for file in files)
        room = self.room(used) - used
        for file in self._spare(files) if room < needed else ():
            self.folder.remove(self.folder.name_of(file))
            if (room := room + file.size) >= needed:
                break
        return room

    def drop_expired(self) -> None:
        now, newest = time.time(), defaultdict[str, float](float)
        for file in self.folder.files_in(JOBS):
            newest[self._job_of(file)] = max(file.modified, newest[self._job_of(file)])
        if expired := {job for job, at in newest.items() if now - at > SECONDS_TO_RESUME}:
            for job in expired - self._jobs_in_use(self._running()):
                self.drop_job(job)
        for file in self.folder.files_in(INCOMING):
            if now - file.modified > _SECONDS_TO_WRITE:
                self.folder.remove(self.folder.name_of(file))

    def drop_job(self, job: str) -> None:
        self.folder.remove(f"{JOBS}/{job}")

    def give_way(self) -> bool:
        """Shrink to half, if the disk is what bounds it. Return whether anything has gone."""
        before = sum(file.size for file in self._entries())
        if before and (room := self.room(before)) < min(self.keeping.limit, 2 * before):
            self.sweep(room - min(room, before) / 2)
        return sum(file.size for file in self._entries()) < before

    def listed(self, is_clearing: bool = False) -> Kept:
        self.drop_expired()
        cleared = self._clear() if is_clearing else 0
        return Kept(self.keeping.folder, self.keeping.limit, tuple(self._contents()), cleared)

    def _clear(self) -> int:
        """Remove all that no running job is using. Return how many bytes that was."""
        spare = self._spare(self._entries())
        for file in spare:
            self.folder.remove(self.folder.name_of(file))
        jobs = set(map(self._job_of, self.folder.files_in(JOBS)))
        for job in jobs - self._jobs_in_use(self._running()):
            self.drop_job(job)
        return sum(file.size for file in spare)

    def _contents(self) -> list[KeptWork]:
        """A row for each job that can be resumed, and for each name of a job that had reuse."""
        records, names = self._records(), dict[str, str]()
        groups = defaultdict[tuple[str, str], list[FileInfo]](list)
        for file in self._entries():
            if (job := self._job_of(file)) in records:
                groups[records[job].name, job].append(file)
            elif (name := EntryName.of(file)) and not job:
                names[name.version] = names.get(name.version) or self._maker_of(file)
                groups[names[name.version], ""].append(file)
        for job, record in records.items():
            groups.setdefault((record.name, job), [])
        rows = [
            KeptWork(
                name,
                job,
                len(files),
                sum(file.size for file in files),
                max((file.modified for file in files), default=0) or records[job].started_at,
                bool(job) and records[job].is_running,
            )
            for (name, job), files in groups.items()
        ]
        return sorted(rows, key=lambda row: row.used_at)

    def _maker_of(self, file: FileInfo) -> str:
        with contextlib.suppress(*TROUBLE), filesystem.open_read(file.path) as stored:
            return entries.Reader(stored).header.name
        return ""

    def _entries(self) -> list[FileInfo]:
        every = self.folder.files_in(TASKS) + self.folder.files_in(JOBS)
        return [file for file in every if os.path.basename(file.path) != RECORD]

    def _job_of(self, file: FileInfo) -> str:
        top, job, *_ = self.folder.name_of(file).split("/")
        return job if top == JOBS else ""

    def _records(self) -> dict[str, Record]:
        jobs = set(map(self._job_of, self.folder.files_in(JOBS)))
        return {job: record for job in jobs if (record := self.records.read(job))}

    def _running(self) -> list[Record]:
        return [record for record in self._records().values() if record.is_running]

    @staticmethod
    def _jobs_in_use(running: list[Record]) -> set[str]:
        return {job.id for record in running for job in record.resumed}

    def _spare(self, files: list[FileInfo]) -> list[FileInfo]:
        """Those that no running job has made, used or taken over, with the oldest first."""
        running = self._running()
        jobs, since = self._jobs_in_use(running), defaultdict[str, float](lambda: math.inf)
        for version, at in _versions_in_use(running):
            since[version] = min(at, since[version])

        def is_spare(file: FileInfo) -> bool:
            if job := self._job_of(file):
                return job not in jobs
            name = EntryName.of(file)
            return not name or file.modified < since[name.version]

        return sorted(filter(is_spare, files), key=lambda file: file.modified)


def _versions_in_use(running: list[Record]) -> Iterator[tuple[str, float]]:
    """Each with the time from which the entries that have it are in use."""
    for record in running:
        own, *earlier = record.resumed
        yield from ((version, record.started_at - _CLOCK_SLACK_SECONDS) for version in own.versions)
        yield from ((version, 0) for job in earlier for version in job.versions)
