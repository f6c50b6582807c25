"""What a job's finished stages add up to: counters, files and warnings."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain
from operator import attrgetter

from msgspec.structs import replace

from overhand_core.api import counters
from overhand_core.errors import Error
from overhand_core.files.commit import SKIPPED_FILE
from overhand_core.files.commit.names import check_distinct
from overhand_core.files.descriptions import Output, OutputFile
from overhand_core.files.filesystem.base import is_hidden
from overhand_core.formats.base import NO_HEADER
from overhand_core.observations import Observation
from overhand_core.profile.model import ProfileSummary
from overhand_core.profile.totals import ProfileTotals
from overhand_core.sizes import counted
from overhand_core.structs import FrozenStruct

from .flow import FlowNode, flow_of, stage_title
from .graph import Checkpoint, JobSpec, PartsOf, Phase, StepSpec
from .planner import Finished, parts_of, schemas_of
from .results import HotKey, PartFiles, PartitionSize, StepTally

MOST_NAMED = 20  # of the skipped records, in a message
NEW_INPUT = "new input"  # as the reason why a task ran
# As kinds of observation: a partition column has had 7, say, or has had the text "7".
TYPED_FOLDERS, TEXT_FOLDERS = "typed folders", "text folders"
_MOST_REASONS = 3
_SKEWED_RECORDS = 100_000
_PART_NUMBER = re.compile(r"\d{5,}(?=[^/]*$)")


class StepResult(FrozenStruct):
    name: str
    counters: dict[str, int]
    partitions: tuple[PartitionSize, ...] = ()
    hot_keys: tuple[HotKey, ...] = ()
    drawn: int = 0  # a digest of the random numbers that its tasks drew


class Written(FrozenStruct):
    """One of a job's outputs, and its files."""

    files: tuple[OutputFile, ...]
    output: Output
    schemas: tuple[bytes, ...] = ()


class Outcome(FrozenStruct):
    """What a job that succeeded has made. `files` and `schemas` are those of its first output."""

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
    columns: tuple[Observation, ...] = ()  # of the items in its result, as far as they are known

    @property
    def written(self) -> tuple[Written, ...]:
        return Written(self.files, self.output, self.schemas), *self.other_outputs

    @property
    def in_store(self) -> list[Written]:
        return [written for written in self.written if written.output.is_in_store]


def add_up(spec: JobSpec, finished: Finished, warnings: list[str]) -> Outcome:
    by_step = _tallies_by_step(spec, finished)
    tallies = list(chain(*by_step))
    steps = tuple(map(_step_result, spec.steps, by_step))
    written = [_written(spec, number, finished) for number in range(len(spec.outputs))]
    for number, step in enumerate(steps):
        if skew := _skew_warning(step):
            place = f"In step {number + 1} ({step.name}): " if len(steps) > 1 else ""
            warnings.append(place + skew)
    warnings += _skipped_warnings(tallies)
    if changed := sorted({name for tally in tallies for name in tally.changed}):
        warnings.append(
            f"The job changed {', '.join(changed)}. On a cluster each task starts afresh, so no "
            "other task sees that, and nor does this program. Use distinct() to drop repeats, "
            "overhand.count to count, or functools.cache for what is loaded once. To get values "
            "back, yield them."
        )
    names = (name for output in written for file in output.files for name in file.name.split("/"))
    if hidden := next(filter(is_hidden, names), None):
        warnings.append(
            f"The name {hidden!r} is that of a hidden or temporary file or folder, so a job that "
            "reads this output by its path will pass over it."
        )
    files = written[0].files
    if skipped := [tally.skipped_file for tally in tallies if tally.skipped_file]:
        size, pieces = sum(file.size for file in skipped), tuple(file.path for file in skipped)
        files += (OutputFile(SKIPPED_FILE, "", size, pieces),)
    return Outcome(
        steps,
        files,
        written[0].output,
        tuple(warnings),
        written[0].schemas,
        other_outputs=tuple(written[1:]),
        flow=flow_of(spec, lambda stage, step: finished[stage].records[step]),
        reuse=tuple(_reuse_lines(spec, finished)) if spec.reuse or spec.resume else (),
        profile=tuple(_profiles(spec, finished)),
        columns=tuple(dict.fromkeys(seen for tally in by_step[-1] for seen in tally.observations)),
    )


def _profiles(spec: JobSpec, finished: Finished) -> Iterator[ProfileSummary]:
    for number, stage in sorted(finished.items()):
        if stage.results:
            totals = ProfileTotals(result.profile for result in stage.results)
            yield totals.of_stage(stage_name(spec, number))


def _reuse_lines(spec: JobSpec, finished: Finished) -> Iterator[str]:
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
    only_shuffles = stage.checkpoint is Checkpoint.READ and stage.phase is Phase.MAP
    phase = "shuffle" if only_shuffles else stage.phase
    name = f"step {first + 1} {phase}" if len(spec.steps) > 1 else str(phase)
    return ", ".join([name, *(f"step {step + 1} map" for step in later)])


def _written(spec: JobSpec, destination: int, finished: Finished) -> Written:
    sources = spec.published_in(destination)
    parts = [own for source in sources for own in parts_of(spec, source, finished)]
    output = spec.outputs[destination]
    if output.partitioning:
        typed = _typed_columns(spec, sources[0], finished)
        output = replace(output, partitioning=replace(output.partitioning, typed_columns=typed))
    schemas = schemas_of(parts)
    if any(schema.startswith(NO_HEADER) for schema in schemas):
        output = replace(output, lacks_header=True)
    return Written(tuple(_with_distinct_names(parts)), output, schemas)


def _typed_columns(spec: JobSpec, published: PartsOf, finished: Finished) -> tuple[str, ...]:
    """Of the output's partition columns. The stages that shuffled for its writers have seen."""
    writers = spec.stages[published.stage].parents()
    maps = (source.stage for writer in writers for source in spec.stages[writer].reduced)
    seen = {(one.kind, one.name) for stage in maps for one in finished[stage].observations}
    typed = (name for kind, name in seen if kind == TYPED_FOLDERS)
    return tuple(sorted(name for name in typed if (TEXT_FOLDERS, name) not in seen))


def _with_distinct_names(parts: list[PartFiles]) -> list[OutputFile]:
    """Each stage numbers its parts from 0, so those of several stages are numbered again."""
    files = [file for own in parts for file in own.files]
    if any(own.has_own_names for own in parts):
        check_distinct(file.name for file in files)
    if len({file.name for file in files}) == len(files):
        return files
    return [file for number, own in enumerate(parts) for file in numbered(own, number).files]


def numbered(parts: PartFiles, number: int) -> PartFiles:
    """The same files, to be published under another part number."""
    if parts.has_own_names:
        return parts
    digits = f"{number:05}"
    files = (replace(file, name=_PART_NUMBER.sub(digits, file.name)) for file in parts.files)
    return replace(parts, files=tuple(files))


def _tallies_by_step(spec: JobSpec, finished: Finished) -> list[list[StepTally]]:
    by_step: list[list[StepTally]] = [[] for _ in spec.steps]
    for number in sorted(finished):
        for result in finished[number].results:
            for tally in result.steps:
                by_step[tally.step].append(tally)
    return by_step


def _step_result(step: StepSpec, tallies: list[StepTally]) -> StepResult:
    totals = counters.total(tally.counters for tally in tallies)
    counters.check_name_count(len(counters.own(totals)))
    counters.check_amounts(totals)
    sizes = tuple(tally.partition for tally in tallies if tally.partition)
    keys = (key for tally in tallies for key in tally.hot_keys)
    hottest = sorted(keys, key=attrgetter("records"), reverse=True)[:3]
    drawn = sum(tally.drawn for tally in tallies)
    return StepResult(step.name, dict(totals), sizes, tuple(hottest), drawn)


def check_skipped(spec: JobSpec, finished: Finished) -> None:
    """Hold each step, and the job, to `skip_bad_records`. A task knows only its own share."""
    limits = [step.settings.skip_bad_records for step in spec.steps]
    by_step = _tallies_by_step(spec, finished)
    counts = list(map(_skipped_count, by_step))
    for count, limit in (*zip(counts, limits, strict=True), (sum(counts), max(limits))):
        if count > limit:
            names = "".join(f"\n  {name}" for name in _skipped_names(chain(*by_step)))
            raise Error(
                f"{count:,} records are bad, and skip_bad_records={limit} allows fewer:{names}"
            )


def _skipped_count(tallies: list[StepTally]) -> int:
    return sum(tally.counters.get("skipped_records", 0) for tally in tallies)


def _skipped_names(tallies: Iterable[StepTally]) -> list[str]:
    return [name for tally in tallies for name in tally.skipped][:MOST_NAMED]


def _skipped_warnings(tallies: list[StepTally]) -> list[str]:
    warnings = [f"Skipped {name}" for name in _skipped_names(tallies)]
    if more := _skipped_count(tallies) - len(warnings):
        warnings.append(f"Skipped {more:,} more records. {SKIPPED_FILE} has them all.")
    return warnings


def _skew_warning(step: StepResult) -> str | None:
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
