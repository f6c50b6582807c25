"""Getting at the stacks of other threads and of coroutines, without favouring any line."""

import contextlib
import gc
import sys
import threading
from collections.abc import Iterator
from types import CodeType, FrameType
from typing import Any, NamedTuple

_PROMPT_SECONDS = 0.0001
_hurrying = threading.Lock()


class Spot(NamedTuple):
    """Where a frame was. The frame itself moves on as soon as its thread has the GIL again."""

    code: CodeType
    offset: int  # of the instruction
    module: object  # its name


def _spot_of(frame: FrameType) -> Spot:
    return Spot(frame.f_code, frame.f_lasti, frame.f_globals.get("__name__"))


@contextlib.contextmanager
def prompt_switching() -> Iterator[None]:
    """Have the GIL handed over as soon as it is asked for.

    Otherwise that takes 5 ms, and any line that lets go of it meanwhile would get every sample.
    """
    if not _hurrying.acquire(blocking=False):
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
        _hurrying.release()


def innermost_frames() -> dict[int, FrameType]:
    """By thread."""
    if sys.version_info >= (3, 12) or not gc.isenabled():
        return sys._current_frames()
    gc.disable()  # Python 3.11 can deadlock if it collects during this call.
    try:
        return sys._current_frames()
    finally:
        gc.enable()


def frames_to(innermost: FrameType | None, root: FrameType | None = None) -> list[Spot]:
    """Those that are inside `root`, the outermost first."""
    frames = []
    while innermost and innermost is not root:
        frames.append(_spot_of(innermost))
        innermost = innermost.f_back
    return frames[::-1]


def awaiting_frames(awaited: Any) -> list[Spot]:
    """Of a coroutine and all that it awaits, the outermost first."""
    frames = []
    while awaited is not None:
        if type(awaited).__name__ == "async_generator_asend":  # It does not name its generator.
            awaited = gc.get_referents(awaited)[0]
        if frame := getattr(awaited, "cr_frame", None) or getattr(awaited, "ag_frame", None):
            frames.append(_spot_of(frame))
        awaited = getattr(awaited, "cr_await", None) or getattr(awaited, "ag_await", None)
    return frames
