"""The shell around the scheduler: it supplies the time, journals changes and obeys commands."""

import asyncio
import contextlib
import logging
import os
import re
import time
from collections import Counter, defaultdict
from collections.abc import Coroutine
from operator import attrgetter
from typing import Any

from msgspec.structs import replace

from overhand_core import commit, storage, store
from overhand_core.errors import Error, UsageError
from overhand_core.model.messages import FromWorker, Hello, Printed, ToWorker
from overhand_core.model.spec import JobSpec
from overhand_core.model.status import JobStatus, Outcome, Update

from .journal import Journal
from .scheduler import Scheduler
from .scheduler.effects import CleanUp, Disconnect, Publish, Send
from .store import Store

log = logging.getLogger(__name__)

JOB_LOG_CHARACTERS = 8 << 20
_TICK_SECONDS = 0.5
_SWEEP_SECONDS = 5
_LEASE_OVERLAP_SECONDS = 60

Outbox = asyncio.Queue[ToWorker | None]  # None closes the connection


class Master:
    def __init__(self, journal: Journal, cluster_store: Store) -> None:
        self.journal, self.store = journal, cluster_store
        self._clock_offset = time.time() - time.monotonic()
        self.scheduler = Scheduler(journal.rows(), self.now())
        self._outboxes: dict[str, Outbox] = {}
        self._endings: dict[str, asyncio.Event] = {}
        self.tallies: defaultdict[tuple[str, ...], float] = defaultdict(float)  # for the metrics
        self._logged: Counter[str] = Counter()
        self._chores: set[asyncio.Task[None]] = set()
        self._wants_sweep = asyncio.Event()
        self._over: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._is_winding_down = False
        self._is_stopped = False

    def now(self) -> float:
        """The time of day, except that it never jumps."""
        return self._clock_offset + time.monotonic()

    async def run(self) -> None:
        """Until cancelled or wound down, or until the journal cannot be written."""
        self._start(self._keep_sweeping())
        try:
            while not self._over.done():
                self.scheduler.tick(self.now())
                self._settle()
                await asyncio.wait([self._over], timeout=_TICK_SECONDS)
            self._over.result()
        finally:
            # Connections that close from here on say nothing about the workers.
            self._is_stopped = True

    def wind_down(self) -> None:
        """Cancel every job, and stop once they are cleared away."""
        self._is_winding_down = True
        for job_id in self.scheduler.jobs:
            self.scheduler.cancel(job_id, self.now())
        self._settle()

    def _settle(self) -> None:
        if self._is_stopped or self._over.done():
            return
        try:
            effects = self.scheduler.settle(self.now())
            self.journal.write(effects)
        except Exception as error:
            # Memory is now ahead of the journal. A restart from the journal is the safe way on.
            self._over.set_exception(error)
            raise
        for line in effects.log:
            log.info("%s", line)
        for command in effects.commands:
            match command:
                case Send(worker, message) if worker in self._outboxes:
                    self._outboxes[worker].put_nowait(message)
                case Disconnect(worker) if worker in self._outboxes:
                    self._outboxes.pop(worker).put_nowait(None)
                case Publish(job, outcome):
                    self._start(self._publish(job, outcome))
                case CleanUp(spec):
                    self._start(self._clean_up(spec))
        for row in filter(attrgetter("attempt"), effects.attempts):
            self.tallies["attempts", row.phase, row.ending] += 1
            self.tallies["attempt_seconds", row.phase] += row.ended - row.started
        for ended in effects.ended:
            self.tallies["jobs_ended", ended.status.state] += 1
            self.tallies["shuffle_bytes",] += ended.status.counters.get("shuffle_bytes", 0)
            del self._logged[ended.status.id]
            self._endings.pop(ended.status.id, asyncio.Event()).set()
            self._wants_sweep.set()
        if self._is_winding_down and not self.scheduler.jobs:
            self._over.set_result(None)

    def _start(self, chore: Coroutine[Any, Any, None]) -> None:
        def done(task: asyncio.Task[None]) -> None:
            self._chores.remove(task)
            if not task.cancelled() and (error := task.exception()) and not self._over.done():
                self._over.set_exception(error)

        task = asyncio.create_task(chore)
        self._chores.add(task)
        task.add_done_callback(done)

    async def submit(self, spec: JobSpec) -> None:
        if not re.fullmatch(r"[0-9a-f]{8,32}", spec.id) or not spec.steps:
            raise UsageError("The job's description is malformed.")
        if self._knows(spec.id):
            return
        path = spec.output.path or self.store.path(store.result_of(spec.id))
        output = replace(spec.output, path=path, staging=commit.staging_for(path, spec.id))
        spec = replace(spec, output=output, workspace=self.store.path(store.workspace_of(spec.id)))
        try:
            await asyncio.to_thread(commit.prepare, output)
            if self._is_winding_down:
                raise UsageError("The cluster is closing.")
            if not self._knows(spec.id):
                self.scheduler.submit(spec, self.now())
        except Error:
            if not self._knows(spec.id):
                with contextlib.suppress(OSError):
                    await asyncio.to_thread(_remove_traces, spec)
            raise
        self._settle()
        # Until then, a sweep that began before the job came could still take its files.
        asyncio.get_running_loop().call_later(
            _LEASE_OVERLAP_SECONDS, self.store.end_leases, _paths_used(spec)
        )

    def _knows(self, job_id: str) -> bool:
        return job_id in self.scheduler.jobs or self.journal.ended(job_id) is not None

    def cancel(self, job_id: str) -> None:
        self.scheduler.cancel(self.status(job_id).id, self.now())
        self._settle()

    def status(self, job_id: str) -> JobStatus:
        return self.update(job_id).status

    def update(self, job_id: str) -> Update:
        if job := self.scheduler.jobs.get(job_id):
            return Update(job.status(self.now()))
        if ended := self.journal.ended(job_id):
            return Update(ended.status, outcome=ended.outcome)
        known = (*self.scheduler.jobs, *self.journal.ids())
        matches = [other for other in known if job_id and other.startswith(job_id)]
        if len(matches) > 1:
            raise UsageError(f"Several jobs start with {job_id}: {', '.join(matches[:10])}.")
        if not matches:
            raise UsageError(f"The cluster has no job {job_id[:100]!r}.")
        return self.update(matches[0])

    def live_statuses(self) -> list[JobStatus]:
        return [job.status(self.now()) for job in self.scheduler.jobs.values()]

    def statuses(self) -> list[JobStatus]:
        return sorted(self.journal.history() + self.live_statuses(), key=attrgetter("submitted_at"))

    def ending_of(self, job_id: str) -> asyncio.Event:
        if job_id in self.scheduler.jobs:
            return self._endings.setdefault(job_id, asyncio.Event())
        (ended := asyncio.Event()).set()
        return ended

    async def collected(self, job_id: str) -> None:
        if outcome := self.update(job_id).outcome:
            self.journal.mark_collected(job_id)
            if outcome.output.is_in_store and outcome.output.name:
                await asyncio.to_thread(storage.remove, self.store.path(store.result_of(job_id)))

    def attach(self, hello: Hello) -> Outbox:
        if earlier := self._outboxes.get(hello.worker):
            earlier.put_nowait(None)
        outbox = self._outboxes[hello.worker] = Outbox()
        self.scheduler.joined(hello, self.now())
        self._settle()
        return outbox

    def receive(self, worker: str, outbox: Outbox, message: FromWorker) -> None:
        if self._outboxes.get(worker) is not outbox or isinstance(message, Hello):
            return
        if isinstance(message, Printed):
            self._add_to_log(message)
        else:
            self.scheduler.heard(worker, message, self.now())
            self._settle()

    def detach(self, worker: str, outbox: Outbox) -> None:
        if self._outboxes.get(worker) is outbox:
            self.scheduler.lost(worker, "its connection closed", self.now())
            self._settle()

    def _add_to_log(self, printed: Printed) -> None:
        job = printed.attempt.job
        if job in self.scheduler.jobs and self._logged[job] <= JOB_LOG_CHARACTERS:
            self._logged[job] += len(printed.text)
            self.journal.add_to_log(printed)
            if self._logged[job] > JOB_LOG_CHARACTERS:
                notice = "\n[The job's log is full. What it prints from here on is dropped.]\n"
                self.journal.add_to_log(Printed(printed.attempt, notice, is_stderr=True))

    async def _publish(self, job_id: str, outcome: Outcome) -> None:
        problem = ""
        try:
            await asyncio.to_thread(commit.publish, outcome.output, outcome.files)
        except (Error, OSError) as error:
            problem = str(error)
        self.scheduler.published(job_id, problem, self.now())
        self._settle()

    async def _clean_up(self, spec: JobSpec) -> None:
        try:
            await asyncio.to_thread(_remove_traces, spec)
        except (Error, OSError) as error:
            log.warning("job=%s left files behind: %s", spec.id, error)
        self.scheduler.cleaned_up(spec.id, self.now())
        self._settle()

    async def _keep_sweeping(self) -> None:
        while True:
            await asyncio.sleep(_SWEEP_SECONDS)
            await self._wants_sweep.wait()
            self._wants_sweep.clear()
            in_use = {self.store.path(store.result_of(job)) for job in self.journal.uncollected()}
            for job in self.scheduler.jobs.values():
                in_use |= _paths_used(job.spec)
            try:
                await asyncio.to_thread(self.store.sweep, in_use)
            except OSError as error:
                log.warning("the store could not be swept: %s", error)


def _paths_used(spec: JobSpec) -> set[str]:
    paths = {file.path for file in spec.files}
    paths |= {os.path.dirname(path) for path in paths}  # An earlier result is a folder.
    paths |= {file.path for step in spec.steps for file in step.side_files}
    return paths | {spec.workspace, spec.output.path, spec.output.staging}


def _remove_traces(spec: JobSpec) -> None:
    try:
        commit.clean_up(spec.output)
    finally:
        storage.remove(spec.workspace)
