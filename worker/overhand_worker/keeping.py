"""One job's use of the cache of kept work, with all that waits for a disk done in threads."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from overhand_core.plan.graph import KeptWorkConfig
from overhand_core.reuse.cache import TaskCache
from overhand_core.reuse.lookup import CacheReader
from overhand_core.reuse.writer import CacheWriter, FinishedTask

T = TypeVar("T")


class JobKeeping:
    def __init__(self, config: KeptWorkConfig) -> None:
        self._cache = TaskCache(config)
        self.reader = CacheReader(self._cache)
        self._writer = CacheWriter(self._cache)
        self._sealers = ThreadPoolExecutor()

    async def keep(self, finished: FinishedTask) -> None:
        """Wait while entries are written. The next task need not wait while they are synced."""
        if due := self._writer.due_after(finished):
            await to_its_end(
                lambda: self._sealers.submit(self._cache.seal, self._writer.write(due))
            )

    async def close(self, seconds_to_keep: float) -> None:
        await asyncio.to_thread(self._sealers.shutdown)
        if seconds_to_keep:
            await asyncio.to_thread(self._writer.keep_the_rest, seconds_to_keep)


async def to_its_end(work: Callable[[], T]) -> T:
    """Do the work in a thread, and wait even if the attempt is killed.

    The attempt's files are deleted as soon as it has ended.
    """
    thread = asyncio.create_task(asyncio.to_thread(work))
    try:
        return await asyncio.shield(thread)
    finally:
        await asyncio.wait([thread])
