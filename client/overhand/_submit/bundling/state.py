"""The globals, class attributes and default arguments that a program may have changed.

A worker imports a module afresh, and would otherwise quietly use the values from its source. So
each variable is either sent, or else described, so that the worker can tell whether importing has
made the same thing.
"""

import contextlib
import enum
import functools
import io
import linecache
import pickle
import sys
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from types import FunctionType, ModuleType
from typing import Any

from overhand_core import limits
from overhand_core.annotations import DEFERRING
from overhand_core.code.bundle import REGISTRATION, Deferred, Unsent, Variable
from overhand_core.code.pickle_tools import Meter
from overhand_core.code.value_digests import digest_of_value, outermost_code
from overhand_core.names import names_in
from overhand_core.steps.base import Step

from .closure import Closure, Place, is_users_function
from .pickling import CodePickler
from .refusals import cannot_travel
from .source_file import SourceFile
from .sources import is_local_module
from .user_code import UserCode

_ROOM = limits.BUNDLE_BYTES * 7 // 8  # The rest is for code, and for the steps' own values.
_SMALL = 1 << 20
_LARGEST_COPIED_ATTRIBUTE = 32 << 20


def is_class_data(name: str, value: Any) -> bool:
    """Whether an attribute of a job's class is small data, of which each attempt gets a copy."""
    if name.startswith(("__", "_abc_")) or callable(value) or hasattr(value, "__get__"):
        return False
    try:
        CodePickler(None).dump_variable(value, Meter(_LARGEST_COPIED_ATTRIBUTE))
    except Exception:
        return False
    return True


class ProgramState:
    """Chooses what to send of each module. The closure of the steps says how much each matters:

    - What the steps spell directly is sent, or else compared with what importing makes.
    - So is what they may reach in some other way, but a difference matters only once it is used.
    - What only other functions name is sent too if it is small, in case a library calls those.
    """

    def __init__(self, steps: Sequence[Step], definitions: Iterable[Place], code: UserCode) -> None:
        self._code, self._closure = code, Closure(code)
        self._closure.add_definitions(definitions)
        self._direct: dict[Place, Step] = {}  # each with the first step that spells it
        for step in steps:
            self._closure.add_step(step)
            self._direct = dict.fromkeys(self._closure.globals, step) | self._direct
        self._measured: set[int] = set()  # the ids of the values that are sent
        self._room = _ROOM  # that is left
        self._deferred = functools.cache(self._pickled_apart)
        self._variables: dict[str, list[Variable]] = {}  # by module
        self.unsent: list[Unsent] = []

    def variables_of(
        self, modules: Mapping[str, SourceFile], likely: Container[str]
    ) -> list[Variable]:
        """Unpickling may import anything, so it is put off for a module not in `likely`."""
        self._modules = modules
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
        variables = []
        for module in sorted(modules.keys() & self._variables):
            variables += self._variables[module] if module in likely else self._deferred(module)
        return variables

    def _pickled_apart(self, module: str) -> list[Variable]:
        deferred = []
        for variable in self._variables[module]:
            CodePickler(self._code.script).dump_variable(variable.value, file := io.BytesIO())
            deferred.append(variable._replace(value=Deferred(file.getvalue())))
        return deferred

    def _may_be_read(self, module: str, key: str, named: set[str]) -> bool:
        if self._is_late(module, key):
            naming = (code for code in self._modules[module].functions if key in code.co_names)
            return any(key in names_in(code).globals for code in naming)
        return key in named and not key.startswith("__")

    def _is_late(self, module: str, key: str) -> bool:
        return self._code.is_script(module) and key in self._modules[module].late_names

    def _add_global(self, module: str, key: str, named: set[str]) -> None:
        value, source = self._code.globals_of(module)[key], self._modules[module]
        is_direct, is_late = (module, key) in self._direct, self._is_late(module, key)
        variables = [Variable(module, "", key, value)]
        if not is_late and _is_defined_here(key, value, self._code.globals_of(module)):
            attributes = None if self._closure.is_open else named | self._closure.names.attributes
            variables = list(_parts_of(module, key, value, attributes))
            if is_direct:
                reason = "the program has wrapped or replaced it"
                digest = outermost_code(value)
                self.unsent.append(Unsent(module, "", key, digest, reason, is_definition=True))
        elif not is_late and _is_a_librarys(key, value, source):
            return
        elif not is_direct and type(value) is ModuleType and value.__name__ == f"{module}.{key}":
            return  # A package gets this attribute when its module is imported, if that ever is.
        is_reached = (module, key) in self._closure.globals
        room = _ROOM if is_reached else _SMALL
        for variable in variables:
            try:
                self._measure(variable.value, room, may_need_same_python=is_late)
                self._variables[module].append(variable)
            except Exception as error:
                if is_reached:
                    self._leave_behind(variable, f"pickling it fails ({error})", is_direct)

    def _measure(self, value: object, room: int, may_need_same_python: bool) -> None:
        if id(value) in self._measured or type(value) in (type(None), bool, int, float):
            return
        pickler = CodePickler(self._code.script)
        meter = Meter(min(room, self._room))
        pickler.dump_variable(value, meter)
        if pickler.needs_same_python and not may_need_same_python:
            raise pickle.PicklingError("it holds code that has no source")
        self._measured.add(id(value))
        self._room -= meter.size

    def _leave_behind(self, variable: Variable, reason: str, is_direct: bool) -> None:
        module, owner, name, value = variable
        is_missing = self._code.is_script(module) and name in self._modules[module].missing_names
        if owner or not is_missing:
            digest = digest_of_value(value)
            self.unsent.append(Unsent(module, owner, name, digest, reason, is_direct))
        elif is_direct:
            raise cannot_travel(self._direct[module, name], f"the variable {name}", value) from None


def _is_defined_here(name: str, value: Any, space: dict[str, Any]) -> bool:
    return callable(value) and (space["__name__"], name) == (
        getattr(value, "__module__", None),
        getattr(value, "__qualname__", None),
    )


def _is_a_librarys(key: str, value: Any, source: SourceFile) -> bool:
    """Whether the name still means what it was imported as. A copy would be cut off from that."""
    for home, name, alias in source.imports:
        if alias == key and not name and isinstance(value, ModuleType):
            return True
        space = getattr(sys.modules.get(home), "__dict__", {})
        is_local_data = is_local_module(home) and not callable(value)
        if alias in (key, "*") and space.get(key if name == "*" else name, space) is value:
            return not is_local_data
    return False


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
            elif _is_a_late_method(f"{path}.{name}", member) or (
                (attributes is None or name in attributes) and _is_state(name, member)
            ):
                yield Variable(module, path, name, member)


def _is_a_late_method(qualname: str, member: Any) -> bool:
    """Whether it is a function of the user's that was defined under another name than this."""
    if isinstance(member, staticmethod | classmethod | property):
        member = member.fget if isinstance(member, property) else member.__func__
    if not isinstance(member, FunctionType) or qualname.endswith(DEFERRING):
        return False
    return member.__qualname__ != qualname and is_users_function(member)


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
    for name in ("__defaults__", "__kwdefaults__"):
        if defaults := getattr(function, name):
            yield Variable(module, owner, name, defaults)
    for name, value in vars(function).items():
        if _is_state(name, value):
            yield Variable(module, owner, name, value)
    for number, cell in enumerate(function.__closure__ or ()):
        with contextlib.suppress(ValueError):  # The cell is empty.
            if not callable(cell.cell_contents):
                yield Variable(module, f"{owner}.{number}", "cell_contents", cell.cell_contents)
