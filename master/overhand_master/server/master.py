"""What clients and workers ask of the master, turned into the scheduler's events."""

import asyncio
from operator import attrgetter

from msgspec.structs import replace

from overhand_core.errors import Error, UsageError
from overhand_core.messages.status import JobReport, Update
from overhand_core.messages.workers import FromWorker, Hello, Printed, Report
from overhand_core.plan.graph import JobSpec
from overhand_core.plan.results import Failure, FailureKind
from overhand_core.plan.validation import validate

from .connections import Outbox
from .driver import Driver

_LONGEST_PRINT_DELAY = 0.1  # seconds
_ABANDONMENT_CHECK_SECONDS = 1


class Master(Driver):
    # For clients. Where they name a job, the start of its id is enough.

    async def submit(self, spec: JobSpec) -> None:
        """A client that lost its connection sends its job again, which then changes nothing."""
        if spec.id in self.scheduler.jobs or self.journal.ended(spec.id):
            return
        await asyncio.to_thread(validate, spec)
        spec = await self._files.placed(spec)
        try:
            await self.make_room()
            await self._files.prepare(spec)
            spec = await self.kept.admitted(spec, self.now())
            if self._is_winding_down:
                raise UsageError("The cluster is closing.")
            self.scheduler.submit(spec, self.now())
        except Error:
            self.store.end_lease(spec.id)
            await self.kept.end(spec, None)
            await self._files.clean_up(spec)
            raise
        self._settle_for_client()

    async def make_room(self, needed: float = 0) -> None:
        await self._sweeper.make_room(needed)

    def cancel(self, job_id: str) -> None:
        self.scheduler.cancel(self.status(job_id).id, self.now())
        self._settle_for_client()

    async def withdraw(self, job_id: str) -> None:
        """Cancel a job that its client may be in the middle of uploading."""
        self.store.end_lease(job_id)
        self.cancel(job_id)

    def status(self, job_id: str) -> JobReport:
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

    def live_statuses(self) -> list[JobReport]:
        return [job.status(self.now()) for job in self.scheduler.jobs.values()]

    def statuses(self) -> list[JobReport]:
        every = self.journal.statuses() + self.live_statuses()
        return sorted(
            (replace(status, profile=()) for status in every), key=attrgetter("submitted_at")
        )

    def ending_of(self, job_id: str) -> asyncio.Event:
        """This takes the whole id."""
        if job_id in self.scheduler.jobs:
            return self._endings.setdefault(job_id, asyncio.Event())
        (ended := asyncio.Event()).set()
        return ended

    async def collected(self, job_id: str) -> None:
        update = self.update(job_id)
        job_id, outcome = update.status.id, update.outcome
        if not outcome or not outcome.in_store:
            return
        is_delivered = bool(outcome.output.name)  # Any other may yet be the input of a job.
        self._record(lambda: self.journal.mark_collected(job_id, is_synced=is_delivered))
        if is_delivered:
            await self._files.remove([written.output.path for written in outcome.in_store])
        elif outcome.output.is_cache:
            self._sweeper.discard(outcome.output.path)
        else:
            self.store.count_as_spare(sum(file.size for file in outcome.files))
            self._sweeper.is_wanted = True

    async def run(self) -> None:
        self._start(self._free_abandoned_caches())
        await super().run()

    async def _free_abandoned_caches(self) -> None:
        while True:
            await asyncio.sleep(_ABANDONMENT_CHECK_SECONDS)
            caches = self.journal.caches()
            unfinished = (job.spec.output.holder for job in self.scheduler.jobs.values())
            gone = self.holders.gone({*caches.values(), *unfinished} - {""})
            for job_id, holder in caches.items():
                if holder in gone:
                    await self.collected(job_id)

    # For workers. An outbox stands for one stream, and is ignored once a newer has replaced it.

    def attach(self, hello: Hello) -> Outbox:
        outbox = self._connections.open(hello)
        self.scheduler.joined(hello, self.now())
        self._settle()
        return outbox

    def receive(self, worker: str, outbox: Outbox, message: FromWorker) -> None:
        if not self._connections.is_current(worker, outbox) or isinstance(message, Hello):
            return
        if isinstance(message, Printed):
            self._add_to_log(message)
        elif isinstance(message, Report) and _lacks_space(message):
            self._start(self._hear_after_making_room(worker, outbox, message))
        else:
            self.scheduler.heard(worker, message, self.now())
            self._settle()

    def _add_to_log(self, printed: Printed) -> None:
        if printed.attempt.job in self.scheduler.jobs:
            was_empty = not self._logs.waiting
            self._logs.add(printed)
            if was_empty and self._logs.waiting:
                asyncio.get_running_loop().call_later(_LONGEST_PRINT_DELAY, self._settle)

    async def _hear_after_making_room(self, worker: str, outbox: Outbox, report: Report) -> None:
        """An attempt that the cache may have crowded out does not count against its task."""
        job = self.scheduler.jobs.get(report.attempt.job)
        running = job.stages[report.attempt.stage].running.get(report.attempt) if job else None
        began = running.since if running else self.now()
        if await self._sweeper.has_made_room_since(began) or await self.kept.give_way():
            report = replace(report, ending=Failure(FailureKind.CANCELLED, "The disk was full."))
        if self._connections.is_current(worker, outbox):  # If not, it reports again when back.
            self.scheduler.heard(worker, report, self.now())
            self._settle()

    def detach(self, worker: str, outbox: Outbox) -> None:
        if self._connections.is_current(worker, outbox):
            address = self._connections.close(worker)
            self.scheduler.disconnected(worker, self.now())
            self._settle()
            if worker in self.scheduler.workers.by_id and not self._is_stopped:
                self._start(self._lose_if_dead(worker, address))

    async def _lose_if_dead(self, worker: str, address: str) -> None:
        if await self._connections.proves_dead(worker, address):
            self.scheduler.lost(worker, "its process has ended", self.now())
            self._settle()


def _lacks_space(report: Report) -> bool:
    return isinstance(report.ending, Failure) and report.ending.kind is FailureKind.NO_SPACE
