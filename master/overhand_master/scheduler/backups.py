"""Backup attempts: a second try at a task that is slow for its size, on a slot that is idle."""

from .job import JobRun
from .rows import Running
from .stage import StageRun

_TIMES_AS_LONG = 3
_SECONDS_LONGER = 3  # Anything less is lost in the noise of starting processes.
_MOST_BACKUPS = 2


def start_backups(job: JobRun, now: float) -> None:
    for stage in job.needed:
        if not stage.waiting_tasks and job.spec.settings_of(stage.number).backup_attempts:
            _back_up(job, stage, now)


def _back_up(job: JobRun, stage: StageRun, now: float) -> None:
    for attempt, running in list(stage.running.items()):
        task = stage.tasks[attempt.index]
        if not job.workers.idle or len(task.running) > 1 or task.backups >= _MOST_BACKUPS:
            continue
        request = stage.shed_requests.get(attempt)
        is_stopping = request and request.slots_kept(now)
        if is_stopping or not _straggles(stage, attempt.index, running, now):
            continue
        if not job.resources.has_room(stage, now):
            continue
        stage.wants_backup = not job.has_its_inputs(stage)
        usable = [
            worker
            for worker in job.workers.idle.values()
            if worker.id not in task.failed_on and job.health.is_healthy(worker, now)
        ]
        if usable and not stage.wants_backup:
            elsewhere = min(usable, key=lambda worker: worker.id == running.worker)
            task.backups += 1
            job.launch(stage, attempt.index, elsewhere, now)
            job.effects.log.append(f"{attempt.in_full} straggles, so it gets a backup")


def _straggles(stage: StageRun, index: int, running: Running, now: float) -> bool:
    elapsed, size = now - max(running.since, running.loaded_at), stage.size_of(index)
    if elapsed < _SECONDS_LONGER:
        return False
    # A smaller task is not expected to be quicker, because every task has its fixed costs.
    guesses = [seconds * max(size / other, 1) for seconds, other in stage.recent_wins if other]
    if not guesses:
        return False
    expected = sorted(guesses)[len(guesses) // 2]
    is_late = elapsed > max(_TIMES_AS_LONG * expected, expected + _SECONDS_LONGER)
    would_lose = elapsed * (1 - running.fraction) > expected * running.fraction
    # An attempt that says it is almost done, and stays so, has stalled.
    has_stalled = now - running.moved_at > expected + _SECONDS_LONGER
    return is_late and (would_lose or has_stalled)
