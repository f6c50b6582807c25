"""Keeping gRPC off the thread that gets Ctrl-C.

A KeyboardInterrupt can land between any two steps of gRPC's Python code, and leave one of its locks
held. The channel's own thread then stops at that lock, and every later call and `close` wait for
ever. So calls run in other threads, and the caller waits on a SimpleQueue, which has no such steps.
"""

import math
import os
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")
_END = object()
_WAKING_SECONDS = 0.25  # The system may hand a signal to another thread, which wakes no waiter.


# A fork copies gRPC's locks and its unsent messages as they are. In the middle of a call, the child
# may then wait for ever at a lock, or send the message a second time and so break its parent's
# connection. So a fork waits for the calls that are under way, and no call starts meanwhile.
_FORK_WAIT_SECONDS = 1  # for each call; one that takes longer is an upload, or has lost its master
_no_fork = threading.RLock()
_callers: weakref.WeakSet[threading.Thread] = weakref.WeakSet()


def _finish_calls() -> None:
    _no_fork.acquire()
    for caller in _callers:
        caller.join(_FORK_WAIT_SECONDS)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_finish_calls, after_in_parent=_no_fork.release, after_in_child=_no_fork.release
    )


def call(function: Callable[[], T], timeout: float = math.inf) -> T:
    """After TimeoutError or KeyboardInterrupt, `function` goes on by itself."""
    answers: SimpleQueue[Any] = SimpleQueue()

    def call_between_forks() -> T:
        with _no_fork:
            _callers.add(threading.current_thread())
        return function()

    _start(call_between_forks, answers)
    answer: T = _take(answers, timeout)
    return answer


def stream(start_call: Callable[[], Any]) -> Iterator[Any]:
    """The messages of a streaming call, read one ahead. If they are dropped, it is cancelled."""
    messages: SimpleQueue[Any] = SimpleQueue()
    wants_more: SimpleQueue[bool] = SimpleQueue()

    def read() -> object:
        started = start_call()
        for message in started:
            messages.put(message)
            if not wants_more.get():
                started.cancel()
                break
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
