"""The fields and functions that a pipeline is given."""

import builtins
import functools
import sys
from collections import defaultdict
from collections.abc import Iterator
from types import CellType, FrameType, FunctionType
from typing import Any

from overhand_core.errors import UsageError, short
from overhand_core.kernel.keys import Descending
from overhand_core.names import assigned_in, assigned_in_loops, code_objects, names_in, variables_of
from overhand_core.origins import is_local


def checked_field(name: str, field: Any, may_descend: bool = False) -> Any:
    """Refuse what is not a field. Return the field, with any tuple made a list."""
    if isinstance(field, list | tuple) and field:
        return [checked_field(name, part, may_descend) for part in field]
    if isinstance(field, Descending):
        if not may_descend:
            raise UsageError(f"{name} cannot be descending. Only sort and order_by give an order.")
        return Descending(checked_field(name, field.value, may_descend))
    if callable(field):
        return as_in_this_round(field)
    if field is None or (isinstance(field, str | int) and type(field) is not bool):
        return field
    raise UsageError(
        f"{name} must be a function, a name, an index or a list of those, not {short(field)}."
    )


def as_in_this_round(function: Any) -> Any:
    """A copy that keeps the present values of what the caller's loop assigns, if it uses any.

    A step runs long after it is added, and every round's lambda would see the last round's values.
    """
    return _Round(function).copy_of(function)


class _Round:
    """A function with the helpers that it calls. Any that leads to a loop's variable is copied."""

    def __init__(self, function: Any) -> None:
        self._variables: dict[FunctionType, set[str]] = {}  # of loops, that each function reads
        callers = defaultdict[FunctionType, list[FunctionType]](list)
        waiting = list(_functions_in(function))
        for current in waiting:
            if current not in self._variables:
                self._variables[current] = _loop_variables_of(current)
                for _, value in variables_of(current):
                    for helper in _functions_in(value):
                        callers[helper].append(current)
                        waiting.append(helper)
        affected = [current for current, names in self._variables.items() if names]
        for current in affected:
            affected += {caller for caller in callers[current] if caller not in affected}
        self._affected = set(filter(_can_be_copied, affected))
        self._copies: dict[FunctionType, FunctionType] = {}

    def copy_of(self, value: Any) -> Any:
        if not self._leads_to_a_loop(value):
            return value
        if type(value) is functools.partial:
            keywords = {name: self.copy_of(given) for name, given in value.keywords.items()}
            arguments = map(self.copy_of, value.args)
            return functools.partial(self.copy_of(value.func), *arguments, **keywords)
        return self._copies.get(value) or self._copy_function(value)

    def _copy_function(self, function: FunctionType) -> FunctionType:
        code, space = function.__code__, function.__globals__
        variables = dict(variables_of(function))
        helpers = (name for name, value in variables.items() if self._leads_to_a_loop(value))
        kept = self._variables[function].union(helpers)
        if kept & names_in(code).globals:
            space = dict(space)
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        cells |= {name: _copy_of(cells[name]) for name in kept & cells.keys()}
        copy = FunctionType(code, space, function.__name__, None, tuple(cells.values()))
        self._copies[function] = copy  # before its helpers, which may call it
        for name in kept & variables.keys():
            if name in cells:
                cells[name].cell_contents = self.copy_of(variables[name])
            elif name in names_in(code).globals:
                space[name] = self.copy_of(variables[name])
        if function.__defaults__:
            copy.__defaults__ = tuple(map(self.copy_of, function.__defaults__))
        copy.__kwdefaults__, copy.__qualname__ = function.__kwdefaults__, function.__qualname__
        vars(copy).update(vars(function))
        return copy

    def _leads_to_a_loop(self, value: Any) -> bool:
        return not self._affected.isdisjoint(_functions_in(value))


def _functions_in(value: Any) -> Iterator[FunctionType]:
    if type(value) is functools.partial:
        for part in (value.func, *value.args, *value.keywords.values()):
            yield from _functions_in(part)
    elif type(value) is FunctionType and is_local(value.__code__.co_filename):
        yield value


def _loop_variables_of(function: FunctionType) -> set[str]:
    """The variables that the function reads, and that a running loop assigns.

    Those that the function assigns itself are its own state, and are left out.
    """
    code, frames = function.__code__, _definers(function)
    assigned = {name for frame in frames for name in assigned_in_loops(frame.f_code, frame.f_lasti)}
    if not assigned:
        return set()
    return (assigned - assigned_in(code)) & {*code.co_freevars, *names_in(code).globals}


def _can_be_copied(function: FunctionType) -> bool:
    """A copy would assign to globals of its own, and would never see one that is defined later."""
    names = names_in(function.__code__)
    missing = names.globals - function.__globals__.keys() - vars(builtins).keys()
    return not names.assigned_globals and (not missing or function.__closure__ is not None)


def _copy_of(cell: CellType) -> CellType:
    try:
        return CellType(cell.cell_contents)
    except ValueError:  # It is yet to be assigned.
        return cell


def _definers(function: FunctionType) -> Iterator[FrameType]:
    """The running code in whose text the function stands, or a later cell of its notebook."""
    code = function.__code__
    frame: FrameType | None = sys._getframe()
    while frame:
        is_top_level = (
            frame.f_code.co_name == "<module>" and frame.f_globals is function.__globals__
        )
        is_same_file = frame.f_code.co_filename == code.co_filename
        if is_top_level or (is_same_file and code in (frame.f_code, *code_objects(frame.f_code))):
            yield frame
        frame = frame.f_back
