"""The user's own modules and definitions, as one submission finds them."""

import contextlib
import functools
import pickle
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

from overhand_core.code.opaque_state import reduced
from overhand_core.code.pickle_tools import Meter
from overhand_core.code.snapshot import CACHED_FUNCTION
from overhand_core.traversal import reachable

from .refusals import is_the_clients_own
from .script import Script, running_script
from .source_file import SourceFile
from .sources import as_imported, find_local, modules_behind

_DEFINITIONS = (type, FunctionType, BuiltinFunctionType, ModuleType)


class UserCode:
    """A module goes by the name that it has on the workers, which for the script is its file's.

    All is looked up once, so make a new one for each submission.
    """

    def __init__(self) -> None:
        self.edited: set[str] = set()  # whose files no longer have the code that was imported
        self.source: Callable[[str], SourceFile | None] = functools.cache(self._source)
        self._definitions: dict[int, tuple[object, list[Any]]] = {}

    @functools.cached_property
    def script(self) -> Script | None:
        return running_script()

    def name_of(self, module: str) -> str:
        return self.script.name if module == "__main__" and self.script else module

    def is_script(self, name: str) -> bool:
        return name == self.name_of("__main__")

    def loaded(self, name: str) -> ModuleType | None:
        return sys.modules.get("__main__" if self.is_script(name) else name)

    def globals_of(self, name: str) -> dict[str, Any]:
        """Empty if the client has not imported it."""
        return getattr(self.loaded(name), "__dict__", {})

    def title(self, name: str) -> str:
        """What the user calls its file, if it has one."""
        if not (source := self.source(name)):
            return ""
        depth = name.count(".") + source.is_package + 1
        return "/".join(Path(source.filename).parts[-depth:])

    def _source(self, name: str) -> SourceFile | None:
        if self.is_script(name):
            return self.script.source if self.script else None
        found, module = find_local(name), self.loaded(name)
        if not found or not module:
            return found
        if not (imported := as_imported(module, found)):
            self.edited.add(name)
        return imported or found

    def with_imports(self, names: Iterable[str]) -> set[str]:
        """These modules, and all that the user's own among them may import, anywhere in them."""
        return self.following(names, self._imported_by)

    def _imported_by(self, source: SourceFile, name: str) -> Iterable[str]:
        return *source.modules_named(name), *modules_behind(self.globals_of(name))

    def following(
        self, names: Iterable[str], imports_of: Callable[[SourceFile, str], Iterable[str]]
    ) -> set[str]:
        """These modules, their packages, what `imports_of` gives for the user's own, and so on."""

        def next_modules(name: str) -> Iterable[str]:
            imported = imports_of(source, name) if (source := self.source(name)) else ()
            return map(self.name_of, (name.rpartition(".")[0], *imported))

        return reachable(map(self.name_of, names), next_modules)

    def sources_of(self, names: Iterable[str]) -> dict[str, SourceFile]:
        """Of those that are the user's own."""
        return {name: source for name in sorted(names) if (source := self.source(name))}

    def definitions_in(self, value: object) -> list[Any]:
        """The functions, classes and modules that a value holds, without what those hold."""
        if id(value) not in self._definitions:
            finder = _DefinitionFinder(Meter(), 5, buffer_callback=lambda buffer: None)
            finder.found = []
            with contextlib.suppress(Exception):  # Whoever sends the value will say what is wrong.
                finder.dump(value)
            self._definitions[id(value)] = value, finder.found
        return self._definitions[id(value)][1]


class _DefinitionFinder(pickle.Pickler):
    """Pickle goes through large tables far quicker than a walk in Python could.

    The pickle is never loaded, so `str` stands in for whatever would make each object.
    """

    found: list[Any]

    def reducer_override(self, obj: Any) -> Any:
        if obj is str:
            return NotImplemented
        if isinstance(obj, _DEFINITIONS):
            self.found.append(obj)
            return str, (getattr(obj, "__self__", None) if type(obj) is BuiltinFunctionType else 0,)
        if isinstance(obj, CACHED_FUNCTION):
            return str, (obj.__wrapped__,)
        if is_the_clients_own(obj):
            return str, ()
        if not (parts := reduced(obj)) or isinstance(parts, str):
            return str, (type(obj), getattr(obj, "__dict__", None))
        return str, (type(obj), parts[:2]), *parts[2:5]
