"""Refusing a graph that cannot run, before it reaches the journal."""

import re

from overhand_core import limits
from overhand_core.errors import UsageError

from .graph import (
    BucketsOf,
    InputFiles,
    JobSpec,
    PartsOf,
    Phase,
    Placement,
    Source,
    Stage,
    Target,
    ToBuckets,
    ToParts,
    ToSample,
)


def validate(spec: JobSpec) -> None:
    _require(re.fullmatch(r"[0-9a-f]{8,32}", spec.id), "its id is not 8 to 32 hexadecimal digits")
    _require(0 < len(spec.stages) <= limits.STAGES, f"it must have 1 to {limits.STAGES} stages")
    _require(len(spec.files) <= limits.INPUT_FILES, "it has too many input files")
    for step in spec.steps:
        amounts = step.settings.max_attempts, step.settings.task_timeout, *step.resources.values()
        _require(all(amount > 0 for amount in amounts), "a step allows no attempt")
    for number, stage in enumerate(spec.stages):
        _validate_stage(spec, number, stage)
    sources = set(spec.published)
    _require(0 < len(sources) == len(spec.published), "it publishes nothing, or something twice")
    for source in sources:
        is_output = _is_output(_target_of(spec, source, len(spec.stages)))
        _require(is_output, "it publishes what is not its output")
    _require(all(map(spec.published_in, range(len(spec.outputs)))), "an output has no parts")
    _require(
        not spec.other_outputs or all(output.name for output in spec.outputs),
        "an output is unnamed",
    )


def _is_output(target: Target | None) -> bool:
    return isinstance(target, ToParts) and target.is_output


def _validate_stage(spec: JobSpec, number: int, stage: Stage) -> None:
    name, is_conforming = f"stage {number}", stage.phase is Phase.CONFORM
    _require(stage.inputs and stage.outputs, f"{name} lacks an input or an output")
    are_known = all(0 <= step < len(spec.steps) for step in stage.steps)
    _require(stage.steps and are_known, f"{name} lacks a step")
    _require(stage.split_size is None or stage.split_size > 0, f"{name} has no split size")
    has_one_output = len(stage.outputs) == 1 and _is_output(stage.outputs[0])
    _require(not is_conforming or has_one_output, f"{name} conforms no output")
    placements = set()
    for source in stage.inputs:
        is_right = isinstance(source, BucketsOf) == (stage.phase is Phase.REDUCE)
        _require(is_right, f"{name} must read buckets if it reduces, and only then")
        target = _target_of(spec, source, number)
        if isinstance(source, InputFiles):
            is_there = 0 <= source.start <= source.stop <= len(spec.files)
            _require(is_there and not is_conforming, f"{name} lacks files")
        elif isinstance(source, PartsOf):
            # Only the workspace's parts are Records, and only the output's have schemas.
            readable = stage.outputs[0] if is_conforming else ToParts()
            _require(target == readable, f"{name} reads parts that it cannot")
        else:
            _require(isinstance(target, ToBuckets), f"{name} reads buckets that are not made")
            placements.add(target)
    for table in (*stage.tables, *stage.too_large):
        targets = [_target_of(spec, source, number) for source in table.sources]
        _require(all(isinstance(target, ToBuckets) for target in targets), f"{name} lacks a table")
    _require(len(placements) < 2, f"the inputs of {name} are not placed alike")
    for target in stage.outputs:
        is_sample = isinstance(target, ToSample)
        _require(is_sample == (stage.phase is Phase.SAMPLE), f"{name} misplaces a sample")
        if isinstance(target, ToParts):
            outputs = len(spec.outputs) if target.is_output else 1
            _require(0 <= target.destination < outputs, f"{name} writes to an unknown output")
        else:
            is_fine = target.reducers is None or 0 < target.reducers <= limits.REDUCERS
            _require(is_fine, f"{name} has an impossible number of reducers")
        if isinstance(target, ToBuckets):
            _require(_is_placeable(spec, number, target), f"{name} cannot place its keys")


def _is_placeable(spec: JobSpec, number: int, target: ToBuckets) -> bool:
    sampler = target.sampled_by
    if sampler is not None:
        is_sample = 0 <= sampler < number and spec.stages[sampler].phase is Phase.SAMPLE
        return is_sample and target.placement is Placement.SAMPLED
    by_hash = Placement.FIXED if target.reducers else Placement.FOLDED
    return target.placement in (by_hash, Placement.BALANCED)


def _target_of(spec: JobSpec, source: Source, reader: int) -> Target | None:
    if isinstance(source, InputFiles) or not 0 <= source.stage < reader:
        return None
    outputs = spec.stages[source.stage].outputs
    return outputs[source.output] if 0 <= source.output < len(outputs) else None


def _require(condition: object, problem: str) -> None:
    if not condition:
        raise UsageError(f"The job's description is malformed: {problem}.")
