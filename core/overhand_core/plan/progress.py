"""The loop over a job's stages: which can be planned, which must start again, and what can go."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Protocol

from msgspec.structs import replace

from overhand_core.api import counters
from overhand_core.errors import Error, JobFailed, UnsoundCombiner, step_at_fault
from overhand_core.files import filesystem
from overhand_core.observations import DOUBT, PROOF, Observation, refuse_doubts
from overhand_core.traversal import reachable

from . import outcome
from .graph import JobSpec, Links, PartsOf, Phase, ToParts
from .planner import parts_of, plan_stage
from .results import FinishedStage
from .tasks import StagePlan, StepConfig


class Progress:
    """A stage is first unplanned, then planned, and then finished. `restart` takes it back."""

    def __init__(self, spec: JobSpec, earlier_counters: Mapping[str, int] | None = None) -> None:
        self.spec, self.links = spec, Links(spec.stages)
        self.plans: dict[int, StagePlan] = {}
        self.finished: dict[int, FinishedStage] = {}
        self.dropped_combiners: dict[int, str] = {}  # by step, with the reason
        self.kept_whole: set[int] = set()  # the stages whose tasks have proved to carry state
        self._earlier_counters = earlier_counters or {}
        self._counting: set[int] = set()  # the stages that have had counters of the user's
        self._may_skip = any(step.settings.skip_bad_records for step in spec.steps)
        self._combining: defaultdict[int, list[int]] = defaultdict(list)  # by step, its map stages
        self._peers: defaultdict[tuple[int, bool], list[int]] = defaultdict(list)  # by `_role`
        for number, stage in enumerate(spec.stages):
            if stage.phase in (Phase.MAP, Phase.REDUCE):
                for step in stage.steps:
                    self._peers[self._role(step, number)].append(number)
            if stage.makes_buckets:
                self._combining[stage.steps[-1]].append(number)
        # Those that have not been given up for removal yet.
        self._workspace_parts = {
            PartsOf(number, output)
            for number, stage in enumerate(spec.stages)
            for output, target in enumerate(stage.outputs)
            if target == ToParts(is_output=False)
        }

    @property
    def is_done(self) -> bool:
        return len(self.finished) == len(self.spec.stages)

    def plan(self, number: int) -> StagePlan | None:
        """The stage's plan, which it can have once all its parents have finished."""
        parents = self.links.parents
        if number not in self.plans and self.finished.keys() >= parents[number]:
            stages, ancestors = self.spec.stages, self._ancestors_that_count(number)
            steps = tuple(self._step_config(step, ancestors) for step in stages[number].steps)
            if checkpoint := stages[number].checkpoint:
                steps = (*steps[:-1], replace(steps[-1], checkpoint=checkpoint))
            readers = [stages[reader] for reader in self.links.consumers[number]]
            may_fit = number not in self.kept_whole
            plan = plan_stage(self.spec, number, self.finished, steps, readers, may_fit)
            config = replace(plan.config, observed=self._observed_before(number))
            self.plans[number] = replace(plan, config=config)
        return self.plans.get(number)

    def _observed_before(self, number: int) -> tuple[Observation, ...]:
        """What the stage's ancestors have observed that its steps want."""
        steps, parents = self.spec.stages[number].steps, self.links.parents
        wanted = {named for step in steps for named in self.spec.steps[step].observed_steps}
        if not wanted:
            return ()
        ancestors = sorted(reachable(parents[number], parents.__getitem__))
        every = (seen for stage in ancestors for seen in self.finished[stage].observations)
        kept = (seen for seen in every if seen.step in wanted and seen.kind not in (DOUBT, PROOF))
        return tuple(dict.fromkeys(kept))

    def _ancestors_that_count(self, number: int) -> list[int]:
        """The stage's ancestors that have counters of the user's, which its steps may read.

        Any other stage may or may not have finished, and a plan must not depend on timing.
        """
        if not self._counting:
            return []
        parents = self.links.parents
        return sorted(self._counting & reachable(parents[number], parents.__getitem__))

    def _step_config(self, number: int, ancestors: list[int]) -> StepConfig:
        step = self.spec.steps[number]
        earlier = (
            amounts
            for stage in ancestors
            for of_step, amounts in self.finished[stage].own_counters.items()
            if of_step < number
        )
        own = counters.own(counters.total([self._earlier_counters, *earlier]))
        counters.check_amounts(own)
        uses_combiner = number not in self.dropped_combiners
        return StepConfig(number, step.side_files, own, uses_combiner, step.settings, step.enters)

    def finish(self, number: int, stage: FinishedStage) -> None:
        self.restore(number, stage)
        if self._may_skip:
            outcome.check_skipped(self.spec, self.finished)
        for step in self.spec.stages[number].steps:
            self._refuse_doubts(step, self._peers[self._role(step, number)])

    def _role(self, step: int, number: int) -> tuple[int, bool]:
        """A step's map is judged as soon as it has ended everywhere, ahead of its reduce."""
        stage = self.spec.stages[number]
        return step, stage.phase is Phase.REDUCE and stage.steps[0] == step

    def _refuse_doubts(self, step: int, peers: list[int]) -> None:
        if all(number in self.finished for number in peers):
            own = [seen for number in peers for seen in self.finished[number].observed_by[step]]
            refuse_doubts(own, self.spec.steps[step].name)

    def restore(self, number: int, stage: FinishedStage) -> None:
        """Take a stage as finished, without checking it."""
        self.finished[number] = stage
        if stage.own_counters:
            self._counting.add(number)

    def reopen(self, number: int) -> list[int]:
        """Some of the stage's output has changed. Return the stages that have to start again."""
        self.finished.pop(number, None)
        children = self.links.children
        restarted = sorted(reachable(children[number], children.__getitem__) & self.plans.keys())
        for later in restarted:
            del self.plans[later]
            self.finished.pop(later, None)
        return restarted

    def restart(self, number: int) -> list[int]:
        """Throw away the stage's work, and all that came of it. Return the stages affected."""
        was_planned = self.plans.pop(number, None) is not None
        later = self.reopen(number)
        return [number, *later] if was_planned else later

    def drop_combiner(self, step: int, reason: str) -> list[int]:
        """Return the stages that have to start again: none, if the step is using no combiner."""
        if step in self.dropped_combiners or step not in self._combining:
            return []
        self.dropped_combiners[step] = reason
        return [stage for number in self._combining[step] for stage in self.restart(number)]

    def unneeded_files(self) -> list[str]:
        """The part files in the workspace that nothing can need again. Each is given once."""
        if not self._workspace_parts:
            return []
        stages = self.spec.stages
        unfinished = (number for number in range(len(stages)) if number not in self.finished)
        unsettled = reachable(unfinished, self._may_have_to_run_with)
        needed = {source for number in unsettled for source in stages[number].inputs}
        unneeded = {
            source for source in self._workspace_parts - needed if source.stage not in unsettled
        }
        self._workspace_parts -= unneeded
        parts = (own for source in unneeded for own in parts_of(self.spec, source, self.finished))
        return sorted(file.path for own in parts for file in own.files)

    def _may_have_to_run_with(self, number: int) -> Iterator[int]:
        """The stages that may have to run again, for as long as this one may have to run."""
        stage = self.spec.stages[number]
        yield from self.links.producers[number]  # if their buckets are lost
        yield from self.links.children[number]  # if it comes out differently
        if stage.makes_buckets:
            yield from self._combining[stage.steps[-1]]  # if their combiner proves unsound
        if stage.phase is Phase.REDUCE:
            yield from self._combining.get(stage.steps[0], ())

    def warnings(self) -> Iterator[str]:
        yield from self.spec.warnings
        for step, reason in self.dropped_combiners.items():
            yield (
                f"{self.spec.steps[step].name} ran without its combiner, which could have changed "
                f"the result. {reason} The result is right. A combiner that only carries totals "
                "and counts, and leaves dividing and filtering to reduce, would be faster."
            )

    def outcome(self) -> outcome.Outcome:
        return outcome.add_up(self.spec, self.finished, list(self.warnings()))


class StageRunner(Protocol):
    def run(self, number: int, plan: StagePlan, progress: Progress) -> FinishedStage:
        """Run all of a stage's tasks, and keep their buckets."""

    def release(self, number: int) -> None:
        """Delete the buckets of a stage."""


def run_in_order(progress: Progress, runner: StageRunner) -> None:
    """For runners that need no scheduler, because they run a whole stage at a time."""
    stages, links = progress.spec.stages, progress.links
    held: set[int] = set()  # the stages whose buckets the runner has
    while not progress.is_done:
        number = next(stage for stage in range(len(stages)) if stage not in progress.finished)
        if released := links.producers[number] - held:
            progress.restart(min(released))
            continue
        plan = progress.plan(number)
        assert plan
        try:
            _finish_or_fail(progress, number, runner.run(number, plan, progress))
            if stages[number].makes_buckets:
                held.add(number)
        except UnsoundCombiner as error:
            if number not in progress.drop_combiner(step_at_fault(error) or 0, str(error)):
                raise
        finished = progress.finished.keys()
        for producer in sorted(held):
            if producer not in finished or finished >= links.consumers[producer]:
                held.remove(producer)
                runner.release(producer)
        for path in progress.unneeded_files():
            filesystem.remove(path)


def _finish_or_fail(progress: Progress, number: int, stage: FinishedStage) -> None:
    try:
        progress.finish(number, stage)
    except Error as error:
        raise JobFailed(f"{progress.spec.name} failed: {error}") from None
