"""Giving a function the values that a loop's variables had when the function was given to a step.

A step runs long after it is added, and every round's lambda would see the last round's values. So
`record_loop_variables` notes the values, and `restore_loop_variables` compares them at the action.
If none has changed, the user's function runs untouched. Otherwise a copy runs, which has the noted
values. Only plain functions and partials can be copied. If the copy still leads to a changed
variable, as it would through a method, the action is refused.
"""

import copy
import functools
import gc
import io
import operator
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from types import CellType, FrameType, FunctionType, ModuleType
from typing import Any

from overhand_core.errors import UsageError
from overhand_core.kernel.fields import function_label
from overhand_core.kernel.keys import Descending
from overhand_core.names import assigned_in, assigned_in_loops, names_in, variables_of
from overhand_core.origins import is_local

_UNBOUND = object()
_is_local = functools.cache(is_local)


def record_loop_variables(value: Any) -> Any:
    """`value` is a function or a job, or else a field or a step, which may hold functions."""
    in_loops = {
        (id(frame.f_globals), name, is_cell)
        for frame, _ in traceback.walk_stack(sys._getframe())
        if _is_local(frame.f_code.co_filename)
        for name, is_cell in assigned_in_loops(frame.f_code, frame.f_lasti)
    }
    if not in_loops:
        return value

    def record(function: Any) -> Any:
        if isinstance(function, _RecordedFunction):
            return function
        recorded = _RecordedFunction(function, in_loops)
        return recorded if recorded.values else function

    return _replace_functions(value, record)


def restore_loop_variables(value: Any, step: str) -> Any:
    """Takes what `record_loop_variables` gave. `step` is the name for a refusal."""

    def restore(function: Any) -> Any:
        return function.restored(step) if isinstance(function, _RecordedFunction) else function

    return _replace_functions(value, restore)


def _replace_functions(value: Any, replace: Callable[[Any], Any]) -> Any:
    """This looks into lists and Overhand's own objects, and leaves the originals as they are."""
    if type(value) in (list, tuple):
        return type(value)(_replace_functions(part, replace) for part in value)
    if isinstance(value, Descending):
        return Descending(_replace_functions(value.value, replace))
    is_ours = type(value).__module__.startswith("overhand_core") and hasattr(value, "__dict__")
    if not is_ours or isinstance(value, _RecordedFunction):
        return replace(value)
    changed = copy.copy(value)
    for name, part in vars(value).items():
        vars(changed)[name] = _replace_functions(part, replace)
    return changed


@dataclass(frozen=True)
class _Variable:
    """A global or a captured variable. It is equal for all the functions that share it."""

    name: str
    home_id: int
    home: Any = field(compare=False)  # its cell, or its module's globals

    @property
    def is_cell(self) -> bool:
        return type(self.home) is CellType

    def value(self) -> Any:
        try:
            return self.home.cell_contents if self.is_cell else self.home[self.name]
        except (KeyError, ValueError):
            return _UNBOUND


class _RecordedFunction:
    """Stands for a function until the action."""

    def __init__(self, function: Any, in_loops: set[tuple[int, str, bool]]) -> None:
        self.function, self.__name__ = function, function_label(function)
        self.values: dict[_Variable, Any] = {}
        self._assigned: set[_Variable] = set()  # by the functions themselves
        for user, variable in _uses_within(function):
            if (id(user.__globals__), variable.name, variable.is_cell) in in_loops:
                self.values[variable] = variable.value()
            if variable.name in assigned_in(user.__code__):
                self._assigned.add(variable)

    # An aggregate may also be a job's `reduce`, where no action replaces its functions.
    def __call__(self, *arguments: Any) -> Any:
        return self.restored("An aggregate")(*arguments)

    def __reduce__(self) -> Any:
        return operator.getitem, ([self.restored("An aggregate")], 0)

    def restored(self, step: str) -> Any:
        changed = {
            variable: value
            for variable, value in self.values.items()
            if value is not variable.value() and value is not _UNBOUND
        }
        if not changed:
            return self.function
        made = _Copier(changed, self._assigned).copy_of(self.function)
        for user, variable in _uses_within(made):
            if variable in changed:
                raise _refusal(step, variable.name, user)
        return made


@dataclass
class _Copier:
    """Copies the functions that lead to a changed variable, as far as that can be done."""

    changed: dict[_Variable, Any]  # with the values to put back
    assigned: set[_Variable]
    copies: dict[FunctionType, FunctionType] = field(default_factory=dict)

    def copy_of(self, value: Any) -> Any:
        if not self._needs_a_copy(value):
            return value
        if type(value) is functools.partial:
            function, *arguments = map(self.copy_of, (value.func, *value.args))
            return functools.partial(function, *arguments, **self._copy_values(value.keywords))
        return self.copies.get(value) or self._copy_function(value)

    def _needs_a_copy(self, value: Any) -> bool:
        is_copyable = type(value) is functools.partial or _is_the_users(value)
        return is_copyable and any(variable in self.changed for _, variable in _uses_within(value))

    def _copy_values(self, by_name: dict[str, Any]) -> dict[str, Any]:
        return {name: self.copy_of(value) for name, value in by_name.items()}

    def _copy_function(self, function: FunctionType) -> FunctionType:
        space, cells, variables = function.__globals__, _cells_of(function), _variables_in(function)
        replaced = [
            variable
            for variable in variables
            if variable in self.changed or self._needs_a_copy(variable.value())
        ]
        for variable in replaced:
            if variable.is_cell:
                cells[variable.name] = CellType()
            else:
                space = dict(space)
        made = FunctionType(function.__code__, space, closure=tuple(cells.values()))
        if self.assigned.intersection(variables).difference(_variables_in(made)):
            return function  # The copy would be cut off from what is assigned to that variable.
        self.copies[function] = made  # before its helpers, which may call it
        for variable in replaced:
            value = self.copy_of(self.changed.get(variable, variable.value()))
            if variable.is_cell:
                cells[variable.name].cell_contents = value
            else:
                space[variable.name] = value
        made.__defaults__ = tuple(map(self.copy_of, function.__defaults__ or ()))
        made.__kwdefaults__ = self._copy_values(function.__kwdefaults__ or {})
        vars(made).update(vars(function))
        return made


def _refusal(step: str, name: str, user: FunctionType) -> UsageError:
    return UsageError(
        f"{step} was added in a loop, and {name} has changed since. {user.__qualname__} cannot "
        "be given that round's value: only a plain function can, and not if it shares a variable "
        f"that a function assigns. Pass the value in, as in lambda item, {name}={name}: "
        f"f(item, {name}), functools.partial(f, {name}={name}) or MyJob({name}={name}). Or call "
        "cache() inside the loop."
    )


def _cells_of(function: FunctionType) -> dict[str, CellType]:
    return dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))


def _variables_in(function: FunctionType) -> list[_Variable]:
    names = names_in(function.__code__)
    homes = dict.fromkeys(names.globals | names.assigned_globals, function.__globals__)
    return [_Variable(name, id(home), home) for name, home in (homes | _cells_of(function)).items()]


def _is_the_users(value: Any) -> bool:
    return type(value) is FunctionType and _is_local(value.__code__.co_filename)


def _uses_within(root: Any) -> Iterator[tuple[FunctionType, _Variable]]:
    """Each of the user's functions that `root` leads to, by any route, with each of its variables.

    Python does not track numbers and texts, nor most rows of them, so a plain table costs little.
    """
    objects, met = [root], set()
    for obj in filter(gc.is_tracked, objects):  # which grows meanwhile
        if id(obj) in met:
            continue
        met.add(id(obj))
        if _is_the_users(obj):
            yield from ((obj, variable) for variable in _variables_in(obj))
            objects += _held_by(obj)
        else:
            objects += _referents_of(obj)


def _held_by(function: FunctionType) -> Iterator[Any]:
    """The values of its variables, its attributes, and what it may take from a module."""
    yield vars(function) | {"__wrapped__": None}  # A wrapper calls that through a variable.
    for _, value in variables_of(function):
        yield value
        if type(value) is ModuleType:
            yield from map(vars(value).get, names_in(function.__code__).attributes)


def _referents_of(obj: Any) -> Iterable[Any]:
    if type(obj) is FunctionType:  # A library's decorator may hold the user's code.
        return [obj.__closure__]
    if issubclass(type(obj), (ModuleType, FrameType, io.IOBase, _RecordedFunction)):
        return []  # All but the last lead to the whole program. That one keeps its own round.
    if issubclass(type(obj), type):
        module = sys.modules.get(obj.__module__)
        if not _is_local(getattr(module, "__file__", None) or "."):
            return []
    return gc.get_referents(obj)
