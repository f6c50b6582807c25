"""The master's care of the cache of kept work. What waits for a disk or for S3 is in threads.

A running job is *held*: it has a record in the cache, and nothing that it has made or used is
evicted. A job that fails leaves its record, for `resume`.
"""

import asyncio
import contextlib
import itertools
import time
from collections.abc import Callable, Iterable

from overhand_core.messages.status import Kept, State
from overhand_core.plan.graph import JobSpec, KeptWorkConfig
from overhand_core.reuse import records, resuming
from overhand_core.reuse.cache import TaskCache
from overhand_core.reuse.folders import STORAGE_ERRORS
from overhand_core.reuse.writer import SECONDS_OF_A_QUICK_JOB
from overhand_master.scheduler.job import JobRun

_CHECK_SECONDS = 0.5
_CHECKS_BETWEEN_SWEEPS = 1200


class KeptWorkManager:
    def __init__(self, config: KeptWorkConfig) -> None:
        self._cache = TaskCache(config)
        self._held: dict[str, contextlib.ExitStack] = {}  # by job, the lock on its record
        self._holding = asyncio.Lock()  # A job must not be held once it has ended.

    async def run(self, running: Callable[[], Iterable[JobRun]], now: Callable[[], float]) -> None:
        """A job is held before it can have entries, which a quick one never has."""
        for check in itertools.count():
            if check % _CHECKS_BETWEEN_SWEEPS == 0:
                await asyncio.to_thread(self._cache.drop_expired)
            async with self._holding:
                for job in running():
                    is_due = now() - job.submitted_at > SECONDS_OF_A_QUICK_JOB / 2
                    if is_due and job.spec.id not in self._held:
                        await asyncio.to_thread(self._hold, job.spec, job.submitted_at)
            await asyncio.sleep(_CHECK_SECONDS)

    async def admitted(self, spec: JobSpec, now: float) -> JobSpec:
        if not (spec.reuse or spec.resume):
            return resuming.admitted(self._cache, spec)
        spec = await asyncio.to_thread(resuming.admitted, self._cache, spec)
        if spec.id not in self._held:
            await asyncio.to_thread(self._hold, spec, now)
        return spec

    async def end(self, spec: JobSpec, verdict: State | None) -> None:
        """A job that was refused has no verdict."""
        may_be_resumed = verdict in (State.FAILED, State.CANCELLED)
        async with self._holding:
            if may_be_resumed or spec.id in self._held:
                await asyncio.to_thread(self._end, spec, may_be_resumed)

    async def give_way(self) -> bool:
        """For a task that has found a disk full. Return whether anything has gone."""
        with contextlib.suppress(*STORAGE_ERRORS):
            return await asyncio.to_thread(self._cache.give_way)
        return False

    async def listed(self, is_clearing: bool) -> Kept:
        return await asyncio.to_thread(self._cache.listed, is_clearing)

    def _hold(self, spec: JobSpec, started_at: float) -> None:
        lock = self._held[spec.id] = contextlib.ExitStack()
        with contextlib.suppress(*STORAGE_ERRORS):
            record = resuming.record_of(spec, started_at, is_running=True)
            records.write_record(self._cache, spec.id, record)
            records.lock_record(self._cache, spec.id, lock)

    def _end(self, spec: JobSpec, may_be_resumed: bool) -> None:
        with self._held.pop(spec.id, contextlib.ExitStack()), contextlib.suppress(*STORAGE_ERRORS):
            if may_be_resumed:
                record = resuming.record_of(spec, time.time(), is_running=False)
                for job in record.resumed:  # Their work has to last for as long as this job's.
                    self._cache.touch(records.record_name(job.id))
                records.write_record(self._cache, spec.id, record)
            else:
                self._cache.remove(f"{records.JOBS}/{spec.id}")
        with contextlib.suppress(*STORAGE_ERRORS):
            self._cache.sweep()
