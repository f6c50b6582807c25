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
from collections.abc import Container, Iterable, Iterator
from types import FunctionType, ModuleType
from typing import Any

from overhand_core import limits
from overhand_core.code.bundle import REGISTRATION, Unsent, Variable
from overhand_core.code.reach import globals_read
from overhand_core.code.value_digests import digest_of_value, outermost_code
from overhand_core.sizes import format_size

from .pickling import CodePickler
from .script import Script
from .sources import SourceFile, is_local_module

SCALARS = (type(None), int, float, str, bytes)
_ROOM = limits.BUNDLE_BYTES * 7 // 8  # The rest is for code, and for the steps' own values.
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


def variables_behind(
    name: str, module: ModuleType, source: SourceFile, key: str, attributes: Container[str]
) -> Iterator[Variable | Unsent]:
    """What a task needs so as to see the global `key` as it is now.

    `name` is the module's on the workers. Of a class, only `attributes` are wanted.
    """
    value = vars(module)[key]
    if _is_defined_here(key, value, module):
        yield Unsent(
            name, "", key, outermost_code(value), "the program has wrapped or replaced it", True
        )
        yield from _parts_of(name, key, value, attributes)
    elif not _is_a_librarys(key, value, source):
        yield Variable(name, "", key, value)


def sorted_out(
    variables: Iterable[Variable], script: Script | None
) -> tuple[list[Variable], list[Unsent]]:
    """Those that can be sent, and descriptions of the others."""
    sent, unsent, sizes = [], [], dict[int, int]()
    for variable in variables:
        pickler, counting = CodePickler(script), _Counting(_ROOM - sum(sizes.values()))
        is_late = script and variable.module == script.name and variable.name in script.late_names
        try:
            if id(variable.value) not in sizes:
                pickler.dump_variable(variable.value, counting)
                if pickler.needs_same_python and not is_late:
                    raise pickle.PicklingError("it holds code that has no source")
                sizes[id(variable.value)] = counting.size
            sent.append(variable)
        except Exception as error:
            reason = f"pickling it fails ({error})"
            unsent.append(Unsent(*variable[:3], digest_of_value(variable.value), reason))
    return sent, unsent


def _is_defined_here(name: str, value: Any, module: ModuleType) -> bool:
    return callable(value) and (module.__name__, name) == (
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


def _parts_of(module: str, path: str, value: Any, attributes: Container[str]) -> Iterator[Variable]:
    if isinstance(value, FunctionType):
        yield from _function_state(module, path, value)
        yield from _late_registrations(module, path, value)
    elif isinstance(value, type) and not issubclass(value, enum.Enum):
        for name, member in vars(value).items():
            if getattr(member, "__qualname__", None) == f"{path}.{name}":
                yield from _parts_of(module, f"{path}.{name}", member, attributes)
            elif name in attributes and _is_state(name, member):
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


def globals_read_in(source: SourceFile) -> set[str]:
    return {name for function in source.functions for name in globals_read(function)}
