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
from overhand_core.profile.sampler import Sampler
from overhand_core.steps.base import Step

from .direct import run_directly
from .inline_stages import InlineRunner


def run_inline(
    submission: Submission,
    memory: int | None = None,
    earlier_counters: dict[str, int] | None = None,
) -> Result:
    """What its tasks change stays changed, because a test's fakes are there to be looked at."""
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
        runner = InlineRunner(submission, program, sampler, folder, memory)
        return run_directly(submission, runner, earlier_counters=earlier_counters)


def _program(steps: list[Step]) -> Program:
    snapshot = Snapshot(program_of(step.job for step in steps))
    for step in steps:
        own = [generator for generator, _ in step.seeds.own] if step.seeds else []
        snapshot.add([type(step.job), *own])
        snapshot.add(step.functions(), label=f"the function of {step.label}")
    return Program(lambda number: _copy(steps[number], snapshot.generators), snapshot)


def _copy(step: Step, generators: list[Any]) -> Step:
    """As on a worker, the generators are not copied but seeded anew."""
    try:
        return copy.deepcopy(step, {id(generator): generator for generator in generators})
    except TypeError as error:
        raise refusal([step], copy.deepcopy) or UsageError(
            f"{step.label} cannot be copied for each task: {error}. "
            "Open files, locks and connections in setup(), not in __init__."
        ) from None
