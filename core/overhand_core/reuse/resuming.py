"""A job's dealings with the shelf as a whole, for the master or for the process that runs it."""

import contextlib
import itertools
import time

from msgspec.structs import replace

from overhand_core.digests import digest_of
from overhand_core.errors import UsageError
from overhand_core.files.descriptions import InputFile
from overhand_core.plan.graph import JobSpec, Phase, Resumed

from .folders import TROUBLE
from .records import JOBS, RECORD, Record
from .shelf import Shelf, version_of


class Registrar:
    """Call `admit`, then `hold` for any job that may have entries, and at last `end`."""

    def __init__(self, shelf: Shelf) -> None:
        self.shelf = shelf
        self.held: set[str] = set()

    def admit(self, spec: JobSpec) -> JobSpec:
        """The job, with where it keeps its work and whose it takes over."""
        keeping = self.shelf.keeping
        if spec.resume:
            self.shelf.drop_expired()
            record = self.shelf.records.read(spec.resume)
            if not (record and spec.may_be_another and record.steps != _steps_of(spec)):
                record = _checked(spec, record)
                # Tasks are cut as they were then, or none of them would be the same.
                keeping = replace(keeping, resumed=record.resumed)
                spec = replace(spec, reuse=record.reuse)
        is_watched = any(map(spec.reusable_by, range(len(spec.stages))))
        return replace(spec, keeping=replace(keeping, is_watched=is_watched, process=spec.process))

    def hold(self, spec: JobSpec, started_at: float) -> None:
        """From now on nothing that the job has made or used is evicted."""
        if spec.id not in self.held:
            self.held.add(spec.id)
            self._write(spec, started_at, is_running=True)

    def end(self, spec: JobSpec, may_be_resumed: bool) -> None:
        self.held.discard(spec.id)
        if not may_be_resumed:
            self.shelf.drop_job(spec.id)
        else:
            self._write(spec, time.time(), is_running=False)
            for job in spec.keeping.resumed if spec.keeping else ():
                self.shelf.folder.touch(f"{JOBS}/{job.id}/{RECORD}")  # It needs their day too.
        self.shelf.records.unlock(spec.id)
        with contextlib.suppress(*TROUBLE):
            self.shelf.sweep()

    def _write(self, spec: JobSpec, at: float, is_running: bool) -> None:
        if not spec.keeping:
            return
        versions = tuple(version_of(spec.reusable_by(one)) for one in range(len(spec.stages)))
        resumed = (Resumed(spec.id, versions), *spec.keeping.resumed)
        files = tuple(map(_described, spec.files))
        record = Record(spec.name, at, _steps_of(spec), files, spec.reuse, resumed, is_running)
        with contextlib.suppress(*TROUBLE):
            self.shelf.records.write(spec.id, record)


def _described(file: InputFile) -> tuple[str, str]:
    return file.name, f"{file.size} {file.identity}"


def _steps_of(spec: JobSpec) -> str:
    stages = [stage for stage in spec.stages if stage.phase is not Phase.CONFORM]
    graph = [(stage.phase, stage.steps, sorted(set(stage.parents()))) for stage in stages]
    return digest_of([step.outline for step in spec.steps], graph)


def _checked(spec: JobSpec, record: Record | None) -> Record:
    if not record:
        problem = (
            "nothing of it is kept here. A job's work is kept for a day after it fails, by the "
            "cluster that ran it"
        )
    elif record.is_running:
        problem = "it is still running"
    elif record.steps != _steps_of(spec):
        problem = f"this job's steps are not those of {record.name} when it failed"
        if record.reuse != spec.reuse:
            problem += f", perhaps because that had reuse={record.reuse}"
    elif change := _change_of_input(record.files, tuple(map(_described, spec.files))):
        problem = f"its input is no longer the same: {change}"
    else:
        return record
    raise UsageError(
        f"Job {spec.resume} cannot be resumed, since {problem}. To start again, leave out resume."
    )


def _change_of_input(then: tuple[tuple[str, str], ...], now: tuple[tuple[str, str], ...]) -> str:
    for old, new in itertools.zip_longest(then, now, fillvalue=("", "")):
        if old == new:
            continue
        if old[0] and old[0] not in dict(now):
            return f"{old[0]} has gone"
        if new[0] and new[0] not in dict(then):
            return f"{new[0]} is new"
        return f"{new[0]} has changed" if old[0] == new[0] else "its files are in another order"
    return ""
