"""The steps and stages of a pipeline's graph, as they are added."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from overhand._submit import settings
from overhand._submit.inputs import Listing
from overhand._submit.settings import PreparedStep
from overhand_core.api.job import Job
from overhand_core.code.program import PartStyle
from overhand_core.pipeline.items import FromPairs, KeepMarked, ToPairs
from overhand_core.pipeline.operator import Operator
from overhand_core.plan.graph import (
    BucketsOf,
    PartsOf,
    Phase,
    Placement,
    Source,
    Stage,
    StepOrigin,
    Target,
    ToBuckets,
    ToParts,
    ToSample,
)

from .recipe import Call

# A sample runs the steps before it again, on all of a small input and little of a large one.
_WORTH_SAMPLING_BYTES = 64 << 20
_PLUMBING = (KeepMarked, ToPairs, FromPairs)  # which no call of the user's stands for


@dataclasses.dataclass(frozen=True)
class Branch:
    """A stage that has no output yet. A dataset's items are those of its branches, in order."""

    stage: Stage
    size: int  # a guess, in bytes
    placed_by: frozenset[Any] | None = None  # Items that agree on these fields are in one task.

    def then(self, step: int) -> "Branch":
        return Branch(replace(self.stage, steps=(*self.stage.steps, step)), self.size)

    def where(self, **changes: Any) -> "Branch":
        return dataclasses.replace(self, stage=replace(self.stage, **changes))


class Builder:
    def __init__(self, overrides: Mapping[str, Any]) -> None:
        self.overrides = overrides
        # Each operator takes the place of the job in this step.
        general = {name: value for name, value in overrides.items() if name != "partitioner"}
        self.defaults = settings.resolve(Job(), general)
        self.steps: list[PreparedStep] = []
        self.stages: list[Stage] = []
        self.input = Listing()

    def step(self, operator: Operator, **code: Any) -> int:
        code = {"job": operator, "input_formats": (), "output": PartStyle()} | code
        origin = StepOrigin.COMPILER if type(operator) in _PLUMBING else StepOrigin.CALL
        step = self.defaults.with_code(**code)
        return self.add(dataclasses.replace(step, name=operator.label, origin=origin))

    def add(self, step: PreparedStep) -> int:
        self.steps.append(step)
        return len(self.steps) - 1

    def start(self, inputs: Sequence[Source], size: int) -> Branch:
        return Branch(
            Stage(Phase.MAP, (), tuple(inputs), (), self.defaults.settings.split_size), size
        )

    def finish(self, stage: Stage, target: Target) -> int:
        self.stages.append(replace(stage, outputs=(target,)))
        return len(self.stages) - 1

    def kept(self, branches: Sequence[Branch], call: Call, last: Operator | None = None) -> Branch:
        """Write the items down, so that they can be read more than once."""
        step = self.step(last or Call("keep", call.place).of(KeepMarked()))
        parts = [PartsOf(self.finish(one.then(step).stage, ToParts())) for one in branches]
        return self.start(parts, size_of(branches))

    def can_be_sampled(self, branches: Sequence[Branch]) -> bool:
        stage = branches[0].stage
        # The cuts move with every new file, so steps that are to be reused are kept from them.
        is_large = branches[0].size > _WORTH_SAMPLING_BYTES and not self.defaults.settings.reuse
        is_cheap = len(stage.steps) <= 1 or is_large
        is_plain = stage.phase is Phase.MAP and not (stage.tables or stage.too_large)
        return len(branches) == 1 and is_plain and is_cheap

    def buckets(self, branches: Sequence[Branch], step: int, target: ToBuckets) -> list[BucketsOf]:
        """If the target is sampled, they have to be branches that `can_be_sampled`."""
        stages = [one.then(step).stage for one in branches]
        if target.placement is Placement.SAMPLED:
            sample = self.finish(replace(stages[0], phase=Phase.SAMPLE), ToSample(target.reducers))
            target = replace(target, sampled_by=sample)
        return [BucketsOf(self.finish(stage, target)) for stage in stages]

    def shuffled(self, branches: Sequence[Branch], step: int, target: ToBuckets) -> Branch:
        inputs = tuple(self.buckets(branches, step, target))
        return Branch(Stage(Phase.REDUCE, (step,), inputs, ()), size_of(branches))


def size_of(branches: Sequence[Branch]) -> int:
    return sum(branch.size for branch in branches)
