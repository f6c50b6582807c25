"""Putting a job's packages before the worker's own, in a process that serves only that job."""

import importlib
import io
import os
import pickle
import site
import sys
from types import ModuleType
from typing import Any, NamedTuple

# The engine imports these only when it first needs them, and would then get the job's version.
_IMPORTED_LATE = ("cloudpickle", "tenacity", "zlib_ng.gzip_ng")


class Sites(NamedTuple):
    libraries: str = ""
    own: str = ""


_active: list[str] = []
_set_aside: dict[str, ModuleType] = {}


def activate(folder: str) -> None:
    """Put a folder of packages first on `sys.path`.

    If the job has its own version of a library that the engine uses, the engine keeps the module
    that it has imported, and the job imports its own.
    """
    if not folder or folder in _active:
        return
    _active.append(folder)
    names = {entry.partition(".")[0] for entry in os.listdir(folder)}
    names.discard("__main__")
    for late in _IMPORTED_LATE:
        if late.partition(".")[0] in names:
            importlib.import_module(late)
    for name in list(sys.modules):
        if name.partition(".")[0] in names:
            _set_aside.setdefault(name, sys.modules.pop(name))
    before = list(sys.path)
    site.addsitedir(folder)
    added = [path for path in sys.path if path not in before]
    sys.path[:] = [*added, *before]
    sys.dont_write_bytecode = False  # Or else every process would compile them again.
    _prepend("PYTHONPATH", folder)
    _prepend("PATH", f"{folder}/bin", os.path.dirname(sys.executable))


def _prepend(variable: str, *folders: str) -> None:
    """Put folders first in a search path, for the programs that the job starts."""
    os.environ[variable] = os.pathsep.join(filter(None, [*folders, os.environ.get(variable)]))


def active() -> tuple[str, ...]:
    """The folders that have been activated in this process."""
    return tuple(_active)


class _EnginesUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] == "cloudpickle" and module in _set_aside:
            return getattr(_set_aside[module], name)
        return super().find_class(module, name)


def unpickler(data: bytes, buffers: tuple[Any, ...] = ()) -> pickle.Unpickler:
    """An unpickler for the job's code, which the engine's own cloudpickle has written."""
    kind = _EnginesUnpickler if "cloudpickle" in _set_aside else pickle.Unpickler
    return kind(io.BytesIO(data), buffers=buffers)
