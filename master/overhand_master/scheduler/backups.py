"""Backup attempts: a second try at a task that is slow for its size, on a slot that is idle."""

import statistics

from .job import Job
from .rows import Running
from .stage import Stage

_TIMES_AS_LONG = 3
_SECONDS_LONGER = 3  # Anything less is lost in the noise of starting processes.
_MOST_BACKUPS = 2


def start_backups(job: Job, now: float) -> None:
    if job.ending or not job.workers.idle:
        return
    stage = job.stage_at_work
    if stage.has_waiting_tasks or not job.spec.steps[stage.plan.brief.step].backup_attempts:
        return
    for attempt, running in list(stage.running.items()):
        task = stage.tasks[attempt.index]
        if len(task.running) > 1 or task.backups >= _MOST_BACKUPS:
            continue
        if not _straggles(stage, attempt.index, running, now):
            continue
        idle = (w for w in job.workers.idle.values() if w.id not in task.failed_on)
        usable = [worker for worker in idle if job.standing.is_good(worker, now)]
        if usable:
            elsewhere = min(usable, key=lambda worker: worker.id == running.worker)
            task.backups += 1
            job.launch(stage, attempt.index, elsewhere, now)
            job.effects.log.append(f"{attempt.in_full} straggles, so it gets a backup")


def _straggles(stage: Stage, index: int, running: Running, now: float) -> bool:
    elapsed, size = now - running.since, stage.plan.size_of(index)
    if elapsed < _SECONDS_LONGER:
        return False
    # A smaller task is not expected to be quicker, because every task has its fixed costs.
    guesses = [seconds * max(size / other, 1) for seconds, other in stage.recent_wins if other]
    if not guesses:
        return False
    expected = statistics.median_high(guesses)
    is_late = elapsed > max(_TIMES_AS_LONG * expected, expected + _SECONDS_LONGER)
    # An attempt that says it is almost done, and stays so, has stalled.
    would_lose = elapsed * (1 - running.fraction) > expected * running.fraction
    return is_late and (would_lose or now - running.moved_at > expected + _SECONDS_LONGER)
