"""The state that a program keeps outside its job, so that what an attempt did to it can be undone.

A snapshot holds all that its roots lead to: from a function, the globals that it names, its
defaults and its closure; from a class, its attributes; from data, its parts. Containers and the
program's own objects can be put back in place. A library's objects can only be watched. What a
`functools.cache` or a library's module holds is not looked at, and so lasts.
"""

import abc
import datetime
import decimal
import enum
import functools
import gc
import inspect
import itertools
import operator
import re
import sys
import types
from collections import ChainMap, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, MutableMapping
from pathlib import PurePath
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

from overhand_core.annotations import DEFERRING
from overhand_core.names import every_name_in, names_in

from . import containers, random_streams
from .containers import MISSING
from .opaque_state import state_digest

CACHED_FUNCTION: Any = type(functools.cache(len))
IsProgram = Callable[[str], bool]  # by a module's name

SCALARS = {type(None), bool, int, float, complex, str, bytes}
_CONSTANT = (
    *(re.Pattern, PurePath, range, enum.Enum, decimal.Decimal, CodeType, ModuleType),
    *(datetime.date, datetime.time, datetime.timedelta, datetime.tzinfo, int, float, str, bytes),
    *(types.MemberDescriptorType, types.GetSetDescriptorType, types.MethodDescriptorType),
)
_UNWATCHED_MODULES = ("overhand", "logging", "typing", "unittest.mock", "_abc")
# These never change, but what they refer to may.
_CARRIERS = (
    *(tuple, frozenset, staticmethod, classmethod, property, functools.partial),
    *(types.MethodType, types.BuiltinMethodType, types.MethodWrapperType, types.MappingProxyType),
)
# Classes from elsewhere whose instances have no state beyond their items and attributes.
_PLAIN_MODULES = {"collections", "collections.abc", "abc", "typing", "argparse", "overhand"}
_PLAIN = {object, tuple, frozenset, types.SimpleNamespace, functools.cached_property}
# Python sets these as it goes.
_BOOKKEEPING = {
    "__warningregistry__",
    "__slotnames__",
    "__annotations__",
    *DEFERRING,
    "__builtins__",
    "_inverted_",
}


class Change(NamedTuple):
    name: str  # of the variable that leads to it
    mark: object  # the id of the object, or the name of the variable, that is no longer the same
    undo: Callable[[], object] | None


def has_code(module: object) -> bool:
    """A module is in sys.modules before its code starts to run, which gives it __builtins__."""
    return isinstance(module, ModuleType) and "__builtins__" in vars(module)


def globals_named(
    function: FunctionType, is_program: IsProgram
) -> Iterator[tuple[dict[str, Any], list[str]]]:
    """The globals of each module that the function may use, and the names that it has for them."""
    names = every_name_in(function.__code__)
    spaces = [function.__globals__]
    for space in spaces:
        yield space, names
        for name in names:
            module: Any = space.get(name, sys.modules.get(name))
            is_ours = has_code(module) and is_program(module.__name__)
            if is_ours and not any(vars(module) is known for known in spaces):
                spaces.append(vars(module))


class _Namespace:
    """A module's globals, or a class's attributes."""

    def __init__(self, owner: dict[str, Any] | type) -> None:
        self._owner = owner
        self._now = owner if isinstance(owner, dict) else vars(owner)
        self._before = dict(self._now)
        # A library's metaclass may keep more about a class than its attributes show.
        self._is_plain = type(owner) in (dict, type, abc.ABCMeta, enum.EnumType)

    def changes(self) -> Iterator[Change]:
        now, before = self._now, self._before
        if len(now) == len(before) and all(map(operator.is_, now.values(), before.values())):
            return
        prefix = "" if isinstance(self._owner, dict) else f"{self._owner.__name__}."
        for name in {**before, **now}.keys() - _BOOKKEEPING:
            value = now.get(name, MISSING)
            is_submodule = value is sys.modules.get(f"{now.get('__name__')}.{name}", now)
            if value is not before.get(name, MISSING) and not is_submodule:
                undo = functools.partial(self._put_back, name)
                yield Change(prefix + name, name, undo if self._is_plain else None)

    def _put_back(self, name: str) -> None:
        owner = self._owner
        if isinstance(owner, dict) and name in self._before:
            owner[name] = self._before[name]
        elif isinstance(owner, dict):
            del owner[name]
        elif name in self._before:
            setattr(owner, name, self._before[name])
        else:
            delattr(owner, name)


class Snapshot:
    def __init__(self, is_program: IsProgram, is_strict: bool = False) -> None:
        """Unless it `is_strict`, it also follows a global that is named like an attribute."""
        self.is_program, self._is_strict = is_program, is_strict
        self.generators: list[Any] = []
        self.generator_states: random_streams.States = []
        self.holds_generator = False  # whether its own or a library's
        self.caches: list[Any] = []
        self.names: set[str] = set()  # that its functions use, and the true ones of their modules
        # Of every object that has been met, by id. Python's own tables are not the program's.
        self._labels: MutableMapping[int, str] = {id(sys.modules): "", id(sys.path): ""}
        self._met: list[list[Any]] = []  # keeps those ids taken
        self._added: list[tuple[list[Any], list[ModuleType]]] = []
        self._spared: list[Any] = []  # what it passes over, kept so that those ids stay taken
        self._spared_globals: set[tuple[int, object]] = set()  # by namespace's id and name
        self._namespaces: dict[int, _Namespace] = {}
        self._saved: list[containers.SavedContents] = []
        self._watched: list[tuple[Any, int]] = []
        self._to_save: dict[containers.Kind, list[Any]] = defaultdict(list)
        self._waiting: deque[tuple[str, list[Any]]] = deque()

    def add(
        self, roots: Iterable[Any], modules: Iterable[ModuleType] = (), label: str = ""
    ) -> None:
        """Take these as they are now. What the snapshot has already is not taken again.

        `label` is the name for a change that no variable leads to.
        """
        self._added.append((roots := list(roots), modules := list(modules)))
        self._waiting.append((label, roots))
        for module in modules:
            self._add_namespace(vars(module))
            # A library's object that no function names is most likely left over from importing.
            self._follow(
                (name, value)
                for name, value in vars(module).items()
                if not name.startswith("__") and not self._is_opaque(type(value))
            )
        while self._waiting:
            self._visit(*self._waiting.popleft())
        for kind, objects in self._to_save.items():
            self._saved += containers.save(kind, objects)
        self._to_save.clear()

    def taken_again(self, sparing: Iterable[Any]) -> "Snapshot":
        """Without the state that `sparing` leads to, except for its random generators."""
        again, spared = Snapshot(self.is_program), Snapshot(self.is_program, is_strict=True)
        spared.add(sparing)
        again._labels, again._spared = spared._labels, list(spared.objects().values())
        again._spared_globals = {
            (id(function.__globals__), name)
            for function in again._spared
            if type(function) is FunctionType
            for name in names_in(function.__code__).assigned_globals
        }
        again._add_generators(spared.generators)
        for roots, modules in self._added:
            again.add(roots, modules)
        return again

    def leave_to(self, other: "Snapshot") -> None:
        """From now on, pass over whatever the other one holds."""
        self._labels = ChainMap(self._labels, other._labels)
        self._spared_globals = other._spared_globals

    def changes(self) -> list[Change]:
        found = [
            change
            for owner, space in self._namespaces.items()
            for change in space.changes()
            if (owner, change.mark) not in self._spared_globals
        ]
        for saved in self._saved:
            found += [Change(self._labels[id(obj)], id(obj), undo) for obj, undo in saved.changes()]
        for obj, before in self._watched:
            if state_digest(obj, []) != before:
                found.append(Change(self._labels[id(obj)], id(obj), None))
        return found

    def reaches(self, change: Change) -> bool:
        return change.mark in self._labels or change.mark in self.names

    def objects(self) -> dict[int, Any]:
        """All that the roots lead to, by id, but for constants."""
        return {id(obj): obj for objects in self._met for obj in objects}

    def _follow(self, variables: Iterable[tuple[str, Any]]) -> None:
        for name, value in variables:
            if type(value) not in SCALARS and id(value) not in self._labels:
                self._waiting.append((name, [value]))

    def _visit(self, label: str, objects: list[Any]) -> None:
        for cls in dict.fromkeys(map(type, objects)):
            if cls in SCALARS or (issubclass(cls, _CONSTANT) and not self._has_attributes(cls)):
                continue
            of_class = itertools.compress(
                objects, map(operator.is_, map(type, objects), itertools.repeat(cls))
            )
            by_id = {id(obj): obj for obj in of_class if id(obj) not in self._labels}
            if by_id:
                self._labels.update(dict.fromkeys(by_id, label))
                self._met.append(new := list(by_id.values()))
                self._visit_instances(label, cls, new)

    def _has_attributes(self, cls: type) -> bool:
        """The program's own enum or subclass of str may keep state beside its constant value."""
        return bool(cls.__dictoffset__) and self.is_program(str(cls.__module__))

    def _visit_instances(self, label: str, cls: type, objects: list[Any]) -> None:
        if self.is_program(str(cls.__module__)):
            self._follow([(cls.__name__, cls)])
        if issubclass(cls, type):
            for obj in objects:
                self._visit_class(obj)
        elif issubclass(cls, enum.Enum):
            for member in objects:
                self._add_namespace(vars(member))
                self._waiting.append((label, list(vars(member).values())))
        elif issubclass(cls, _CONSTANT):
            self._waiting.append((label, list(map(vars, objects))))
        elif cls is FunctionType:
            for function in objects:
                self._visit_function(function)
        elif cls is CACHED_FUNCTION:
            self.caches += objects
            self._waiting.append((label, [cache.__wrapped__ for cache in objects]))
        elif cls is types.CellType:
            self._save(label, containers.CELL, objects)
        elif issubclass(cls, random_streams.generator_types()):
            self._add_generators(objects)
        elif cls in _CARRIERS:
            self._waiting.append((label, gc.get_referents(*objects)))
        elif not self._is_opaque(cls):
            self._visit_plain(label, cls, objects)
        elif not str(cls.__module__).startswith(_UNWATCHED_MODULES):
            self._watch(objects)

    def _is_opaque(self, cls: type) -> bool:
        if issubclass(
            cls, (type, FunctionType, CACHED_FUNCTION, *random_streams.generator_types())
        ):
            return False
        return cls not in _CARRIERS and not all(
            base in _PLAIN
            or base in containers.BY_BASE
            or base.__module__ in _PLAIN_MODULES
            or self.is_program(str(base.__module__))
            for base in cls.__mro__
        )

    def _visit_plain(self, label: str, cls: type, objects: list[Any]) -> None:
        for base, kind in containers.BY_BASE.items():
            if issubclass(cls, base):
                self._save(label, kind, objects)
                break
        if issubclass(cls, defaultdict):
            self._waiting.append((label, [table.default_factory for table in objects]))
        if issubclass(cls, tuple | frozenset):
            self._waiting.append((label, gc.get_referents(*objects)))
        if slots := containers.slots_of(cls):
            self._save(label, slots, objects)
        if cls.__dictoffset__:
            self._waiting.append((label, list(map(vars, objects))))

    def _visit_class(self, cls: type) -> None:
        if not self.is_program(str(cls.__module__)):
            return
        self._add_namespace(cls)
        self._waiting.append((cls.__name__, list(cls.__bases__)))
        if issubclass(cls, enum.Enum):
            self._waiting.append((cls.__name__, list(cls.__members__.values())))
        self._follow(
            (f"{cls.__name__}.{name}", value)
            for name, value in vars(cls).items()
            if name not in DEFERRING
            and (isinstance(value, FunctionType) or not _is_special(cls, name))
        )

    def _visit_function(self, function: FunctionType) -> None:
        name = function.__qualname__
        if not self.is_program(str(function.__globals__.get("__name__"))):
            self._follow([(name, vars(function).get("__wrapped__"))])  # A library's decorator.
            return
        self._save(f"a default argument of {name}", containers.FUNCTION, [function])
        self._follow([(f"an attribute of {name}", vars(function))])
        self._follow(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
        for space, names in globals_named(function, self.is_program):
            if self._is_strict and space is function.__globals__:
                names = sorted(names_in(function.__code__).globals)
            self._add_namespace(space)
            self.names.update(names)
            for module in filter(inspect.ismodule, map(space.get, names)):
                self.names.update(module.__name__.split("."))
            self._follow((name, space.get(name)) for name in names if not name.startswith("__"))

    def _add_namespace(self, owner: dict[str, Any] | type) -> None:
        if id(owner) not in self._namespaces:
            self._namespaces[id(owner)] = _Namespace(owner)
            self._labels.setdefault(id(owner), "")  # so that it is not saved as a dict too

    def _save(self, label: str, kind: containers.Kind, objects: list[Any]) -> None:
        self._to_save[kind] += objects
        self._waiting += [(label, column) for column in kind.read(objects)]

    def _watch(self, objects: list[Any]) -> None:
        generators: list[Any] = []
        for obj in objects:
            if (before := state_digest(obj, generators)) is not None:
                self._watched.append((obj, before))
        self._add_generators(generators)

    def _add_generators(self, objects: list[Any]) -> None:
        self.holds_generator |= bool(objects)
        new = random_streams.new_streams(objects, self.generators)
        self.generators += new
        self.generator_states += random_streams.states_of(new)


def _is_special(cls: type, name: str) -> bool:
    is_enums_own = issubclass(cls, enum.Enum) and name.startswith("_") and name.endswith("_")
    return is_enums_own or name.startswith("__") or name == "_abc_impl"
