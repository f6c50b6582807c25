"""The few lines that close a job."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import TextIO

from overhand_core.api import counters
from overhand_core.files import commit
from overhand_core.plan.flow import FlowNode
from overhand_core.plan.outcome import Outcome, StepResult
from overhand_core.plan.results import PartitionSize
from overhand_core.profile.model import ProfileSummary, hot_lines, total_seconds
from overhand_core.sizes import counted, format_size
from overhand_core.terminal import printable

_Row = tuple[str, str]  # a label, and the text beside it

_MOST_COUNTERS = 20
_SECONDS_WORTH_A_PROFILE, _HOT_SHARE, _MOST_HOT_LINES = 2, 0.2, 3
_CALLS_AT_EACH_END = 10
_MOST_BARS, _BAR_WIDTH, _MOST_COLUMNS = 12, 30, 60
_BLOCKS, _ASCII_BLOCKS = " ▁▂▃▄▅▆▇", " .:-=+*#"


def details(outcome: Outcome, stream: TextIO | None) -> list[str]:
    """The lines under the headline. Bars are drawn with blocks if `stream` can encode them."""
    has_blocks = "utf" in (getattr(stream, "encoding", None) or "utf").lower()
    blocks = _BLOCKS if has_blocks else _ASCII_BLOCKS
    lines = _pipeline(outcome) if outcome.flow else _steps(outcome.steps, blocks)
    lines += profile_lines(outcome.profile)
    rows = _under_one_label("reused", outcome.reuse)
    for written in outcome.written:
        if name := written.output.name:
            files = [file for file in written.files if file.name != commit.SKIPPED_FILE]
            size = format_size(sum(file.size for file in files))
            rows.append(("output", f"{name} ({counted(len(files), 'file')}, {size})"))
    return lines + _labelled(rows)


def _labelled(rows: list[_Row]) -> list[str]:
    return [f"  {label:<9}{printable(text)}" for label, text in rows]


def _under_one_label(label: str, lines: Sequence[str]) -> list[_Row]:
    return [("" if number else label, line) for number, line in enumerate(lines)]


def _steps(steps: Sequence[StepResult], blocks: str) -> list[str]:
    lines = []
    for number, step in enumerate(steps, 1):
        if len(steps) > 1:
            lines.append(f"Step {number}: {printable(step.name)}")
        lines += _labelled(_rows(step) + _reducers(step, blocks))
    return lines


def profile_lines(stages: Sequence[ProfileSummary]) -> list[str]:
    """There are no lines for a job so quick that nobody will ask where its time went."""
    if (total := total_seconds(stages)) < _SECONDS_WORTH_A_PROFILE:
        return []
    functions = sum(stage.functions for stage in stages) / total
    engine = sum(stage.engine for stage in stages) / total
    waiting = sum(stage.waiting for stage in stages) / total
    rows = [
        ("time", f"{functions:.0%} your functions, {engine:.0%} the engine, {waiting:.0%} waiting"),
        ("memory", f"{format_size(max(stage.peak_memory for stage in stages))} in a task at most"),
    ]
    rows += (
        ("hot line", f"{line.seconds / total:.0%} {line.place}  {line.source}")
        for line in hot_lines(stages)[:_MOST_HOT_LINES]
        if line.seconds >= _HOT_SHARE * total
    )
    rows += (
        ("idle", f"Slots stood idle. The tasks of {stage.name} stay whole: {stage.kept_whole}.")
        for stage in stages
        if stage.kept_whole
    )
    return [line.rstrip() for line in _labelled(rows)]


def last_partitions(outcome: Outcome) -> tuple[PartitionSize, ...]:
    """The reducers' sizes in a job's last step, or in a pipeline's last shuffle."""
    steps = outcome.steps if outcome.flow else outcome.steps[-1:]
    return next((step.partitions for step in reversed(steps) if step.partitions), ())


def _pipeline(outcome: Outcome) -> list[str]:
    """Each call with the records that went in and came out."""
    rows = [(printable(node.name), _taken(node), f"{node.records:,}") for node in outcome.flow]
    if (left_out := len(rows) - 2 * _CALLS_AT_EACH_END) > 1:
        rows[_CALLS_AT_EACH_END:-_CALLS_AT_EACH_END] = [(f"... {left_out:,} more steps", "", "")]
    rows.insert(0, ("step", "in", "out"))
    names, taken, given = (max(map(len, column)) for column in zip(*rows, strict=True))
    lines = [f"  {row[0]:<{names}}  {row[1]:>{taken}}  {row[2]:>{given}}".rstrip() for row in rows]
    counts = counters.total(step.counters for step in outcome.steps)
    totals = [("shuffle", format_size(counts["shuffle_bytes"]))] if counts["shuffle_bytes"] else []
    return lines + _labelled(totals + _own_counters(counts))


def _taken(node: FlowNode) -> str:
    """The number of records that a call took, with a join's two sides told apart."""
    counts = [edge.records for edge in node.inputs]
    if len(counts) > 2:
        counts = [sum(counts)]
    return " + ".join(f"{count:,}" for count in counts)


def _reducers(step: StepResult, blocks: str) -> list[_Row]:
    """A bar for each of a few reducers, and one line of columns for many."""
    sizes = [partition.records for partition in step.partitions]
    largest = max(sizes, default=0)
    if len(sizes) < 2 or not largest:
        return []
    if len(sizes) <= _MOST_BARS:
        bars = (blocks[-1] * math.ceil(_BAR_WIDTH * size / largest) for size in sizes)
        lines = [f"{n:>2} {bar:<{_BAR_WIDTH}} {sizes[n]:,}" for n, bar in enumerate(bars)]
    else:
        width = math.ceil(len(sizes) / _MOST_COLUMNS)
        tallest = (max(sizes[start : start + width]) for start in range(0, len(sizes), width))
        lines = ["".join(blocks[math.ceil((len(blocks) - 1) * size / largest)] for size in tallest)]
        lines.append(f"from {min(sizes):,} to {largest:,} records")
    return _under_one_label("reducers", lines)


def _rows(step: StepResult) -> list[_Row]:
    counts = Counter(step.counters)
    mapped = counts["map_output_records"]
    rows = [("map", f"{counted(counts['map_input_records'], 'record')} in, {mapped:,} out")]
    if step.partitions:
        shuffled = counts["reduce_input_records"]
        if counts["combine_input_records"]:
            saved = mapped - shuffled
            rows.append(("combiner", f"saved {counted(saved, 'record')} ({saved / mapped:.1%})"))
        size, reducers = format_size(counts["shuffle_bytes"]), len(step.partitions)
        rows += [
            (
                "shuffle",
                f"{counted(shuffled, 'record')}, {size}, to {counted(reducers, 'reducer')}",
            ),
            (
                "reduce",
                f"{counted(counts['reduce_input_groups'], 'key')} in, "
                f"{counted(counts['reduce_output_records'], 'record')} out",
            ),
        ]
    return rows + _own_counters(counts)


def _own_counters(counts: Counter[str]) -> list[_Row]:
    own = sorted(counters.own(counts).items())
    rows = [("counter", f"{name}: {count:,}") for name, count in own[:_MOST_COUNTERS]]
    if len(own) > _MOST_COUNTERS:
        rows.append(("", f"and {len(own) - _MOST_COUNTERS:,} more counters"))
    return rows
