"""Running a stage's tasks one after another, in this process."""

import os
import tempfile

from overhand._submit.submission import Submission
from overhand_core.code.program import Program
from overhand_core.plan import placement
from overhand_core.plan.graph import Phase
from overhand_core.plan.progress import Progress
from overhand_core.plan.results import FinishedStage, TaskResult
from overhand_core.plan.tasks import AttemptId, BucketInput, StageConfig, StagePlan, Task, Work
from overhand_core.profile.sampler import Sampler
from overhand_core.shuffle.buckets import BucketFile, MapId, Run, mask_of
from overhand_core.task.assignment import Assignment
from overhand_core.task.attempt import Attempt


class InlineRunner:
    def __init__(
        self, submission: Submission, program: Program, sampler: Sampler, folder: str, memory: int
    ) -> None:
        self._program, self._sampler, self._folder, self._memory = program, sampler, folder, memory
        self._side_files = {number: step.side_files for number, step in enumerate(submission.steps)}
        self._outputs: dict[int, list[BucketFile]] = {}  # by stage

    def run(self, number: int, plan: StagePlan, progress: Progress) -> FinishedStage:
        results, self._outputs[number] = [], []
        for index, work in enumerate(plan.tasks):
            task = Task(AttemptId(progress.spec.id, number, 0, index, 0), work)
            path = f"{self._folder}/buckets-{task.attempt}"
            results.append(self._run_task(plan.config, task, path))
            if results[-1].map_output:
                self._outputs[number].append(BucketFile(path, MapId(number, index)))
            if plan.config.phase is Phase.SAMPLE:  # The map stage will see those records again.
                self._program.restore()
        return FinishedStage(plan, results, placement.total_loads(plan.config.buckets, results))

    def _run_task(self, config: StageConfig, task: Task, path: str) -> TaskResult:
        runs = [self._runs(source, task.work) for source in config.bucket_inputs]
        with tempfile.TemporaryDirectory(dir=self._folder) as scratch:
            assignment = Assignment(
                config, task, scratch, self._memory, self._side_files, path, runs
            )
            self._sampler.begin(task.attempt.stage)
            return Attempt(assignment, self._program).run_under(self._sampler)

    def _runs(self, source: BucketInput, work: Work) -> list[Run]:
        wanted = mask_of(source.wanted_by(work))
        return [run for file in self._outputs[source.stage] for run in file.runs(wanted)]

    def release(self, number: int) -> None:
        for file in self._outputs.pop(number):
            os.unlink(file.path)
