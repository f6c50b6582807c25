"""One job's use of the cache of kept work, with all that waits for a disk done in threads."""

import asyncio
from typing import TypeVar

from overhand_core.plan.graph import KeptWorkConfig
from overhand_core.reuse.cache import TaskCache
from overhand_core.reuse.folders import Drafts
from overhand_core.reuse.lookup import CacheReader
from overhand_core.reuse.writer import CacheWriter, FinishedTask

T = TypeVar("T")


class JobKeeping:
    def __init__(self, config: KeptWorkConfig) -> None:
        self._cache = TaskCache(config)
        self.reader = CacheReader(self._cache)
        self._writer = CacheWriter(self._cache)
        self._sealing: set[asyncio.Task[None]] = set()

    async def keep(self, finished: FinishedTask) -> None:
        """Wait while entries are written. The next task need not wait while they are synced."""
        if due := self._writer.due_after(finished):
            writing = asyncio.create_task(asyncio.to_thread(self._writer.write, due))
            sealing = asyncio.create_task(self._seal(writing))
            self._sealing.add(sealing)
            sealing.add_done_callback(self._sealing.remove)
            await to_its_end(writing)

    async def _seal(self, writing: asyncio.Task[Drafts]) -> None:
        await asyncio.to_thread(self._cache.seal, await writing)

    async def close(self, seconds_to_keep: float) -> None:
        await asyncio.gather(*self._sealing, return_exceptions=True)
        if seconds_to_keep:
            await asyncio.to_thread(self._writer.keep_the_rest, seconds_to_keep)


async def to_its_end(work: asyncio.Task[T]) -> T:
    """Wait even if the attempt is killed, since its files are deleted as soon as it has ended."""
    try:
        return await asyncio.shield(work)
    finally:
        await asyncio.wait([work])
