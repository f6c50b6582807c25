"""Telling a stack in the user's terms: their lines, their libraries, and the engine in a word."""

import dis
import functools
import inspect
import linecache
import os
import site
import sys
from collections.abc import Callable, Sequence
from types import CodeType
from typing import Any

from overhand_core.code.origins import OUR_PACKAGES

from .model import Frame
from .threads import Spot
from .totals import Path

FETCHING = Frame("fetching buckets")
CALLING = Frame("calls in flight")
PASSING = Frame("passing records on")
_MERGING = Frame("merging")
_LOADING = Frame("loading the code")
_ENTERING = Frame("entering functions")
_SORTING = Frame("sorting and spilling")
_OTHER = Frame("starting and ending tasks")
_PARTS = {  # of the engine, by module
    "code.loading": _LOADING,
    "code.lasting": _ENTERING,
    "task.feeding": Frame("reading"),
    "task.sample": Frame("reading"),
    "task.map": PASSING,
    "task.batching": PASSING,
    "task.piping": PASSING,
    "steps.batches": PASSING,
    "task.calling": CALLING,
    "task.reduce": _MERGING,
    "task.shuffling": _SORTING,
    "task.writing": Frame("writing"),
    "shuffle.sorting": _SORTING,
    "combine.combiner": Frame("combining"),
    "combine.check": Frame("checking the combiner"),
}
# The kernel calls the job's functions from these, and has no frames of its own.
_CALLERS = {name for name, part in _PARTS.items() if part in (PASSING, CALLING, _MERGING)}
_LIBRARIES = (
    *site.getsitepackages(),
    site.getusersitepackages(),
    os.path.dirname(os.__file__),
    "<",  # as in <frozen importlib._bootstrap>
)
_OPERATORS = ("BINARY_OP", "COMPARE_OP", "CONTAINS_OP")
_RESUME = dis.opmap["RESUME"]
_MOST_FRAMES, _LONGEST_TEXT = 24, 120


class StackReader:
    def __init__(self) -> None:
        self.is_program: Callable[[str], bool] = lambda module: False
        self.steps: list[tuple[Frame, CodeType | None]] = []

    def expect(self, steps: Sequence[tuple[str, str, Any]]) -> None:
        """A pipeline's steps in this task, each as its label, its place and its function."""
        self.steps = [(_own_frame_at(label, place), _code_of(one)) for label, place, one in steps]

    def path(self, frames: Sequence[Spot]) -> Path:
        part, told = _OTHER, list[Frame]()
        for frame in frames:
            if _is_ours(frame):
                part = part if told else _PARTS.get(_module_of(frame), part)
            elif self._is_own(frame):
                told.append(_own_frame(frame.code, _line_of(frame.code, frame.offset)))
            elif told:
                if not frame.code.co_filename.startswith("<frozen importlib"):
                    told.append(_library_frame(frame))
            elif step := self._step_of(frame):
                told += step, _library_frame(frame)
        if not told:
            return Path((part,), False)
        if part is _LOADING:  # What a library imports in its turn is no help.
            told = [frame for frame in told if frame.is_own]
        if len(told) > _MOST_FRAMES:
            own = [frame for frame in told[_MOST_FRAMES // 2 :] if frame.is_own]
            told = told[: _MOST_FRAMES // 2] + (own + told[-1:])[-_MOST_FRAMES // 2 :]
        return Path((part, *told) if part in (_LOADING, _ENTERING) else tuple(told), True)

    def suspects(self, frames: Sequence[Spot], entered: Spot | None) -> list[Path]:
        """The job's functions that may have been running, if this stack shows only the kernel.

        Python cannot be stopped within a builtin or an operator. If one of those is the last thing
        that a function does, the next chance comes when the kernel has `entered` another.
        """
        if not frames or _module_of(frames[-1]) not in _CALLERS:
            return []
        found = [frame for frame, code in self.steps if not code]
        codes = [code for _, code in self.steps if code and self._is_own_file(code)]
        if entered and self._is_own(entered):
            codes.append(entered.code)
        found += (_own_frame(code, line) for code in set(codes) if (line := _last_operator(code)))
        paths = [Path((frame,), True) for frame in found]
        return paths or ([self.path([entered])] if entered and self._is_own(entered) else [])

    def _step_of(self, frame: Spot) -> Frame | None:
        return next((step for step, code in self.steps if code is frame.code), None)

    def _is_own(self, frame: Spot) -> bool:
        if _is_ours(frame) or frame.code.co_filename == "<string>":  # as a dataclass's methods
            return False
        return self._is_own_file(frame.code) or self.is_program(_name_of(frame))

    def _is_own_file(self, code: CodeType) -> bool:
        return not code.co_filename.startswith(_LIBRARIES)


def has_just_been_entered(frame: Spot) -> bool:
    """If so, the time until now was spent before it."""
    return frame.code.co_code[frame.offset] == _RESUME


def is_making_calls(frame: Spot) -> bool:
    return _module_of(frame) == "task.calling"


def _name_of(frame: Spot) -> str:
    return str(frame.module)


def _module_of(frame: Spot) -> str:
    return _name_of(frame).removeprefix("overhand_core.")


def _is_ours(frame: Spot) -> bool:
    return _name_of(frame).partition(".")[0] in OUR_PACKAGES


@functools.lru_cache(4096)
def _line_of(code: CodeType, offset: int) -> int:
    """A loop's jump back may have no line, and then has that of the instruction before it."""
    lines = [line for start, _, line in code.co_lines() if line and start <= offset]
    return lines[-1] if lines else code.co_firstlineno


def _code_of(function: Any) -> CodeType | None:
    """None for a builtin."""
    while isinstance(function, functools.partial):
        function = function.func
    function = getattr(function, "__func__", function)
    if not inspect.isfunction(function):
        function = function.__init__ if inspect.isclass(function) else type(function).__call__
    return function.__code__ if inspect.isfunction(function) else None


@functools.lru_cache(1024)
def _last_operator(code: CodeType) -> int | None:
    """Its line, unless a call follows it."""
    for one in reversed(list(dis.get_instructions(code))):
        if one.opname in _OPERATORS and one.positions:
            line: int | None = one.positions.lineno
            return line
        if one.opname in ("CALL", "CALL_KW", "CALL_FUNCTION_EX"):
            break
    return None


def _own_frame(code: CodeType, line: int) -> Frame:
    return _own_frame_at(code.co_qualname.rpartition("<locals>.")[2], f"{code.co_filename}:{line}")


def _own_frame_at(function: str, place: str) -> Frame:
    filename, _, line = place.rpartition(":")
    source = linecache.getline(filename, int(line)) if line.isdecimal() else ""
    return Frame(_text(function), _text(os.path.basename(place)), _text(source.strip()), True)


def _library_frame(frame: Spot) -> Frame:
    """Without its line, since that would only scatter its time."""
    return Frame(_text(frame.code.co_qualname), _text(_name_of(frame)))


def _text(text: str) -> str:
    """Short, and fit to be sent, which a file's name need not be."""
    return sys.intern(text[:_LONGEST_TEXT].encode(errors="backslashreplace").decode())
