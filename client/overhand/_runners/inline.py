"""Running a job in this process, one task after another, for debuggers, mocks and coverage."""

import contextlib
import copy
import functools
import sys
import tempfile
from collections.abc import Collection
from typing import Any

from msgspec.structs import replace

from overhand._results.result import Result
from overhand._submit import requirements
from overhand._submit.bundling.refusals import refusal
from overhand._submit.bundling.seeds import take_seeds
from overhand._submit.bundling.sources import is_local_module
from overhand._submit.submission import Submission
from overhand_core import machine
from overhand_core.code import random_streams
from overhand_core.code.bundle import homes_of
from overhand_core.code.program import Program
from overhand_core.code.snapshot import Snapshot
from overhand_core.errors import UsageError
from overhand_core.profile.sampler import Sampler
from overhand_core.steps.base import Step

from .direct import run_directly
from .inline_stages import InlineRunner, names_changed


def run_inline(
    submission: Submission,
    memory: int | None = None,
    earlier_counters: dict[str, int] | None = None,
    is_a_trial: bool = False,
) -> Result:
    """A trial neither keeps its work nor looks for any."""
    if unmet := next(requirements.unmet_here(submission.requirements), None):
        raise UsageError(
            f"Inline, a job has this process's packages, and {unmet}. Install what its "
            "`requirements` say, or run it on a cluster, to which they are sent."
        )
    submission = submission if is_a_trial else submission.identified()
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
        keeping = contextlib.nullcontext if is_a_trial else runner.keeping
        result = run_directly(
            submission, runner, earlier_counters=earlier_counters, keeping=keeping
        )
    # The changes are left, because a test's fakes are there to be looked at afterwards.
    if names := sorted(runner.names_changed | names_changed(program)):
        advice = "Keep such state on self, and set it up in setup()."
        if submission.is_pipeline:
            advice = "Count with overhand.count, and cache with functools.cache."
        warning = (
            f"The job changed {', '.join(names)}. Inline, each task sees what earlier ones did to "
            f"that; on a cluster each starts afresh, so the results may differ. {advice}"
        )
        result.warnings.append(warning)
        result.outcome = replace(result.outcome, warnings=tuple(result.warnings))
    return result


def _program(steps: list[Step]) -> Program:
    jobs = [step.job for step in steps if step.job is not None]
    functions = [function for step in steps for function in step.functions()]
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


def _copy(step: Step) -> tuple[Step, Collection[Any]]:
    copies: dict[int, Any] = {}
    try:
        return copy.deepcopy(step, copies), copies.values()
    except TypeError as error:
        raise refusal([step], copy.deepcopy) or UsageError(
            f"{step.label} cannot be copied for each task: {error}. "
            "Open files, locks and connections in setup(), not in __init__."
        ) from None
