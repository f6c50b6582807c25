"""What each kind of failure leads to: another attempt, a map that runs again, or the job's end."""

from msgspec.structs import replace

from overhand_core.messages.status import State
from overhand_core.messages.workers import Receipt
from overhand_core.plan.graph import Phase
from overhand_core.plan.results import Failure, FailureKind, LostOutputs, TaskResult
from overhand_core.plan.tasks import AttemptId

from .job import JobRun
from .rows import Running, TaskRow

# These hold even with max_attempts=1, because one lost worker says nothing about the task.
FEWEST_LOST_WORKERS = 4
MOST_LOST_BUCKETS = 8
HISTORY_LINES = 12
_FAULTS_OF_THE_JOB = (FailureKind.ERROR, FailureKind.REFUSED)


def attempt_ended(
    job: JobRun, attempt: AttemptId, ending: TaskResult | Failure, now: float
) -> None:
    stage = job.stages[attempt.stage]
    running = stage.running[attempt]
    if isinstance(ending, Failure):
        stage.stop(attempt, now, ending.kind, ending.message)
        _task_failed(job, attempt, running, ending, now)
        return
    job.succeeded(attempt, ending, now)
    if ending.stopped_by:
        # The attempt has won with the records before the one that failed. The rest is a new task.
        rest = replace(attempt, index=stage.pass_attempts_to_rest(attempt.index))
        _task_failed(job, rest, running, ending.stopped_by, now)


def _task_failed(
    job: JobRun, attempt: AttemptId, running: Running, failure: Failure, now: float
) -> None:
    stage = job.stages[attempt.stage]
    task = stage.tasks[attempt.index]
    max_attempts = job.spec.settings_of(attempt.stage).max_attempts
    _add_to_history(task, attempt, running.worker, failure.kind)
    job.effects.log.append(f"{attempt.in_full} on {running.worker}: {failure.kind}")
    if failure.kind is FailureKind.UNSOUND_COMBINER:
        restarted = job.drop_combiner(failure.step or 0, failure.message, now)
        if attempt.stage in restarted:
            return
    if failure.kind is FailureKind.CARRIED_STATE:
        job.restart_without_shedding(stage, now)
        return
    is_hopeless, cause = False, failure.message
    match failure.kind:
        case FailureKind.CANCELLED:
            pass
        case FailureKind.LOST_BUCKET if failure.lost:
            _outputs_lost(job, running, failure.lost, failure.message, now)
        case FailureKind.LOST_WORKER:
            task.lost_workers += 1
            is_hopeless = task.lost_workers >= max(max_attempts, FEWEST_LOST_WORKERS)
            cause = (
                f"{task.lost_workers} workers were lost while they ran this task, so it "
                "probably kills them, perhaps by using too much memory."
            )
        case FailureKind.SETUP:
            # It may be only this worker that lacks a package, which is no fault of the task's.
            stage.failures += 1
            job.health.unfit.add(running.worker)
            is_hopeless = all(worker.id in job.health.unfit for worker in job.workers.staying())
        case _:
            task.failures += 1
            stage.failures += 1
            _avoid(task, running.worker)
            job.health.failed(running.worker, attempt.stage, attempt.index, now)
            is_hopeless = task.failures >= max_attempts or failure.kind is FailureKind.REFUSED
            if failure.kind is FailureKind.NO_SPACE:
                cause = f"On {running.worker}: {cause}"
    # A backup that fails does not doom the attempt that it was meant to overtake.
    if is_hopeless and not task.running:
        error = _error_of(job, attempt, cause, failure.step)
        # The task may have failed for lack of state that an earlier piece will turn out to carry.
        if failure.kind in _FAULTS_OF_THE_JOB and stage.tasks.follows_unfinished_piece(
            attempt.index
        ):
            stage.tasks.defer_error(attempt.index, error)
        else:
            job.end(State.FAILED, error, now)
    stage.queue(attempt.index, now, is_urgent=failure.kind is FailureKind.SETUP)


def _outputs_lost(job: JobRun, reader: Running, lost: LostOutputs, why: str, now: float) -> None:
    """Have the maps that a reader could not fetch run again."""
    at_fault = set(lost.maps)  # It is empty if the holder could not be reached at all.
    # Outputs that are newer than the reader's start are not the ones that it failed to get.
    held = job.outputs.held_by(lost.holder, lost.stage, by_time=reader.since)
    blamed = [attempt for attempt in held if not at_fault or attempt.index in at_fault]
    is_unreachable = blamed and not at_fault
    if is_unreachable and not job.health.blames_holder(reader.worker, lost.holder, now):
        return
    for attempt in blamed:
        task = job.stages[attempt.stage].tasks.changing(attempt.index)
        job.effects.send(lost.holder, Receipt(attempt, keep=False))
        task.lost_buckets += 1
        if at_fault:  # An unreachable holder is avoided by the whole job, and only for a while.
            _avoid(task, lost.holder)
        _add_to_history(task, attempt, lost.holder, FailureKind.LOST_BUCKET)
        job.outputs.lose(attempt, now)
        if task.lost_buckets >= MOST_LOST_BUCKETS:
            job.end(State.FAILED, _error_of(job, attempt, why, None), now)


def _avoid(task: TaskRow, worker: str) -> None:
    if worker not in task.failed_on:
        task.failed_on.append(worker)


def _add_to_history(task: TaskRow, attempt: AttemptId, worker: str, kind: FailureKind) -> None:
    line = f"attempt {attempt.serial} on {worker}: {kind}"
    task.history = [*task.history, line][-HISTORY_LINES:]


def _error_of(job: JobRun, attempt: AttemptId, cause: str, step: int | None) -> str:
    """The message with which the job fails. `step` is the one at fault, if that is known."""
    stage, steps = job.stages[attempt.stage], job.spec.steps
    first = stage.spec.steps[0]
    step = first if step is None else step
    phase = stage.spec.phase if step == first else Phase.MAP
    place = f"step {step + 1} ({steps[step].name}), " if len(steps) > 1 else ""
    history = "".join(f"\n  {line}" for line in stage.tasks[attempt.index].history)
    index = stage.tasks.piece(attempt.index).of
    return (
        f"{job.spec.name} failed in {place}{phase} task {index}.\n\n{cause}\n\n"
        f"The task's history:{history}"
    )
