"""Pickling that takes note of the code on which its objects depend."""

import functools
import io
import linecache
import marshal
import pickle
import sys
import threading
from collections.abc import Callable
from pathlib import PurePath
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

from overhand_core import by_value
from overhand_core.code import random_streams
from overhand_core.code.bundle import (
    Variable,
    cached,
    function_in,
    global_of,
    new_lock,
    path_of,
    shared,
)
from overhand_core.code.excerpts import compiled
from overhand_core.code.snapshot import CACHED_FUNCTION
from overhand_core.kernel.values import PICKLE_PROTOCOL
from overhand_core.names import names_in
from overhand_core.origins import is_local, singleton_name

from . import classes, structures
from .excerpting import excerpt_of
from .refusals import is_the_clients_own
from .script import Script
from .sources import is_local_module

_LOCKS: dict[type, str] = {type(threading.Lock()): "Lock", type(threading.RLock()): "RLock"}


class _Reference:
    def __init__(self, number: int) -> None:
        self._number = number

    def __reduce__(self) -> tuple[Any, ...]:
        return shared, (self._number,)


class CodePickler:
    """Pickles by name whatever a worker can import, and the rest by value."""

    def __init__(self, script: Script | None) -> None:
        self._script = script
        self.modules: set[str] = set()  # that a worker will import
        self.homes: set[str] = set()  # of what goes by value, whose source is sent all the same
        self.imported_late: set[str] = set()  # of those, the ones that only a function imports
        self.by_value: list[Any] = []  # classes and functions
        self.shared: list[Any] = []
        self.listings: dict[str, str] = {}
        self.needs_same_python = False
        self._references: dict[int, _Reference] = {}  # by the id of what is shared
        self._cells: dict[int, tuple[CellType, CellType]] = {}  # each with its empty stand-in
        self._files: set[str] = set()
        self._attribute_ids: set[int] = set()

    def dumps(self, value: Any) -> bytes:
        _pickler(file := io.BytesIO(), self._reduce).dump(value)
        return file.getvalue()

    def dump_variable(self, value: Any, file: io.IOBase) -> None:
        _pickler(file, self._reduce_variable).dump(value)

    def dumps_state(self, variables: list[Variable]) -> bytes:
        """Three pickles, as `Bundle.state` has, in which two names for one object stay that way."""
        pickler = _pickler(file := io.BytesIO(), self._reduce)
        pickler.dump(self.shared)
        pickler.reduce = self._reduce_variable
        pickler.dump(variables)
        main = vars(sys.modules["__main__"])
        by_name = ((definition.__name__, definition) for definition in self.by_value)
        pickler.dump({name: value for name, value in by_name if main.get(name) is value})
        return file.getvalue()

    def dumps_sharing_code(self, value: Any) -> bytes:
        """Code that goes by value is left to `shared`, so that copies do not each remake it."""

        def reduce(obj: Any, cloudpickle_reduce: Any) -> Any:
            if isinstance(obj, FunctionType) and "<" in obj.__qualname__:  # It has no global name.
                return self.share(obj).__reduce__()
            if isinstance(obj, random_streams.generator_types()):  # Each attempt seeds it anew.
                return self.share(obj).__reduce__()
            reduced = self._reduce(obj, cloudpickle_reduce)
            is_code = isinstance(obj, type | FunctionType | CACHED_FUNCTION)
            is_by_value = is_code and reduced is not NotImplemented
            return self.share(obj).__reduce__() if is_by_value else reduced

        _pickler(file := io.BytesIO(), reduce).dump(value)
        return file.getvalue()

    def share(self, value: Any) -> _Reference:
        if id(value) not in self._references:
            self._references[id(value)] = _Reference(len(self.shared))
            self.shared.append(value)
        return self._references[id(value)]

    def _reduce_variable(self, obj: Any, cloudpickle_reduce: Any) -> Any:
        """For what a module holds, which has to go on working with the rest of that module."""
        is_open_file = isinstance(obj, io.TextIOWrapper) and obj not in (sys.stdout, sys.stderr)
        if is_open_file or _is_a_marker(obj) or type(obj).__module__ == "unittest.mock":
            raise pickle.PicklingError(f"a copy of a {type(obj).__name__} would not be the same")
        # An object of the user's gets new locks, so that its other attributes can be sent.
        if id(obj) in self._attribute_ids and type(obj) in _LOCKS:
            return new_lock, (_LOCKS[type(obj)],)
        if is_local_module(type(obj).__module__):
            self._attribute_ids.update(map(id, getattr(obj, "__dict__", {}).values()))
        reduced = self._reduce(obj, cloudpickle_reduce)
        if not isinstance(obj, FunctionType) or reduced is NotImplemented:
            return reduced
        home = obj.__globals__.get("__name__", "")
        is_its_modules = getattr(sys.modules.get(home), "__dict__", None) is obj.__globals__
        if not is_its_modules or (home == "__main__" and not self._script):
            return reduced
        _, (code, *_, closure), state, *rest = reduced
        state[1]["__globals__"] = {}
        self.modules.add(home)
        return function_in, (home, code, closure), state, *rest

    def _reduce(self, obj: Any, cloudpickle_reduce: Any) -> Any:
        if is_the_clients_own(obj):
            raise pickle.PicklingError(f"a {type(obj).__name__} is of use only to the client")
        if isinstance(obj, ModuleType):
            self.modules.add(obj.__name__)
        if isinstance(obj, CodeType):
            return self._reduce_code(obj)
        if isinstance(obj, PurePath) and type(obj).__module__.startswith("pathlib"):
            return path_of, (type(obj).__name__, str(obj))
        if isinstance(obj, functools.cached_property):
            return type(obj), (obj.func,), {"attrname": obj.attrname}
        if isinstance(obj, type) and (reduced := structures.reduce_unnamed(obj)):
            return reduced
        if isinstance(obj, CACHED_FUNCTION) and not self._is_importable(obj):
            self.by_value.append(obj)
            return cached, (obj.__wrapped__, obj.cache_parameters())
        if not isinstance(obj, type | FunctionType):
            if isinstance(obj, CACHED_FUNCTION):
                self.modules.add(obj.__module__)
            if place := singleton_name(obj):
                return global_of, place
            return cloudpickle_reduce(obj)
        if obj.__module__ == "__main__" and self._script and self._script.defines(obj):
            self.modules.add("__main__")
            return NotImplemented
        reduced = cloudpickle_reduce(obj)
        goes_by_name = (
            reduced is NotImplemented or obj.__module__ == "builtins" or len(reduced) == 2
        )
        if obj.__module__ != "__main__":
            (self.modules if goes_by_name else self.homes).add(obj.__module__ or "builtins")
        if goes_by_name:
            return reduced
        self.by_value.append(obj)
        if isinstance(obj, FunctionType):
            return self._mend_function(obj, reduced)
        self.needs_same_python |= not classes.is_portable(obj)
        structures.mend_structure(obj, reduced)
        return classes.without_generated_methods(obj, reduced)

    def _mend_function(self, function: FunctionType, reduced: Any) -> Any:
        """cloudpickle would give each closure its own copy of a variable that they share."""
        make, (*arguments, closure), state, *rest = reduced
        if cells := function.__closure__:
            pairs = (self._cells.setdefault(id(cell), (cell, CellType())) for cell in cells)
            closure = tuple(stand_in for _, stand_in in pairs)
        if excerpt_of(function.__code__):  # Its source has no use for what pytest has added.
            for name in ("@pytest_ar", "@py_builtins"):
                state[1]["__globals__"].pop(name, None)
        return make, (*arguments, closure), state, *rest

    def _is_importable(self, function: Any) -> bool:
        if function.__module__ == "__main__":
            return self._script is not None and self._script.defines(function)
        return "<locals>" not in function.__qualname__

    def _reduce_code(self, code: CodeType) -> Any:
        imports = {name for name in names_in(code).imports if not name.startswith(".")}
        self.imported_late |= imports - self.modules
        self.modules |= imports
        if (filename := code.co_filename) not in self._files:
            self._files.add(filename)
            if is_local(filename) and (lines := linecache.getlines(filename)):
                self.listings[filename] = "".join(lines)
        if excerpt := excerpt_of(code):
            return compiled, (excerpt,)
        self.needs_same_python = True
        return marshal.loads, (marshal.dumps(code),)  # cloudpickle would drop the file's name.


class _ReducingPickler(by_value.Pickler):
    reduce: Callable[[Any, Any], Any]

    def reducer_override(self, obj: Any) -> Any:
        return self.reduce(obj, super().reducer_override)


def _pickler(file: Any, reduce: Callable[[Any, Any], Any]) -> _ReducingPickler:
    pickler = _ReducingPickler(file, PICKLE_PROTOCOL)
    pickler.reduce = reduce
    return pickler


def _is_a_marker(obj: Any) -> bool:
    """An object without contents is there for its identity, which a copy would not have."""
    kind: Any = type(obj)
    if callable(obj) or kind.__eq__ is not object.__eq__ or singleton_name(obj):
        return False
    is_plain = kind.__reduce__ is object.__reduce__ and kind.__getstate__ is object.__getstate__
    is_bare = kind is object or hasattr(obj, "__dict__")
    return is_plain and is_bare and not object.__getstate__(obj)
