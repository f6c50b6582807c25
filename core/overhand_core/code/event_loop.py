"""The event loop on which a task process awaits the job's functions. It has a thread of its own."""

import asyncio
import contextlib
import threading
from collections.abc import Coroutine, Iterator
from concurrent import futures
from typing import Any, TypeVar

from overhand_core import limits

T = TypeVar("T")


class EventLoop:
    def __init__(self) -> None:
        self._runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
        self._loop = self._runner.get_loop()
        # `asyncio.to_thread` would otherwise allow only a few calls at once.
        self._loop.set_default_executor(futures.ThreadPoolExecutor(limits.CONCURRENCY))
        threading.Thread(target=self._run, name="overhand-loop", daemon=True).start()

    def _run(self) -> None:
        with self._runner:
            self._loop.run_forever()

    def close(self) -> None:
        self._loop.call_soon_threadsafe(self._loop.stop)

    def start(self, coroutine: Coroutine[Any, Any, T]) -> futures.Future[T]:
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop)

    def coroutines(self) -> list[Any]:
        """Those that are under way. Any thread may ask."""
        return [task.get_coro() for task in asyncio.all_tasks(self._loop)]

    @contextlib.contextmanager
    def inside(self, manager: contextlib.AbstractAsyncContextManager[T]) -> Iterator[T]:
        """One task both enters and leaves, as task groups and cancel scopes demand."""
        given, may_leave = futures.Future[Any](), futures.Future[None]()

        async def hold() -> None:
            async with manager as value:
                given.set_result(value)
                await asyncio.wrap_future(may_leave)

        holding = self.start(hold())
        futures.wait([given, holding], return_when=futures.FIRST_COMPLETED)
        if not given.done():
            holding.result()
        try:
            yield given.result()
        finally:
            may_leave.set_result(None)
            holding.result()
