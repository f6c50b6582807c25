"""The scheduler's events, and the sharing of slots among jobs."""

import itertools
from collections.abc import Iterable
from operator import attrgetter
from pathlib import PurePosixPath

from msgspec.structs import replace

from overhand_core import limits
from overhand_core.errors import UsageError
from overhand_core.files.descriptions import Output
from overhand_core.messages.status import State
from overhand_core.messages.workers import (
    Adopted,
    Forget,
    Forgotten,
    Heartbeat,
    Hello,
    Installed,
    Kill,
    Leaving,
    Receipt,
    Report,
    WorkerEvent,
)
from overhand_core.plan.graph import JobSpec
from overhand_core.plan.results import Failure, FailureKind, TaskResult
from overhand_core.plan.tasks import AttemptId

from .backups import start_backups
from .draining import adopted, drain, stop_waiting
from .effects import Disconnect, Effects, Ended
from .failures import attempt_ended
from .job import JobRun
from .rows import DEFINITION, JOB_WIDE, AttemptRow, JobRow, Key, Row, Running
from .shedding import ask_to_shed
from .workers import Worker, Workers

SILENCE_SECONDS = 10
REJOIN_SECONDS = 5  # after its connection has dropped, or the master has restarted
_LONGEST_TICK_SECONDS = 3
_NEVER_ARRIVED = Failure(
    FailureKind.CANCELLED, "The connection dropped before the worker was told of the task."
)


class Scheduler:
    """Call a method for each event, and then `settle`."""

    def __init__(self, rows: Iterable[tuple[Key, Row]] = (), now: float = 0) -> None:
        """`rows` are the journal's, in the order of their keys."""
        self.jobs: dict[str, JobRun] = {}
        self.workers = Workers()
        self._effects = Effects()
        self._last_tick = now
        self._to_review: dict[str, None] = {}  # the jobs that events have touched
        for _, job_rows in itertools.groupby(rows, lambda item: item[0].job):
            (_, row), *other_rows = job_rows
            assert isinstance(row, JobRow)
            job = self.jobs[row.spec.id] = JobRun(row, self.workers, self._effects)
            job.restore(other_rows, now)

    def settle(self, now: float) -> Effects:
        """Fill the free slots, and return all that the events so far have led to."""
        for job in filter(None, map(self.jobs.get, self._to_review)):
            job.review(now)
            if job.ending:
                stop_waiting(self.workers, for_job=job.id)
        self._to_review = {}
        wanting_slots = [
            job for job in self.jobs.values() if self.workers.idle and job.startable(now)
        ]
        while wanting_slots and self.workers.idle:
            # The job with the fewest slots gets the next one, so a new job need not wait its turn.
            job = min(wanting_slots, key=attrgetter("attempts_running", "submitted_at"))
            idle = self.workers.idle_for(job.id)
            if not (job.startable(now) and any(job.offer(worker, now) for worker in idle)):
                wanting_slots.remove(job)
        if self.workers.idle:
            promised = sum(job.slots_promised(now) for job in self.jobs.values())
            for job in self.jobs.values():
                promised += ask_to_shed(job, promised, now)
        for leaver in self.workers.leaving.values():
            drain(leaver, self.jobs.values(), self._effects, now)
        return self._effects.take()

    def submit(self, spec: JobSpec, now: float) -> None:
        if spec.id in self.jobs:
            return
        if len(self.jobs) >= limits.LIVE_JOBS:
            raise UsageError(f"The cluster already has {limits.LIVE_JOBS:,} unfinished jobs.")
        for other in self.jobs.values():
            for ours, theirs in itertools.product(spec.outputs, other.spec.outputs):
                if _share_a_folder(ours, theirs):
                    raise UsageError(
                        f"The output {ours.name} is in use by job {other.id}, which is "
                        f"writing {theirs.name}."
                    )
        row = JobRow(spec, now)
        job = JobRun(row, self.workers, self._effects)
        job.plan_first_stages()
        self._effects.changes[Key(spec.id, JOB_WIDE, DEFINITION)] = row
        self.jobs[spec.id] = job
        for worker in self.workers:
            job.send_packages(worker)
        self._to_review[spec.id] = None
        self._effects.log.append(f"job={spec.id} submitted: {spec.name!r}")

    def cancel(self, job_id: str, now: float) -> None:
        if job := self.jobs.get(job_id):
            job.end(State.CANCELLED, "", now)
            self._to_review[job_id] = None

    def published(self, job_id: str, error: str, now: float) -> None:
        ending = self.jobs[job_id].ending
        assert ending
        ending.published(error, now)

    def cleaned_up(self, job_id: str, now: float) -> None:
        job = self.jobs.pop(job_id)
        assert job.ending
        row = job.ending.row
        status = replace(job.status(now), state=row.verdict, error=row.error)
        self._effects.ended.append(Ended(status, job.ending.outcome, job.profiles()))
        self._effects.log.append(f"job={job_id} {status.state} after {status.seconds:.2f} s")

    def joined(self, hello: Hello, now: float) -> None:
        """A worker has connected, perhaps again. Settle whatever the two sides disagree on."""
        worker = self.workers.get_or_add(hello.worker, now)
        worker.address, worker.slots, worker.memory = hello.address, hello.slots, hello.memory
        worker.environment, worker.last_heard = hello.environment, now
        worker.is_connected, worker.stage_infos, worker.is_dismissed = True, {}, False
        self._connections_changed(worker)
        worker.is_leaving |= hello.is_leaving
        for job_id in hello.jobs:
            if job_id in self.jobs and not self.jobs[job_id].ending:
                worker.stage_infos[job_id] = {}
            else:
                self._effects.send(worker.id, Forget(job_id, is_over=job_id not in self.jobs))
        for job in self.jobs.values():
            job.send_packages(worker)
        attempts, outputs = set(hello.attempts), set(hello.outputs)
        for attempt in list(worker.running):
            # Any Shed that was sent may have been lost.
            self.jobs[attempt.job].stages[attempt.stage].set_backlog(attempt, None)
            if attempt not in attempts:
                self._attempt_ended(attempt, _NEVER_ARRIVED, now)
        self._lose_outputs(worker, outputs, now)
        for attempt in hello.attempts:
            # An attempt that has won is still listed if its Receipt was lost.
            if attempt not in worker.running and not self._is_wanted(attempt, worker.id):
                self._effects.send(worker.id, Kill(attempt))
        for attempt in hello.outputs:
            if attempt not in attempts and not self._is_wanted(attempt, worker.id):
                self._effects.send(worker.id, Receipt(attempt, keep=False))
        self.workers.refresh(worker)
        self._effects.log.append(f"{worker.id} joined from {hello.address}")

    def heard(self, worker_id: str, message: WorkerEvent, now: float) -> None:
        worker = self.workers.by_id.get(worker_id)
        if not worker or not worker.is_connected:
            return
        worker.last_heard = now
        match message:
            case Report(attempt, ending):
                if attempt in worker.running:
                    self._attempt_ended(attempt, ending, now)
                self._effects.send(worker_id, Receipt(attempt, self._is_wanted(attempt, worker_id)))
            case Heartbeat():
                worker.scratch = message.scratch_bytes, message.scratch_free
                for progress in message.progress:
                    attempt = progress.attempt
                    if self.running(attempt):
                        self.jobs[attempt.job].stages[attempt.stage].progressed(progress, now)
            case Leaving():
                worker.is_leaving = True
                self.workers.refresh(worker)
            case Adopted(attempt):
                if attempt.job in self.jobs:
                    adopted(self.jobs[attempt.job], worker, message, now)
                if not self._is_wanted(attempt, worker_id):
                    self._effects.send(worker_id, Receipt(attempt, keep=False))
            case Installed(job_id) if job_id in self.jobs:
                self.jobs[job_id].health.installing.discard(worker_id)
            case Forgotten(job_id, warnings) if job_id in self.jobs:
                if job_ending := self.jobs[job_id].ending:
                    job_ending.forgotten_by(worker_id, now, warnings)

    def disconnected(self, worker_id: str, now: float) -> None:
        """A worker's connection has closed. If back in time, it keeps its tasks and outputs."""
        worker = self.workers.by_id.get(worker_id)
        if not worker:
            return
        if worker.is_dismissed:
            self.lost(worker_id, "it has left", now)
            return
        worker.is_connected, worker.last_heard = False, now
        self.workers.refresh(worker)
        self._connections_changed(worker)

    def _connections_changed(self, worker: Worker) -> None:
        stop_waiting(self.workers, for_peer=worker.id)
        for job in self.jobs.values():
            job.outputs.connection_changed(worker.id)

    def lost(self, worker_id: str, why: str, now: float) -> None:
        worker = self.workers.remove(worker_id)
        if not worker:
            return
        self._effects.commands.append(Disconnect(worker_id))
        self._effects.log.append(f"{worker_id} is gone: {why}")
        kind = FailureKind.CANCELLED if worker.is_leaving else FailureKind.LOST_WORKER
        for attempt in worker.running:
            self._attempt_ended(attempt, Failure(kind, why), now)
        self._lose_outputs(worker, set(), now)
        self._connections_changed(worker)
        for job in self.jobs.values():
            if job.ending:
                job.ending.forgotten_by(worker_id, now)
            if job.id in worker.stage_infos and not worker.is_leaving:
                self._effects.attempts.append(
                    AttemptRow(job.id, None, worker_id, "", now, now, kind)
                )

    def tick(self, now: float) -> None:
        """Call this about once a second."""
        seconds, self._last_tick = now - self._last_tick, now
        was_asleep = seconds > _LONGEST_TICK_SECONDS
        for worker in list(self.workers):
            patience = SILENCE_SECONDS if worker.is_connected else REJOIN_SECONDS
            if was_asleep:  # The silence was the master's own.
                worker.last_heard = now
            elif now - worker.last_heard > patience:
                self.lost(worker.id, f"it was silent for {now - worker.last_heard:.0f} s", now)
        for job in self.jobs.values():
            job.note_idle_slots(0 if was_asleep else seconds, now)
            start_backups(job, now)
            self._to_review[job.id] = None
            if job.ending:
                job.ending.tick(now)

    def running(self, attempt: AttemptId) -> Running | None:
        job = self.jobs.get(attempt.job)
        return job.stages[attempt.stage].running.get(attempt) if job else None

    def _attempt_ended(self, attempt: AttemptId, ending: TaskResult | Failure, now: float) -> None:
        if self.running(attempt):  # An earlier failure may just have ended the job.
            self._to_review[attempt.job] = None
            attempt_ended(self.jobs[attempt.job], attempt, ending, now)

    def _is_wanted(self, attempt: AttemptId, worker_id: str) -> bool:
        return attempt.job in self.jobs and self.jobs[attempt.job].is_holder(worker_id, attempt)

    def _lose_outputs(self, worker: Worker, kept: set[AttemptId], now: float) -> None:
        """Give up all the worker's map outputs, except those that it has `kept`."""
        for job in self.jobs.values():
            for attempt in job.outputs.held_by(worker.id):
                if attempt not in kept and not job.ending:
                    job.outputs.lose(attempt, now)
                    self._to_review[job.id] = None


def _share_a_folder(ours: Output, theirs: Output) -> bool:
    is_one_machine = ours.client_host == theirs.client_host
    clash_at_client = is_one_machine and _are_nested(ours.client_path, theirs.client_path)
    return clash_at_client or _are_nested(ours.path, theirs.path)


def _are_nested(path: str, other: str) -> bool:
    first, second = PurePosixPath(path), PurePosixPath(other)
    return bool(path and other) and (first.is_relative_to(second) or second.is_relative_to(first))
