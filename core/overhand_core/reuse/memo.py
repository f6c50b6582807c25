"""Looking for a task's work on the shelf, before it is run.

A task that shed was kept as pieces. So what is found may be only the start of a span, and the
rest is then a remainder, like that of any task that sheds. If a later piece is kept and the start
is not, the task runs only as far as that piece.
"""

import contextlib
import math
from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from overhand_core.digests import digest_of
from overhand_core.errors import DamagedData
from overhand_core.files import filesystem
from overhand_core.files.descriptions import OutputFile
from overhand_core.files.filesystem import FileInfo
from overhand_core.plan import outcome
from overhand_core.plan.graph import Phase
from overhand_core.plan.results import Remainder, TaskResult
from overhand_core.plan.tasks import PartsConfig, Span, StageConfig, Task

from . import naming
from .entries import Header, Reader
from .folders import TROUBLE
from .keeper import Basis
from .records import JOBS
from .seen import Seen, what_changed
from .shelf import TASKS, EntryName, Shelf, version_of

_MOST_CHANGES_NAMED = 3


class Recall(NamedTuple):
    """Either a result, or else the task that has to run and why."""

    task: Task
    result: TaskResult | None = None
    why: str = ""

    def completed(self, asked: Task, result: TaskResult, basis: Basis | None) -> TaskResult:
        """What to report, once this one has run in place of the task that was `asked` for."""
        if not result.remainder and self.task.span != asked.span:
            result = replace(result, remainder=_rest_from(self.task.span.stop))
        doubt = basis.seen if basis and isinstance(basis.seen, str) else ""
        return replace(result, why_run=doubt or self.why)


class _Found(NamedTuple):
    name: EntryName
    file: FileInfo
    is_taken_over: bool  # from a job that is resumed, whatever has changed since


class Memo:
    """For one job's tasks."""

    def __init__(self, shelf: Shelf) -> None:
        self._shelf = shelf
        self._changes: dict[str, str | None] = {}  # by the digest of what a task depended on

    def is_worth_asking(self, config: StageConfig, task: Task) -> bool:
        """A job may find its own work too, if that was lost with a worker."""
        is_wanted = config.fingerprint or self._shelf.keeping.resumed or task.attempt.serial
        return bool(is_wanted) and config.phase is not Phase.CONFORM

    def recall(self, config: StageConfig, task: Task, buckets_path: str) -> Recall:
        """If the work is found, its files are put where the attempt would have written them."""
        if name := naming.unknown_input(task):
            return Recall(task, why=f"nothing tells whether {name} has changed")
        shape, start = naming.shape_of(config, task), task.span.start
        every, stop, why = list(self._entries(config, task)), task.span.stop or math.inf, ""
        for found in self._that_fit(every, config, task, digest_of(shape)):
            try:
                with filesystem.open_read(found.file.path) as file:
                    reader = Reader(file)
                    if reader.header.filed_as != self._shelf.folder.name_of(found.file):
                        raise DamagedData("it has another's name")
                    if objection := self._objection(found, reader.header, config, task):
                        why = why or objection
                    elif found.name.start > start:
                        return Recall(replace(task, span=Span(start, found.name.start)), why=why)
                    else:
                        result = self._taken(found, reader, config, task, buckets_path)
                        rest = _rest_from(found.name.stop) if found.name.stop < stop else None
                        return Recall(task, replace(result, remainder=rest))
            except DamagedData:
                self._shelf.folder.remove(self._shelf.folder.name_of(found.file))
                why = "what was kept is damaged"
            except TROUBLE:
                why = "what was kept could not be copied"
        return Recall(task, why=why or self._difference(every, config, shape))

    def _entries(self, config: StageConfig, task: Task) -> Iterator[_Found]:
        slot, resumed = naming.slot_of(config, task), self._shelf.keeping.resumed
        jobs = [task.attempt.job] * bool(task.attempt.serial) + [job.id for job in resumed]
        folders = [f"{JOBS}/{job}" for job in jobs]
        for folder in folders + [TASKS] * bool(self._versions(config, task)):
            for file in self._shelf.folder.files_in(f"{folder}/{slot}"):
                if name := EntryName.of(file):
                    yield _Found(name, file, folder != TASKS)

    def _versions(self, config: StageConfig, task: Task) -> set[str]:
        """A job that had reuse left its work under its own fingerprints."""
        stage, resumed = task.attempt.stage, self._shelf.keeping.resumed
        earlier = (version for job in resumed for version in job.versions[stage : stage + 1])
        return {version_of(config.fingerprint), *earlier} - {""}

    def _that_fit(
        self, every: list[_Found], config: StageConfig, task: Task, shape: str
    ) -> list[_Found]:
        """The earliest first, and of those the longest, and of those the newest."""
        start, stop = task.span.start, task.span.stop or math.inf
        versions = self._versions(config, task)

        def fits(found: _Found) -> bool:
            name = found.name
            is_within = task.may_shed and start <= name.start and name.stop <= stop
            is_alike = name.shape == shape and (found.is_taken_over or name.version in versions)
            return is_alike and (is_within or (name.start, name.stop) == (start, stop))

        return sorted(
            filter(fits, every),
            key=lambda one: (one.name.start, -one.name.stop, -one.file.modified),
        )

    def _objection(self, found: _Found, header: Header, config: StageConfig, task: Task) -> str:
        for tally, step in zip(header.result.steps, config.steps, strict=False):
            if tally.counters.get("skipped_records", 0) > step.settings.skip_bad_records:
                return "skip_bad_records changed"
        if found.is_taken_over or header.job in (job.id for job in self._shelf.keeping.resumed):
            return ""
        now = naming.circumstances_of(config, task)
        changes = [name for name, then in header.circumstances.items() if now.get(name) != then]
        assert isinstance(header.seen, Seen)
        if changes:
            return _changed(changes)
        if (key := digest_of(header.seen)) not in self._changes:
            self._changes[key] = what_changed(header.seen, self._shelf.keeping.process)
        change = self._changes[key]
        return _changed([change]) if change else ""

    def _taken(
        self, found: _Found, reader: Reader, config: StageConfig, task: Task, buckets_path: str
    ) -> TaskResult:
        result = _as_made_by(task, config, reader.header.result)
        paths = [buckets_path] * bool(result.map_output) + [file.path for file in result.files]
        try:
            reader.copy_to(map(filesystem.open_write, paths))
        except BaseException:
            for path in paths:
                filesystem.remove(path)
            raise
        self._shelf.folder.touch(self._shelf.folder.name_of(found.file))
        if not result.steps or reader.header.job == task.attempt.job:
            return result
        first, *later = result.steps
        first = replace(first, counters=first.counters | {"reused_tasks": 1})
        return replace(result, steps=(first, *later))

    def _difference(self, every: list[_Found], config: StageConfig, shape: dict[str, str]) -> str:
        """From the last time that the task was run."""
        if not every:
            return outcome.NEW_INPUT if config.fingerprint else ""
        latest = max(every, key=lambda found: found.file.modified)
        with contextlib.suppress(*TROUBLE), filesystem.open_read(latest.file.path) as file:
            header = Reader(file).header
            changes = _differing(header.shape, shape)
            if config.fingerprint and not latest.is_taken_over:
                changes = _differing(header.fingerprint, config.fingerprint) or changes
            return _changed(changes)
        return "what was kept is damaged"


def _as_made_by(task: Task, config: StageConfig, kept: TaskResult) -> TaskResult:
    attempt, parts, steps = task.attempt, [], []
    for one in kept.parts:
        output = config.outputs[one.output]
        assert isinstance(output, PartsConfig)
        prefix = f"{output.folder}/{attempt}.{one.output}"
        files = (replace(file, path=f"{prefix}.{at}") for at, file in enumerate(one.files))
        parts.append(outcome.numbered(replace(one, files=tuple(files)), attempt.index))
    for tally in kept.steps:
        skipped: OutputFile | None = tally.skipped_file
        path = f"{config.skipped_to}/{attempt}.{tally.step}.skipped"
        steps.append(replace(tally, skipped_file=skipped and replace(skipped, path=path)))
    return TaskResult(tuple(steps), kept.map_output, tuple(parts), kept.sample)


def _rest_from(place: float | None) -> Remainder:
    """How much of the work it is, nobody knows."""
    assert place
    return Remainder((int(place),), 1, 0.5)


def _differing(then: dict[str, str], now: dict[str, str]) -> list[str]:
    return [name for name in now | then if then.get(name) != now.get(name)]


def _changed(names: list[str]) -> str:
    shown = [name if " " in name else f"`{name}`" for name in names[:_MOST_CHANGES_NAMED]]
    if more := len(names) - len(shown):
        shown.append(f"{more:,} more")
    listed = " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))
    return listed and f"{listed} changed"
