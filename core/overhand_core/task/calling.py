"""Making many calls of a step's function at once, and passing on what they give in order."""

import contextvars
import inspect
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

from overhand_core.api import helpers
from overhand_core.api.job import Context
from overhand_core.code.lasting import Lasting
from overhand_core.kernel import CallSink, Sink
from overhand_core.steps.copying import copied_wholly
from overhand_core.steps.items import CALLS, Calling, is_async

from .activity import Activity, Boundary, Place
from .running_step import RunningStep
from .skipping import Skipper

# Results wait for the calls before them. This many may, for each call that is allowed at once.
_WAITING_FOR_EACH_CALL, _FEWEST_WAITING = 32, 256
_SECONDS_BETWEEN_LOOKS = 0.1


@dataclass(slots=True)
class _Call:
    item: Any
    place: Place
    context: Context  # its own, so that no other thread counts in it
    boundary: Boundary | None  # if it is the first call since that
    future: Future[None] | None = None
    made: list[Any] | None = None
    error: BaseException | None = None
    has_ended: bool = False


class Caller:
    """Fill `sink`, call `finish`, and then `close` whatever happens.

    `copied` keeps an item as it is at that moment, and `explain` is as for any step.
    """

    def __init__(
        self,
        step: RunningStep,
        out: Sink,
        copied: Callable[[Any], Any],
        explain: Callable[[BaseException, Any], object],
        skipper: Skipper | None,
        activity: Activity,
        lasting: Lasting,
    ) -> None:
        assert isinstance(step.code, Calling)
        self._step, self._code, self._out = step, step.code, out
        self._copied, self._explain, self._skipper = copied, explain, skipper
        self._activity, self._lasting = activity, lasting
        self._limit = step.shares.get(CALLS, 1)
        self._most_calls = max(_WAITING_FOR_EACH_CALL * self._limit, _FEWEST_WAITING)
        self._threads = None if is_async(step.code.function) else ThreadPoolExecutor(self._limit)
        self._calls: deque[_Call] = deque()  # not yet passed on
        self._running = 0
        self._has_failed = False  # If so, the calls that follow would be made for nothing.
        self._ending = threading.Condition()
        self._signs_of_life = 0
        self._latest_boundary: Boundary | None = None
        self.sink = CallSink(self._take)

    def _take(self, _: Any, item: Any) -> None:
        context = replace(self._step.context, counts={}, count_calls=0)
        boundary = self._activity.boundary
        first_since = None if boundary is self._latest_boundary else boundary
        self._latest_boundary = boundary
        call = _Call(self._copied(item), self._activity.origin(), context, first_since)
        self._pass_on_until(self._has_room)
        with self._ending:
            self._running += 1
        self._calls.append(call)
        surroundings = contextvars.copy_context()
        surroundings.run(helpers.serve_from_here, context)
        if self._threads:
            call.future = self._threads.submit(surroundings.run, self._call, call)
        else:
            call.future = surroundings.run(self._lasting.loop().start, self._await(call))

    def _has_room(self) -> bool:
        is_free = self._running < self._limit and len(self._calls) < self._most_calls
        return is_free and not (self._has_failed or self._activity.is_held)

    def finish(self) -> None:
        self._pass_on_until(lambda: not self._calls)

    def wind_down(self) -> None:
        """In place of `finish`. Threads cannot be stopped, and would add to the next task's."""
        if self._threads:
            self._threads.shutdown(cancel_futures=True)

    def close(self) -> None:
        for call in self._calls:
            if call.future:
                call.future.cancel()
        if self._threads:
            self._threads.shutdown(wait=False)

    def _pass_on_until(self, is_time: Callable[[], bool]) -> None:
        while True:
            with self._ending:
                if not (is_ready := bool(self._calls) and self._calls[0].has_ended):
                    if is_time():
                        return
                    has_heard = self._ending.wait(_SECONDS_BETWEEN_LOOKS)
            if is_ready:
                self._pass_on(self._calls.popleft())
            elif not has_heard:
                self._look_for_life()

    def _look_for_life(self) -> None:
        """A slow call that counts is not stuck, and nor is one that is not allowed to start."""
        signs = sum(call.context.count_calls for call in self._calls)
        self._activity.batches += signs != self._signs_of_life or self._activity.is_held
        self._signs_of_life = signs

    def _pass_on(self, call: _Call) -> None:
        def explain(error: BaseException) -> None:
            if place := call.place():
                error.add_note(f"Input:  {place}")

        with self._activity.reading(lambda: call.place), self._step.at_work(explain):
            if call.error:
                self._give_up(call, call.error)
                return
            for name, amount in (call.context.counts or {}).items():
                self._step.context.count(name, amount)
            self._out.map(None, None, call.made or [])

    def _give_up(self, call: _Call, error: BaseException) -> None:
        self._explain(error, call.item)
        if not (self._skipper and self._skipper.is_a_records_fault(error)):
            self._activity.before_failed_call = call.boundary
            raise error
        assert isinstance(error, Exception)
        self._skipper.give_up(error, lambda: call.place, call.item)

    # The rest runs on a thread of the pool, or on the event loop.

    def _call(self, call: _Call) -> None:
        try:
            result = self._code.function(call.item)
            if inspect.isawaitable(result) or inspect.isasyncgen(result):  # from a lambda, say
                result = self._lasting.loop().start(_awaited(result)).result()
            call.made = self._code.items_from(call.item, result)
        except BaseException as error:
            call.error = error
        self._end(call)

    async def _await(self, call: _Call) -> None:
        try:
            result = await _awaited(self._code.function(call.item))
            call.made = self._code.items_from(call.item, result)
        except BaseException as error:  # SystemExit would otherwise end the loop.
            call.error = error
        self._end(call)

    def _end(self, call: _Call) -> None:
        with self._ending:
            call.has_ended = True
            self._running -= 1
            self._has_failed |= call.error is not None and not self._skipper
            self._activity.batches += 1
            self._ending.notify()


async def _awaited(result: Any) -> Any:
    if inspect.isasyncgen(result):
        return [copied_wholly(item) async for item in result]
    return await result
