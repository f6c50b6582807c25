"""Turning a stack into the frames that a user is shown.

The user's own code is shown by line, and the libraries that it calls by function. The engine's
frames are left out. A stack that has no others gets the name of the engine's part, as "reading".
"""

import functools
import inspect
import linecache
import os
import sys
from collections.abc import Callable, Sequence
from types import CodeType
from typing import Any

from overhand_core.origins import OUR_PACKAGES, is_local

from .model import Frame
from .threads import FrameCopy
from .totals import CallPath

FETCHING = Frame("fetching buckets")
CALLING = Frame("calls in flight")
_READING = Frame("reading")
_PASSING = Frame("passing records on")
_LOADING = Frame("loading the code")
_ENTERING = Frame("entering functions")
_SORTING = Frame("sorting and spilling")
_OTHER = Frame("starting and ending tasks")
_PARTS = {  # of the engine, by module
    "code.loading": _LOADING,
    "code.lasting": _ENTERING,
    "task.cursor": _READING,
    "task.sample": _READING,
    "task.map": _PASSING,
    "task.batching": _PASSING,
    "task.item_steps": _PASSING,
    "steps.batches": _PASSING,
    "task.concurrent_calls": CALLING,
    "task.reduce": Frame("merging"),
    "task.shuffling": _SORTING,
    "task.writing": Frame("writing"),
    "shuffle.sorting": _SORTING,
    "combine.combiner": Frame("combining"),
    "combine.check": Frame("checking the combiner"),
}
_is_local = functools.cache(is_local)
_MOST_FRAMES, _LONGEST_TEXT = 24, 120


class StackLabeller:
    def __init__(self) -> None:
        self.is_program: Callable[[str], bool] = lambda module: False
        self.steps: dict[CodeType | None, Frame] = {}  # by the code of the step's function

    def expect(self, steps: Sequence[tuple[str, str, Any]]) -> None:
        """Take the pipeline's steps in this task, each as its label, its place and its function.

        When that function is a library's, its time goes to the line that added the step.
        """
        for label, place, function in steps:
            self.steps.setdefault(_code_of(function), _own_frame_at(label, place))

    def path(self, frames: Sequence[FrameCopy]) -> CallPath:
        part, shown = _OTHER, list[Frame]()
        for frame in frames:
            if frame.module.partition(".")[0] in OUR_PACKAGES:
                if not shown:
                    part = _PARTS.get(frame.module.removeprefix("overhand_core."), part)
            elif self._is_own(frame):
                shown.append(_own_frame(frame))
            elif shown:
                if not frame.code.co_filename.startswith("<frozen importlib"):
                    shown.append(_library_frame(frame))
            elif step := self.steps.get(frame.code):
                shown += step, _library_frame(frame)
        if not shown:
            return CallPath((part,), False)
        if part is _LOADING:  # What a library imports in its turn is no help.
            shown = [frame for frame in shown if frame.is_own]
        if len(shown) > _MOST_FRAMES:  # Keep the start, the user's last lines, and the very end.
            half = _MOST_FRAMES // 2
            inner = [frame for frame in shown[half:-1] if frame.is_own] + shown[-1:]
            shown = shown[:half] + inner[-half:]
        if part in (_LOADING, _ENTERING):
            shown.insert(0, part)
        return CallPath(tuple(shown), True)

    def _is_own(self, frame: FrameCopy) -> bool:
        filename = frame.code.co_filename
        if filename == "<string>":  # generated code, such as a dataclass's methods
            return False
        is_a_file = not filename.startswith("<")  # as opposed to <frozen importlib._bootstrap>
        return (is_a_file and _is_local(filename)) or self.is_program(frame.module)


def is_a_call(frames: Sequence[FrameCopy]) -> bool:
    """Whether this is the stack of one of the calls that `concurrency` makes."""
    return any(frame.module == "overhand_core.task.concurrent_calls" for frame in frames)


@functools.lru_cache(4096)
def _line_of(code: CodeType, offset: int) -> int:
    """A loop's jump back may have no line, and then has that of the instruction before it."""
    lines = [line for start, _, line in code.co_lines() if line and start <= offset]
    return lines[-1] if lines else code.co_firstlineno


def _code_of(function: Any) -> CodeType | None:
    """The code that a call of the function starts in, or None for a builtin."""
    while isinstance(function, functools.partial):
        function = function.func
    function = getattr(function, "__func__", function)
    if not inspect.isfunction(function):
        function = function.__init__ if inspect.isclass(function) else type(function).__call__
    return function.__code__ if inspect.isfunction(function) else None


def _own_frame(frame: FrameCopy) -> Frame:
    function = frame.code.co_qualname.rpartition("<locals>.")[2]
    return _own_frame_at(function, f"{frame.code.co_filename}:{_line_of(frame.code, frame.offset)}")


def _own_frame_at(function: str, place: str) -> Frame:
    filename, _, line = place.rpartition(":")
    source = linecache.getline(filename, int(line)) if line.isdecimal() else ""
    return Frame(_text(function), _text(os.path.basename(place)), _text(source.strip()), True)


def _library_frame(frame: FrameCopy) -> Frame:
    """A library's frame is shown without its line, since that would only scatter its time."""
    return Frame(_text(frame.code.co_qualname), _text(frame.module))


def _text(text: str) -> str:
    """Cut short, and made valid UTF-8, which a file's name need not be."""
    return sys.intern(text[:_LONGEST_TEXT].encode(errors="backslashreplace").decode())
