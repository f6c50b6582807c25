"""The master's care of the shelf of kept work. What waits for a disk or for S3 is in threads."""

import asyncio
import contextlib
import itertools
from collections.abc import Callable, Iterable
from typing import Protocol

from overhand_core.messages.status import Kept, State
from overhand_core.plan.graph import JobSpec, KeptWorkConfig
from overhand_core.reuse.folders import TROUBLE
from overhand_core.reuse.keeper import SECONDS_OF_A_QUICK_JOB
from overhand_core.reuse.resuming import Registrar
from overhand_core.reuse.shelf import Shelf

_CHECK_SECONDS = 0.5
_CHECKS_BETWEEN_SWEEPS = 1200


class Unfinished(Protocol):
    spec: JobSpec
    submitted_at: float


class KeptWorkManager:
    def __init__(self, keeping: KeptWorkConfig) -> None:
        self._shelf = Shelf(keeping)
        self._registrar = Registrar(self._shelf)
        self._holding = asyncio.Lock()  # A job must not be held once it has ended.

    async def run(
        self, running: Callable[[], Iterable[Unfinished]], now: Callable[[], float]
    ) -> None:
        """A job is held before it can have entries, which a quick one never has."""
        for check in itertools.count():
            if check % _CHECKS_BETWEEN_SWEEPS == 0:
                await asyncio.to_thread(self._shelf.drop_expired)
            async with self._holding:
                for job in list(running()):
                    is_due = now() - job.submitted_at > SECONDS_OF_A_QUICK_JOB / 2
                    if is_due and job.spec.id not in self._registrar.held:
                        await asyncio.to_thread(self._registrar.hold, job.spec, job.submitted_at)
            await asyncio.sleep(_CHECK_SECONDS)

    async def admitted(self, spec: JobSpec, now: float) -> JobSpec:
        if not (spec.reuse or spec.resume):
            return self._registrar.admit(spec)
        spec = await asyncio.to_thread(self._registrar.admit, spec)
        await asyncio.to_thread(self._registrar.hold, spec, now)
        return spec

    async def end(self, spec: JobSpec, verdict: State | None) -> None:
        """A job that was refused has no verdict."""
        may_be_resumed = verdict in (State.FAILED, State.CANCELLED)
        async with self._holding:
            if may_be_resumed or spec.id in self._registrar.held:
                await asyncio.to_thread(self._registrar.end, spec, may_be_resumed)

    async def give_way(self) -> bool:
        """For a task that has found a disk full. Return whether anything has gone."""
        with contextlib.suppress(*TROUBLE):
            return await asyncio.to_thread(self._shelf.give_way)
        return False

    async def listed(self, is_clearing: bool) -> Kept:
        return await asyncio.to_thread(self._shelf.listed, is_clearing)
