"""Drives the scheduler: it supplies the time, journals each change, and then obeys the commands."""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import Callable, Coroutine, Sequence
from typing import Any

from overhand_core.errors import ClusterError
from overhand_core.files import store
from overhand_core.messages.status import State
from overhand_core.plan.graph import JobSpec, KeptWorkConfig
from overhand_core.plan.outcome import Outcome
from overhand_master.journal import DiskTrouble, Journal
from overhand_master.scheduler import Scheduler
from overhand_master.scheduler.effects import (
    CleanUp,
    Command,
    Disconnect,
    Effects,
    Ended,
    Publish,
    Remove,
    Send,
)
from overhand_master.scheduler.job import JobRun

from .connections import Connections
from .holders import Holders
from .job_files import JobStorage
from .kept_work import KeptWorkManager
from .logs import Logs
from .store import Store
from .sweeper import Sweeper, Users

log = logging.getLogger(__name__)

_TICK_SECONDS = 0.5


class Driver:
    """Call `_settle` after telling the scheduler of anything."""

    def __init__(
        self, journal: Journal, cluster_store: Store, keeping: KeptWorkConfig | None = None
    ) -> None:
        self.journal, self.store = journal, cluster_store
        self._clock_offset = time.time() - time.monotonic()
        rows = list(journal.rows())
        try:
            self.scheduler = Scheduler(rows, self.now())
        except (AssertionError, AttributeError, LookupError, TypeError, ValueError):
            raise journal.damaged("the rows of an unfinished job do not fit together") from None
        self.tallies: defaultdict[tuple[str, ...], float] = defaultdict(float)  # for the metrics
        self._connections = Connections()
        self._files = JobStorage(cluster_store)
        self.kept = KeptWorkManager(keeping or KeptWorkConfig(cluster_store.path(store.KEPT), 0))
        self._logs = Logs()
        self.holders = Holders()
        self._sweeper = Sweeper(cluster_store, self._users_of_the_store, self.now)
        self._endings: dict[str, asyncio.Event] = {}  # by job
        self._chores: set[asyncio.Task[None]] = set()
        self._over: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._is_winding_down = False
        self._is_stopped = False

    def now(self) -> float:
        """The time of day, except that it never jumps."""
        return self._clock_offset + time.monotonic()

    async def run(self) -> None:
        """Until cancelled or wound down, or until the journal cannot be written."""
        self._start(self._sweeper.run())
        self._start(self.kept.run(self._running_jobs, self.now))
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

    def _settle(self) -> None:
        if self._is_stopped or self._over.done():
            return
        try:
            effects, printed = self.scheduler.settle(self.now()), self._logs.take()
            self._record(lambda: self.journal.write(effects, printed), effects.ended)
        except Exception as error:
            # Memory is now ahead of the journal. A restart from the journal is the safe way on.
            self._over.set_exception(error)
            return
        for line in effects.log:
            log.info("%s", line)
        for command in effects.commands:
            self._obey(command)
        self._tally(effects)
        for status, *_ in effects.ended:
            self._logs.forget(status.id)
            self._endings.pop(status.id, asyncio.Event()).set()
            self.store.end_lease(status.id)
            self._sweeper.is_wanted = True
        if self._is_winding_down and not self.scheduler.jobs:
            self._over.set_result(None)

    def _settle_for_client(self) -> None:
        """A client must not be told of a change that the journal does not have."""
        self._settle()
        if self._over.done() and (error := self._over.exception()):
            raise ClusterError(str(error))

    def _record(self, write: Callable[[], None], ended: Sequence[Ended] = ()) -> None:
        """Write to the journal, which by default shares a disk with the cache."""
        try:
            write()
        except DiskTrouble:
            self._sweeper.make_room_at_once([status.id for status, *_ in ended])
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
                self._start(self._files.remove(paths))
            case CleanUp(spec, verdict):
                self._start(self._clean_up(spec, verdict))

    async def _publish(self, job_id: str, outcome: Outcome) -> None:
        problem = await self._files.publish(outcome)
        self.scheduler.published(job_id, problem, self.now())
        self._settle()

    async def _clean_up(self, spec: JobSpec, verdict: State) -> None:
        await self.kept.end(spec, verdict)
        await self._files.clean_up(spec)
        self.scheduler.cleaned_up(spec.id, self.now())
        self._settle()

    def _start(self, chore: Coroutine[Any, Any, None]) -> None:
        """A chore that raises stops the master."""

        def done(task: asyncio.Task[None]) -> None:
            self._chores.remove(task)
            if not task.cancelled() and (error := task.exception()) and not self._over.done():
                self._over.set_exception(error)

        task = asyncio.create_task(chore)
        self._chores.add(task)
        task.add_done_callback(done)

    def _tally(self, effects: Effects) -> None:
        for row in effects.attempts:
            if row.attempt:
                self.tallies["attempts", row.phase, row.ending] += 1
                self.tallies["attempt_seconds", row.phase] += row.ended - row.started
        for status, *_ in effects.ended:
            self.tallies["jobs_ended", status.state] += 1
            self.tallies["shuffle_bytes",] += status.counters.get("shuffle_bytes", 0)

    def _running_jobs(self) -> list[JobRun]:
        return [job for job in self.scheduler.jobs.values() if not job.ending]

    def _users_of_the_store(self) -> Users:
        return Users([job.spec for job in self.scheduler.jobs.values()], self.journal.uncollected())
