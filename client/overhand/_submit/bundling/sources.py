"""The user's own modules: where they are, and whether their files have been edited since."""

import functools
import importlib.machinery
import importlib.util
import os
import sys
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import psutil

from overhand_core.code.snapshot import CACHED_FUNCTION
from overhand_core.names import code_objects
from overhand_core.origins import OUR_PACKAGES, STANDARD, is_local

from .source_file import SourceFile, parsed, read_source

_last_sent: dict[str, SourceFile] = {}  # by file name


def is_untouched(filename: str) -> bool:
    """Whether the file is as it was when this process started."""
    return os.path.isfile(filename) and os.path.getmtime(filename) < _started_at(os.getpid())


@functools.cache
def _started_at(process: int) -> float:
    return psutil.Process(process).create_time()


def is_rewritten(code: CodeType) -> bool:
    """Whether pytest has put code of its own in place of its assert statements."""
    return any("@pytest_ar" in part.co_names for part in (code, *code_objects(code)))


def was_edited(module: ModuleType, source: SourceFile) -> bool:
    """Whether the functions in the file are no longer those that the module has."""
    if not source.text or is_untouched(source.filename):
        return False
    values = list(vars(module).values())
    values += [member for cls in values if isinstance(cls, type) for member in vars(cls).values()]
    values += [value.__wrapped__ for value in values if isinstance(value, CACHED_FUNCTION)]
    functions: list[Any] = [value for value in values if isinstance(value, FunctionType)]
    functions += [vars(function).get("__wrapped__") for function in functions]
    codes = (function.__code__ for function in functions if isinstance(function, FunctionType))
    others = {code for code in codes if code.co_filename == source.filename} - {*source.functions}
    return not all(map(is_rewritten, others))


def as_imported(module: ModuleType, source: SourceFile) -> SourceFile | None:
    """An earlier job may have seen the file before it was edited."""
    for version in filter(None, (source, _last_sent.get(source.filename))):
        if not was_edited(module, version):
            _last_sent[source.filename] = version
            return version
    return None


def is_local_module(name: str) -> bool:
    """Whether a module that has been imported is the user's own."""
    filename = getattr(sys.modules.get(name), "__file__", None)
    is_ours = name.partition(".")[0] in OUR_PACKAGES
    return name == "__main__" or (isinstance(filename, str) and not is_ours and is_local(filename))


def is_library(name: str) -> bool:
    return name in sys.modules and not is_local_module(name)


def is_package(name: str) -> bool:
    """Whether a module is somebody else's, and neither Python's nor Overhand's."""
    top = name.partition(".")[0]
    return top not in STANDARD and top != "__main__" and not find_local(top)


def find_local(name: str) -> SourceFile | None:
    """The source of one of the user's modules, found without importing anything."""
    top = name.partition(".")[0]
    if top in OUR_PACKAGES or top in ("__main__", ""):
        return None
    filename, folders = locate(name)
    if filename:
        is_source = filename.endswith(".py") and is_local(filename) and not _is_compiled(top)
        return read_source(filename) if is_source else None
    if folders and all(map(is_local, folders)):  # a package without __init__.py
        return parsed(os.path.join(folders[0], "__init__.py"), b"")
    return None


def locate(name: str) -> tuple[str | None, list[str]]:
    """A module's file and a package's folders, found without importing anything."""
    if module := sys.modules.get(name):
        return vars(module).get("__file__"), list(vars(module).get("__path__", ()))
    parent, _, child = name.rpartition(".")
    if parent:
        spec = importlib.machinery.PathFinder.find_spec(child, locate(parent)[1])
    else:
        spec = importlib.util.find_spec(name) if name else None
    if spec is None:
        return None, []
    return spec.origin, list(spec.submodule_search_locations or ())


def _is_compiled(package: str) -> bool:
    """A package with extension modules is sent as a library is, and not as source."""
    suffixes = tuple(importlib.machinery.EXTENSION_SUFFIXES)
    return bool(locate(package)[1]) and any(
        str(getattr(module, "__file__", "")).endswith(suffixes)
        for name, module in list(sys.modules.items())
        if name.startswith(f"{package}.")
    )


def name_for_script(path: str) -> str:
    """The name under which a file can be imported without hiding another module."""
    name = Path(path).stem.replace(".", "_")
    while name in OUR_PACKAGES or _is_other_module(name, path):
        name += "_job"
    return name


def _is_other_module(name: str, path: str) -> bool:
    if name in sys.modules:
        return sys.modules[name] is not sys.modules["__main__"] or name == "__main__"
    filename, folders = locate(name)
    return (
        not os.path.samefile(filename, path)
        if filename and os.path.exists(filename)
        else bool(filename or folders)
    )


def modules_behind(space: dict[str, Any]) -> list[str]:
    """Where a module's globals come from, which covers imports that its source does not spell."""
    names = []
    for value in list(space.values()):
        if isinstance(value, ModuleType):
            names.append(value.__name__)
        elif isinstance(value, type | FunctionType) and value.__module__ not in (None, "__main__"):
            names.append(value.__module__)
    return names
