"""Where the modules that a program names come from: the user's own source, or a package."""

import ast
import functools
import importlib.metadata
import importlib.util
import os
import re
import sys
import traceback
from pathlib import Path
from types import ModuleType

from overhand._submit.bundling.script import running_script
from overhand._submit.bundling.sources import SourceFile, as_imported, find_local, is_local_module
from overhand_core.code.origins import is_local
from overhand_core.packages.environment import metadata_in, normal
from overhand_core.reuse.seen import stamp_of_files

from .statements import Statement, statements_in
from .syntax import digest
from .values import is_package, resolved

_WITHOUT_REGISTRIES = ("builtins", "abc", "enum", "typing", "overhand")


class Modules:
    """The script is known here as __main__."""

    def __init__(self) -> None:
        self.script = running_script()
        # The functions that are submitting the job, which no task finds but by their own names.
        frames = (frame for frame, _ in traceback.walk_stack(None))
        self.drivers = {(one.f_globals.get("__name__"), one.f_code.co_qualname) for one in frames}
        self.source = functools.cache(self._source)
        self._is_local = functools.cache(is_local_module)
        self.package_stamp = functools.cache(_package_stamp)
        self.packages_may_import_them = functools.cache(_packages_may_import_the_users)

    def _source(self, name: str) -> SourceFile | None:
        module = sys.modules.get(name)
        if module is sys.modules["__main__"]:
            return self.script.source if self.script else None
        try:
            found = find_local(name)
        except (ImportError, ValueError):
            return None
        return (as_imported(module, found) or found) if found and module else found

    def loaded(self, name: str) -> ModuleType | None:
        """Only if it is the user's own."""
        return sys.modules.get(name) if name == "__main__" or self.source(name) else None

    def title(self, name: str) -> str:
        """What the user calls its file, if it has one."""
        if not (source := self.source(name)):
            return ""
        depth = name.count(".") + source.is_package + 1
        return "/".join(Path(source.filename).parts[-depth:])

    def within_reach(self, known: set[str]) -> set[str]:
        """All that a task could import without a witness seeing a file read."""
        loaded = filter(self._is_local, list(sys.modules))
        found = {name for name in loaded if sys.modules[name] is not sys.modules["__main__"]}
        for name in known:
            if source := self.source(name):
                own = self.script.name if self.script and name == "__main__" else name
                found.update(filter(self.source, source.imports(own)))
        return found

    def imports(self, name: str, statement: Statement) -> list[str]:
        source = self.source(name)
        own = self.script.name if self.script and name == "__main__" else name
        package = own if source and source.is_package else own.rpartition(".")[0]
        return list(resolved(statement.mentions.imports, package))

    def has_effects(self, name: str, statement: Statement, met: set[str] | None = None) -> bool:
        """Of a statement in that module."""
        if isinstance(node := statement.node, ast.ClassDef) and node.bases:
            made = getattr(sys.modules.get(name), "__dict__", {}).get(node.name)
            return statement.has_effects or not _leaves_no_trace(made)
        if statement.has_effects or not statement.is_import:
            return statement.has_effects
        met = set() if met is None else met
        wanted = {one for full in self.imports(name, statement) for one in with_parents(full)}
        for imported in sorted(wanted - met):
            met.add(imported)
            if source := self.source(imported):
                inner = statements_in(source.tree)
                if any(self.has_effects(imported, one, met) for one in inner):
                    return True
            elif "." not in imported and is_package(imported):
                return True
        return False


def _leaves_no_trace(cls: object) -> bool:
    """Whether making it has told nobody, as a base class with a registry would."""
    if not isinstance(cls, type):
        return False
    told = (base for base in cls.__mro__[1:] if "__init_subclass__" in vars(base))
    return all(one.__module__ in _WITHOUT_REGISTRIES for one in (type(cls), *told))


def with_parents(module: str) -> list[str]:
    names = module.split(".")
    return [".".join(names[: count + 1]) for count in range(len(names))]


def _packages_may_import_the_users() -> bool:
    """One that the user has built may import their modules, as may one that needs an editable."""
    installed = metadata_in(sys.path)
    installed.pop("overhand", None)
    editables, needed = set[str](), set[str]()
    for name, metadata in installed.items():
        package = importlib.metadata.PathDistribution(metadata)
        address = package.read_text("direct_url.json") or ""
        if re.search(r'"editable":\s*true', address) or is_local(str(metadata)):
            editables.add(name)
        elif address and not (package.read_text("INSTALLER") or "").startswith("conda"):
            return True
        else:
            text = package.read_text("METADATA") or ""
            needed.update(map(normal, re.findall(r"(?m)^Requires-Dist: *([\w.-]+)", text)))
    return not editables.isdisjoint(needed)


def _package_stamp(name: str) -> str:
    """As the client has it. What the workers have is for their witnesses to say."""
    try:
        spec = importlib.util.find_spec(name)
    except (ImportError, ValueError):
        spec = None
    if not spec:
        return "missing"
    folders = [Path(one) for one in spec.submodule_search_locations or ()]
    files = [Path(spec.origin)] if spec.origin and spec.has_location else []
    roots = sorted({one.parent for one in folders or files})
    releases = [
        entry
        for root in roots
        for entry in sorted(os.listdir(root) if root.is_dir() else ())
        if entry.endswith(".dist-info") and name.lower() in entry.lower()
    ]
    for folder in folders:
        if is_local(str(folder)):  # It is being worked on, and has parts that are compiled.
            files += sorted(one for one in folder.rglob("*") if one.suffix in (".py", ".so"))
    return digest(releases, stamp_of_files(b"", map(os.fsencode, files)))
