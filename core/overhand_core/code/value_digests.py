"""Digests of live objects, which are the same for equal objects in any process.

A hash of a pickle will not do, because it depends on the order of sets and on which equal strings
happen to be one object. So this follows what `__reduce__` gives, as pickle does, and writes it down
in one fixed way.
"""

import contextlib
import io
import marshal
import pickle
import sys
import typing
from collections.abc import Collection, Mapping
from pathlib import PurePath
from types import CellType, FunctionType, ModuleType
from typing import Any

import cloudpickle
import xxhash

from overhand_core.origins import is_local, singleton_name

from .opaque_state import position_of, reduced
from .pickle_tools import Meter
from .random_streams import generator_types
from .snapshot import CACHED_FUNCTION, SCALARS

_SCALARS = SCALARS | {bytearray}
_WITHOUT_REFERENCES = 2  # the last version of marshal in which equal values are written alike


def digest_of_value(value: object) -> str:
    return ValueDigest().of(value)


def outermost_code(definition: object) -> str:
    """What runs first when it is called. `functools.wraps` disguises everything but this."""
    if isinstance(definition, FunctionType):
        return definition.__code__.co_qualname
    return type(definition).__name__


class ValueDigest:
    """Functions and classes go by their names, so it serves to compare two runs of one source.

    A subclass that compares different sources overrides `add_function` and `add_class`.
    """

    def __init__(self) -> None:
        self._hash = xxhash.xxh3_128()
        self._met: dict[int, tuple[int, object]] = {}  # held, so that no id is used twice

    def of(self, value: object) -> str:
        self.add(value)
        return self._hash.hexdigest()

    def write(self, *facts: Any) -> None:
        self._hash.update(marshal.dumps(facts, _WITHOUT_REFERENCES))

    def add(self, value: Any) -> None:
        kind = type(value)
        if kind in _SCALARS:
            self.add_scalars((value,))
        elif kind is tuple:
            self.add_all("tuple", value)
        elif kind is frozenset:
            self._add_unordered("frozenset", value)
        elif id(value) in self._met:
            self.write("again", self._met[id(value)][0])
        else:
            self._met[id(value)] = len(self._met), value
            self._add_contents(value)

    def add_scalars(self, values: list[Any] | tuple[Any, ...]) -> None:
        self.write(values)

    def add_all(self, kind: str, values: list[Any] | tuple[Any, ...]) -> None:
        self.write(kind, len(values))
        if _SCALARS.issuperset(map(type, values)):
            self.add_scalars(values)
            return
        for value in values:
            self.add(value)

    def add_mapping(self, mapping: Mapping[Any, Any]) -> None:
        self.add_all("keys", list(mapping))
        self.add_all("values", list(mapping.values()))

    def add_function(self, function: FunctionType) -> None:
        code = function.__code__
        self.write("function", code.co_qualname)
        if is_local(code.co_filename) and not code.co_filename.startswith("<"):
            parts = function.__defaults__, function.__kwdefaults__, function.__closure__
            self.add_all("state", (code.co_firstlineno, *parts))

    def add_class(self, cls: type) -> None:
        self.write("class", cls.__name__)

    def _add_unordered(self, kind: str, values: Collection[Any]) -> None:
        if set(map(type, values)) in ({str}, {int}):
            self.add_all(kind, sorted(values))
            return
        whole, known, digests = self._hash, len(self._met), []
        for value in values:
            self._hash = xxhash.xxh3_128()
            digests.append(self.of(value))
            while len(self._met) > known:  # No member's digest may depend on those before it.
                self._met.popitem()
        self._hash = whole
        self.write(kind, sorted(digests))

    def _add_contents(self, value: Any) -> None:
        kind = type(value)
        if kind is list:
            self.add_all("list", value)
        elif kind is set:
            self._add_unordered("set", value)
        elif kind is dict:
            self.add_mapping(value)
        elif kind is pickle.PickleBuffer:
            self._hash.update(value.raw())
        elif kind is FunctionType:
            self.add_function(value)
        elif kind is CACHED_FUNCTION:
            self.add_all("cached", (value.__wrapped__,))
        elif kind is CellType:
            self.write("cell")
            with contextlib.suppress(ValueError):  # The cell is empty.
                self.add(value.cell_contents)
        elif issubclass(kind, type):
            self.add_class(value)
        elif issubclass(kind, ModuleType):
            self.write("module", value.__name__)
        elif issubclass(kind, PurePath | typing.TypeVar | typing.ForwardRef):
            self.add_all("text", (kind, str(value)))
        elif issubclass(kind, generator_types()):
            self.write("generator")  # A task's numbers come from its step's seeds.
        elif name := singleton_name(value):
            self.write("singleton", name)
        else:
            self._add_instance(value)

    def _add_instance(self, value: Any) -> None:
        kind = type(value)
        home = getattr(sys.modules.get(kind.__module__), "__file__", None)
        is_the_programs = kind.__module__ == "__main__" or (home and is_local(home))
        parts = reduced(value) if is_the_programs or self.shows_all(value) else None
        if not parts:
            self.add_all("opaque", (kind, _public_state(value)))
        elif isinstance(parts, str):  # the name of a global
            self.write("global", str(getattr(value, "__module__", "")), parts)
        else:
            items = [list(iterator or ()) for iterator in parts[3:5]]
            self.add_all("object", (kind, *parts[1:3], *items))

    def shows_all(self, value: object) -> bool:
        """Whether a library's object is plain data, as opposed to a connection or a client.

        The private attributes of those are pools and caches, which change with every use.
        """
        try:
            cloudpickle.Pickler(Meter(), 5, lambda buffer: None).dump(value)
        except Exception:
            return False
        return not isinstance(value, io.IOBase) or isinstance(value, io.StringIO | io.BytesIO)


def _public_state(value: Any) -> object:
    """Empty attributes are left out, since they come and go with the versions of a library."""
    attributes = getattr(value, "__dict__", {})
    public = {
        name: part
        for name, part in attributes.items()
        if not name.startswith("_") and not hasattr(type(value), name) and not _is_empty(part)
    }
    return public, position_of(value)


def _is_empty(value: object) -> bool:
    return type(value) in _SCALARS and not value
