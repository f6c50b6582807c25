"""When the store is swept, and what has to stay."""

import asyncio
import contextlib
import logging
import math
import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence

from overhand_core.errors import UsageError
from overhand_core.files import store
from overhand_master.journal import Journal
from overhand_master.scheduler import Scheduler

from .store import Store

log = logging.getLogger(__name__)

_SWEEP_SECONDS = 5
_DISK_CHECK_SECONDS = 0.25


class Sweeper:
    def __init__(
        self, cluster_store: Store, scheduler: Scheduler, journal: Journal, now: Callable[[], float]
    ) -> None:
        self._store, self._scheduler = cluster_store, scheduler
        self._journal, self._now = journal, now
        self.is_wanted = False  # whether anything may have become spare
        # The entries to remove as soon as no job uses them, however much room there is.
        self.discarded: set[str] = set()
        self._sweeping = asyncio.Lock()
        self._removed_at = -math.inf  # when a sweep last removed anything

    async def run(self) -> None:
        last_sweep = time.monotonic()
        while True:
            await asyncio.sleep(_DISK_CHECK_SECONDS)
            if self.discarded:
                await self._remove_discarded(set(self.discarded))
            await self.make_room()
            if self.is_wanted and time.monotonic() > last_sweep + _SWEEP_SECONDS:
                self.is_wanted, last_sweep = False, time.monotonic()
                await self._sweep()

    async def _remove_discarded(self, paths: set[str]) -> None:
        async with self._sweeping:
            try:
                in_use = await asyncio.to_thread(set, self._paths_in_use())
                for path in paths:
                    if await asyncio.to_thread(self._store.remove_if_spare, path, in_use):
                        self.discarded.discard(path)
            except (OSError, UsageError) as error:
                self.discarded -= paths  # They are spare, so a sweep will come to them.
                log.warning("a cache could not be removed: %s", error)

    async def make_room(self, needed: float = 0) -> None:
        """Have the cache give way if the disk is short."""
        if await asyncio.to_thread(self._store.is_short, needed):
            await self._sweep(needed)

    async def has_made_room_since(self, moment: float) -> bool:
        """Remove all that is spare. Return whether this, or any sweep since `moment`, found any.

        The regular sweep often sees a full disk before the master hears from the task that the
        full disk stopped, and then there is nothing left to remove.
        """
        async with self._sweeping:
            pass  # A sweep that is under way has not yet said what it removed, or what it left.
        await self.make_room(math.inf)
        return self._removed_at >= moment

    def make_room_at_once(self, just_ended: Sequence[str]) -> None:
        """For when the journal is full. Its history then lacks the jobs that have `just_ended`."""
        in_use = self._paths_in_use(just_ended)
        with contextlib.suppress(OSError, UsageError):
            if self._store.is_short(math.inf):
                self._store.sweep(self._store.entries(), set(in_use), math.inf)

    async def _sweep(self, needed: float = 0) -> None:
        async with self._sweeping:
            try:
                # In this order, whatever a job makes or takes up meanwhile is unlisted or leased.
                entries = await asyncio.to_thread(self._store.entries)
                in_use = await asyncio.to_thread(set, self._paths_in_use())
                if await asyncio.to_thread(self._store.sweep, entries, in_use, needed):
                    self._removed_at = self._now()
            except (OSError, UsageError) as error:
                log.warning("the store could not be swept: %s", error)

    def _paths_in_use(self, just_ended: Sequence[str] = ()) -> Iterable[str]:
        """The jobs are listed at once. Their paths may be many, and can be read in any thread."""
        specs = [job.spec for job in self._scheduler.jobs.values()]
        with_results = [*self._scheduler.jobs, *self._journal.uncollected(), *just_ended]

        def paths() -> Iterator[str]:
            for job in with_results:
                yield self._store.path(store.result_of(job))
            for spec in specs:
                yield spec.workspace
                yield from spec.paths_read()
                for file in spec.files:  # It may be a part of an earlier result, which is a folder.
                    yield os.path.dirname(file.path)
                for output in spec.outputs:
                    yield from (output.path, output.staging)

        return paths()
