"""Running a job in this process, one task after another, for debuggers, mocks and coverage."""

import contextlib
import copy
import functools
import os
import sys
import tempfile
from collections.abc import Collection
from typing import Any

from msgspec.structs import replace

from overhand._results.result import Result
from overhand._submit.bundling.refusals import refusal
from overhand._submit.bundling.seeds import take_seeds
from overhand._submit.bundling.sources import is_local_module
from overhand._submit.submission import Submission
from overhand_core import machine
from overhand_core.code import random_streams
from overhand_core.code.bundle import homes_of
from overhand_core.code.program import Program, StepCode
from overhand_core.code.reach import callables_in
from overhand_core.code.snapshot import Snapshot
from overhand_core.errors import UsageError
from overhand_core.plan import placement
from overhand_core.plan.graph import Phase
from overhand_core.plan.progress import Progress
from overhand_core.plan.results import FinishedStage
from overhand_core.plan.tasks import AttemptId, BucketInput, StagePlan, Task, Work
from overhand_core.profile.sampler import Sampler
from overhand_core.shuffle.buckets import BucketFile, MapId, Run, mask_of
from overhand_core.task.assignment import Assignment
from overhand_core.task.attempt import Attempt

from .direct import run_directly


def run_inline(
    submission: Submission,
    memory: int | None = None,
    earlier_counters: dict[str, int] | None = None,
) -> Result:
    program = _program(submission.code)
    generators = [*random_streams.global_generators().values(), *program.snapshot.generators]
    with (
        tempfile.TemporaryDirectory(prefix="overhand-") as folder,
        random_streams.undisturbed(generators),
        contextlib.closing(program.lasting),
        contextlib.closing(Sampler()) as sampler,
    ):
        runner = _Runner(submission, program, sampler, folder, memory or machine.default_memory(1))
        result = run_directly(submission, runner, earlier_counters=earlier_counters)
    # The changes are left, because a test's fakes are there to be looked at afterwards.
    if names := sorted(runner.names_changed | _names_changed(program)):
        advice = "Keep such state on self, and set it up in setup()."
        if submission.stages:
            advice = "Count with overhand.count, and cache with functools.cache."
        warning = (
            f"The job changed {', '.join(names)}. Inline, each task sees what earlier ones did to "
            f"that; on a cluster each starts afresh, so the results may differ. {advice}"
        )
        result.warnings.append(warning)
        result.outcome = replace(result.outcome, warnings=tuple(result.warnings))
    return result


def _program(steps: list[StepCode]) -> Program:
    jobs = [step.job for step in steps]
    functions = [function for job in jobs for function in callables_in(job)]
    own = {home for job in jobs for home in homes_of(job)}

    @functools.cache
    def is_program(name: str) -> bool:
        if is_local_module(name):
            own.add(name)
        return name in own

    snapshot = Snapshot(is_program)
    snapshot.add([*map(type, jobs), *functions])
    seeds = take_seeds(steps, filter(None, map(sys.modules.get, own)))
    return Program(lambda number: _copy(steps[number]), snapshot, seeds)


def _names_changed(program: Program) -> set[str]:
    return {change.name for change in program.snapshot.changes() if change.name}


class _Runner:
    def __init__(
        self, submission: Submission, program: Program, sampler: Sampler, folder: str, memory: int
    ) -> None:
        self._sampler = sampler
        self._program, self._folder, self._memory = program, folder, memory
        self._side_files = {number: step.side_files for number, step in enumerate(submission.steps)}
        self._outputs: dict[int, list[BucketFile]] = {}  # by stage
        self.names_changed: set[str] = set()

    def run(self, number: int, plan: StagePlan, progress: Progress) -> FinishedStage:
        config, results = plan.config, []
        if config.phase is Phase.SAMPLE:  # Undoing what it does will undo earlier steps' changes.
            self.names_changed |= _names_changed(self._program)
        self._outputs[number] = []
        for index, work in enumerate(plan.tasks):
            task = Task(AttemptId(progress.spec.id, number, 0, index, 0), work)
            path = f"{self._folder}/buckets-{number}-{index}"
            runs = [self._runs(source, work) for source in config.bucket_inputs]
            with tempfile.TemporaryDirectory(dir=self._folder) as scratch:
                assignment = Assignment(
                    config, task, scratch, self._memory, self._side_files, path, runs
                )
                self._sampler.begin(number)
                results.append(Attempt(assignment, self._program).run_under(self._sampler))
            if results[-1].map_output:
                self._outputs[number].append(BucketFile(path, MapId(number, index)))
            if config.phase is Phase.SAMPLE:
                self._program.restore()
        return FinishedStage(plan, results, placement.total_loads(config.buckets, results))

    def _runs(self, source: BucketInput, work: Work) -> list[Run]:
        wanted = mask_of(source.wanted_by(work))
        return [run for file in self._outputs[source.stage] for run in file.runs(wanted)]

    def release(self, number: int) -> None:
        for file in self._outputs.pop(number):
            os.unlink(file.path)


def _copy(step: StepCode) -> tuple[StepCode, Collection[Any]]:
    copies: dict[int, Any] = {}
    try:
        return copy.deepcopy(step, copies), copies.values()
    except TypeError as error:
        raise refusal([step.job], copy.deepcopy) or UsageError(
            f"{type(step.job).__name__} cannot be copied for each task: {error}. "
            "Open files, locks and connections in setup(), not in __init__."
        ) from None
