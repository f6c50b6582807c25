"""All of a program that some steps may come to use, found by following names until none is new.

It is taken twice over. The live objects have the values that the program has given them, and are
what runs inline. The source is what workers import, with all that its statements do on the way.
"""

import functools
import os
import secrets
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from types import FunctionType, ModuleType
from typing import Any

from overhand._submit.bundling.state import globals_read_in
from overhand_core.api.job import HOOKS
from overhand_core.settings import SETTINGS

from .mentions import Finds, Mentions, lets_go_of_self
from .modules import Modules, with_parents
from .roles import Role
from .statements import Statement, statements_in
from .syntax import digest, docstrings_in
from .values import Examiner, is_library, is_package, members_of

_NEVER_READ = ("reuse", "resume", "_overhand_context")
_LISTING_FIELDS = ("__dataclass_fields__", "__match_args__", "__annotations__")


class Survey:
    def __init__(self, modules: Modules, examiner: Examiner, is_inline: bool) -> None:
        self._modules, self._examiner, self._is_inline = modules, examiner, is_inline
        self.mentions = Mentions()
        self.homes: set[str] = set()  # of what the steps use
        self.imported: set[str] = set()  # those, and what their modules import
        self.caches: list[Any] = []
        self.holds_changeable = False
        self._digests = defaultdict[str, set[str]](set)  # by what the user calls each thing
        self._taken: set[object] = set()
        self._docstrings: set[str] = set()
        self._definitions: dict[int, Any] = {}
        self._globals: set[tuple[str, str]] = set()
        self._held_modules: set[str] = set()
        self._statements: set[Statement] = set()
        self._hooks = defaultdict[tuple[str, str], set[str]](set)  # by a job class's place
        self._job_places = set(map(_place_of, examiner.jobs))
        self._members_of = functools.cache(members_of)  # What is taken goes by its id.
        self._self_is_loose = False  # whether a job may be in the hands of other code

    def follow(self, roles: Iterable[Role], definitions: Iterable[tuple[str, str]]) -> None:
        """`definitions` are the module and name of each class that the input needs."""
        roles = list(roles)
        for home, name in definitions:
            self.mentions.names.add(name := name.partition(".")[0])
            self._globals.add((home, name))
            self.imported.add(home)
        for position, role in enumerate(roles):
            for cls in role.job_class.__mro__:
                self._hooks[_place_of(cls)] |= role.hooks
            for title, value in role.parts.items():
                self._take(title, position, value)
        before = None
        while before != (before := self._size()):
            for position, role in enumerate(roles):
                for name, value in role.parameters.items():
                    if self._is_asked_for(name, role.hooks):
                        self._take_parameter(name, position, value)
            self._follow_objects()
            self._follow_source()

    def _size(self) -> object:
        counts = len(self._taken), len(self._statements), len(self.imported), len(self._globals)
        return *counts, sum(map(len, self._hooks.values())), self._self_is_loose

    def digests(self) -> dict[str, str]:
        facts = defaultdict[str, list[object]](list)
        for title, digests in self._digests.items():
            facts[title].append(sorted(digests))
        docstrings = sorted(self._docstrings)
        for name in sorted(self.imported):
            if source := self._modules.source(name):
                used = [one.digest for one in self._in_order(name) if one in self._statements]
                if used:
                    facts[self._modules.title(name)].append(used)
                if Finds.DOCSTRINGS in self.mentions.finds:
                    docstrings += docstrings_in(source.tree)
            elif "." not in name and is_package(name):
                facts[name].append(self._modules.package_stamp(name))
        if Finds.DOCSTRINGS in self.mentions.finds:
            facts["a docstring"].append(docstrings)
        return {title: digest(one) for title, one in facts.items()}

    @property
    def folders(self) -> set[str]:
        """Those that its modules are in."""
        sources = filter(None, map(self._modules.source, self.imported))
        return {os.path.dirname(os.path.abspath(source.filename)) for source in sources}

    def _take_parameter(self, name: str, position: int, value: Any) -> None:
        self._take(f"the parameter {name}", (position, name), value)

    def _take(self, title: str, place: object, value: object, is_definition: bool = False) -> None:
        """`place` tells it from others that have this title."""
        if (key := (title, place, id(value), is_definition)) in self._taken:
            return
        self._taken.add(key)
        found = self._examiner.examine(value, is_definition)
        self._digests[title].add(digest(place, found.digest))
        # A worker makes such an object afresh, under the eyes of its witness. Inline, nobody does.
        if found.is_unfinished or (found.is_opaque and self._is_inline):
            self._digests[f"{title} (which cannot be compared)"].add(secrets.token_hex())
        self.mentions.add(found.mentions)
        self.homes |= found.homes
        self.imported |= found.homes
        self.caches += found.caches
        self.holds_changeable |= found.is_changeable
        self._held_modules |= found.held_modules
        self._globals |= found.globals
        self._docstrings.add(digest(place, found.docstrings))
        self._definitions.update((id(one), one) for one in found.definitions)

    def _is_asked_for(self, member: str, hooks: set[str] | frozenset[str]) -> bool:
        """Of a job or its class."""
        mentions = self.mentions
        if member in hooks or member.startswith("__") or member in mentions.attributes:
            return True
        if member in _NEVER_READ:
            return False
        is_the_engines = member in HOOKS or member in SETTINGS
        is_exposed = self._self_is_loose and not is_the_engines
        return is_exposed or member in mentions.words or Finds.ATTRIBUTES in mentions.finds

    def _follow_objects(self) -> None:
        for one in list(self._definitions.values()):
            self.mentions.names.add(one.__qualname__.partition(".")[0])
            kind = "class" if isinstance(one, type) else "function"
            title = self._modules.title(one.__module__) or f"the {kind} {one.__name__}"
            is_job = any(one is job for job in self._examiner.jobs)
            place = self._examiner.jobs.index(one) if is_job else self._called(*_place_of(one))
            self._take(title, place, one, is_definition=True)
            for name, member in self._members_of_job(one).items() if is_job else ():
                if self._is_asked_for(name, self._hooks[_place_of(one)]):
                    self._self_is_loose |= lets_go(name, member)
                    self._take(title, (place, name), member)
        for home in list(self.imported):
            if module := self._modules.loaded(home):
                self._globals.update((home, name) for name in self._asked_of(home, module))
        if self._is_inline:
            self._globals.update(self._patches())
        for home, name in list(self._globals):
            if name in (space := getattr(sys.modules.get(home), "__dict__", {})):
                is_code = isinstance(space[name], type | FunctionType | ModuleType)
                title = (is_code and self._modules.title(home)) or f"the global {name}"
                self._take(title, self._called(home, name), space[name])

    def _called(self, home: str, name: str) -> tuple[str, str]:
        return "" if home == self._examiner.unnamed else home, name

    def _members_of_job(self, cls: type) -> dict[str, Any]:
        """A dataclass lists its fields in several places, which would make them all count."""
        members = self._members_of(cls)
        is_exposed = self._self_is_loose or Finds.ATTRIBUTES in self.mentions.finds
        if "__dataclass_fields__" in members and not is_exposed:
            return {name: one for name, one in members.items() if name not in _LISTING_FIELDS}
        return members

    def _patches(self) -> Iterator[tuple[str, str]]:
        """What the program may have put into the libraries that it uses, such as a mock."""
        for home in filter(is_library, self._held_modules):
            space = vars(sys.modules[home])
            for name in space.keys() & self.mentions.attributes:
                if space[name] is sys.path:  # What it leads to counts, and not all that is in it.
                    continue
                found = self._examiner.examine(space[name])
                if not found.is_opaque or "unittest.mock" in found.homes:
                    yield home, name

    def _asked_of(self, home: str, module: ModuleType) -> Iterator[str]:
        """The globals that code other than the module's own functions may get from it."""
        finds, is_held = self.mentions.finds, self._is_held(home, module)
        for name, value in self._visible_in(home, module).items():
            if (is_held or home != "__main__") and name in self.mentions.attributes:
                yield name
            elif name.startswith(("__", "@")) or (home, name) in self._modules.drivers:
                continue
            elif (
                Finds.GLOBALS in finds
                or (is_held and (Finds.ATTRIBUTES in finds or name in self.mentions.words))
                or (Finds.DEFINITIONS in finds and isinstance(value, type | FunctionType))
            ):
                yield name

    def _is_held(self, home: str, module: ModuleType | None) -> bool:
        """Whether the module itself may be a value in the steps' code."""
        if Finds.MODULES in self.mentions.finds:
            return True
        is_within = home != "__main__" and not self._held_modules.isdisjoint(with_parents(home))
        return is_within or home in self._held_modules or (not module and self.mentions.has(home))

    def _visible_in(self, home: str, module: ModuleType) -> Mapping[str, Any]:
        """Workers never see the variables that only the driver has."""
        space, script = dict(vars(module)), self._modules.script
        if home != "__main__" or self._is_inline:
            return space
        if not script:
            return {name: value for name, value in space.items() if callable(value)}
        unsent = script.missing_names - globals_read_in(script.source)
        return {name: value for name, value in space.items() if name not in unsent}

    def _follow_source(self) -> None:
        tops = {name.partition(".")[0] for name in self.imported}
        uses_packages = any(is_package(top) and not self._modules.source(top) for top in tops)
        if uses_packages and self._modules.packages_may_import_them():
            self.mentions.finds |= Finds.MODULES | Finds.ATTRIBUTES  # as import_module does
        if self.mentions.finds & (Finds.MODULES | Finds.DEFINITIONS):
            self.imported |= self._modules.within_reach(self.imported)
        self.imported.update([one for name in self.imported for one in with_parents(name)])
        for home in self._homes_to_read():
            source = self._modules.source(home)
            for statement in statements_in(source.tree) if source else ():
                if statement in self._statements or not self._matters(home, statement):
                    continue
                place = home, statement.binds[0] if statement.binds else ""
                if not statement.header or place not in self._job_places:
                    self._use(home, statement)
                    continue
                self._use(home, statement.header)
                for member in statement.members:
                    hooks = self._hooks[place]
                    is_asked_for = any(self._is_asked_for(name, hooks) for name in member.binds)
                    if is_asked_for or member.has_effects:
                        self._use(home, member)
                        if not member.is_definition:  # as in `combine = reduce`
                            hooks |= member.mentions.names

    def _homes_to_read(self) -> list[str]:
        return list(self.imported)

    def _matters(self, home: str, statement: Statement) -> bool:
        finds = self.mentions.finds
        is_named = any(self.mentions.has(name) or name.startswith("__") for name in statement.binds)
        if is_named or self._modules.has_effects(home, statement):
            return True
        return not any((home, name) in self._modules.drivers for name in statement.binds) and (
            Finds.GLOBALS in finds
            or (Finds.DEFINITIONS in finds and (statement.is_definition or statement.is_import))
            or (Finds.ATTRIBUTES in finds and self._is_held(home, self._modules.loaded(home)))
        )

    def _use(self, home: str, statement: Statement) -> None:
        if statement not in self._statements:
            self._statements.add(statement)
            self.mentions.add(statement.mentions)
            self.imported.update(self._modules.imports(home, statement))

    def _in_order(self, home: str) -> Iterator[Statement]:
        source = self._modules.source(home)
        for statement in statements_in(source.tree) if source else ():
            yield from filter(None, (statement, statement.header, *statement.members))


def _place_of(definition: Any) -> tuple[str, str]:
    return definition.__module__, definition.__qualname__


def lets_go(name: str, member: object) -> bool:
    """Whether this member of a job's class may hand the job to other code."""
    function = getattr(member, "fget", None) or getattr(member, "func", member)
    if isinstance(member, classmethod):
        function = member.__func__
    if not isinstance(function, FunctionType):
        is_plain = isinstance(member, staticmethod | type) or not hasattr(member, "__get__")
        return not is_plain and callable(member)
    code = function.__code__
    is_generated = code.co_qualname.startswith("__create_fn__") or name in (
        "__repr__",
        "__replace__",
    )
    return not is_generated and lets_go_of_self(code)
