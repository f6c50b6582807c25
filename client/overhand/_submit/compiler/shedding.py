"""Which stages' tasks may shed work: those where nothing that a program relies on could tell.

This goes by the graph and the code. What shows only as a task runs is for `task.carried_state`.
"""

import functools
import itertools
from collections.abc import Sequence

from msgspec.structs import replace

from overhand._submit.bundling.sources import is_local_module
from overhand_core.code import random_streams
from overhand_core.code.bundle import homes_of
from overhand_core.code.reach import Reach, variables_of
from overhand_core.code.snapshot import names_in
from overhand_core.inspection import instructions_in
from overhand_core.plan.graph import (
    Links,
    PartsOf,
    Phase,
    Placement,
    Stage,
    ToBuckets,
    reachable,
)
from overhand_core.steps.base import Step

_SAME_IN_EVERY_PIECE = ("phase", "input_path", "attempt")  # of `self.task`


def with_shedding(stages: Sequence[Stage], steps: Sequence[Step]) -> tuple[Stage, ...]:
    links, codes = Links(tuple(stages)), list(map(_Code, steps))

    def leading_to(numbers: set[int]) -> set[int]:
        return reachable(numbers, links.parents.__getitem__)

    whole = {n for n, stage in enumerate(stages) if _minds_its_tasks(stage, stages, codes)}
    # With `reducers` set the output's bytes are promised, so nothing on the way to it may be placed
    # by measurements, which depend on where tasks end.
    exact = leading_to({n for n, stage in enumerate(stages) if _sets_reducers(stage)})
    measured = {number for number in exact if _is_measured(stages[number])}
    for number, stage in enumerate(stages):
        if number in exact:
            tables = (*stage.tables, *stage.too_large)
            measured.update(source.stage for table in tables for source in table.sources)
        reads_parts = any(isinstance(source, PartsOf) for source in stage.inputs)
        if reads_parts and _minds_its_splits(stage, codes, number in exact):
            measured.update(links.parents[number])
    whole |= leading_to(measured)
    return tuple(replace(one, may_shed=n not in whole) for n, one in enumerate(stages))


class _Code:
    def __init__(self, step: Step) -> None:
        self.step = step

    @functools.cached_property
    def _reach(self) -> Reach:
        homes = homes_of(self.step.job)
        return Reach(
            self.step, functools.cache(lambda name: name in homes or is_local_module(name))
        )

    @functools.cached_property
    def may_read_its_index(self) -> bool:
        if self.step.job is None:
            return False
        using = (one for one in self._reach.functions if "task" in names_in(one))
        pairs = (
            pair for one in using for pair in itertools.pairwise(instructions_in(one.__code__))
        )
        return any(
            (one.opname, one.argval) == ("LOAD_ATTR", "task")
            and after.argval not in _SAME_IN_EVERY_PIECE
            for one, after in pairs
        )

    @functools.cached_property
    def may_draw(self) -> bool:
        functions = self._reach.functions
        held = [*self.step.parameters().values()]
        held += (space[name] for (_, name), space in self._reach.variables.items())
        held += (value for one in functions for _, value in variables_of(one))
        owners = [getattr(one, "__self__", one) if callable(one) else one for one in held]
        has_generator = any(
            issubclass(type(one), random_streams.generator_types()) for one in owners
        )
        return has_generator or any("random" in names_in(one) for one in functions)


def _minds_its_tasks(stage: Stage, stages: Sequence[Stage], codes: Sequence[_Code]) -> bool:
    own = [codes[step] for step in stage.steps]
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
    groups_within_the_task = any(code.step.has_key for code in own[1:-1])
    return (
        is_fixed
        or groups_within_the_task
        or any("finish_map" in code.step.hooks() for code in mapping)
        or any(not code.step.may_be_cut or code.may_read_its_index for code in own)
    )


def _minds_its_splits(stage: Stage, codes: Sequence[_Code], is_exact: bool) -> bool:
    """Of a stage that reads part files. Its splits follow from where the tasks before it ended."""
    if stage.phase is Phase.CONFORM:
        return False
    return (stage.phase is Phase.SAMPLE and is_exact) or any(
        "finish_map" in code.step.hooks() or code.may_read_its_index or code.may_draw
        for code in (codes[step] for step in stage.steps)
    )


def _sets_reducers(stage: Stage) -> bool:
    return any(isinstance(target, ToBuckets) and target.reducers for target in stage.outputs)


def _is_measured(stage: Stage) -> bool:
    by_loads = (Placement.BALANCED, Placement.FOLDED)
    return any(isinstance(one, ToBuckets) and one.placement in by_loads for one in stage.outputs)
