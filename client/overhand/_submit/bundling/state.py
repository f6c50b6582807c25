"""The globals, class attributes and default arguments that a program may have changed.

A worker imports a module afresh, and would otherwise quietly use the values from its source. So
each variable is either sent, or else described, so that the worker can tell whether importing has
made the same thing.
"""

import ast
import contextlib
import enum
import functools
import io
import linecache
import pickle
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from types import FunctionType, ModuleType
from typing import Any

from overhand_core import limits
from overhand_core.code.bundle import REGISTRATION, Unsent, Variable
from overhand_core.code.value_digests import digest_of_value, outermost_code
from overhand_core.names import names_in
from overhand_core.sizes import format_size
from overhand_core.steps.base import Step

from .closure import Closure, Place
from .pickling import CodePickler
from .refusals import cannot_travel
from .sources import SourceFile, is_local_module
from .user_code import UserCode

SCALARS = (type(None), int, float, str, bytes)
_ROOM = limits.BUNDLE_BYTES * 7 // 8  # The rest is for code, and for the steps' own values.
_SMALL = 1 << 20
_LARGEST_COPIED_ATTRIBUTE = 32 << 20


class _Counting(io.RawIOBase):
    def __init__(self, room: int) -> None:
        self.size, self._room = 0, room

    def write(self, data: Any) -> int:
        size = memoryview(data).nbytes
        self.size += size
        if self.size > self._room:
            raise pickle.PicklingError(f"it is over {format_size(self._room)}")
        return size


def is_class_data(name: str, value: Any) -> bool:
    """Whether an attribute of a job's class is small data, of which each attempt gets a copy."""
    if name.startswith(("__", "_abc_")) or callable(value) or hasattr(value, "__get__"):
        return False
    try:
        CodePickler(None).dump_variable(value, _Counting(_LARGEST_COPIED_ATTRIBUTE))
    except Exception:
        return False
    return True


class ProgramState:
    """Chooses what to send of each module. The closure of the steps says how much each matters:

    - What the steps spell directly is sent, or else compared with what importing makes.
    - What they may reach in some other way is sent if it can be.
    - What only other functions name is sent too if it is small, in case a library calls those.
    """

    def __init__(self, steps: Sequence[Step], definitions: Iterable[Place], code: UserCode) -> None:
        self._steps, self._code, self._closure = steps, code, Closure(code)
        self._closure.add_definitions(definitions)
        for step in steps:
            self._closure.add_step(step)
        self._direct = set(self._closure.globals)
        self._sizes: dict[int, int] = {}  # of each value that is sent, by its id
        self._size = 0
        self._variables: dict[str, list[Variable]] = {}  # by module
        self.unsent: list[Unsent] = []

    def variables_of(self, modules: Mapping[str, SourceFile]) -> list[Variable]:
        self._closure.widen(modules)
        functions = (code for source in modules.values() for code in source.functions)
        named = {name for code in functions for name in code.co_names}
        for module in modules.keys() - self._variables.keys() - self._code.edited:
            self._variables[module] = []
            keys = self._code.globals_of(module).keys()
            # Those that matter most come first, while there is room.
            for key in sorted(keys, key=lambda key: ((module, key) not in self._direct, key)):
                if (module, key) in self._closure.globals or self._may_be_read(module, key, named):
                    self._add_global(module, key, named)
        return [variable for name in modules for variable in self._variables.get(name, ())]

    def _may_be_read(self, module: str, key: str, named: set[str]) -> bool:
        if self._is_late(module, key):
            source = self._code.source(module)
            naming = (code for code in source.functions if key in code.co_names) if source else ()
            return any(key in names_in(code).globals for code in naming)
        return key in named and not key.startswith("__")

    def _is_late(self, module: str, key: str) -> bool:
        script = self._code.script
        return bool(script and module == script.name and key in script.late_names)

    def _add_global(self, module: str, key: str, named: set[str]) -> None:
        value, source = self._code.globals_of(module)[key], self._code.source(module)
        is_direct, is_late = (module, key) in self._direct, self._is_late(module, key)
        variables = [Variable(module, "", key, value)]
        assert source
        if not is_late and _is_defined_here(key, value, self._code.globals_of(module)):
            attributes = None if self._closure.is_open else named | self._closure.names.attributes
            variables = list(_parts_of(module, key, value, attributes))
            if is_direct:
                reason = "the program has wrapped or replaced it"
                self.unsent.append(Unsent(module, "", key, outermost_code(value), reason, True))
        elif not is_late and _is_a_librarys(key, value, source):
            return
        room = _ROOM if (module, key) in self._closure.globals else _SMALL
        for variable in variables:
            try:
                self._measure(variable.value, room, may_need_same_python=is_late)
                self._variables[module].append(variable)
            except Exception as error:
                if is_direct:
                    self._leave_behind(variable, f"pickling it fails ({error})")

    def _measure(self, value: object, room: int, may_need_same_python: bool) -> None:
        if id(value) in self._sizes or type(value) in (type(None), bool, int, float):
            return
        pickler = CodePickler(self._code.script)
        counting = _Counting(min(room, _ROOM - self._size))
        pickler.dump_variable(value, counting)
        if pickler.needs_same_python and not may_need_same_python:
            raise pickle.PicklingError("it holds code that has no source")
        self._sizes[id(value)] = counting.size
        self._size += counting.size

    def _leave_behind(self, variable: Variable, reason: str) -> None:
        script = self._code.script
        if script and variable.module == script.name and variable.name in script.missing_names:
            name = variable.name
            steps = (step for step in self._steps if self._is_read_by(step, (script.name, name)))
            raise cannot_travel(next(steps, self._steps[0]), f"the variable {name}", variable.value)
        self.unsent.append(Unsent(*variable[:3], digest_of_value(variable.value), reason))

    def _is_read_by(self, step: Step, place: Place) -> bool:
        closure = Closure(self._code)
        closure.add_step(step)
        return place in closure.globals


def _is_defined_here(name: str, value: Any, space: dict[str, Any]) -> bool:
    return callable(value) and (space["__name__"], name) == (
        getattr(value, "__module__", None),
        getattr(value, "__qualname__", None),
    )


def _is_a_librarys(key: str, value: Any, source: SourceFile) -> bool:
    """Whether the name still means what it was imported as. A copy would be cut off from that."""
    for alias, home, name in _imports_in(source.tree):
        if alias == key and not name and isinstance(value, ModuleType):
            return True
        space = getattr(sys.modules.get(home), "__dict__", {})
        is_local_data = is_local_module(home) and not callable(value)
        if alias in (key, "*") and space.get(key if name == "*" else name, space) is value:
            return not is_local_data
    return False


@functools.lru_cache(512)
def _imports_in(tree: ast.Module) -> list[tuple[str, str, str]]:
    """For each name that is imported: its alias, the module that it comes from, and its name."""
    found = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            found += [
                (alias.asname or alias.name.partition(".")[0], "", "") for alias in node.names
            ]
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            found += [(alias.asname or alias.name, node.module, alias.name) for alias in node.names]
    return found


def _parts_of(
    module: str, path: str, value: Any, attributes: set[str] | None
) -> Iterator[Variable]:
    """Of a function or a class. Of a class, only these `attributes` if any are given."""
    if isinstance(value, FunctionType):
        yield from _function_state(module, path, value)
        yield from _late_registrations(module, path, value)
    elif isinstance(value, type) and not issubclass(value, enum.Enum):
        for name, member in vars(value).items():
            if getattr(member, "__qualname__", None) == f"{path}.{name}":
                yield from _parts_of(module, f"{path}.{name}", member, attributes)
            elif (attributes is None or name in attributes) and _is_state(name, member):
                yield Variable(module, path, name, member)


def _is_state(name: str, value: Any) -> bool:
    is_descriptor = hasattr(value, "__get__") and not isinstance(value, FunctionType)
    return not (name.startswith(("__", "_abc_")) or is_descriptor)


def _late_registrations(module: str, owner: str, function: FunctionType) -> Iterator[Variable]:
    """Those of a `singledispatch` function that importing its module may not make again."""
    if "dispatch" in vars(function):
        for kind, registered in vars(function).get("registry", {}).items():
            if not _is_decorated_at_top_level(registered):
                yield Variable(module, owner, REGISTRATION, (kind, registered))


def _is_decorated_at_top_level(function: Any) -> bool:
    code = getattr(function, "__code__", None)
    line = linecache.getline(code.co_filename, code.co_firstlineno) if code else ""
    return line.startswith("@")


def _function_state(module: str, owner: str, function: FunctionType) -> Iterator[Variable]:
    if not is_local_module(str(function.__globals__.get("__name__"))):
        return  # It is a library's wrapper, whose state is the library's.
    for name, defaults in (
        ("__defaults__", function.__defaults__ or ()),
        ("__kwdefaults__", (function.__kwdefaults__ or {}).values()),
    ):
        if not all(isinstance(default, SCALARS) for default in defaults):
            yield Variable(module, owner, name, getattr(function, name))
    for name, value in vars(function).items():
        if _is_state(name, value) and not callable(value):
            yield Variable(module, owner, name, value)
    for number, cell in enumerate(function.__closure__ or ()):
        with contextlib.suppress(ValueError):  # The cell is empty.
            if not callable(cell.cell_contents):
                yield Variable(module, f"{owner}.{number}", "cell_contents", cell.cell_contents)
