"""The steps and stages of a job's graph, as they are added."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from overhand._submit.checks.jobs import resolve
from overhand._submit.inputs import Listing
from overhand._submit.prepared import PreparedStep
from overhand_core.api.job import Job
from overhand_core.plan.graph import (
    BucketsOf,
    Checkpoint,
    InputFiles,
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
from overhand_core.steps.base import Step
from overhand_core.steps.items import KeepMarked

from . import fusion
from .recipe import Call

# A sample runs the steps before it again, on all of a small input and little of a large one.
_WORTH_SAMPLING_BYTES = 64 << 20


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
        # Each step of a pipeline takes the place of this job, and keeps its settings.
        general = {name: value for name, value in overrides.items() if name != "partitioner"}
        self.defaults = resolve(Job(), general)
        self.steps: list[PreparedStep] = []
        self.stages: list[Stage] = []
        self.input = Listing()
        self.published: list[PartsOf] = []

    def step(self, code: Step, **changes: Any) -> int:
        """Add a step of a pipeline, and return its number."""
        return self.add(dataclasses.replace(self.defaults, code=code.replace(**changes)))

    def add(self, step: PreparedStep) -> int:
        self.steps.append(step)
        return len(self.steps) - 1

    def read(self, listing: Listing) -> Branch:
        """The branch has no steps yet. Its first one needs the listing's formats."""
        first = len(self.input.files)
        self.input.include(listing)
        files = InputFiles(first, len(self.input.files))
        return self._start([files], sum(file.size for file in listing.files))

    def apply(self, branches: Sequence[Branch], job: PreparedStep) -> list[Branch]:
        """Add a job to branches that give pairs, in their own tasks if no result can change."""
        earlier = [self.steps[step] for branch in branches for step in branch.stage.steps]
        if earlier and not fusion.can_join(earlier, job):
            branches = [self._through_parts(branches)]
        if not branches[0].stage.steps:
            split_size = job.settings.split_size or self.defaults.settings.split_size
            branches = [branches[0].where(split_size=split_size, packs_files=job.code.packs_files)]
        step = self.add(job)
        if not job.shuffle:
            return [branch.then(step) for branch in branches]
        is_sampled = job.shuffle.placement is Placement.SAMPLED
        if is_sampled and job.settings.reuse and not job.settings.skip_bad_records:
            mapping = branches[0].then(step).where(checkpoint=Checkpoint.WRITE)
            branches = [self._through_parts([mapping]).where(checkpoint=Checkpoint.READ)]
        return [self.shuffled(branches, step, job.shuffle)]

    def write(self, branches: Sequence[Branch], destination: int, is_named: bool) -> None:
        """End the branches in one of the job's outputs, in the style of their last step.

        Other programs may open an output that `is_named`, so its parts are given one schema.
        """
        target = ToParts(True, destination)
        parts = tuple(PartsOf(self._finish(branch.stage, target)) for branch in branches)
        if is_named:
            conforming = Stage(Phase.CONFORM, branches[0].stage.steps[-1:], parts, ())
            parts = (PartsOf(self._finish(conforming, target)),)
        self.published += parts

    def _start(self, inputs: Sequence[Source], size: int) -> Branch:
        return Branch(
            Stage(Phase.MAP, (), tuple(inputs), (), self.defaults.settings.split_size), size
        )

    def _finish(self, stage: Stage, target: Target) -> int:
        self.stages.append(replace(stage, outputs=(target,)))
        return len(self.stages) - 1

    def _through_parts(self, branches: Sequence[Branch]) -> Branch:
        """End the branches in part files, and start one that reads those."""
        parts = [PartsOf(self._finish(branch.stage, ToParts())) for branch in branches]
        return self._start(parts, size_of(branches))

    def kept(self, branches: Sequence[Branch], call: Call) -> Branch:
        """Write the items down, so that they can be read more than once."""
        step = self.step(Call("keep", call.place).of(KeepMarked()))
        return self._through_parts([branch.then(step) for branch in branches])

    def can_be_sampled(self, branches: Sequence[Branch]) -> bool:
        stage = branches[0].stage
        # Range cuts move with every new file, so a step that is to be reused must end before them.
        is_large = branches[0].size > _WORTH_SAMPLING_BYTES and not self.defaults.settings.reuse
        is_cheap = len(stage.steps) <= 1 or is_large
        is_plain = stage.phase is Phase.MAP and not (stage.tables or stage.too_large)
        return len(branches) == 1 and is_plain and is_cheap

    def buckets(self, branches: Sequence[Branch], step: int, target: ToBuckets) -> list[BucketsOf]:
        """If the target is sampled, they have to be branches that `can_be_sampled`."""
        stages = [branch.then(step).stage for branch in branches]
        if target.placement is Placement.SAMPLED:
            sample = self._finish(replace(stages[0], phase=Phase.SAMPLE), ToSample(target.reducers))
            target = replace(target, sampled_by=sample)
        return [BucketsOf(self._finish(stage, target)) for stage in stages]

    def shuffled(self, branches: Sequence[Branch], step: int, target: ToBuckets) -> Branch:
        inputs = tuple(self.buckets(branches, step, target))
        return Branch(Stage(Phase.REDUCE, (step,), inputs, ()), size_of(branches))


def size_of(branches: Sequence[Branch]) -> int:
    return sum(branch.size for branch in branches)
