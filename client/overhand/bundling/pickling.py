"""Pickling that takes note of the code on which its objects depend."""

import functools
import io
import linecache
import marshal
from pathlib import PurePath
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

from overhand_core.bundle import cached, code_at, path_of
from overhand_core.kernel.values import PICKLE_PROTOCOL

from .script import Script
from .sources import read_source

_CACHED_FUNCTION = type(functools.cache(len))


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
        if isinstance(obj, PurePath) and type(obj).__module__.startswith("pathlib"):
            return path_of, (type(obj).__name__, str(obj))
        if isinstance(obj, functools.cached_property):
            return type(obj), (obj.func,), {"attrname": obj.attrname}
        if isinstance(obj, _CACHED_FUNCTION) and not self._is_importable(obj):
            return cached, (obj.__wrapped__, obj.cache_parameters())
        if not isinstance(obj, type | FunctionType):
            if isinstance(obj, _CACHED_FUNCTION):
                self.modules.add(obj.__module__)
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

    def _is_importable(self, function: Any) -> bool:
        if function.__module__ == "__main__":
            return self._script is not None and self._script.defines(function)
        return "<locals>" not in function.__qualname__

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
