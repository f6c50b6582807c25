"""The folder of kept work: the names in it, its bounds, and what is evicted first.

    v1/tasks/SLOT/ENTRY     work that any job may reuse
    v1/jobs/JOB/SLOT/ENTRY  work that is only for resuming that job
    v1/jobs/JOB/record
    v1/incoming/            files that are being written

SLOT stands for the task, and ENTRY is SHAPE.VERSION.START.STOP.VARIANT, which is enough to pass
over most entries without opening them. See `keys`. The `v1` is the version of this layout only:
entries of an older format are never found, and are evicted like any others.

Any number of processes may use the cache at once, with no lock: a file has its name only once it is
whole and synced, and one that goes while it is wanted is a miss.
"""

import contextlib
import math
import os
import shutil
import time
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from overhand_core import machine
from overhand_core.errors import UsageError
from overhand_core.files import filesystem
from overhand_core.files.filesystem import FileInfo
from overhand_core.messages.status import Kept, KeptWork
from overhand_core.plan.graph import KeptWorkConfig
from overhand_core.sizes import parse_size

from .entries import EntryHeader, read_frame
from .folders import INCOMING, STORAGE_ERRORS, PrivateFolder
from .records import JOBS, JobRecord, read_record, record_name

TASKS = "tasks"
LIMIT_VARIABLE = "OVERHAND_KEEP"
USUAL_LIMIT = "10GB"
_SECONDS_TO_RESUME = 24 * 3600
_SECONDS_TO_WRITE = 3600  # A draft that has not grown for so long has lost its writer.
_CLOCK_SLACK_SECONDS = 2


def users_folder() -> str:
    """For the jobs of a cluster that does not last."""
    return os.path.join(machine.users_cache(), "kept")


def parse_limit(text: str | None = None) -> int:
    text = text or os.environ.get(LIMIT_VARIABLE) or USUAL_LIMIT
    try:
        return 0 if text == "0" else parse_size(text)
    except UsageError as error:
        raise UsageError(
            f"The limit on kept work, from --keep or ${LIMIT_VARIABLE}: {error}"
        ) from None


class CacheFile(NamedTuple):
    """What a listing tells of a file. Only an entry has the fields that have defaults."""

    name: str
    size: int
    used_at: float
    job: str  # the job that it is kept for resuming, or "" if it is for reuse
    shape: str = ""
    version: str = ""
    start: int = 0
    stop: float = math.inf  # infinite, if the work goes on to the task's end


class TaskCache(PrivateFolder):
    def __init__(self, config: KeptWorkConfig) -> None:
        super().__init__(f"{config.folder}/v1")
        self.config = config

    def files_in(self, name: str) -> list[CacheFile]:
        with contextlib.suppress(*STORAGE_ERRORS):
            if self.is_private():
                return list(map(self._parsed, filesystem.everything_in(f"{self.path}/{name}")))
        return []

    def _parsed(self, info: FileInfo) -> CacheFile:
        name = info.path.removeprefix(f"{self.path}/")
        top, job, *_ = name.split("/")
        listed = name, info.size, info.modified, job if top == JOBS else ""
        try:
            shape, version, start, stop, _variant = os.path.basename(name).split(".")
            return CacheFile(*listed, shape, version, int(start), float(stop))
        except ValueError:
            return CacheFile(*listed)

    def header_of(self, entry: CacheFile) -> EntryHeader | None:
        with contextlib.suppress(*STORAGE_ERRORS), self.open(entry.name) as file:
            return read_frame(entry.name, file, EntryHeader)
        return None

    def room(self, used: int = 0) -> float:
        """For all entries, which have `used` bytes. They leave as much free as they take."""
        if self.is_remote:
            return self.config.limit
        nearest = next(filter(Path.exists, Path(self.path, TASKS).parents))
        return min(self.config.limit, (shutil.disk_usage(nearest).free + used) / 2)

    def sweep(self, needed: float = 0) -> float:
        """Remove what has expired, then the oldest until `needed` fits. Return the room left."""
        self.drop_expired()
        entries = self._entries()
        used = _size_of(entries)
        room = self.room(used) - used
        return room + self._evict(entries, needed - room)

    def give_way(self) -> bool:
        """Shrink to half, if the disk is what bounds the cache. Return whether anything went."""
        entries = self._entries()
        used = _size_of(entries)
        room = self.room(used)
        if room < min(self.config.limit, 2 * used):
            self.sweep(room - min(room, used) / 2)
        return _size_of(self._entries()) < used

    def drop_expired(self, seconds: float = _SECONDS_TO_RESUME) -> None:
        """Remove abandoned drafts, and the jobs that nobody has used for so many seconds."""
        now = time.time()
        files = self.files_in(JOBS)
        recent = {file.job for file in files if now - file.used_at <= seconds}
        if expired := {file.job for file in files} - recent:
            for job in expired.difference(self._in_use_since()):
                self.remove(f"{JOBS}/{job}")
        for file in self.files_in(INCOMING):
            if now - file.used_at > _SECONDS_TO_WRITE:
                self.remove(file.name)

    def listed(self, is_clearing: bool) -> Kept:
        """Clearing removes all that no running job is using."""
        self.drop_expired()
        cleared = 0
        if is_clearing:
            cleared = self._evict(self._entries(), math.inf)
            self.drop_expired(-math.inf)
        return Kept(self.config.folder, self.config.limit, tuple(self._rows()), cleared)

    def _rows(self) -> list[KeptWork]:
        """One for each job that can be resumed, and for each name of a job that had reuse."""
        records = self._records()
        groups = {(record.name, job): list[CacheFile]() for job, record in records.items()}
        names: dict[str, str] = {}  # by version, that of the job which wrote an entry
        for entry in self._entries():
            if entry.job in records:
                groups[records[entry.job].name, entry.job].append(entry)
            elif entry.version and not entry.job:
                if not names.get(entry.version):
                    header = self.header_of(entry)
                    names[entry.version] = header.job_name if header else ""
                groups.setdefault((names[entry.version], ""), []).append(entry)
        rows = []
        for (name, job), entries in groups.items():
            used_at = max([entry.used_at for entry in entries] or [records[job].started_at])
            is_running = job in records and records[job].is_running
            rows.append(KeptWork(name, job, len(entries), _size_of(entries), used_at, is_running))
        return sorted(rows, key=lambda row: row.used_at)

    def _entries(self) -> list[CacheFile]:
        files = self.files_in(TASKS) + self.files_in(JOBS)
        return [file for file in files if file.name != record_name(file.job)]

    def _records(self) -> dict[str, JobRecord]:
        jobs = {file.job for file in self.files_in(JOBS)}
        return {job: record for job in jobs if (record := read_record(self, job))}

    def _evict(self, entries: list[CacheFile], size: float) -> int:
        """Remove the oldest entries that are not in use, up to `size`. Return the bytes freed."""
        if size <= 0:
            return 0
        in_use_since = self._in_use_since()
        freed = 0
        for entry in sorted(entries, key=lambda entry: entry.used_at):
            if freed < size and entry.used_at < in_use_since[entry.job or entry.version]:
                self.remove(entry.name)
                freed += entry.size
        return freed

    def _in_use_since(self) -> dict[str, float]:
        """By job or by version, the time from which its entries belong to a running job.

        Those are the entries that the job has made or used, and all of the jobs that it resumes.
        """
        since = defaultdict[str, float](lambda: math.inf)
        for job_id, record in self._records().items():
            for job in record.resumed if record.is_running else ():
                since[job.id] = 0
                at = record.started_at - _CLOCK_SLACK_SECONDS if job.id == job_id else 0
                for version in job.versions:
                    since[version] = min(at, since[version])
        return since


def _size_of(files: Iterable[CacheFile]) -> int:
    return sum(file.size for file in files)
