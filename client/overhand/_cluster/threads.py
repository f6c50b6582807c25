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
    answers: SimpleQueue[Any] = SimpleQueue()
    _start(function, answers)
    answer: T = _take(answers, timeout)
    return answer


def stream(start_call: Callable[[], Any]) -> Iterator[Any]:
    """The messages of a streaming call, read one ahead. If they are dropped, it is cancelled."""
    messages: SimpleQueue[Any] = SimpleQueue()
    wants_more: SimpleQueue[bool] = SimpleQueue()

    def read() -> object:
        for message in start_call():
            messages.put(message)
            if not wants_more.get():
                break  # A call is cancelled when it becomes garbage.
        return _END

    try:
        _start(read, messages)
        while (message := _take(messages)) is not _END:
            wants_more.put(True)
            yield message
    finally:
        wants_more.put(False)


def _start(function: Callable[[], object], answers: SimpleQueue[Any]) -> None:
    def run() -> None:
        try:
            answers.put(function())
        except BaseException as error:
            answers.put(error)

    threading.Thread(target=run, name="overhand-call", daemon=True).start()


def _take(answers: SimpleQueue[Any], timeout: float = math.inf) -> Any:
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
