"""Digests of live objects, which are the same for equal objects in any process.

A pickle will not do: it depends on the order of sets, on which equal strings are one object, and on
line numbers. The program's top-level functions and classes go by name, and are listed for the
caller to take in turn, as are the globals that functions read.
"""

import contextlib
import importlib.util
import io
import marshal
import os
import re
import sys
import threading
import typing
from collections.abc import Iterable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import PurePath
from types import BuiltinFunctionType, CellType, CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle
import xxhash

from overhand._submit.bundling.refusals import is_the_clients_own
from overhand._submit.bundling.sources import is_local_module
from overhand_core.annotations import with_plain_annotations
from overhand_core.api import helpers
from overhand_core.code import random_streams
from overhand_core.code.origins import OUR_PACKAGES
from overhand_core.code.snapshot import CACHED_FUNCTION

from .mentions import Mentions, mentions_in
from .syntax import digest_of_bytecode, digest_of_code

_SCALARS = {type(None), bool, int, float, complex, str, bytes}
_WITHOUT_REFERENCES = 2  # the last version of marshal in which equal values are written alike
_MOST_TEXTS = 1000  # A longer collection is data, and no list of names or paths.
# Python and pydantic work these out from the rest of a class, some of them only when asked.
_DERIVED = """
    __dict__ __weakref__ __doc__ __module__ __slotnames__ __firstlineno__ __static_attributes__
    _abc_impl __signature__ __pydantic_core_schema__ __pydantic_validator__
    __pydantic_serializer__ __pydantic_parent_namespace__ __pydantic_decorators__
    __pydantic_setattr_handlers__
""".split()  # noqa: SIM905
_LARGEST_PLAN = 100_000
_FILE_NAME = re.compile(rb"[\w/*][\w./*=-]{0,999}\.[a-z]\w{1,10}")
_HOLDING_NO_DATA = ("_thread", "threading", "weakref", "_weakrefset", "_contextvars", "logging")


@dataclass
class Finding:
    digest: str = ""
    mentions: Mentions = field(default_factory=Mentions)
    definitions: list[Any] = field(default_factory=list)  # that it refers to by name
    globals: set[tuple[str, str]] = field(default_factory=set)  # each a module and a name
    homes: set[str] = field(default_factory=set)  # the modules that its parts come from
    held_modules: set[str] = field(default_factory=set)  # whose attributes it may ask for
    docstrings: list[object] = field(default_factory=list)
    caches: list[Any] = field(default_factory=list)
    is_opaque: bool = False  # Part of it, such as a connection, does not show what it holds.
    is_unfinished: bool = False
    is_changeable: bool = False  # Part of it, such as a list, can be changed in place.


def members_of(cls: type) -> dict[str, Any]:
    attributes = with_plain_annotations(cls, vars(cls))
    members = {name: value for name, value in attributes.items() if name not in _DERIVED}
    if not members.get("__annotations__"):
        members.pop("__annotations__", None)
    return members


def is_library(module: str) -> bool:
    return module in sys.modules and not is_local_module(module)


class Examiner:
    """`jobs` are classes that always go by name, since their members are taken one by one.

    `unnamed` is a module whose name makes no difference.
    """

    def __init__(self, jobs: list[type], unnamed: str = "") -> None:
        self.jobs, self.unnamed = jobs, unnamed
        self._found: dict[tuple[int, bool], tuple[object, Finding]] = {}

    def examine(self, value: object, is_definition: bool = False) -> Finding:
        """Of a definition, what it is and not only its name."""
        if (key := (id(value), is_definition)) not in self._found:
            walk = _Walk(self.jobs, self.unnamed, value if is_definition else None)
            try:
                walk.add(value)
            except Exception:  # It is nested too deeply, say.
                walk.found.is_unfinished = True
            walk.found.digest = walk.hash.hexdigest()
            self._found[key] = value, walk.found
        return self._found[key][1]


class _Walk:
    def __init__(self, jobs: list[type], unnamed: str, definition: object) -> None:
        self.found, self.hash = Finding(), xxhash.xxh3_128()
        self._jobs, self._unnamed, self._definition = jobs, unnamed, definition
        self._met: dict[int, tuple[int, object]] = {}  # held, so that no id is used twice
        self._generators = list(map(id, random_streams.global_generators().values()))

    def add(self, value: Any) -> None:
        kind = type(value)
        if kind in _SCALARS:
            self._write(value)
            self._note_texts([value])
        elif kind is tuple:
            self._add_all("tuple", value)
        elif kind is frozenset:
            self._add_unordered("frozenset", value)
        elif id(value) in self._met:
            self._write("again", self._met[id(value)][0])
        elif not self._add_by_name(value):
            self._met[id(value)] = len(self._met), value
            self._add_contents(value)

    def _write(self, *facts: Any) -> None:
        self.hash.update(marshal.dumps(facts, _WITHOUT_REFERENCES))

    def _write_from(self, kind: str, home: str, name: str) -> None:
        self._write(kind, "" if home == self._unnamed else home, name)

    def _note_texts(self, values: Iterable[object]) -> None:
        for value in values:
            if type(value) is str and len(value) < 5000 and len(self.found.mentions.texts) < 5000:
                self.found.mentions.add_text(value)

    def _add_all(self, kind: str, values: list[Any] | tuple[Any, ...]) -> None:
        self._write(kind, len(values))
        if _SCALARS.issuperset(map(type, values)):
            self._write(values)
            self._note_texts(values if len(values) <= _MOST_TEXTS else ())
            return
        for value in values:
            self.add(value)

    def _add_unordered(self, kind: str, values: Any) -> None:
        if set(map(type, values)) in ({str}, {int}):
            self._add_all(kind, sorted(values))
            return
        whole, known, digests = self.hash, len(self._met), []
        for value in values:
            self.hash = xxhash.xxh3_128()
            self.add(value)
            digests.append(self.hash.digest())
            while len(self._met) > known:  # None may depend on which came before it.
                self._met.popitem()
        self.hash = whole
        self._write(kind, sorted(digests))

    def _add_by_name(self, value: Any) -> bool:
        """Return whether that was enough."""
        found, kind = self.found, type(value)
        if id(value) in self._generators:
            found.mentions.names.add("random")
            self._write("generator", self._generators.index(id(value)))
        elif any(value is one for one in (os.environ, sys.stdout, sys.stderr, sys.modules)):
            self._write("the process's", kind is dict, value is os.environ)
        elif issubclass(kind, ModuleType) and id(sys.modules.get(value.__name__)) == id(value):
            found.homes.add(value.__name__)
            found.held_modules.add(value.__name__)
            found.mentions.add_name(value.__name__)
            self._write("module", value.__name__)
        elif value is self._definition or not issubclass(kind, _DEFINITIONS):
            return False
        elif any(value is job for job in self._jobs):
            found.definitions.append(value)
            self._write("job", self._jobs.index(value))
        elif _has_a_name(value):
            found.homes.add(value.__module__)
            if not is_library(value.__module__):
                found.definitions.append(value)
            else:
                found.mentions.add_name(value.__module__.partition(".")[0])
                found.mentions.add_name(value.__qualname__)
            if value is helpers.file:  # whatever the code calls it
                found.mentions.names.add("file")
            self._write_from("name", value.__module__, value.__qualname__)
        else:
            return False
        return True

    def _add_contents(self, value: Any) -> None:
        kind = type(value)
        is_function = callable(value) and hasattr(kind, "__get__")  # perhaps a compiled one
        self.found.is_changeable |= not (is_function or issubclass(kind, _UNCHANGING))
        if kind is list:
            self._add_all("list", value)
        elif kind is set:
            self._add_unordered("set", value)
        elif kind is dict:
            self._add_mapping(value)
        elif kind is FunctionType:
            self._add_function(value)
        elif kind is CodeType:
            self.found.mentions.add(mentions_in(value))
            self._write("code", digest_of_bytecode(value))
        elif kind is CellType:
            self._write("cell")
            with contextlib.suppress(ValueError):  # It is empty.
                self.add(value.cell_contents)
        elif issubclass(kind, type):
            self._add_class(value)
        elif kind is CACHED_FUNCTION:
            self.found.caches.append(value)
            self._add_all("cached", (value.__wrapped__, value.cache_parameters()))
        elif issubclass(kind, ModuleType):  # One that was loaded from a path.
            self._add_mapping({k: v for k, v in vars(value).items() if not k.startswith("__")})
        elif issubclass(kind, PurePath) or kind in (typing.TypeVar, typing.ForwardRef):
            self._add_all("text", (kind, str(value)))
        elif kind is ContextVar:
            self._write("in a context")
            with contextlib.suppress(LookupError):  # It has no value.
                self.add(value.get())
        elif issubclass(kind, threading.local):
            self._add_all("in a thread", (kind, vars(value)))
        else:
            self._add_instance(value)

    def _add_mapping(self, mapping: Mapping[Any, Any]) -> None:
        self._add_all("keys", list(mapping))
        self._add_all("values", list(mapping.values()))

    def _add_function(self, function: FunctionType) -> None:
        code, space, found = function.__code__, function.__globals__, self.found
        home = str(space.get("__name__"))
        is_a_modules = getattr(sys.modules.get(home), "__dict__", None) is space
        if is_a_modules:
            found.homes.add(home)
        if is_a_modules and is_library(home):
            self._write_from("function", home, digest_of_bytecode(code))
        else:
            self._write_from("function", home, digest_of_code(code))
            found.docstrings.append(function.__doc__)
            names = self._note_mentions(code, space)
            if is_a_modules:
                found.globals.update((home, name) for name in names)
            else:
                self._add_mapping({name: space[name] for name in sorted(names & space.keys())})
        parts = function.__defaults__, function.__kwdefaults__, function.__closure__
        self._add_all("state", (*parts, vars(function) or None))

    def _note_mentions(self, code: CodeType, space: dict[str, Any]) -> set[str]:
        """Return the globals that it reads."""
        mentions = mentions_in(code)
        if code.co_qualname.startswith("__create_fn__"):  # A dataclass's methods name every field.
            return mentions.names
        self.found.mentions.add(mentions)
        imported = set(resolved(mentions.imports, space.get("__package__")))
        self.found.homes |= imported
        self.found.held_modules |= imported
        in_queries = (word for word in mentions.words if _is_in_a_query(word, mentions))
        return {*mentions.names, *in_queries}

    def _add_class(self, cls: type) -> None:
        self.found.homes.add(str(cls.__module__))
        self.found.docstrings.append(cls.__doc__)
        self._write_from("class", str(cls.__module__), cls.__qualname__)
        self._add_all("bases", (type(cls), *cls.__bases__))
        # A package may put the docstrings of its subclasses to use, as in a prompt or a schema.
        if any(is_package(base.__module__) and is_library(base.__module__) for base in cls.__mro__):
            self.add(cls.__doc__)
        if not any(cls is job for job in self._jobs):
            self._add_mapping(members_of(cls))
        # A library that builds instances looks up the classes that annotations name in text.
        annotations = members_of(cls).get("__annotations__")
        for annotation in annotations.values() if isinstance(annotations, dict) else ():
            if isinstance(text := getattr(annotation, "__forward_arg__", annotation), str):
                self.found.globals.update((cls.__module__, one) for one in re.findall(r"\w+", text))

    def _add_instance(self, value: Any) -> None:
        kind = type(value)
        try:
            if is_the_clients_own(value):
                raise TypeError
            reduce = cloudpickle.Pickler.dispatch_table.get(kind)
            reduced = reduce(value) if reduce else value.__reduce_ex__(4)
            if not isinstance(reduced, str):
                parts = [list(one) if one is not None else None for one in reduced[3:5]]
                reduced = (*reduced[:3], *parts)
        except RecursionError:
            raise
        except Exception:
            self.found.is_opaque |= not _holds_no_data(value)
            self._add_all("opaque", (kind,))
            return
        if isinstance(reduced, str):  # the name of a global
            home = str(getattr(value, "__module__", None) or kind.__module__)
            self.found.homes.add(home)
            self.found.mentions.add_name(home.lstrip("_"))
            if kind is not BuiltinFunctionType and not is_library(home):
                self._add_all("state", (kind, getattr(value, "__dict__", None)))
            self._write_from("global", home, reduced)
            return
        make, *rest = reduced
        if is_library(home := str(getattr(make, "__module__", ""))) and type(make) is FunctionType:
            make = home, make.__qualname__  # The program's own code makes no use of that.
        self._add_all("object", (kind, make, *rest))
        for state in rest[1:2]:
            if type(state) is bytes and len(state) < _LARGEST_PLAN:
                self._note_texts(_paths_in(state))
        # A worker that makes it by importing its module also has what a pickle would leave out.
        if not is_library(kind.__module__):
            self.add(getattr(value, "__dict__", None))


_DEFINITIONS = (type, FunctionType, CACHED_FUNCTION)
_UNCHANGING = (BuiltinFunctionType, CodeType, property, re.Pattern, PurePath)


def is_package(module: str) -> bool:
    """Whether it is neither Python's nor Overhand's."""
    top = module.partition(".")[0]
    return top not in sys.stdlib_module_names and top not in OUR_PACKAGES and top != "__main__"


def resolved(imports: Iterable[str], package: str | None) -> Iterable[str]:
    for name in imports:
        with contextlib.suppress(ImportError):
            yield importlib.util.resolve_name(name, package)


def _has_a_name(definition: Any) -> bool:
    home, names = definition.__module__, getattr(definition, "__qualname__", "").split(".")
    if not isinstance(home, str) or home not in sys.modules:
        return False
    if not is_library(home):
        return len(names) == 1 and vars(sys.modules[home]).get(names[0]) is definition
    if isinstance(definition, type) and home == "builtins":  # Many of those are not to be found.
        return True
    found: object = sys.modules[home]
    for name in names:
        found = getattr(found, name, None)
    return found is definition


def _is_in_a_query(word: str, mentions: Mentions) -> bool:
    """pandas and DuckDB look among their caller's variables."""
    return not mentions.attributes.isdisjoint(("query", "eval", "sql", "execute")) and any(
        word in text and word != text for text in mentions.texts
    )


def _paths_in(state: bytes) -> Iterable[str]:
    """As a lazy frame's plan has. Before each is its length, which may look like a letter."""
    return (name[skip:].decode() for name in _FILE_NAME.findall(state) for skip in (0, 1))


def _holds_no_data(value: object) -> bool:
    if isinstance(value, io.IOBase):
        return value.closed or not value.readable()
    return type(value).__module__ in _HOLDING_NO_DATA
