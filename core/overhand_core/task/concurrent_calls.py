"""Making many calls of a step's function at once, and passing on what they give in order."""

import contextlib
import contextvars
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

from overhand_core.api import helpers
from overhand_core.api.job import Context
from overhand_core.kernel import CallSink, Sink
from overhand_core.steps.base import Enough
from overhand_core.steps.items import CALLS, FunctionStep, is_async, resolved

from .activity import Boundary, Where
from .running_step import RunningStep
from .skipping import is_skippable

# Results wait for the calls before them. This many may, for each call that is allowed at once.
_WAITING_FOR_EACH_CALL, _FEWEST_WAITING = 32, 256
_POLL_SECONDS = 0.1


@dataclass(slots=True)
class _PendingCall:
    item: Any
    where: Where
    context: Context  # its own, so that no other thread counts in it
    boundary: Boundary | None  # the task's latest, if no other call has been made since then
    future: Future[None] | None = None
    outcome: list[Any] | BaseException | None = None  # its items or its error, once it has ended


class ConcurrentCalls:
    """Has the attempt's share of the calls in progress, on threads or on the event loop."""

    _running = 0
    _has_failed = False  # If so, the calls that follow would be made for nothing.
    _counts_seen = 0
    _latest_boundary: Boundary | None = None

    def __init__(self, step: RunningStep, out: Sink) -> None:
        assert isinstance(step.code, FunctionStep)
        self._step, self._code, self._activity = step, step.code, step.activity
        self._out = out
        self._limit = step.shares.get(CALLS, 1)
        self._most_calls = max(_WAITING_FOR_EACH_CALL * self._limit, _FEWEST_WAITING)
        self._is_async = is_async(step.code.function)
        self._threads = ThreadPoolExecutor(self._limit)  # It starts none until it is given a call.
        self._calls: deque[_PendingCall] = deque()  # not yet passed on
        self._ending = threading.Condition()

    @contextlib.contextmanager
    def open(self) -> Iterator[Sink]:
        try:
            yield CallSink(self._take)
            self._pass_on_until(lambda: not self._calls)
        except Enough:  # Threads cannot be stopped, and would add to the next task's calls.
            self._threads.shutdown(cancel_futures=True)
            raise
        finally:
            for call in self._calls:
                if call.future:
                    call.future.cancel()
            self._threads.shutdown(wait=False)

    def _take(self, _: Any, item: Any) -> None:
        context = replace(self._step.context, counts={}, count_calls=0)
        boundary = self._activity.boundary
        first_since = None if boundary is self._latest_boundary else boundary
        self._latest_boundary = boundary
        item = self._step.copy_item(item)
        call = _PendingCall(item, self._activity.origin(), context, first_since)
        self._pass_on_until(self._has_room)
        with self._ending:
            self._running += 1
        self._calls.append(call)
        surroundings = contextvars.copy_context()
        surroundings.run(helpers.serve_from_here, context)
        if self._is_async:
            call.future = surroundings.run(self._code.loop().start, self._await(call))
        else:
            call.future = self._threads.submit(surroundings.run, self._call, call)

    def _has_room(self) -> bool:
        is_free = self._running < self._limit and len(self._calls) < self._most_calls
        return is_free and not (self._has_failed or self._activity.is_held)

    def _pass_on_until(self, is_time: Callable[[], bool]) -> None:
        while True:
            with self._ending:
                if not self._calls or self._calls[0].outcome is None:
                    if is_time():
                        return
                    if not self._ending.wait(_POLL_SECONDS):
                        self._show_life()
                    continue
            self._pass_on(self._calls.popleft())

    def _show_life(self) -> None:
        """A slow call that counts is not stuck, and nor is one that is not allowed to start."""
        counts = sum(call.context.count_calls for call in self._calls)
        if counts != self._counts_seen or self._activity.is_held:
            self._activity.ticks += 1
        self._counts_seen = counts

    def _pass_on(self, call: _PendingCall) -> None:
        def explain(error: BaseException) -> None:
            if place := call.where():
                error.add_note(f"Input:  {place}")

        step = self._step
        with self._activity.reading(lambda: call.where), step.at_work(explain):
            if isinstance(call.outcome, list):
                for name, amount in (call.context.counts or {}).items():
                    step.context.count(name, amount)
                self._out.map(None, None, call.outcome)
                return
            error = call.outcome
            assert error is not None
            step.explain_item(error, call.item)
            if not (step.skipper and isinstance(error, Exception) and is_skippable(error)):
                step.has_failed_call, self._activity.boundary = True, call.boundary
                raise error
            step.skipper.skip(error, call.where, call.item)

    # The rest runs on a thread of the pool, or on the event loop.

    def _call(self, call: _PendingCall) -> None:
        try:
            result = self._code.awaited(self._code.function(call.item))
            items = self._code.items_from(call.item, result)
            self._end(call, list(map(self._code.awaited, items)))
        except BaseException as error:
            self._end(call, error)

    async def _await(self, call: _PendingCall) -> None:
        try:
            result = await resolved(self._code.function(call.item))
            items = self._code.items_from(call.item, result)
            self._end(call, [await resolved(item) for item in items])
        except BaseException as error:  # SystemExit would otherwise end the loop.
            self._end(call, error)

    def _end(self, call: _PendingCall, outcome: list[Any] | BaseException) -> None:
        with self._ending:
            call.outcome = outcome
            self._running -= 1
            if isinstance(outcome, BaseException) and not self._step.skipper:
                self._has_failed = True
            self._activity.ticks += 1
            self._ending.notify()
