"""The master: it turns the requests of clients and workers into the scheduler's events.

After each event, `_settle` writes the scheduler's changes to the journal, and only then obeys its
commands. Whatever waits for a disk or for S3 runs as a background task, which ends in a new event.
"""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import Callable, Coroutine, Sequence
from operator import attrgetter
from typing import Any

from msgspec.structs import replace

from overhand_core.errors import ClusterError, Error, UsageError
from overhand_core.messages.status import JobReport, State, Update, WorkerReport
from overhand_core.messages.workers import FromWorker, Hello, Printed, Report
from overhand_core.plan.graph import JobSpec, KeptWorkConfig
from overhand_core.plan.outcome import Outcome
from overhand_core.plan.results import Failure, FailureKind
from overhand_core.plan.validation import validate
from overhand_master.journal import DiskTrouble, Journal
from overhand_master.scheduler import Scheduler
from overhand_master.scheduler.effects import CleanUp, Command, Disconnect, Publish, Remove, Send

from . import job_files
from .connections import Connections, Outbox
from .keepalives import Keepalives
from .kept_work import KeptWorkManager
from .logs import Logs
from .store import Store
from .sweeper import Sweeper

log = logging.getLogger(__name__)

_TICK_SECONDS = 0.5
_LONGEST_PRINT_DELAY = 0.1  # seconds
_ABANDONMENT_CHECK_SECONDS = 1


class Master:
    def __init__(self, journal: Journal, cluster_store: Store, keeping: KeptWorkConfig) -> None:
        self.journal, self.store = journal, cluster_store
        self._clock_offset = time.time() - time.monotonic()
        rows = list(journal.rows())
        try:
            self.scheduler = Scheduler(rows, self.now())
        except (AssertionError, AttributeError, LookupError, TypeError, ValueError):
            raise journal.damaged("the rows of an unfinished job do not fit together") from None
        # By the name of a Prometheus counter, and then its labels.
        self.metric_totals: defaultdict[tuple[str, ...], float] = defaultdict(float)
        self.kept = KeptWorkManager(keeping)
        self.keepalives = Keepalives()
        self.sweeper = Sweeper(cluster_store, self.scheduler, journal, self.now)
        self._connections = Connections()
        self._logs = Logs()
        self._endings: dict[str, asyncio.Event] = {}  # by job
        self._background_tasks: set[asyncio.Task[None]] = set()
        self._removing = asyncio.Lock()  # Removing a folder fails if its files go meanwhile.
        self._over: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._is_winding_down = False
        self._is_stopped = False

    def now(self) -> float:
        """The time of day, except that it never jumps."""
        return self._clock_offset + time.monotonic()

    async def run(self) -> None:
        """Run until cancelled or wound down, or until the journal cannot be written."""
        jobs = self.scheduler.jobs.values()
        self._start(self._free_abandoned_caches())
        self._start(self.sweeper.run())
        self._start(self.kept.run(lambda: [job for job in jobs if not job.ending], self.now))
        try:
            while not self._over.done():
                self.scheduler.tick(self.now())
                self._settle()
                await asyncio.wait([self._over], timeout=_TICK_SECONDS)
            self._over.result()
        finally:
            self._settle()  # for the last prints
            # Connections that close from here on say nothing about the workers.
            self._is_stopped = True

    def wind_down(self) -> None:
        """Cancel every job, and stop once they are cleared away."""
        self._is_winding_down = True
        for job_id in self.scheduler.jobs:
            self.scheduler.cancel(job_id, self.now())
        self._settle()

    # For clients. Where they name a job, the start of its id is enough.

    async def submit(self, spec: JobSpec) -> None:
        """A client that lost its connection sends its job again, which then changes nothing."""
        if spec.id in self.scheduler.jobs or self.journal.ended(spec.id):
            return
        await asyncio.to_thread(validate, spec)
        spec = await asyncio.to_thread(job_files.with_folders, spec, self.store)
        try:
            await self.sweeper.make_room()
            await asyncio.to_thread(job_files.prepare, spec)
            if spec.capacity:
                spec = replace(spec, capacity=self.scheduler.workers.capacity())
            spec = await self.kept.admitted(spec, self.now())
            if self._is_winding_down:
                raise UsageError("The cluster is closing.")
            self.scheduler.submit(spec, self.now())
        except Error:
            self.store.end_lease(spec.id)
            await self._remove_files_of(spec, None)
            raise
        self._settle_for_client()

    def cancel(self, job_id: str) -> None:
        self.store.end_lease(job_id)  # Its client may be in the middle of uploading it.
        self.scheduler.cancel(self.update(job_id).status.id, self.now())
        self._settle_for_client()

    def update(self, job_id: str) -> Update:
        if job := self.scheduler.jobs.get(job_id):
            return Update(job.status(self.now()))
        if ended := self.journal.ended(job_id):
            return ended
        known = (*self.scheduler.jobs, *self.journal.ids())
        matches = [other for other in known if job_id and other.startswith(job_id)]
        if len(matches) > 1:
            raise UsageError(f"Several jobs start with {job_id}: {', '.join(matches[:10])}.")
        if not matches:
            raise UsageError(f"The cluster has no job {job_id[:100]!r}.")
        return self.update(matches[0])

    def live_statuses(self) -> list[JobReport]:
        return [job.status(self.now()) for job in self.scheduler.jobs.values()]

    def statuses(self) -> list[JobReport]:
        """Of the ended and the unfinished jobs, oldest first, and without their profiles."""
        jobs = sorted(
            self.journal.statuses() + self.live_statuses(), key=attrgetter("submitted_at")
        )
        return [replace(job, profile=()) for job in jobs]

    def workers(self) -> list[WorkerReport]:
        """Those that are connected."""
        workers = self.scheduler.workers
        return [worker.report(self.now()) for worker in workers if worker.is_connected]

    async def wait_for_end(self, whole_job_id: str) -> None:
        if whole_job_id in self.scheduler.jobs:
            await self._endings.setdefault(whole_job_id, asyncio.Event()).wait()

    async def collected(self, job_id: str) -> None:
        """The client has the job's result, or has no more use for it."""
        update = self.update(job_id)
        job_id, outcome = update.status.id, update.outcome
        if not outcome or not outcome.in_store:
            return
        is_delivered = bool(outcome.output.name)  # An unnamed result may yet be a job's input.
        self._record(lambda: self.journal.mark_collected(job_id, is_synced=is_delivered))
        if is_delivered:
            await self._remove([written.output.path for written in outcome.in_store])
        elif outcome.output.is_cache:
            self.sweeper.discarded.add(outcome.output.path)
        else:
            self.store.count_as_spare(sum(file.size for file in outcome.files))
            self.sweeper.is_wanted = True

    async def _free_abandoned_caches(self) -> None:
        while True:
            await asyncio.sleep(_ABANDONMENT_CHECK_SECONDS)
            caches = self.journal.caches()
            of_unfinished_jobs = (job.spec.output.holder for job in self.scheduler.jobs.values())
            gone = self.keepalives.expired({*caches.values(), *of_unfinished_jobs} - {""})
            for job_id, client in caches.items():
                if client in gone:
                    await self.collected(job_id)

    # For workers. An outbox stands for one stream, and is ignored once a newer has replaced it.

    def attach(self, hello: Hello) -> Outbox:
        outbox = self._connections.open(hello.worker)
        self.scheduler.joined(hello, self.now())
        self._settle()
        return outbox

    def receive(self, worker: str, outbox: Outbox, messages: Sequence[FromWorker]) -> None:
        if not self._connections.is_current(worker, outbox):
            return
        has_heard = False
        for message in messages:
            match message:
                case Hello():
                    pass
                case Printed():
                    self._add_to_log(message)
                case Report(_, Failure(FailureKind.NO_SPACE)):
                    self._start(self._hear_after_making_room(worker, outbox, message))
                case _:
                    self.scheduler.heard(worker, message, self.now())
                    has_heard = True
        if has_heard:
            self._settle()

    def _add_to_log(self, printed: Printed) -> None:
        if printed.attempt.job in self.scheduler.jobs:
            was_empty = not self._logs.waiting
            self._logs.add(printed)
            if was_empty and self._logs.waiting:
                asyncio.get_running_loop().call_later(_LONGEST_PRINT_DELAY, self._settle)

    async def _hear_after_making_room(self, worker: str, outbox: Outbox, report: Report) -> None:
        """An attempt that the cache may have crowded out does not count against its task."""
        running = self.scheduler.running(report.attempt)
        began = running.since if running else self.now()
        if await self.sweeper.has_made_room_since(began) or await self.kept.give_way():
            report = replace(report, ending=Failure(FailureKind.CANCELLED, "The disk was full."))
        # A worker whose stream has broken meanwhile sends the report again when it is back.
        if self._connections.is_current(worker, outbox):
            self.scheduler.heard(worker, report, self.now())
            self._settle()

    def detach(self, worker_id: str, outbox: Outbox) -> None:
        if self._connections.is_current(worker_id, outbox):
            self._connections.close(worker_id)
            self.scheduler.disconnected(worker_id, self.now())
            self._settle()
            worker = self.scheduler.workers.by_id.get(worker_id)
            if worker and not self._is_stopped:
                self._start(self._lose_if_dead(worker_id, worker.address))

    async def _lose_if_dead(self, worker: str, address: str) -> None:
        if await self._connections.proves_dead(worker, address):
            self.scheduler.lost(worker, "its process has ended", self.now())
            self._settle()

    # Carrying out the scheduler's effects.

    def _settle(self) -> None:
        """Call this after telling the scheduler of anything."""
        if self._is_stopped or self._over.done():
            return
        try:
            effects, printed = self.scheduler.settle(self.now()), self._logs.take()
            just_ended = [ended.status.id for ended in effects.ended]
            self._record(lambda: self.journal.write(effects, printed), just_ended)
        except Exception as error:
            # Memory is now ahead of the journal. A restart from the journal is the safe way on.
            self._over.set_exception(error)
            return
        for line in effects.log:
            log.info("%s", line)
        for command in effects.commands:
            self._obey(command)
        totals = self.metric_totals
        for row in effects.attempts:
            if row.attempt:
                totals["attempts", row.phase, row.ending] += 1
                totals["attempt_seconds", row.phase] += row.ended - row.started
        for status, *_ in effects.ended:
            totals["jobs_ended", status.state] += 1
            totals["shuffle_bytes",] += status.counters.get("shuffle_bytes", 0)
            self._logs.forget(status.id)
            self._endings.pop(status.id, asyncio.Event()).set()
            self.store.end_lease(status.id)
            self.sweeper.is_wanted = True
        if self._is_winding_down and not self.scheduler.jobs:
            self._over.set_result(None)

    def _settle_for_client(self) -> None:
        """A client must not be told of a change that the journal does not have."""
        self._settle()
        if self._over.done() and self._over.exception():
            raise ClusterError(str(self._over.exception()))

    def _record(self, write: Callable[[], None], just_ended: Sequence[str] = ()) -> None:
        """Write to the journal, which by default shares a disk with the cache."""
        try:
            write()
        except DiskTrouble:
            self.sweeper.make_room_at_once(just_ended)
            write()

    def _obey(self, command: Command) -> None:
        match command:
            case Send(worker, message):
                self._connections.send(worker, message)
            case Disconnect(worker):
                self._connections.close(worker)
            case Publish(job, outcome):
                self._start(self._publish(job, outcome))
            case Remove(paths):
                self._start(self._remove(paths))
            case CleanUp(spec, verdict):
                self._start(self._clean_up(spec, verdict))

    async def _publish(self, job_id: str, outcome: Outcome) -> None:
        problem = await asyncio.to_thread(job_files.publish, outcome)
        self.scheduler.published(job_id, problem, self.now())
        self._settle()

    async def _clean_up(self, spec: JobSpec, verdict: State) -> None:
        await self._remove_files_of(spec, verdict)
        self.scheduler.cleaned_up(spec.id, self.now())
        self._settle()

    async def _remove_files_of(self, spec: JobSpec, verdict: State | None) -> None:
        """A job that was refused has no verdict."""
        await self.kept.end(spec, verdict)
        await asyncio.to_thread(job_files.clean_up, spec)
        await self._remove([spec.workspace])

    async def _remove(self, paths: Sequence[str]) -> None:
        async with self._removing:
            await asyncio.to_thread(job_files.remove_from_store, paths)

    def _start(self, work: Coroutine[Any, Any, None]) -> None:
        """Start a background task. If it raises, the master stops."""

        def done(task: asyncio.Task[None]) -> None:
            self._background_tasks.remove(task)
            error = None if task.cancelled() else task.exception()
            if error and not self._over.done():
                self._over.set_exception(error)

        task = asyncio.create_task(work)
        self._background_tasks.add(task)
        task.add_done_callback(done)
