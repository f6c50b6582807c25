"""Which stages' tasks may shed work: those where nothing that a program relies on could tell.

This goes by the graph. What shows only as a task runs is for `task.state`.
"""

from collections.abc import Sequence

from msgspec.structs import replace

from overhand_core.plan.graph import (
    Links,
    PartsOf,
    Phase,
    Placement,
    Stage,
    ToBuckets,
)
from overhand_core.steps.base import Step
from overhand_core.traversal import reachable


def with_shedding(stages: Sequence[Stage], steps: Sequence[Step]) -> tuple[Stage, ...]:
    links = Links(tuple(stages))

    def leading_to(numbers: set[int]) -> set[int]:
        return reachable(numbers, links.parents.__getitem__)

    whole = {n for n, stage in enumerate(stages) if _needs_whole_tasks(stage, stages, steps)}
    # With `reducers` set the output's bytes are promised, so nothing on the way to it may be placed
    # by measurements, which depend on where tasks end.
    exact = leading_to({n for n, stage in enumerate(stages) if _sets_reducers(stage)})
    measured = {number for number in exact if _is_measured(stages[number])}
    for number, stage in enumerate(stages):
        if number in exact:
            tables = (*stage.tables, *stage.too_large)
            measured.update(source.stage for table in tables for source in table.sources)
        reads_parts = any(isinstance(source, PartsOf) for source in stage.inputs)
        if reads_parts and _needs_fixed_splits(stage, steps, number in exact):
            measured.update(links.parents[number])
    whole |= leading_to(measured)
    return tuple(replace(stage, may_shed=n not in whole) for n, stage in enumerate(stages))


def needs_one_plan(stages: Sequence[Stage], steps: Sequence[Step]) -> bool:
    """Whether the job is promised the same bytes, or the same random numbers, on any cluster.

    Or it makes concurrent calls: their state shows late, and a second plan would repeat them all.
    """
    is_tied = any(step.holds_generator or step.is_concurrent for step in steps)
    return is_tied or any(
        _sets_reducers(stage) and not steps[stage.steps[-1]].has_one_group for stage in stages
    )


def _needs_whole_tasks(stage: Stage, stages: Sequence[Stage], steps: Sequence[Step]) -> bool:
    own = [steps[number] for number in stage.steps]
    if stage.phase is Phase.MAP:
        is_fixed, mapping = bool(stage.split_size) or not stage.packs_files, own
    elif stage.phase is Phase.REDUCE:
        source = stage.bucket_inputs[0]
        target = stages[source.stage].outputs[source.output]
        assert isinstance(target, ToBuckets)
        # A HashPartitioner is given to keep certain keys in one file.
        is_fixed, mapping = bool(target.reducers) or target.placement is Placement.FOLDED, own[1:]
    else:
        return True
    groups_within_the_task = any(step.has_key for step in own[1:-1])
    return (
        is_fixed
        or groups_within_the_task
        or any("finish_map" in step.hooks() for step in mapping)
        or any(not step.may_be_cut for step in own)
    )


def _needs_fixed_splits(stage: Stage, steps: Sequence[Step], is_exact: bool) -> bool:
    """Of a stage that reads part files. Its splits follow from where the tasks before it ended."""
    if stage.phase is Phase.CONFORM:
        return False
    return (stage.phase is Phase.SAMPLE and is_exact) or any(
        "finish_map" in step.hooks() or step.holds_generator
        for step in (steps[number] for number in stage.steps)
    )


def _sets_reducers(stage: Stage) -> bool:
    return any(isinstance(target, ToBuckets) and target.reducers for target in stage.outputs)


def _is_measured(stage: Stage) -> bool:
    by_loads = (Placement.BALANCED, Placement.FOLDED)
    return any(
        isinstance(target, ToBuckets) and target.placement in by_loads for target in stage.outputs
    )
