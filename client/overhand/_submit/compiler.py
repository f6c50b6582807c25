"""Turning a job, or a chain of them, into a graph of stages."""

from collections.abc import Sequence

from msgspec.structs import replace

from overhand_core.plan.graph import (
    BucketsOf,
    Half,
    InputFiles,
    PartsOf,
    Phase,
    Placement,
    Source,
    Stage,
    Target,
    ToParts,
    ToSample,
)

from .fusion import can_join
from .settings import PreparedStep


def compile_chain(steps: Sequence[PreparedStep], files: int, is_named: bool) -> tuple[Stage, ...]:
    """The last stage makes the output, which `is_named` if other programs are to open it."""
    stages: list[Stage] = []

    def add(stage: Stage) -> int:
        stages.append(stage)
        return len(stages) - 1

    def finish(stage: Stage, target: Target) -> int:
        return add(replace(stage, outputs=(target,)))

    growing = _mapping(0, steps[0], InputFiles(0, files))  # the stage that has no output yet
    for number, step in enumerate(steps):
        if number and can_join([steps[one] for one in growing.steps], step):
            growing = replace(growing, steps=(*growing.steps, number))
        elif number:
            growing = _mapping(number, step, PartsOf(finish(growing, ToParts())))
        if shuffle := step.shuffle:
            if shuffle.placement is Placement.SAMPLED:
                if step.settings.reuse and not step.settings.skip_bad_records:
                    mapped = PartsOf(finish(replace(growing, half=Half.MAP), ToParts()))
                    growing = Stage(Phase.MAP, (number,), (mapped,), (), half=Half.SHUFFLE)
                sample = finish(replace(growing, phase=Phase.SAMPLE), ToSample(shuffle.reducers))
                shuffle = replace(shuffle, sampled_by=sample)
            growing = Stage(Phase.REDUCE, (number,), (BucketsOf(finish(growing, shuffle)),), ())
    output = ToParts(is_output=True)
    parts = PartsOf(finish(growing, output))
    if is_named:
        add(Stage(Phase.CONFORM, (len(steps) - 1,), (parts,), (output,)))
    return tuple(stages)


def _mapping(number: int, step: PreparedStep, source: Source) -> Stage:
    return Stage(Phase.MAP, (number,), (source,), (), step.settings.split_size, step.packs_files)
