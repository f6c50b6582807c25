"""Pickling that takes note of the code on which its objects depend."""

import functools
import io
import linecache
import marshal
import operator
import pickle
import pkgutil
import sys
import threading
from collections.abc import Callable
from pathlib import PurePath
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

from overhand_core import by_value
from overhand_core.code import random_streams
from overhand_core.code.bundle import Variable, cached, function_in, path_of, shared
from overhand_core.code.excerpts import compiled
from overhand_core.code.pickle_tools import CallOnUnpickling
from overhand_core.code.snapshot import CACHED_FUNCTION
from overhand_core.kernel.values import PICKLE_PROTOCOL
from overhand_core.names import names_in
from overhand_core.origins import is_local, singleton_name

from . import classes, structures
from .excerpting import excerpt_of
from .refusals import is_the_clients_own
from .script import Script
from .sources import is_local_module

_CODE: Any = type, FunctionType, CACHED_FUNCTION
_SMALLEST_SHARED_BUFFER = 64 << 10
_LOCKS: dict[type, str] = {
    type(threading.Lock()): "threading:Lock",
    type(threading.RLock()): "threading:RLock",
}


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
        self.buffers: list[bytes] = []  # that the latest state has out of band
        self.needs_same_python = False
        self._numbers: dict[int, int] = {}  # in `shared`, by id
        self._cells: dict[int, tuple[CellType, CellType]] = {}  # each with its empty stand-in
        self._as_cloudpickle = by_value.Pickler(io.BytesIO(), PICKLE_PROTOCOL).reducer_override
        self._attribute_ids: set[int] = set()

    def dumps(self, value: Any) -> bytes:
        _pickler(file := io.BytesIO(), self._reduce).dump(value)
        return file.getvalue()

    def dump_variable(self, value: Any, file: Any) -> None:
        _pickler(file, self._reduce_variable).dump(value)

    def dumps_state(self, variables: list[Variable]) -> bytes:
        """Three pickles, as `Bundle.state` has, in which two names for one object stay that way."""
        self.buffers = []
        pickler = _pickler(file := io.BytesIO(), self._reduce, self._is_in_band)
        pickler.dump(self.shared)
        pickler.reducer_override = self._reduce_variable
        pickler.dump(variables)
        main = vars(sys.modules["__main__"])
        by_name = ((definition.__name__, definition) for definition in self.by_value)
        pickler.dump({name: value for name, value in by_name if main.get(name) is value})
        return file.getvalue()

    def _is_in_band(self, buffer: pickle.PickleBuffer) -> bool:
        if buffer.raw().nbytes < _SMALLEST_SHARED_BUFFER:
            return True
        self.buffers.append(bytes(buffer.raw()))
        return False

    def dumps_sharing_code(self, value: Any) -> bytes:
        """Code that goes by value is left to `shared`, so that copies do not each remake it."""
        _pickler(file := io.BytesIO(), self._reduce_sharing_code).dump(value)
        return file.getvalue()

    def share(self, value: Any) -> CallOnUnpickling:
        if id(value) not in self._numbers:
            self._numbers[id(value)] = len(self.shared)
            self.shared.append(value)
        return CallOnUnpickling(shared, self._numbers[id(value)])

    def _reduce_sharing_code(self, obj: Any) -> Any:
        has_no_name = isinstance(obj, FunctionType) and "<" in obj.__qualname__
        # A generator is shared too, since each attempt seeds it anew.
        if not has_no_name and not isinstance(obj, random_streams.generator_types()):
            reduced = self._reduce(obj)
            if reduced is NotImplemented or not isinstance(obj, _CODE):
                return reduced
        return self.share(obj).__reduce__()

    def _reduce_variable(self, obj: Any) -> Any:
        """For what a module holds, which has to go on working with the rest of that module."""
        is_open_file = isinstance(obj, io.TextIOWrapper) and obj not in (sys.stdout, sys.stderr)
        if is_open_file or _is_a_marker(obj) or type(obj).__module__ == "unittest.mock":
            raise pickle.PicklingError(f"a copy of a {type(obj).__name__} would not be the same")
        # An object of the user's gets new locks, so that its other attributes can be sent.
        if id(obj) in self._attribute_ids and type(obj) in _LOCKS:
            return operator.call, (CallOnUnpickling(pkgutil.resolve_name, _LOCKS[type(obj)]),)
        if is_local_module(type(obj).__module__):
            self._attribute_ids.update(map(id, getattr(obj, "__dict__", {}).values()))
        reduced = self._reduce(obj)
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

    def _reduce(self, obj: Any) -> Any:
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
        if isinstance(obj, _CODE):
            return self._reduce_definition(obj)
        if name := singleton_name(obj):
            return pkgutil.resolve_name, (name,)
        return self._as_cloudpickle(obj)

    def _reduce_definition(self, obj: Any) -> Any:
        if isinstance(obj, type) and (reduced := structures.reduce_unnamed(obj)):
            return reduced
        is_the_scripts = obj.__module__ == "__main__"
        if is_the_scripts and self._script and self._script.defines(obj):
            self.modules.add("__main__")
            return NotImplemented
        if isinstance(obj, CACHED_FUNCTION) and (is_the_scripts or "<locals>" in obj.__qualname__):
            self.by_value.append(obj)
            return cached, (obj.__wrapped__, obj.cache_parameters())
        reduced = self._as_cloudpickle(obj)
        goes_by_name = (
            reduced is NotImplemented or obj.__module__ == "builtins" or len(reduced) == 2
        )
        if not is_the_scripts:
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

    def _reduce_code(self, code: CodeType) -> Any:
        imports = {name for name in names_in(code).imports if not name.startswith(".")}
        self.imported_late |= imports - self.modules
        self.modules |= imports
        is_new = code.co_filename not in self.listings and is_local(code.co_filename)
        if is_new and (lines := linecache.getlines(code.co_filename)):
            self.listings[code.co_filename] = "".join(lines)
        if excerpt := excerpt_of(code):
            return compiled, (excerpt,)
        self.needs_same_python = True
        return marshal.loads, (marshal.dumps(code),)  # cloudpickle would drop the file's name.


def _pickler(file: Any, reduce: Callable[[Any], Any], is_in_band: Any = None) -> Any:
    pickler: Any = by_value.Pickler(file, PICKLE_PROTOCOL, is_in_band)
    pickler.reducer_override = reduce
    return pickler


def _is_a_marker(obj: Any) -> bool:
    """An object without contents is there for its identity, which a copy would not have."""
    kind: Any = type(obj)
    if callable(obj) or kind.__eq__ is not object.__eq__ or singleton_name(obj):
        return False
    is_plain = kind.__reduce__ is object.__reduce__ and kind.__getstate__ is object.__getstate__
    is_bare = kind is object or hasattr(obj, "__dict__")
    return is_plain and is_bare and not object.__getstate__(obj)
