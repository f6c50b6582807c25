"""The part of a program that one job's hooks can reach, going by the names in their code."""

import contextlib
import functools
from collections.abc import Iterable, Iterator, Mapping
from types import CodeType, FunctionType, ModuleType
from typing import Any

from overhand_core.inspection import instructions_in
from overhand_core.steps.base import Step

from .snapshot import IsProgram, globals_named


@functools.lru_cache(4096)
def globals_read(code: CodeType) -> tuple[str, ...]:
    steps = instructions_in(code)
    return tuple(dict.fromkeys(step.argval for step in steps if step.opname == "LOAD_GLOBAL"))


def variables_of(function: FunctionType) -> Iterator[tuple[str, Any]]:
    """What it has captured, its defaults, and the globals that it reads."""
    code, space = function.__code__, function.__globals__
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # The cell is empty.
            yield name, cell.cell_contents
    parameters = reversed(code.co_varnames[: code.co_argcount])
    yield from zip(parameters, reversed(function.__defaults__ or ()), strict=False)
    yield from (function.__kwdefaults__ or {}).items()
    yield from ((name, space[name]) for name in globals_read(code) if name in space)


class Reach:
    def __init__(self, step: Step, is_program: IsProgram) -> None:
        self.functions: list[FunctionType] = []
        # Globals and class attributes that hold data, by their owner's id and their name.
        self.variables: dict[tuple[int, str], Mapping[str, Any]] = {}
        self._waiting: list[Any] = [type(step.job), *step.parameters().values(), *step.functions()]
        met: set[int] = set()
        for one in self._waiting:
            if isinstance(one, functools.partial):
                self._waiting += [one.func, *one.args, *one.keywords.values()]
            code = getattr(one, "__func__", one) if callable(one) else type(one)
            if id(code) in met:
                continue
            met.add(id(code))
            if isinstance(code, type) and is_program(code.__module__):
                self._waiting += code.__bases__
                self._visit(code, vars(code), vars(code))
            elif isinstance(code, FunctionType) and is_program(
                str(code.__globals__.get("__name__"))
            ):
                self.functions.append(code)
                self._waiting += (part for _, part in variables_of(code) if callable(part))
                for space, names in globals_named(code, is_program):
                    self._visit(space, space, names)

    def _visit(self, owner: object, space: Mapping[str, Any], names: Iterable[str]) -> None:
        for name in space.keys() & names:
            value = space[name]
            if isinstance(value, classmethod | property):
                value = value.__func__ if isinstance(value, classmethod) else value.fget
            self._waiting.append(value)
            if not (callable(value) or isinstance(value, ModuleType) or name.startswith("__")):
                self.variables[id(owner), name] = space
