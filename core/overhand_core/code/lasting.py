"""What outlasts a process's attempts: the functions that it has entered, and its event loop."""

import contextlib
import functools
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .event_loop import EventLoop


def manager_in(function: object) -> object | None:
    """The context manager that the function is, or is a `partial` of."""
    inner = function.func if type(function) is functools.partial else function
    kinds = contextlib.AbstractContextManager, contextlib.AbstractAsyncContextManager
    return inner if isinstance(inner, kinds) else None


class Lasting:
    def __init__(self) -> None:
        self.entered: dict[int, Callable[..., Any]] = {}
        self._exits = contextlib.ExitStack()
        self._loop: EventLoop | None = None
        self._starting = threading.Lock()

    def enter(self, number: int, function: Any) -> None:
        """What entering gives is called in the function's place, if it can be called."""
        is_async = isinstance(function, contextlib.AbstractAsyncContextManager)
        given = self._exits.enter_context(self.loop().inside(function) if is_async else function)
        self.entered[number] = given if callable(given) else function

    def in_place_of(self, function: object, number: int) -> Callable[..., Any]:
        """For a step's own copy of what has been entered under this number."""
        if type(function) is functools.partial:
            return functools.partial(self.entered[number], *function.args, **function.keywords)
        return self.entered[number]

    def loop(self) -> "EventLoop":
        with self._starting:
            if not self._loop:
                from .event_loop import EventLoop  # Most jobs need not wait for asyncio to load.

                self._loop = self._exits.enter_context(contextlib.closing(EventLoop()))
        return self._loop

    def coroutines(self) -> list[Any]:
        return loop.coroutines() if (loop := self._loop) else []

    def close(self) -> None:
        """Leave all that has been entered, the latest first."""
        try:
            self._exits.close()
        finally:
            self.entered, self._loop = {}, None
