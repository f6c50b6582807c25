"""The few lines that close a job."""

from collections import Counter

from overhand_core import counters
from overhand_core.model.status import StepResult
from overhand_core.sizes import format_size

from ..result import Result

_MOST_COUNTERS = 20


def summary(result: Result) -> str:
    lines = [f"{result.name} succeeded in {result.seconds:.2f} s"]
    steps = result.outcome.steps
    for number, step in enumerate(steps, 1):
        if len(steps) > 1:
            lines.append(f"Step {number}: {step.name}")
        lines += [f"  {label:<9}{text}" for label, text in _rows(step)]
    if result.output:
        files = result.parts
        size = format_size(sum(file.size for file in files))
        lines.append(f"  {'output':<9}{result.output} ({_counted(len(files), 'file')}, {size})")
    return "\n".join(lines + [f"Warning: {warning}" for warning in result.warnings])


def _rows(step: StepResult) -> list[tuple[str, str]]:
    counts = Counter(step.counters)
    mapped = counts["map_output_records"]
    rows = [("map", f"{_counted(counts['map_input_records'], 'record')} in, {mapped:,} out")]
    if step.partitions:
        shuffled = counts["reduce_input_records"]
        if counts["combine_input_records"]:
            saved = mapped - shuffled
            rows.append(("combiner", f"saved {_counted(saved, 'record')} ({saved / mapped:.1%})"))
        size, reducers = format_size(counts["shuffle_bytes"]), len(step.partitions)
        rows += [
            (
                "shuffle",
                f"{_counted(shuffled, 'record')}, {size}, to {_counted(reducers, 'reducer')}",
            ),
            (
                "reduce",
                f"{_counted(counts['reduce_input_groups'], 'key')} in, "
                f"{_counted(counts['reduce_output_records'], 'record')} out",
            ),
        ]
    own = sorted(counters.own(counts).items())
    rows += [("counter", f"{_printable(name)}: {count:,}") for name, count in own[:_MOST_COUNTERS]]
    if len(own) > _MOST_COUNTERS:
        rows.append(("", f"and {len(own) - _MOST_COUNTERS:,} more counters"))
    return rows


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _printable(text: str) -> str:
    return text if text.isprintable() else repr(text)
