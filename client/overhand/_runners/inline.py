"""Running a job in this process, one task after another, for debuggers, mocks and coverage."""

import contextlib
import copy
import dataclasses
import os
import tempfile
from typing import Any

from overhand._results.result import Result
from overhand._submit import requirements
from overhand._submit.bundling.refusals import refusal
from overhand._submit.checks.jobs import RESUME_VARIABLE
from overhand._submit.seeding import program_of
from overhand._submit.submission import Submission
from overhand_core import machine
from overhand_core.code import random_streams
from overhand_core.code.program import Program
from overhand_core.code.snapshot import Snapshot
from overhand_core.errors import UsageError
from overhand_core.plan import placement
from overhand_core.plan.graph import Phase
from overhand_core.plan.progress import Progress
from overhand_core.plan.results import FinishedStage
from overhand_core.plan.tasks import AttemptId, BucketInput, StagePlan, Task, Work
from overhand_core.profile.sampler import Sampler
from overhand_core.shuffle.buckets import BucketFile, MapId, Run, mask_of
from overhand_core.steps.base import Step
from overhand_core.task.assignment import Assignment
from overhand_core.task.attempt import Attempt

from .direct import run_directly


def run_inline(
    submission: Submission,
    memory: int | None = None,
    earlier_counters: dict[str, int] | None = None,
) -> Result:
    """What tasks change stays changed, because a test's fakes are there to be looked at."""
    if unmet := next(requirements.unmet_here(submission.requirements), None):
        raise UsageError(
            f"Inline, a job has this process's packages, and {unmet}. Install what its "
            "`requirements` say, or run it on a cluster, to which they are sent."
        )
    if submission.reuse or submission.resume or os.environ.get(RESUME_VARIABLE):
        warning = "Inline, every task runs: reuse and resume need a cluster."
        submission = dataclasses.replace(submission, warnings=(warning,))
    program = _program(submission.code)
    generators = [*random_streams.global_generators().values(), *program.snapshot.generators]
    with (
        tempfile.TemporaryDirectory(prefix="overhand-") as folder,
        random_streams.undisturbed(generators),
        contextlib.closing(program.lasting),
        contextlib.closing(Sampler()) as sampler,
    ):
        memory = memory or machine.default_memory(1)
        runner = _InlineRunner(submission, program, sampler, folder, memory)
        return run_directly(submission, runner, earlier_counters=earlier_counters, memory=memory)


def _program(steps: list[Step]) -> Program:
    snapshot = Snapshot(program_of(step.job for step in steps))
    for step in steps:
        own = [generator for generator, _ in step.seeds.own] if step.seeds else []
        snapshot.add([type(step.job), *own])
        snapshot.add(step.functions(), label=f"the function of {step.label}")
    program = Program(lambda number: _copy(steps[number], snapshot.generators), snapshot)
    program.tasks_share_globals = True
    return program


def _copy(step: Step, generators: list[Any]) -> Step:
    """As on a worker, the generators are not copied but seeded anew."""
    try:
        return copy.deepcopy(step, {id(generator): generator for generator in generators})
    except TypeError as error:
        raise refusal([step], copy.deepcopy) or UsageError(
            f"{step.label} cannot be copied for each task: {error}. "
            "Open files, locks and connections in setup(), not in __init__."
        ) from None


class _InlineRunner:
    """Runs a stage's tasks one after another, and keeps their buckets in `folder`."""

    def __init__(
        self, submission: Submission, program: Program, sampler: Sampler, folder: str, memory: int
    ) -> None:
        self._program, self._sampler, self._folder, self._memory = program, sampler, folder, memory
        self._side_files = {number: step.side_files for number, step in enumerate(submission.steps)}
        self._outputs: dict[int, list[BucketFile]] = {}  # by stage

    def run(self, number: int, plan: StagePlan, progress: Progress) -> FinishedStage:
        config, results, self._outputs[number] = plan.config, [], []
        for index, work in enumerate(plan.tasks):
            task = Task(AttemptId(progress.spec.id, number, 0, index, 0), work)
            path = f"{self._folder}/buckets-{task.attempt}"
            runs = [self._runs(source, work) for source in config.bucket_inputs]
            with tempfile.TemporaryDirectory(dir=self._folder) as scratch:
                assignment = Assignment(
                    config, task, scratch, self._memory, self._side_files, path, runs
                )
                self._sampler.begin(number)
                result = Attempt(assignment, self._program).run_under(self._sampler)
            results.append(result)
            if result.map_output:
                self._outputs[number].append(BucketFile(path, MapId(number, index)))
            if config.phase is Phase.SAMPLE:  # The map stage will see those records again.
                self._program.restore()
        return FinishedStage(plan, results, placement.total_loads(config.buckets, results))

    def _runs(self, source: BucketInput, work: Work) -> list[Run]:
        wanted = mask_of(source.wanted_by(work))
        return [run for file in self._outputs[source.stage] for run in file.runs(wanted)]

    def release(self, number: int) -> None:
        for file in self._outputs.pop(number):
            os.unlink(file.path)
