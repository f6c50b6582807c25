"""One job's use of the shelf of kept work, with all that waits for a disk done in threads."""

import asyncio
from collections.abc import Callable
from typing import TypeVar

from overhand_core.plan.graph import KeptWorkConfig
from overhand_core.plan.tasks import StageConfig, Task
from overhand_core.reuse.keeper import Finished, Keeper
from overhand_core.reuse.memo import Memo, Recall
from overhand_core.reuse.shelf import Shelf

T = TypeVar("T")


class JobKeeping:
    def __init__(self, keeping: KeptWorkConfig) -> None:
        shelf = Shelf(keeping)
        self.memo, self._keeper = Memo(shelf), Keeper(shelf)
        self._sealing: set[asyncio.Task[None]] = set()

    async def recall(self, config: StageConfig, task: Task, buckets_path: str) -> Recall:
        return await _to_its_end(lambda: self.memo.recall(config, task, buckets_path))

    async def keep(self, finished: Finished) -> None:
        """The next task need not wait while its entry is synced."""
        if due := self._keeper.due_after(finished):
            await _to_its_end(lambda: self._keeper.write(due), then=self._seal)

    def _seal(self, _: object) -> None:
        self._sealing.add(task := asyncio.create_task(asyncio.to_thread(self._keeper.seal)))
        task.add_done_callback(self._sealing.remove)

    async def close(self, seconds_to_keep: float) -> None:
        await asyncio.gather(*self._sealing)
        if seconds_to_keep:
            await asyncio.to_thread(self._keeper.keep_the_rest, seconds_to_keep)


async def _to_its_end(work: Callable[[], T], then: Callable[[object], None] | None = None) -> T:
    """Even if the attempt is killed, since its files are deleted as soon as it has ended."""
    thread = asyncio.ensure_future(asyncio.to_thread(work))
    if then:
        thread.add_done_callback(then)
    try:
        return await asyncio.shield(thread)
    finally:
        await asyncio.wait([thread])
