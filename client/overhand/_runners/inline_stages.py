"""Running a stage's tasks one after another, in this process."""

import contextlib
import itertools
import os
import tempfile
import time
from collections.abc import Iterator

from overhand._submit.submission import Submission
from overhand_core.code.program import Program
from overhand_core.errors import StateWasCarried
from overhand_core.plan import outcome, placement
from overhand_core.plan.graph import JobSpec, Phase
from overhand_core.plan.progress import Progress
from overhand_core.plan.results import FinishedStage, TaskResult
from overhand_core.plan.tasks import (
    AttemptId,
    BucketInput,
    Span,
    StageConfig,
    StagePlan,
    Task,
    Work,
)
from overhand_core.profile.sampler import Sampler
from overhand_core.reuse import watching
from overhand_core.reuse.keeper import Basis, Finished
from overhand_core.reuse.memo import Recall
from overhand_core.shuffle.buckets import BucketFile, MapId, Run, mask_of
from overhand_core.task.assignment import Assignment
from overhand_core.task.attempt import Attempt

from .inline_keeping import InlineKeeping


def names_changed(program: Program) -> set[str]:
    return {change.name for change in program.snapshot.changes() if change.name}


class InlineRunner:
    """A task has pieces only if it is slow, or if it was kept in pieces. They run in order."""

    def __init__(
        self, submission: Submission, program: Program, sampler: Sampler, folder: str, memory: int
    ) -> None:
        self._program, self._sampler, self._folder, self._memory = program, sampler, folder, memory
        self._side_files = {number: step.side_files for number, step in enumerate(submission.steps)}
        self._outputs: dict[int, list[BucketFile]] = {}  # by stage
        self._keeping: InlineKeeping | None = None
        self._epochs = itertools.count()  # They tell the files of a task's pieces apart.
        self.names_changed: set[str] = set()

    @contextlib.contextmanager
    def keeping(self, spec: JobSpec) -> Iterator[JobSpec]:
        self._keeping = InlineKeeping(spec)
        with self._keeping.running():
            yield self._keeping.spec

    def run(self, number: int, plan: StagePlan, progress: Progress) -> FinishedStage:
        try:
            may_shed = progress.spec.stages[number].may_shed and self._keeping is not None
            results = self._run_tasks(progress.spec.id, number, plan, may_shed)
        except StateWasCarried:
            results = self._run_tasks(progress.spec.id, number, plan, may_shed=False)
        if len(results) > len(plan.tasks):
            results = list(map(outcome.with_parts_numbered, results, itertools.count()))
        return FinishedStage(plan, results, placement.total_loads(plan.config.buckets, results))

    def _run_tasks(
        self, job: str, number: int, plan: StagePlan, may_shed: bool
    ) -> list[TaskResult]:
        config, results = plan.config, list[TaskResult]()
        if config.phase is Phase.SAMPLE:  # Undoing what it does will undo earlier steps' changes.
            self.names_changed |= names_changed(self._program)
        self._outputs[number] = []
        for index, work in enumerate(plan.tasks):
            span: Span | None = Span()
            while span:
                attempt = AttemptId(job, number, next(self._epochs), index, 0)
                task = Task(attempt, work, span, may_shed, sheds_often=may_shed)
                result = self._result_of(config, task, path := f"{self._folder}/buckets-{attempt}")
                if result.map_output:
                    self._outputs[number].append(BucketFile(path, MapId(number, len(results))))
                results.append(result)
                span = Span(result.remainder.cuts[0]) if result.remainder else None
            if config.phase is Phase.SAMPLE:
                self._program.restore()
        return results

    def _result_of(self, config: StageConfig, task: Task, path: str) -> TaskResult:
        keeping, recall = self._keeping, Recall(task)
        if keeping and keeping.memo.is_worth_asking(config, task):
            recall = keeping.memo.recall(config, task, path)
        if recall.result:
            return recall.result
        runs = [self._runs(source, task.work) for source in config.bucket_inputs]
        with tempfile.TemporaryDirectory(dir=self._folder) as scratch:
            assignment = Assignment(
                config, recall.task, scratch, self._memory, self._side_files, path, runs
            )
            if keeping:
                return recall.completed(task, *self._run_and_keep(assignment, keeping))
            self._sampler.begin(task.attempt.stage)
            return Attempt(assignment, self._program).run_under(self._sampler)

    def _run_and_keep(
        self, assignment: Assignment, keeping: InlineKeeping
    ) -> tuple[TaskResult, Basis | None]:
        config, task, path = assignment.config, assignment.task, assignment.buckets_path
        if keeping.witness:
            watching.prepare(keeping.witness, assignment)
        attempt, began, basis = Attempt(assignment, self._program), time.monotonic(), None
        keeping.shedder = attempt.shedder
        self._sampler.begin(task.attempt.stage)
        result = attempt.run_under(self._sampler)
        keeping.shedder = None
        if keeping.witness and config.fingerprint:
            basis = watching.basis_of(keeping.witness, attempt)
            if config.phase is not Phase.SAMPLE and (names := names_changed(self._program)):
                basis = basis._replace(seen=f"inline, its tasks share {', '.join(sorted(names))}")
        buckets = (path, os.path.getsize(path)) if result.map_output else None
        keeping.keep(Finished(config, task, result, time.monotonic() - began, basis, buckets))
        if attempt.error is not None:
            raise attempt.error
        return result, basis

    def _runs(self, source: BucketInput, work: Work) -> list[Run]:
        wanted = mask_of(source.wanted_by(work))
        return [run for file in self._outputs[source.stage] for run in file.runs(wanted)]

    def release(self, number: int) -> None:
        for file in self._outputs.pop(number):
            os.unlink(file.path)
