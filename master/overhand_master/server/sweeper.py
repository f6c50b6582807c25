"""When the store is swept, and what has to stay."""

import asyncio
import contextlib
import logging
import math
import os
import time
from collections.abc import Callable
from typing import NamedTuple

from overhand_core.errors import UsageError
from overhand_core.files import store
from overhand_core.plan.graph import JobSpec

from .store import Store

log = logging.getLogger(__name__)

_SWEEP_SECONDS = 5
_DISK_CHECK_SECONDS = 0.25


class Users(NamedTuple):
    unfinished: list[JobSpec]
    uncollected: list[str]  # the jobs whose results await a client


class Sweeper:
    def __init__(
        self, cluster_store: Store, users: Callable[[], Users], now: Callable[[], float]
    ) -> None:
        self._store, self._users, self._now = cluster_store, users, now
        self.is_wanted = False  # whether anything may have become spare
        self._sweeping = asyncio.Lock()
        self._removed_at = -math.inf  # when a sweep last removed anything
        self._discarded: set[str] = set()

    async def run(self) -> None:
        last_sweep = time.monotonic()
        while True:
            await asyncio.sleep(_DISK_CHECK_SECONDS)
            await self._remove_discarded()
            await self.make_room()
            if self.is_wanted and time.monotonic() > last_sweep + _SWEEP_SECONDS:
                self.is_wanted, last_sweep = False, time.monotonic()
                await self._sweep()

    def discard(self, path: str) -> None:
        """Have an entry removed as soon as no job uses it, however much room there is."""
        self._discarded.add(path)

    async def _remove_discarded(self) -> None:
        if not (paths := set(self._discarded)):
            return
        async with self._sweeping:
            try:
                in_use = await asyncio.to_thread(self._paths, self._users())
                for path in paths:
                    if await asyncio.to_thread(self._store.remove_if_spare, path, in_use):
                        self._discarded.discard(path)
            except (OSError, UsageError) as error:
                self._discarded -= paths  # They are spare, so a sweep will come to them.
                log.warning("a cache could not be removed: %s", error)

    async def make_room(self, needed: float = 0) -> None:
        """Have the cache give way if the disk is short."""
        if await asyncio.to_thread(self._store.is_short, needed):
            await self._sweep(needed)

    async def has_made_room_since(self, moment: float) -> bool:
        """Remove all that is spare. Return whether this, or any sweep since `moment`, found any.

        The regular sweep often sees a full disk before the master hears from the task that it
        stopped, and then there is nothing left to remove.
        """
        async with self._sweeping:
            pass  # A sweep that is under way has not yet said what it removed, or what it left.
        await self.make_room(math.inf)
        return self._removed_at >= moment

    def make_room_at_once(self, just_ended: list[str]) -> None:
        """For a journal that is stuck. Its history lacks the jobs that have `just_ended`."""
        unfinished, uncollected = self._users()
        with contextlib.suppress(OSError, UsageError):
            if self._store.is_short(math.inf):
                in_use = self._paths(Users(unfinished, uncollected + just_ended))
                self._store.sweep(self._store.entries(), in_use, math.inf)

    async def _sweep(self, needed: float = 0) -> None:
        async with self._sweeping:
            try:
                # In this order, whatever a job makes or takes up meanwhile is unlisted or leased.
                entries = await asyncio.to_thread(self._store.entries)
                in_use = await asyncio.to_thread(self._paths, self._users())
                if await asyncio.to_thread(self._store.sweep, entries, in_use, needed):
                    self._removed_at = self._now()
            except (OSError, UsageError) as error:
                log.warning("the store could not be swept: %s", error)

    def _paths(self, users: Users) -> set[str]:
        paths = {self._store.path(store.result_of(job)) for job in users.uncollected}
        for spec in users.unfinished:
            inputs = {file.path for file in spec.files}
            paths |= inputs | set(map(os.path.dirname, inputs))  # An earlier result is a folder.
            paths |= {file.path for step in spec.steps for file in step.side_files}
            paths |= {path for output in spec.outputs for path in (output.path, output.staging)}
            paths |= {
                path for shipment in spec.shipments for path in (*shipment.libraries, *shipment.own)
            }
            paths.add(spec.workspace)
            paths.add(self._store.path(store.result_of(spec.id)))
        return paths
