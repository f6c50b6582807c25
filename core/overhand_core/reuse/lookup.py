"""Looking for a task's work in the cache, before the task is run.

A task that shed was kept as pieces. So what is found may be only the start of a span, and the
rest is then a remainder, like that of any task that sheds. If a later piece is kept and the start
is not, the task runs only as far as that piece.
"""

import math
from typing import BinaryIO, NamedTuple

from msgspec.structs import replace

from overhand_core.digests import digest_of
from overhand_core.errors import DamagedData
from overhand_core.files import filesystem
from overhand_core.plan import outcome
from overhand_core.plan.graph import Digests, Phase
from overhand_core.plan.results import Remainder, TaskResult
from overhand_core.plan.tasks import PartsConfig, Span, StageConfig, Task

from . import keys
from .cache import TASKS, CacheFile, TaskCache
from .dependencies import changed_file, current_folder
from .entries import EntryHeader, read_files, read_frame
from .folders import STORAGE_ERRORS
from .records import JOBS

_MOST_CHANGES_NAMED = 3
_DAMAGED = "what was kept is damaged"


class Miss(NamedTuple):
    task: Task  # that has to run. It may stop earlier than the one that was looked up.
    why: str = ""

    def completed(self, asked: Task, result: TaskResult) -> TaskResult:
        """What to report, once `task` has run in place of the one that was `asked` for."""
        remainder = result.remainder or _rest_of(asked, self.task.span.stop or math.inf)
        return replace(result, remainder=remainder, why_run=result.why_run or self.why)


class CacheReader:
    """For one job's tasks, on one worker."""

    def __init__(self, cache: TaskCache) -> None:
        self._cache = cache
        self._resumed = cache.config.resumed
        self._changed_files: dict[str, str] = {}  # by the digest of a task's dependencies

    def may_have(self, config: StageConfig, task: Task) -> bool:
        """A job may find its own work too, if that was lost with a worker."""
        is_wanted = config.fingerprint or self._resumed or task.attempt.serial
        return bool(is_wanted) and config.phase is not Phase.CONFORM

    def look_up(self, config: StageConfig, task: Task, buckets_path: str) -> TaskResult | Miss:
        """If the work is found, its files are put where the attempt would have written them."""
        if name := keys.unknown_input(task):
            return Miss(task, f"nothing tells whether {name} has changed")
        versions = self._versions(config, task)
        entries = self._entries(config, task, versions)
        shape = keys.shape_of(config, task)
        why = ""
        for entry in _that_fit(entries, task, digest_of(shape), versions):
            try:
                with self._cache.open(entry.name) as file:
                    header = read_frame(entry.name, file, EntryHeader)
                    if objection := self._objection(header, config, task):
                        why = why or objection
                    elif entry.start > task.span.start:
                        return Miss(replace(task, span=Span(task.span.start, entry.start)), why)
                    else:
                        result = _restore(file, header, config, task, buckets_path)
                        self._cache.touch(entry.name)
                        return replace(result, remainder=_rest_of(task, entry.stop))
            except DamagedData:
                self._cache.remove(entry.name)
                why = _DAMAGED
            except STORAGE_ERRORS:
                why = "what was kept could not be copied"
        return Miss(task, why or self._difference(entries, config, shape))

    def _versions(self, config: StageConfig, task: Task) -> set[str]:
        """A resumed job that had reuse left its work under its own fingerprints."""
        stage = task.attempt.stage
        earlier = (version for job in self._resumed for version in job.versions[stage : stage + 1])
        return {keys.version_of(config.fingerprint), *earlier} - {""}

    def _entries(self, config: StageConfig, task: Task, versions: set[str]) -> list[CacheFile]:
        folders = [f"{JOBS}/{job.id}" for job in self._resumed]
        if task.attempt.serial:
            folders.append(f"{JOBS}/{task.attempt.job}")
        if versions:
            folders.append(TASKS)
        slot = keys.slot_of(config, task)
        return [file for folder in folders for file in self._cache.files_in(f"{folder}/{slot}")]

    def _objection(self, header: EntryHeader, config: StageConfig, task: Task) -> str:
        """Why an entry whose name fits is of no use, if it is not."""
        for tally, step in zip(header.result.steps, config.steps, strict=False):
            if tally.counters.get("skipped_records", 0) > step.settings.skip_bad_records:
                return "skip_bad_records changed"
        dependencies = header.dependencies
        if not dependencies or any(job.id == header.job for job in self._resumed):
            return ""  # The work is taken over, whatever has changed since.
        process = self._cache.config.process
        conditions = keys.conditions_of(config, task, dependencies, process)
        if conditions != header.conditions:
            return _changed(_differing(header.conditions, conditions))
        key = digest_of(dependencies)
        if key not in self._changed_files:
            change = changed_file(dependencies, process.folder or current_folder())
            self._changed_files[key] = change and _changed([change])
        return self._changed_files[key]

    def _difference(self, entries: list[CacheFile], config: StageConfig, shape: Digests) -> str:
        """What has changed since the last time that the task was run."""
        if not entries:
            return outcome.NEW_INPUT if config.fingerprint else ""
        header = self._cache.header_of(max(entries, key=lambda entry: entry.used_at))
        if not header:
            return _DAMAGED
        changes = _differing(header.shape, shape)
        if config.fingerprint and header.fingerprint:
            changes = _differing(header.fingerprint, config.fingerprint) or changes
        return _changed(changes)


def _that_fit(
    entries: list[CacheFile], task: Task, shape: str, versions: set[str]
) -> list[CacheFile]:
    """The earliest first, and of those the longest, and of those the newest."""
    start, stop = task.span.start, task.span.stop or math.inf

    def fits(entry: CacheFile) -> bool:
        if entry.shape != shape or not (entry.job or entry.version in versions):
            return False
        if task.may_shed:
            return start <= entry.start and entry.stop <= stop
        return start == entry.start and entry.stop == stop

    return sorted(
        filter(fits, entries), key=lambda entry: (entry.start, -entry.stop, -entry.used_at)
    )


def _restore(
    entry: BinaryIO, header: EntryHeader, config: StageConfig, task: Task, buckets_path: str
) -> TaskResult:
    """Copy an entry's files out, and return its result as if this attempt had made it."""
    attempt, parts, steps = task.attempt, [], []
    for part in header.result.parts:
        output = config.outputs[part.output]
        assert isinstance(output, PartsConfig)
        prefix = f"{output.folder}/{attempt}.{part.output}"
        files = (replace(file, path=f"{prefix}.{at}") for at, file in enumerate(part.files))
        parts.append(outcome.numbered(replace(part, files=tuple(files)), attempt.index))
    for tally in header.result.steps:
        if tally.skipped_file:
            path = f"{config.skipped_to}/{attempt}.{tally.step}.skipped"
            tally = replace(tally, skipped_file=replace(tally.skipped_file, path=path))
        steps.append(tally)
    if steps and header.job != attempt.job:
        steps[0].counters["reused_tasks"] = 1
    result = replace(header.result, steps=tuple(steps), parts=tuple(parts))
    paths = [buckets_path] if result.map_output else []
    paths += [file.path for file in result.files]
    try:
        read_files(entry, paths, header.sizes)
    except BaseException:
        for path in paths:
            filesystem.remove(path)
        raise
    return result


def _rest_of(task: Task, place: float) -> Remainder | None:
    """What is left of a task that is done up to this place. Its share of the work is a guess."""
    return Remainder((int(place),), 1, 0.5) if place < (task.span.stop or math.inf) else None


def _differing(then: Digests, now: Digests) -> list[str]:
    return [name for name in now | then if then.get(name) != now.get(name)]


def _changed(names: list[str]) -> str:
    shown = [name if " " in name else f"`{name}`" for name in names[:_MOST_CHANGES_NAMED]]
    if len(names) > len(shown):
        shown.append(f"{len(names) - len(shown):,} more")
    if len(shown) > 1:
        return f"{', '.join(shown[:-1])} and {shown[-1]} changed"
    return f"{shown[0]} changed" if shown else ""
