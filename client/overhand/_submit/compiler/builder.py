"""The steps and stages of a job's graph, as they are added."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from overhand._submit.checks.jobs import resolve
from overhand._submit.inputs import Listing
from overhand._submit.prepared import PreparedStep
from overhand_core.api.job import Job
from overhand_core.api.loop_variables import restore_loop_variables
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
from overhand_core.plan.planner import ONE_TASK
from overhand_core.settings import checked
from overhand_core.steps.base import Seeds, Step
from overhand_core.steps.items import KeepMarked

from . import fusion
from .call import Call

# A sample runs the steps before it again, on all of a small input and little of a large one.
_WORTH_SAMPLING_BYTES = 64 << 20


class Branch(NamedTuple):
    """A stage that has no output yet. A dataset's items are those of its branches, in order."""

    stage: Stage
    size: int  # a guess, in bytes
    placed_by: frozenset[Any] | None = None  # Items that agree on these fields are in one task.

    def where(self, **changes: Any) -> "Branch":
        return self._replace(stage=replace(self.stage, **changes))


Branches = list[Branch]


def then(branches: Branches, step: int) -> Branches:
    """With one more step each. What was known of their placement ends there."""
    return [Branch(replace(stage, steps=(*stage.steps, step)), size) for stage, size, _ in branches]


class GraphBuilder:
    def __init__(self, overrides: Mapping[str, Any]) -> None:
        self.overrides = overrides
        # Each step of a pipeline takes the place of this job, and keeps its settings.
        general = {name: value for name, value in overrides.items() if name != "partitioner"}
        self.defaults = resolve(Job(), general)
        self.reducers = checked("reducers", overrides.get("reducers")) or None
        self.partitioner = checked("partitioner", overrides.get("partitioner"))
        self.steps: list[PreparedStep] = []
        self.stages: list[Stage] = []
        self.input = Listing()
        self.published: list[PartsOf] = []
        self.seeds: Seeds | None = None  # of the call whose steps are being added
        # The steps that describe the columns of each node's items, and of the next step's.
        self.describers: dict[object, tuple[int, ...]] = {}
        self.columns_from: tuple[int, ...] = ()
        self._drawing: set[int] = set()  # the steps that `without_draws` ends a stage for

    def step(self, code: Step, call: Call, **changes: Any) -> int:
        """Add a step of a pipeline, and return its number."""
        seeds = None if code.is_implicit else self.seeds
        code = restore_loop_variables(code, call.title)
        code = code.replace(
            **call._asdict(), seeds=seeds, columns_from=self.columns_from, **changes
        )
        number = self._add(self.defaults._replace(code=code))
        if not code.keeps_columns:
            self.columns_from = (number,) if code.describes_columns else ()
        return number

    def take_columns_from(self, nodes: Sequence[object]) -> None:
        """The next step takes the items of these nodes."""
        steps = (step for node in nodes for step in self.describers[node])
        self.columns_from = tuple(dict.fromkeys(steps))

    def _add(self, step: PreparedStep) -> int:
        if step.code.holds_generator and not step.code.is_concurrent:
            self._drawing.add(len(self.steps))
        self.steps.append(step)
        return len(self.steps) - 1

    def read(self, listing: Listing) -> Branches:
        """The branch has no steps yet. Its first one needs the listing's formats."""
        first = len(self.input.files)
        self.input.include(listing)
        files = InputFiles(first, len(self.input.files))
        return self._start([files], sum(file.size for file in listing.files))

    def apply(self, branches: Branches, job: PreparedStep) -> Branches:
        """Add a job to branches that give pairs, in their own tasks if no result can change."""
        earlier = [self.steps[step] for branch in branches for step in branch.stage.steps]
        if earlier and not fusion.can_join(earlier, job):
            branches = self._through_parts(branches)
        if not branches[0].stage.steps:
            split_size = job.settings.split_size or self.defaults.settings.split_size
            branches = [branches[0].where(split_size=split_size, packs_files=job.code.packs_files)]
        step = self._add(job)
        if not job.shuffle:
            return then(branches, step)
        is_sampled = job.shuffle.placement is Placement.SAMPLED
        if is_sampled and job.settings.reuse and not job.settings.skip_bad_records:
            mapping = branches[0].where(checkpoint=Checkpoint.WRITE)
            (reading,) = self._through_parts(then([mapping], step))
            branches = [reading.where(checkpoint=Checkpoint.READ)]
        return self.shuffled(branches, step, job.shuffle)

    def write(self, branches: Branches, destination: int, is_named: bool) -> None:
        """End the branches in one of the job's outputs, in the style of their last step.

        Other programs may open an output that `is_named`, so its parts are given one schema.
        """
        target = ToParts(True, destination)
        parts = tuple(PartsOf(self._finish(branch.stage, target)) for branch in branches)
        if is_named:
            conforming = Stage(Phase.CONFORM, branches[0].stage.steps[-1:], parts, ())
            parts = (PartsOf(self._finish(conforming, target)),)
        self.published += parts

    def _start(self, inputs: Sequence[Source], size: int) -> Branches:
        stage = Stage(Phase.MAP, (), tuple(inputs), (), self.defaults.settings.split_size)
        return [Branch(stage, size)]

    def _finish(self, stage: Stage, target: Target) -> int:
        self.stages.append(replace(stage, outputs=(target,)))
        return len(self.stages) - 1

    def _through_parts(self, branches: Branches) -> Branches:
        """End the branches in part files, and start one that reads those."""
        parts = [PartsOf(self._finish(branch.stage, ToParts())) for branch in branches]
        return self._start(parts, size_of(branches))

    def kept(self, branches: Branches, call: Call) -> Branches:
        """Write the items down, so that they can be read more than once."""
        step = self.step(KeepMarked(), call._replace(label="keep"))
        return self._through_parts(then(branches, step))

    def without_draws(self, branches: Branches, call: Call) -> Branches:
        """Before more of the user's code is added.

        A task draws from its last step's seeds. So a step that holds a generator ends its stage,
        and then draws the same numbers whatever comes after it.
        """
        if not self._drawing or all(
            self._drawing.isdisjoint(each.stage.steps) for each in branches
        ):
            return branches
        (branch,) = self.kept(branches, call)
        if branch.stage.split_size:  # It has cut the input already: go on with a task for each.
            branch = branch.where(split_size=ONE_TASK, packs_files=False)
        return [branch]

    def can_be_sampled(self, branches: Branches) -> bool:
        stage = branches[0].stage
        # Range cuts move with every new file, so a step that is to be reused must end before them.
        is_large = branches[0].size > _WORTH_SAMPLING_BYTES and not self.defaults.settings.reuse
        is_cheap = len(stage.steps) <= 1 or is_large
        is_plain = stage.phase is Phase.MAP and not (stage.tables or stage.too_large)
        return len(branches) == 1 and is_plain and is_cheap

    def buckets(self, branches: Branches, step: int, target: ToBuckets) -> tuple[BucketsOf, ...]:
        """If the target is sampled, they have to be branches that `can_be_sampled`."""
        stages = [branch.stage for branch in then(branches, step)]
        if target.placement is Placement.SAMPLED:
            sample = self._finish(replace(stages[0], phase=Phase.SAMPLE), ToSample(target.reducers))
            target = replace(target, sampled_by=sample)
        return tuple(BucketsOf(self._finish(stage, target)) for stage in stages)

    def shuffled(self, branches: Branches, step: int, target: ToBuckets) -> Branches:
        stage = Stage(Phase.REDUCE, (step,), self.buckets(branches, step, target), ())
        return [Branch(stage, size_of(branches))]


def size_of(branches: Branches) -> int:
    return sum(branch.size for branch in branches)
