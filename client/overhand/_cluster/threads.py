"""Keeping gRPC off the thread that gets Ctrl-C.

A KeyboardInterrupt can land between any two steps of gRPC's Python code, and leave one of its locks
held. The channel's own thread then stops at that lock, and every later call and `close` wait for
ever. So calls run in other threads, and the caller waits on a SimpleQueue, which has no such steps.
"""

import math
import threading
import time
from collections.abc import Callable, Iterator
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")
_END = object()
_WAKING_SECONDS = 0.25  # The system may hand a signal to another thread, which wakes no waiter.


def call(function: Callable[[], T], timeout: float = math.inf) -> T:
    """After TimeoutError or KeyboardInterrupt, `function` goes on by itself."""
    answer: T = next(stream(lambda: [function()], timeout))
    return answer


def stream(start_call: Callable[[], Any], timeout: float = math.inf) -> Iterator[Any]:
    """The messages of a streaming call, read one ahead. If they are dropped, it is cancelled."""
    messages: SimpleQueue[Any] = SimpleQueue()
    wants_more: SimpleQueue[bool] = SimpleQueue()

    def read() -> None:
        try:
            for message in start_call():
                messages.put(message)
                if not wants_more.get():
                    break  # A call is cancelled when it becomes garbage.
            messages.put(_END)
        except BaseException as error:
            messages.put(error)

    try:
        threading.Thread(target=read, name="overhand-call", daemon=True).start()
        while (message := _take(messages, timeout)) is not _END:
            wants_more.put(True)
            yield message
    finally:
        wants_more.put(False)


def _take(answers: SimpleQueue[Any], timeout: float) -> Any:
    deadline = time.monotonic() + timeout
    while time.monotonic() < deadline:
        try:
            answer = answers.get(timeout=_WAKING_SECONDS)
        except Empty:
            continue
        if isinstance(answer, BaseException):
            raise answer
        return answer
    raise TimeoutError
