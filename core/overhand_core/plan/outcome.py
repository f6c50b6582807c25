"""What a job's finished stages add up to: counters, files and warnings."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from operator import attrgetter

from msgspec import Struct
from msgspec.structs import replace

from overhand_core.api import counters
from overhand_core.errors import Error
from overhand_core.files.commit import SKIPPED_FILE
from overhand_core.files.descriptions import Output, OutputFile
from overhand_core.files.filesystem.base import is_hidden
from overhand_core.profile.model import ProfileSummary
from overhand_core.profile.totals import ProfileTotals
from overhand_core.sizes import counted

from .flow import FlowNode, flow_of, stage_title
from .graph import Checkpoint, JobSpec, Phase
from .planner import parts_of, schemas_of
from .results import FinishedStage, HotKey, PartFiles, PartitionSize, StepTally, TaskResult

MOST_NAMED = 20  # skipped records
NEW_INPUT = "new input"  # as the reason why a task ran
_MOST_REASONS = 3
_SKEWED_RECORDS = 100_000
_PART_NUMBER = re.compile(r"\d{5,}(?=[^/]*$)")


class StepResult(Struct, frozen=True):
    name: str
    counters: dict[str, int]
    partitions: tuple[PartitionSize, ...] = ()
    hot_keys: tuple[HotKey, ...] = ()
    drawn: int = 0  # a digest of the random numbers that its tasks drew


class Written(Struct, frozen=True):
    files: tuple[OutputFile, ...]
    output: Output
    schemas: tuple[bytes, ...] = ()


class Outcome(Struct, frozen=True):
    """What a job that succeeded has made."""

    steps: tuple[StepResult, ...]
    files: tuple[OutputFile, ...]
    output: Output
    warnings: tuple[str, ...] = ()
    schemas: tuple[bytes, ...] = ()
    is_collected: bool = False  # whether a client has fetched it from the store
    other_outputs: tuple[Written, ...] = ()
    flow: tuple[FlowNode, ...] = ()  # if it is a pipeline
    reuse: tuple[str, ...] = ()  # lines on what was reused, and why the rest ran
    profile: tuple[ProfileSummary, ...] = ()

    @property
    def written(self) -> tuple[Written, ...]:
        return Written(self.files, self.output, self.schemas), *self.other_outputs

    @property
    def in_store(self) -> list[Written]:
        return [written for written in self.written if written.output.is_in_store]


def tallies(finished: Mapping[int, FinishedStage]) -> Iterator[StepTally]:
    for number in sorted(finished):
        for result in finished[number].results:
            yield from result.steps


def add_up(spec: JobSpec, finished: Mapping[int, FinishedStage], warnings: list[str]) -> Outcome:
    by_step = _by_step(spec, finished)
    steps = tuple(map(_step_result, (step.name for step in spec.steps), by_step))
    flow = flow_of(spec, lambda stage, step: finished[stage].records[step])
    first, *others = (_written(spec, number, finished) for number in range(len(spec.outputs)))
    files = list(first.files)
    for number, step in enumerate(steps):
        if skew := _skew(step):
            place = f"In step {number + 1} ({step.name}): " if len(steps) > 1 else ""
            warnings.append(place + skew)
    every = [tally for own in by_step for tally in own]
    warnings += _skipped_warnings(every)
    if changed := sorted({name for tally in every for name in tally.changed}):
        warnings.append(
            f"The job changed {', '.join(changed)}. On a cluster each task starts afresh, so no "
            "other task sees that, and nor does this program. Use distinct() to drop repeats, "
            "overhand.count to count, or functools.cache for what is loaded once. To get values "
            "back, yield them."
        )
    folders = (
        name
        for written in (first, *others)
        for file in written.files
        for name in file.name.split("/")
    )
    if hidden := next(filter(is_hidden, folders), None):
        warnings.append(
            f"The name of the folder {hidden!r} starts with _ or ., so a job that reads this "
            "output by its path will pass over it."
        )
    if skipped := [tally.skipped_file for tally in every if tally.skipped_file]:
        size, pieces = sum(file.size for file in skipped), tuple(file.path for file in skipped)
        files.append(OutputFile(SKIPPED_FILE, "", size, pieces))
    outcome = Outcome(steps, tuple(files), spec.output, tuple(warnings), first.schemas, flow=flow)
    profile = tuple(
        ProfileTotals(result.profile for result in stage.results).of_stage(stage_name(spec, number))
        for number, stage in sorted(finished.items())
        if stage.results
    )
    reuse = tuple(_reuse(spec, finished)) if spec.reuse or spec.resume else ()
    return replace(outcome, other_outputs=tuple(others), profile=profile, reuse=reuse)


def _reuse(spec: JobSpec, finished: Mapping[int, FinishedStage]) -> Iterator[str]:
    for number, stage in sorted(finished.items()):
        if not (stage.results and stage.results[0].steps):
            continue
        name, tasks = stage_name(spec, number), len(stage.results)
        reused = sum(result.steps[0].counters.get("reused_tasks", 0) for result in stage.results)
        yield f"{reused:,} of {counted(tasks, 'task')} of {name}"
        reasons = Counter(result.why_run for result in stage.results if result.why_run)
        for why, _ in reasons.most_common(_MOST_REASONS):
            yield f"{name} ran on new input" if why == NEW_INPUT else f"{name} ran again: {why}"


def stage_name(spec: JobSpec, number: int) -> str:
    stage = spec.stages[number]
    if title := stage_title(spec, stage):
        return title
    first, *later = stage.steps
    phase = (
        "shuffle"
        if stage.checkpoint is Checkpoint.READ and stage.phase is Phase.MAP
        else stage.phase
    )
    name = f"step {first + 1} {phase}" if len(spec.steps) > 1 else str(phase)
    return ", ".join([name, *(f"step {step + 1} map" for step in later)])


def _written(spec: JobSpec, destination: int, finished: Mapping[int, FinishedStage]) -> Written:
    sources = spec.published_in(destination)
    parts = [own for source in sources for own in parts_of(spec, source, finished)]
    return Written(tuple(_named_apart(parts)), spec.outputs[destination], schemas_of(parts))


def _named_apart(parts: list[PartFiles]) -> list[OutputFile]:
    """Each stage numbers its parts from 0, so those of several stages are numbered again."""
    files = [file for own in parts for file in own.files]
    if len({file.name for file in files}) == len(files):
        return files
    return [file for number, own in enumerate(parts) for file in numbered(own, number).files]


def numbered(parts: PartFiles, number: int) -> PartFiles:
    digits = f"{number:05}"
    files = (replace(file, name=_PART_NUMBER.sub(digits, file.name)) for file in parts.files)
    return replace(parts, files=tuple(files))


def with_parts_numbered(result: TaskResult, number: int) -> TaskResult:
    return replace(result, parts=tuple(numbered(parts, number) for parts in result.parts))


def _by_step(spec: JobSpec, finished: Mapping[int, FinishedStage]) -> list[list[StepTally]]:
    by_step: list[list[StepTally]] = [[] for _ in spec.steps]
    for tally in tallies(finished):
        by_step[tally.step].append(tally)
    return by_step


def _step_result(name: str, own: list[StepTally]) -> StepResult:
    totals = counters.total(tally.counters for tally in own)
    counters.check_name_count(len(counters.own(totals)))
    counters.check_amounts(totals)
    sizes = tuple(tally.partition for tally in own if tally.partition)
    keys = (key for tally in own for key in tally.hot_keys)
    hottest = sorted(keys, key=attrgetter("records"), reverse=True)[:3]
    return StepResult(name, dict(totals), sizes, tuple(hottest), sum(tally.drawn for tally in own))


def check_skipped(spec: JobSpec, finished: Mapping[int, FinishedStage]) -> None:
    """Each task knows only its own share of the bad records."""
    limits = [step.settings.skip_bad_records for step in spec.steps]
    if not any(limits):
        return
    counts = list(map(_skipped_count, _by_step(spec, finished)))
    for count, limit in (*zip(counts, limits, strict=True), (sum(counts), max(limits))):
        if count > limit:
            names = "".join(f"\n  {name}" for name in _skipped_names(list(tallies(finished))))
            raise Error(
                f"{count:,} records are bad, and skip_bad_records={limit} allows fewer:{names}"
            )


def _skipped_count(some: list[StepTally]) -> int:
    return sum(tally.counters.get("skipped_records", 0) for tally in some)


def _skipped_names(some: list[StepTally]) -> list[str]:
    return [name for tally in some for name in tally.skipped][:MOST_NAMED]


def _skipped_warnings(every: list[StepTally]) -> list[str]:
    warnings = [f"Skipped {name}" for name in _skipped_names(every)]
    if more := _skipped_count(every) - len(warnings):
        warnings.append(f"Skipped {more:,} more records. {SKIPPED_FILE} has them all.")
    return warnings


def _skew(step: StepResult) -> str | None:
    sizes = [partition.records for partition in step.partitions]
    largest, total = max(sizes, default=0), sum(sizes)
    if largest <= _SKEWED_RECORDS or largest <= 2 * total / len(sizes):
        return None
    hottest = [key for key in step.hot_keys if key.records >= total / 100] or step.hot_keys[:1]
    shares = [f"{key.text} ({key.records / total:.1%})" for key in hottest]
    if hottest and hottest[0].records > largest / 2:
        advice = (
            "No placement can divide a key. A combiner or a finer key would; BalancedPartitioner "
            "gives a hot key a reducer to itself."
        )
    else:
        advice = "BalancedPartitioner would even this out; a combiner or a finer key may help too."
    return (
        f"Reducer {sizes.index(largest)} got {largest:,} records, "
        f"{largest * len(sizes) / total:.1f} times the mean. "
        f"The hottest keys, by share of all records: {', '.join(shares)}. {advice}"
    )
