"""Copying the stacks of other threads and of coroutines.

A frame that is held when its function returns keeps the function's variables alive, so the file in
`json.dump(data, open(path, "w"))` would be flushed too late. Another thread can take the GIL
whenever Python code runs. So `stacks_of` does all its work on frames through builtins alone.
"""

import contextlib
import gc
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain, takewhile
from operator import attrgetter, call, is_not
from types import CodeType, FrameType
from typing import Any, NamedTuple

from overhand_core.kernel.compiled import code_of

_PROMPT_SECONDS = 0.00002
_setting_the_interval = threading.Lock()  # Several inline jobs may run in one process.
_CALLER, _OFFSET, _GLOBALS = attrgetter("f_back"), attrgetter("f_lasti"), attrgetter("f_globals")
_SUSPENDED_AT = (
    attrgetter("cr_code", "cr_frame.f_lasti", "cr_frame.f_globals"),
    attrgetter("ag_code", "ag_frame.f_lasti", "ag_frame.f_globals"),
)


class FrameCopy(NamedTuple):
    """Where a frame was. The frame itself moves on as soon as its thread has the GIL again."""

    code: CodeType
    offset: int  # of the instruction
    module: str


def _frame_copy(code: CodeType, offset: int, variables: dict[str, Any]) -> FrameCopy:
    return FrameCopy(code, offset, str(variables.get("__name__")))


@contextlib.contextmanager
def prompt_switching() -> Iterator[None]:
    """Have the GIL handed over as soon as it is asked for.

    A thread that wants the GIL waits for the switch interval, usually 5 ms, before it insists.
    That wait starts again each time the holder lets go and takes it straight back, as it does
    around any quick system call. A loop of those could keep the sampler out from start to end.
    """
    if not _setting_the_interval.acquire(blocking=False):
        yield
        return
    usual = sys.getswitchinterval()
    sys.setswitchinterval(_PROMPT_SECONDS)
    ours = sys.getswitchinterval()
    try:
        yield
    finally:
        if sys.getswitchinterval() == ours:
            sys.setswitchinterval(usual + 1e-7)  # It is rounded down to microseconds.
        _setting_the_interval.release()


def stacks_of(
    threads: Iterable[int | None], root: FrameType | None = None
) -> list[list[FrameCopy]]:
    """For each thread, its frames that are inside `root`, the outermost first."""
    # Nothing here touches a frame yet. The iterators are lazy, and `steps` runs them at the end.
    innermost: dict[int | None, FrameType] = {}
    current = chain.from_iterable(map(dict.items, map(call, [sys._current_frames])))
    steps: list[Callable[[], object]] = [partial(innermost.update, current)]
    stacks: list[list[Any]] = []
    for thread in threads:
        frames: list[FrameType] = []  # It is read as it grows, each frame leading to its caller.
        outwards = filter(None, chain(map(innermost.get, [thread]), map(_CALLER, frames)))
        details = zip(
            map(code_of, frames), map(_OFFSET, frames), map(_GLOBALS, frames), strict=True
        )
        stacks.append([])
        steps += (
            partial(frames.extend, takewhile(partial(is_not, root), outwards)),
            partial(stacks[-1].extend, details),
            frames.clear,
        )
    _run_without_switching([*steps, innermost.clear])
    return [[_frame_copy(*details) for details in reversed(stack)] for stack in stacks]


def _run_without_switching(builtins: list[Callable[[], object]]) -> None:
    """A garbage collection would run finalizers, and on 3.11 can deadlock `_current_frames`."""
    resume = gc.enable if gc.isenabled() else gc.disable
    try:
        list(map(call, [gc.disable, *builtins, resume]))
    except BaseException:
        resume()
        raise


def awaiting_frames(awaited: Any) -> list[FrameCopy]:
    """Of a coroutine and all that it awaits, the outermost first."""
    frames = []
    while awaited is not None:
        if type(awaited).__name__ == "async_generator_asend":  # It does not name its generator.
            awaited = gc.get_referents(awaited)[0]
        for details_of in _SUSPENDED_AT:
            with contextlib.suppress(AttributeError):  # It is of another kind, or has finished.
                frames.append(_frame_copy(*details_of(awaited)))
        awaited = getattr(awaited, "cr_await", None) or getattr(awaited, "ag_await", None)
    return frames
