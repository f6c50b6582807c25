"""A job's graph as text."""

from overhand._submit.submission import Submission
from overhand_core.plan.flow import is_own, is_pipeline, own_steps
from overhand_core.plan.graph import (
    InputFiles,
    JobSpec,
    Phase,
    Placement,
    Source,
    Stage,
    Target,
    ToBuckets,
    ToParts,
)
from overhand_core.sizes import counted, format_size
from overhand_core.terminal import printable

_ABOUT_TABLES = "A table that measures too large is not sent: both sides are shuffled instead."


class Explanation(str):
    """Shows as its lines, in a notebook or at a prompt."""

    __slots__ = ()

    def __repr__(self) -> str:
        return str(self)


def explain(submission: Submission) -> Explanation:
    spec = submission.spec(submission.input.files, submission.output)
    return Explanation("\n".join(map(printable, _Explainer(spec).lines())))


class _Explainer:
    """Leaves out the engine's own stages, and shows each join in the form with a table."""

    def __init__(self, spec: JobSpec) -> None:
        self._spec = spec
        self._stages = {
            number: stage
            for number, stage in enumerate(spec.stages)
            if stage.phase in (Phase.MAP, Phase.REDUCE) and not stage.too_large
        }
        self._shown_as = {number: shown for shown, number in enumerate(self._stages, 1)}
        tables = (table for stage in self._stages.values() for table in stage.tables)
        self._table_makers = {source.stage for table in tables for source in table.sources}

    def lines(self) -> list[str]:
        lines = []
        for number, stage in self._stages.items():
            lines.append(f"Stage {self._shown_as[number]}, from {self._sources(stage.inputs)}")
            lines += [f"    {step}" for step in self._steps(stage)]
            lines += [f"    > {self._target(number, target)}" for target in stage.outputs]
        if self._table_makers:
            lines.append(_ABOUT_TABLES)
        return lines

    def _steps(self, stage: Stage) -> list[str]:
        spec = self._spec
        if not is_pipeline(spec):
            hooks = [stage.phase, *["map"] * (len(stage.steps) - 1)]
            return [
                f"{name}.{hook}" for name, hook in zip(own_steps(spec, stage), hooks, strict=False)
            ]
        tables = {table.step: self._sources(table.sources) for table in stage.tables}
        # A last step that makes buckets is named with the shuffle.
        steps = stage.steps[:-1] if stage.makes_buckets else stage.steps
        return [
            spec.steps[step].name
            + (f", with the table from {tables[step]}" if step in tables else "")
            for step in steps
            if is_own(spec, step) and spec.steps[step].name != "iterate()"
        ]

    def _sources(self, sources: tuple[Source, ...]) -> str:
        texts = []
        for source in sources:
            if isinstance(source, InputFiles):
                texts.append(self._files(source))
            elif source.stage in self._shown_as:
                texts.append(f"stage {self._shown_as[source.stage]}")
        return " and ".join(texts)

    def _files(self, source: InputFiles) -> str:
        files = self._spec.files[source.start : source.stop]
        size = format_size(sum(file.size for file in files))
        return f"{counted(len(files), 'file')} ({size})"

    def _target(self, number: int, target: Target) -> str:
        spec, stage = self._spec, self._stages[number]
        if not isinstance(target, ToBuckets):
            is_output = isinstance(target, ToParts) and target.is_output
            return "the result" if is_output else "kept for later stages"
        purpose = f", for {spec.steps[stage.steps[-1]].name}" if is_pipeline(spec) else ""
        if number in self._table_makers:
            return f"a table sent to every task{purpose}"
        way = "range" if target.placement is Placement.SAMPLED else "key"
        reducers = f" to {counted(target.reducers, 'reducer')}" if target.reducers else ""
        return f"shuffle by {way}{reducers}{purpose}"
