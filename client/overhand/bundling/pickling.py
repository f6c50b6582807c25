"""Pickling that takes note of the code on which its objects depend."""

import io
import linecache
import marshal
import pickle
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

from overhand_core.bundle import code_at
from overhand_core.kernel.values import PICKLE_PROTOCOL

from .script import Script
from .sources import find_local, read_source

_DATA_MODULES = {
    *("argparse", "array", "builtins", "collections", "datetime", "decimal", "fractions"),
    *("numpy", "pathlib", "pathlib._local", "re", "types", "uuid", "zoneinfo"),
}


class _DataOnly(pickle.Pickler):
    def reducer_override(self, obj: Any) -> Any:
        module = type(obj).__module__
        is_ours = module == "__main__" or (module not in _DATA_MODULES and find_local(module))
        # An object without contents is a sentinel, and a copy would not be the same one.
        is_sentinel = type(obj) is object or (is_ours and getattr(obj, "__dict__", None) == {})
        if is_sentinel or not (is_ours or module in _DATA_MODULES or isinstance(obj, type)):
            raise pickle.PicklingError
        return NotImplemented


def is_data(value: Any) -> bool:
    """Whether a global is of the kind that a program changes as it runs, and that can be copied."""
    if callable(value) or isinstance(value, ModuleType):
        return False
    try:
        _DataOnly(io.BytesIO(), PICKLE_PROTOCOL).dump(value)
    except Exception:
        return False
    return True


class CodePickler:
    """Pickles by name whatever a worker can import, and the rest by value."""

    def __init__(self, script: Script | None) -> None:
        self._script = script
        self.modules: set[str] = set()
        self.by_value: list[type] = []
        self.listings: dict[str, str] = {}
        self.needs_same_python = False

    def dumps(self, value: Any) -> bytes:
        outer = self

        class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
            def reducer_override(self, obj: Any) -> Any:
                return outer._reduce(obj, super().reducer_override)

        Pickler(file := io.BytesIO(), PICKLE_PROTOCOL).dump(value)
        return file.getvalue()

    def _reduce(self, obj: Any, cloudpickle_reduce: Any) -> Any:
        if isinstance(obj, ModuleType):
            self.modules.add(obj.__name__)
        if isinstance(obj, CodeType):
            return self._reduce_code(obj)
        if not isinstance(obj, type | FunctionType):
            return cloudpickle_reduce(obj)
        if obj.__module__ == "__main__" and self._script and self._script.defines(obj):
            self.modules.add("__main__")
            return NotImplemented
        reduced = cloudpickle_reduce(obj)
        if obj.__module__ != "__main__":
            self.modules.add(obj.__module__ or "builtins")
        if isinstance(obj, type) and reduced is not NotImplemented and obj.__module__ != "builtins":
            self.by_value.append(obj)
            self.needs_same_python = True
        return reduced

    def _reduce_code(self, code: CodeType) -> Any:
        """A lambda in a file goes as its place in the source, which any Python can compile."""
        if lines := linecache.getlines(code.co_filename):
            self.listings[code.co_filename] = "".join(lines)
        if source := read_source(code.co_filename):
            place = code.co_firstlineno, code.co_name
            there = [f for f in source.functions if (f.co_firstlineno, f.co_name) == place]
            if there == [code]:
                return code_at, (source.text, source.filename, *place)
        self.needs_same_python = True
        return marshal.loads, (marshal.dumps(code),)  # cloudpickle would drop the file's name.
