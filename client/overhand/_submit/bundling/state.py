"""The globals, class attributes and default arguments that a program may have changed.

A worker imports a module afresh, and would otherwise quietly use the values from its source.
"""

import ast
import contextlib
import enum
import functools
import io
import linecache
import pickle
import sys
from collections.abc import Iterator
from types import FunctionType, ModuleType
from typing import Any

from overhand_core.code.bundle import REGISTRATION, Variable
from overhand_core.code.fingerprints import MODEL_BYTES
from overhand_core.code.reach import globals_read
from overhand_core.kernel.values import PICKLE_PROTOCOL

from .pickling import CodePickler
from .refusals import is_the_clients_own
from .script import Script, names_bound
from .sources import SourceFile, was_edited

SCALARS = (type(None), int, float, str, bytes)


class _Probe(pickle.Pickler):
    def reducer_override(self, obj: Any) -> Any:
        if _is_sentinel(obj) or is_the_clients_own(obj) or type(obj).__module__ == "unittest.mock":
            raise pickle.PicklingError
        return NotImplemented


def _is_sentinel(obj: Any) -> bool:
    """An object without contents is there for its identity, which a copy would not have."""
    kind: Any = type(obj)
    is_empty = not callable(obj) and getattr(obj, "__dict__", None) == {}
    return kind is object or (is_empty and kind.__eq__ is object.__eq__)


class _Counting(io.RawIOBase):
    def __init__(self, room: float) -> None:
        self._room = room

    def write(self, data: Any) -> int:
        self._room -= (size := memoryview(data).nbytes)
        if self._room < 0:
            raise pickle.PicklingError
        return size


def can_be_copied(value: Any) -> bool:
    if isinstance(value, SCALARS):
        return True
    package = type(value).__module__.partition(".")[0]
    room = float("inf") if package in sys.stdlib_module_names else MODEL_BYTES
    try:
        _Probe(_Counting(room), PICKLE_PROTOCOL).dump(value)
    except Exception:
        return False
    return True


def is_class_data(name: str, value: Any) -> bool:
    is_private = name.startswith(("__", "_abc_"))
    return not (is_private or callable(value) or hasattr(value, "__get__")) and can_be_copied(value)


def gather(
    modules: dict[str, tuple[ModuleType, SourceFile]], script: Script | None
) -> list[Variable]:
    used = {n for _, source in modules.values() for f in source.functions for n in f.co_names}
    own: list[Variable] = []
    imported: list[Variable] = []
    for name, (module, source) in modules.items():
        if was_edited(module, source):  # Old globals must not meet new functions.
            continue
        late = (
            script.late_names & globals_read_in(source) if script and script.name == name else set()
        )
        imports = _imported_names(source.tree)
        for key, value in list(vars(module).items()):
            variable = Variable(name, "", key, value)
            is_function = isinstance(value, FunctionType) and value.__globals__ is vars(module)
            if is_function and not (script and script.name == name and key in script.late_names):
                own += _function_state(name, key, value)
            if key in late and _can_pickle(value, script):
                own.append(variable)
            elif _is_defined_here(key, value, module):
                own += _members(name, key, value, used)
                own += _late_registrations(name, key, value, script)
            elif key in imports or ("*" in imports and callable(value)):
                imported.append(variable)
            elif key in used and not key.startswith("__") and can_be_copied(value):
                own.append(variable)
    # An imported name must go on meaning the same object as in the module that it came from.
    shipped = {id(variable.value) for variable in own if not callable(variable.value)}
    return own + [
        variable
        for variable in imported
        if variable.name in used
        and (id(variable.value) in shipped or type(variable.value) in SCALARS)
    ]


def _is_defined_here(name: str, value: Any, module: ModuleType) -> bool:
    return callable(value) and (module.__name__, name) == (
        getattr(value, "__module__", None),
        getattr(value, "__qualname__", None),
    )


def _members(module: str, owner: str, value: Any, used: set[str]) -> Iterator[Variable]:
    if not isinstance(value, type) or issubclass(value, enum.Enum):
        return
    for name, member in vars(value).items():
        path = f"{owner}.{name}"
        if isinstance(member, type) and member.__qualname__ == path:
            yield from _members(module, path, member, used)
        elif isinstance(member, FunctionType) and member.__qualname__ == path:
            yield from _function_state(module, path, member)
        elif name in used and is_class_data(name, member):
            yield Variable(module, owner, name, member)


def _late_registrations(
    module: str, owner: str, value: Any, script: Script | None
) -> Iterator[Variable]:
    """Those of a `singledispatch` function that importing its module may not make again."""
    if isinstance(value, FunctionType) and "dispatch" in vars(value):
        for kind, function in vars(value).get("registry", {}).items():
            if not _is_decorated_at_top_level(function) and _can_pickle((kind, function), script):
                yield Variable(module, owner, REGISTRATION, (kind, function))


def _is_decorated_at_top_level(function: Any) -> bool:
    code = getattr(function, "__code__", None)
    line = linecache.getline(code.co_filename, code.co_firstlineno) if code else ""
    return line.startswith("@")


def _function_state(module: str, owner: str, function: FunctionType) -> Iterator[Variable]:
    for name, defaults in (
        ("__defaults__", function.__defaults__ or ()),
        ("__kwdefaults__", (function.__kwdefaults__ or {}).values()),
    ):
        is_constant = all(isinstance(item, SCALARS) for item in defaults)
        if not is_constant and can_be_copied(value := getattr(function, name)):
            yield Variable(module, owner, name, value)
    for name, value in vars(function).items():
        if is_class_data(name, value):
            yield Variable(module, owner, name, value)
    for number, cell in enumerate(function.__closure__ or ()):
        with contextlib.suppress(ValueError):  # The cell is empty.
            if is_class_data("", cell.cell_contents):
                yield Variable(module, f"{owner}.{number}", "cell_contents", cell.cell_contents)


@functools.lru_cache(512)
def _imported_names(tree: ast.Module) -> set[str]:
    statements = (node for node in ast.walk(tree) if isinstance(node, ast.Import | ast.ImportFrom))
    return {name for statement in statements for name in names_bound(statement)}


def _can_pickle(value: Any, script: Script | None) -> bool:
    """If not, it may be only the client's. A hook that does need it raises NameError."""
    try:
        CodePickler(script).dumps(value)
    except Exception:
        return False
    return True


def globals_read_in(source: SourceFile) -> set[str]:
    return {name for function in source.functions for name in globals_read(function)}
