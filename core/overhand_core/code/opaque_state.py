"""Telling whether a library's object has changed, without knowing how it is made.

Its state is what it would pickle, which leaves out most libraries' private caches.
"""

import contextlib
import contextvars
import inspect
import io
import itertools
import pickle
import sys
import warnings
from collections.abc import Iterator
from types import FunctionType, GeneratorType, ModuleType
from typing import Any

import cloudpickle

from .pickle_tools import Meter
from .random_streams import generator_types

# A library's object that is larger, not counting its arrays, is more likely a model than state.
MODEL_BYTES = 32 << 20
_unique = itertools.count()


class _StatePickler(pickle.Pickler):
    generators: list[Any]

    def reducer_override(self, obj: Any) -> Any:
        if obj is str:
            return NotImplemented
        if isinstance(obj, generator_types()):
            self.generators.append(obj)
            return str, (id(obj),)
        if isinstance(obj, type | FunctionType | ModuleType):
            return str, (getattr(obj, "__qualname__", obj.__name__),)
        if not (parts := reduced(obj)):
            return str, (_outward_signs(obj),)
        if isinstance(parts, str):
            return str, (parts,)
        return str, (parts[:2], id(type(obj))), *parts[2:5]


def reduced(obj: Any) -> Any:
    """What pickle would make it from, as `__reduce__` gives that. None if it does not pickle."""
    reduce = cloudpickle.Pickler.dispatch_table.get(type(obj))
    try:
        return reduce(obj) if reduce else obj.__reduce_ex__(5)
    except Exception:
        return None


def position_of(obj: Any) -> object:
    """How far a file, a generator, a queue or a database has come, though it does not pickle."""
    if isinstance(obj, io.IOBase):
        with contextlib.suppress(OSError):
            return obj.tell() if not obj.closed and obj.readable() else None
    if isinstance(obj, contextvars.ContextVar):
        return obj.get(None)
    if hasattr(type(obj), "qsize"):
        return obj.qsize()
    if isinstance(obj, GeneratorType):
        return inspect.getgeneratorstate(obj)
    if isinstance(obj, itertools.count):
        return repr(obj)
    if hasattr(type(obj), "hexdigest") and obj.digest_size:
        return obj.copy().hexdigest()
    return getattr(obj, "total_changes", None)


def _outward_signs(obj: Any) -> Any:
    """What can be seen of an object that does not pickle."""
    position = position_of(obj)
    is_iterator = isinstance(obj, Iterator) and not isinstance(obj, io.IOBase)
    is_hidden = position is None or position is inspect.GEN_SUSPENDED
    if is_hidden and (is_iterator or hasattr(obj, "hexdigest")):
        return next(_unique)  # Nothing shows how far it has come, so it may always have moved.
    return position, repr(obj), getattr(obj, "__dict__", None)


def state_digest(obj: Any, generators: list[Any]) -> int | None:
    """None for what cannot be watched. The random generators within go into `generators`."""
    is_standard = type(obj).__module__.partition(".")[0] in sys.stdlib_module_names
    meter = Meter() if is_standard else Meter(MODEL_BYTES)
    pickler = _StatePickler(meter, 5, buffer_callback=lambda array: meter.hash.update(array.raw()))
    pickler.generators = generators
    try:
        with warnings.catch_warnings(action="ignore"):
            pickler.dump(obj)
    except Exception:
        return None
    return meter.hash.intdigest()
