"""Running a job in this process, one task after another, for debuggers, mocks and coverage."""

import copy
import functools
import tempfile
from pathlib import Path

from msgspec.structs import replace

from overhand_core import machine
from overhand_core.buckets import BucketFile
from overhand_core.errors import UsageError
from overhand_core.loads import LoadTotals
from overhand_core.model.spec import JobSpec
from overhand_core.model.stage import FinishedStage, StagePlan
from overhand_core.model.task import AttemptId, Phase, Task
from overhand_core.program import Step
from overhand_core.tasks import Assignment, attempt_type

from .direct import run_directly
from .result import Result
from .submission import Submission


def run_inline(
    submission: Submission,
    memory: int | None = None,
    earlier_counters: dict[str, int] | None = None,
) -> Result:
    with tempfile.TemporaryDirectory(prefix="overhand-") as folder:
        run_stage = functools.partial(
            _run_stage, submission, folder, memory or machine.default_memory(1)
        )
        return run_directly(submission, run_stage, earlier_counters=earlier_counters)


def _run_stage(
    submission: Submission,
    folder: str,
    memory: int,
    spec: JobSpec,
    stage: StagePlan,
    number: int,
    finished: list[FinishedStage],
) -> FinishedStage:
    brief = stage.brief

    def buckets_of(index: int) -> str:
        return str(Path(folder, f"buckets-{index}"))

    maps = range(len(finished[-1].results) if brief.phase is Phase.REDUCE else 0)
    inputs = tuple(BucketFile(buckets_of(index), map_index=index) for index in maps)
    loads = LoadTotals(brief.buckets)
    results = []
    for index, share in enumerate(stage.shares):
        task = Task(AttemptId(spec.id, number, 0, index, 0), share)
        side_files = submission.side_files[brief.step]
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            assignment = Assignment(
                brief, task, scratch, memory, side_files, buckets_of(index), inputs
            )
            result = attempt_type(assignment)(
                assignment, _fresh(submission.steps[brief.step])
            ).run()
        loads.add(result.loads)
        results.append(replace(result, loads=b""))
    return FinishedStage(stage, results, loads.by_bucket())


def _fresh(step: Step) -> Step:
    try:
        return copy.deepcopy(step)
    except TypeError as error:
        raise UsageError(
            f"{type(step.job).__name__} cannot be copied for each task: {error}. "
            "Open files, locks and connections in setup(), not in __init__."
        ) from None
