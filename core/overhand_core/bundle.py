"""A job's code as it travels, and how a task process loads it.

Code travels as source, because the client's Python is often not the workers'. Only what has no
importable source is pickled by value, and that needs the same minor version at both ends.
"""

import contextlib
import contextvars
import functools
import importlib
import importlib.abc
import linecache
import os
import pathlib
import pickle
import sys
from collections.abc import Iterator, Sequence
from importlib.machinery import ModuleSpec
from types import CodeType, ModuleType
from typing import Any, NamedTuple

import msgspec

from .errors import SetupError
from .program import Step

PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"

_is_importing = contextvars.ContextVar("is_importing", default=False)


@contextlib.contextmanager
def importing() -> Iterator[None]:
    """While a job's file is imported for its definitions, it may not run jobs of its own."""
    before = _is_importing.set(True)
    try:
        yield
    finally:
        _is_importing.reset(before)


def refuse_while_importing() -> None:
    if _is_importing.get():
        raise SetupError(
            "This file starts a cluster or a job when it is imported, and Overhand has to import "
            'it. Put those lines under `if __name__ == "__main__":`.'
        )


class Module(msgspec.Struct, frozen=True):
    filename: str  # on the client, which is what tracebacks should show
    source: str
    is_package: bool = False


class Variable(NamedTuple):
    """A global, or an attribute of one, as it was at submit."""

    module: str
    owner: str
    name: str
    value: Any


class Bundle(msgspec.Struct, frozen=True):
    steps: tuple[bytes, ...]  # each a pickled Step
    modules: dict[str, Module]
    main: str = ""  # the module that stands in for the client's __main__
    python: str = ""  # the version needed, if any code is pickled by value
    by_value: bytes = b""  # a pickled dict of the classes that __main__ had no source for
    listings: dict[str, str] = {}  # the source of code pickled by value, for tracebacks
    variables: bytes = b""  # a pickled list of Variable
    arguments: tuple[bytes, ...] = ()  # sys.argv, which a script may read as it is imported

    def to_bytes(self) -> bytes:
        return msgspec.msgpack.encode(self)

    @staticmethod
    def from_bytes(data: bytes) -> "Bundle":
        return msgspec.msgpack.decode(data, type=Bundle)


def other_python(client: str, workers: str) -> str:
    return (
        f"Part of this job has no file to import it from (it is defined in a notebook, in a "
        f"function, or in a script without a __main__ guard), so it runs only on the "
        f"Python that made it. The client has Python {client} and the workers have {workers}."
    )


class LoadedBundle(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Takes over this process's imports, so a process loads at most one."""

    def __init__(self, bundle: Bundle) -> None:
        if bundle.python not in ("", PYTHON):
            raise SetupError(other_python(bundle.python, PYTHON))
        self._bundle = bundle
        self._variables: list[Variable] = []
        sys.argv = list(map(os.fsdecode, bundle.arguments))
        for filename, source in bundle.listings.items():
            _remember_source(filename, source)
        sys.meta_path.insert(0, self)

    def step(self, number: int) -> Step:
        """A fresh copy of one step."""
        step: Step = pickle.loads(self._bundle.steps[number])
        return step

    def import_code(self) -> None:
        with importing():
            self._import_everything()

    def _import_everything(self) -> None:
        name = self._bundle.main
        main = sys.modules["__main__"] = (
            importlib.import_module(name) if name else ModuleType("__main__")
        )
        if self._bundle.by_value:
            # With a name to be found under, their instances are pickled without the class.
            vars(main).update(pickle.loads(self._bundle.by_value))
        for step in self._bundle.steps:
            pickle.loads(step)
        # Last, because modules change each other's variables as they are imported.
        self._variables = pickle.loads(self._bundle.variables) if self._bundle.variables else []
        for imported in self._bundle.modules.keys() & sys.modules.keys():
            self._set_variables(sys.modules[imported])

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if (module := self._bundle.modules.get(name)) is None:
            return None
        spec = ModuleSpec(name, self, origin=module.filename, is_package=module.is_package)
        spec.has_location = True
        if module.is_package:
            spec.submodule_search_locations = [os.path.dirname(module.filename)]
        return spec

    def exec_module(self, module: ModuleType) -> None:
        shipped = self._bundle.modules[module.__name__]
        _remember_source(shipped.filename, shipped.source)
        exec(compile(shipped.source, shipped.filename, "exec", dont_inherit=True), vars(module))
        self._set_variables(module)

    def _set_variables(self, module: ModuleType) -> None:
        for variable in self._variables:
            if variable.module == module.__name__:
                owner = getattr(module, variable.owner, None) if variable.owner else module
                if owner and not _is_same_container(
                    getattr(owner, variable.name, None), variable.value
                ):
                    setattr(owner, variable.name, variable.value)


def _is_same_container(imported: Any, shipped: Any) -> bool:
    """One that the client has not changed is left alone, since closures may hold it too."""
    if type(imported) is not type(shipped) or not isinstance(shipped, dict | list | set):
        return False
    try:
        return bool(imported == shipped) and (isinstance(shipped, set) or [*imported] == [*shipped])
    except (ValueError, TypeError):  # Arrays refuse to be true or false.
        return False


def path_of(kind: str, text: str) -> Any:
    """A pickled path names a private module that differs between Pythons."""
    return (getattr(pathlib, kind) if kind.startswith("Pure") else pathlib.Path)(text)


def cached(function: Any, parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def code_objects(code: CodeType) -> Iterator[CodeType]:
    """The code of every function and class within `code`."""
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from code_objects(constant)


def code_at(source: str, filename: str, line: int, name: str) -> CodeType | None:
    """The one function of this name that starts on this line, compiled by this Python."""
    codes = code_objects(compile(source, filename, "exec", dont_inherit=True))
    found = [code for code in codes if (code.co_firstlineno, code.co_name) == (line, name)]
    return found[0] if len(found) == 1 else None


def _remember_source(filename: str, source: str) -> None:
    lines = [f"{line}\n" for line in source.split("\n")]
    linecache.cache[filename] = (len(source), None, lines, filename)
