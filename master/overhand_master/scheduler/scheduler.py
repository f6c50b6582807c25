"""The scheduler's events, and the sharing of slots among jobs."""

import itertools
from collections.abc import Iterable
from operator import attrgetter
from pathlib import PurePosixPath

from msgspec.structs import replace

from overhand_core import limits, plan
from overhand_core.errors import UsageError
from overhand_core.model.messages import (
    Adopted,
    Forget,
    Forgotten,
    Heartbeat,
    Hello,
    Kill,
    Leaving,
    News,
    Receipt,
    Report,
)
from overhand_core.model.spec import JobSpec
from overhand_core.model.status import State
from overhand_core.model.task import AttemptId, Failure, FailureKind

from .backups import start_backups
from .effects import Disconnect, Effects, Ended
from .failures import attempt_failed
from .handover import adopted, hand_over
from .job import Job
from .rows import DEFINITION, JOB_WIDE, AttemptRow, JobRow, Key, Row, Running
from .workers import Worker, Workers

SILENCE_SECONDS = 10
REJOIN_SECONDS = 5  # after the master's own restart
_LONGEST_TICK_SECONDS = 3


class Scheduler:
    """Call a method for each event, and then `settle`."""

    def __init__(self, rows: Iterable[tuple[Key, Row]] = (), now: float = 0) -> None:
        """`rows` are the journal's, in the order of their keys."""
        self.jobs: dict[str, Job] = {}
        self.workers = Workers()
        self._effects = Effects()
        self._last_tick = now
        for _, job_rows in itertools.groupby(rows, lambda item: item[0].job):
            (_, row), *other_rows = job_rows
            assert isinstance(row, JobRow)
            job = self.jobs[row.spec.id] = Job(row, self.workers, self._effects)
            job.restore(other_rows, now)

    def settle(self, now: float) -> Effects:
        """Fill the free slots, and hand over all that the events so far have led to."""
        hungry = [job for job in self.jobs.values() if job.wants_slots]
        while hungry and self.workers.idle:
            # The job with the fewest slots gets the next one, so a new job need not wait its turn.
            job = min(hungry, key=attrgetter("attempts_running", "submitted_at"))
            if not (job.wants_slots and any(job.offer(w, now) for w in self.workers.idle.values())):
                hungry.remove(job)
        for leaver in self.workers.leaving.values():
            hand_over(leaver, self.jobs, self._effects, now)
        return self._effects.take()

    def submit(self, spec: JobSpec, now: float) -> None:
        if spec.id in self.jobs:
            return
        if len(self.jobs) >= limits.LIVE_JOBS:
            raise UsageError(f"The cluster already has {limits.LIVE_JOBS:,} unfinished jobs.")
        for other in self.jobs.values():
            if _share_a_folder(spec, other.spec):
                raise UsageError(
                    f"The output {spec.output.name} is in use by job {other.id}, which is "
                    f"writing {other.spec.output.name}."
                )
        first_stage = plan.first_stage(spec)
        row = self._effects.changes[Key(spec.id, JOB_WIDE, DEFINITION)] = JobRow(spec, now)
        job = self.jobs[spec.id] = Job(row, self.workers, self._effects)
        job.open_stage(first_stage, now)
        self._effects.log.append(f"job={spec.id} submitted: {spec.name!r}")

    def cancel(self, job_id: str, now: float) -> None:
        if job := self.jobs.get(job_id):
            job.end(State.CANCELLED, "", now)

    def published(self, job_id: str, error: str, now: float) -> None:
        self.jobs[job_id].published(error, now)

    def cleaned_up(self, job_id: str, now: float) -> None:
        job = self.jobs.pop(job_id)
        assert job.ending
        status = replace(job.status(now), state=job.ending.state, error=job.ending.error)
        self._effects.ended.append(Ended(status, job.outcome))
        self._effects.log.append(f"job={job_id} {status.state} after {status.seconds:.2f} s")

    def joined(self, hello: Hello, now: float) -> None:
        """A worker has connected, perhaps again. Settle whatever the two sides disagree on."""
        worker = self.workers.expect(hello.worker, now)
        worker.hello, worker.last_heard = replace(hello, attempts=(), outputs=(), jobs=()), now
        worker.briefings, worker.adopting, worker.is_dismissed = {}, {}, False
        worker.is_leaving |= hello.is_leaving
        for job_id in hello.jobs:
            if job_id in self.jobs and not self.jobs[job_id].ending:
                worker.briefings[job_id] = {}
            else:
                self._effects.send(worker.id, Forget(job_id, is_over=job_id not in self.jobs))
        attempts, outputs = set(hello.attempts), set(hello.outputs)
        for attempt in [attempt for attempt in worker.running if attempt not in attempts]:
            self._fail(attempt, Failure(FailureKind.CANCELLED, "It never arrived."), now)
        self._lose_buckets(worker, outputs, now)
        for attempt in hello.attempts:
            if attempt not in worker.running:
                self._effects.send(worker.id, Kill(attempt))
        for attempt in hello.outputs:
            if attempt not in attempts and not self._is_wanted(attempt, worker.id):
                self._effects.send(worker.id, Receipt(attempt, keep=False))
        self.workers.refresh(worker)
        self._effects.log.append(f"worker {worker.id} joined from {hello.address}")

    def heard(self, worker_id: str, message: News, now: float) -> None:
        worker = self.workers.by_id.get(worker_id)
        if not worker or not worker.hello:
            return
        worker.last_heard = now
        match message:
            case Report(attempt, result, failure):
                if attempt in worker.running:
                    if result is not None:
                        self.jobs[attempt.job].succeeded(attempt, result, now)
                    elif failure:
                        self._fail(attempt, failure, now)
                self._effects.send(worker_id, Receipt(attempt, self._is_wanted(attempt, worker_id)))
            case Heartbeat():
                worker.scratch = message.scratch_bytes, message.scratch_free
                for progress in message.progress:
                    running = self._running(progress.attempt)
                    if running and running.fraction != progress.fraction:
                        running.fraction, running.moved_at = progress.fraction, now
            case Leaving():
                worker.is_leaving = True
                self.workers.refresh(worker)
            case Adopted():
                adopted(worker, message, self.jobs, self._effects, now)
            case Forgotten(job_id) if job_id in self.jobs:
                self.jobs[job_id].forgotten_by(worker_id, now)

    def lost(self, worker_id: str, why: str, now: float) -> None:
        if not (worker := self.workers.remove(worker_id)):
            return
        self._effects.commands.append(Disconnect(worker_id))
        self._effects.log.append(f"worker {worker_id} is gone: {why}")
        kind = FailureKind.CANCELLED if worker.is_leaving else FailureKind.LOST_WORKER
        for attempt in worker.running:
            self._fail(attempt, Failure(kind, why), now)
        self._lose_buckets(worker, set(), now)
        for job in self.jobs.values():
            job.forgotten_by(worker_id, now)
            if job.id in worker.briefings and not worker.is_leaving:
                self._effects.attempts.append(
                    AttemptRow(job.id, None, worker_id, "", now, now, kind)
                )

    def tick(self, now: float) -> None:
        """Call this about once a second."""
        was_asleep = now - self._last_tick > _LONGEST_TICK_SECONDS
        self._last_tick = now
        for worker in list(self.workers):
            if was_asleep:  # The silence was the master's own.
                worker.last_heard = now
            elif now - worker.last_heard > (SILENCE_SECONDS if worker.hello else REJOIN_SECONDS):
                self.lost(worker.id, f"it was silent for {now - worker.last_heard:.0f} s", now)
        for job in self.jobs.values():
            start_backups(job, now)
            job.clean_up_when_ready(now)

    def _running(self, attempt: AttemptId) -> Running | None:
        job = self.jobs.get(attempt.job)
        if not job or attempt.stage >= len(job.stages):
            return None
        return job.stages[attempt.stage].running.get(attempt)

    def _fail(self, attempt: AttemptId, failure: Failure, now: float) -> None:
        if self._running(attempt):  # An earlier failure may just have ended the job.
            attempt_failed(self.jobs[attempt.job], attempt, failure, now)

    def _is_wanted(self, attempt: AttemptId, worker_id: str) -> bool:
        """Whether reducers will ask this worker for the attempt's buckets."""
        source = self.jobs[attempt.job].source if attempt.job in self.jobs else None
        if not source or source.number != attempt.stage:
            return False
        winner = source.tasks[attempt.index].winner
        return winner is not None and (winner.serial, winner.holder) == (attempt.serial, worker_id)

    def _lose_buckets(self, worker: Worker, kept: set[AttemptId], now: float) -> None:
        for job in self.jobs.values():
            if source := job.source:
                for index in sorted(source.held.get(worker.id, ())):
                    if source.winning_attempt(index) not in kept:
                        source.lose_buckets(index, now)


def _share_a_folder(one: JobSpec, other: JobSpec) -> bool:
    first, second = (PurePosixPath(s.output.client_path or s.output.path) for s in (one, other))
    return first.is_relative_to(second) or second.is_relative_to(first)
