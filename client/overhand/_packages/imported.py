"""From the modules that a job imports to the packages that have them."""

import contextlib
import os
import pkgutil
import sys
from dataclasses import dataclass
from pathlib import Path

from overhand._submit.bundling.imports import Imports, file_of
from overhand._submit.bundling.source_file import read_source
from overhand._submit.bundling.sources import locate, modules_behind
from overhand_core.packages.environment import Environment, home

from .archives import Archive
from .installed import Catalogue, Distribution, Origin, applies
from .own import TooLarge, files_in, place_of


@dataclass
class Unlisted:
    """Code that is not in the bundle, and that no installer has a list of.

    Such code has compiled modules that were built in place, or was copied into a site by hand.
    """

    site: str
    path: str  # from the site
    editable: Distribution | None
    is_required: bool = False

    @property
    def module(self) -> str:
        return self.path.replace("/", ".")

    @property
    def title(self) -> str:
        return self.editable.name if self.editable else self.module


class ImportedPackages:
    """Sorts what a job imports into installed packages, unlisted code and the program's own.

    Every import is wanted. One that runs as its module loads is also required: the job is refused
    if that package cannot be sent, whereas any other is left out with a warning.
    """

    def __init__(self, imports: Imports, client: Catalogue, workers: Environment) -> None:
        self._imports, self._client, self._workers = imports, client, workers
        self._shares_python = workers.home == home()  # whether the workers have the client's Python
        self.wanted: set[str] = set()  # the names of installed packages
        self.required: set[str] = set()  # those of them that the job cannot do without
        self.unlisted: dict[tuple[str, str], Unlisted] = {}
        self.programs: list[Archive] = []  # the rest of the packages that the bundle has parts of
        self._editables: set[str] = set()
        self._followed: set[str] = set()
        for module in sorted(imports.files.keys() & imports.wanted):
            self.add(module, module in imports.required)
        for module, source in imports.own_modules.items():
            if module in imports.wanted and not self._shares_python:
                self._add_program(module, source.filename, source.is_package)

    def add(self, module: str, is_required: bool) -> None:
        """The user's own code may import more than it declares, so its imports are followed."""
        waiting = self._add_module(module, is_required)
        while waiting:
            if (name := waiting.pop()) not in self._followed:
                self._followed.add(name)
                waiting += self._add_module(name, is_required=False)

    def add_editable(self, package: Distribution, is_required: bool) -> None:
        """Add an editable package that is asked for by name, or that a library depends on."""
        if package.name in self._editables:
            return
        for top in package.top_names:
            file, folders = locate(top)
            shares = [
                folder
                for folder in folders
                if Path(folder).resolve().is_relative_to(package.project)
            ]
            in_namespace = (f"{top}.{found.name}" for found in pkgutil.iter_modules(shares))
            for module in [top] if file else in_namespace:
                self.add(module, is_required)

    def is_own_module(self, name: str) -> bool:
        if name in self._imports.sources:
            return True
        if not (file := file_of(name)):
            return False
        owner = self._client.owner_of(file)
        return not owner or owner.origin is Origin.OWN

    def _add_module(self, module: str, is_required: bool) -> list[str]:
        """Return the modules to follow."""
        if not (file := file_of(module)) or not os.path.isfile(file):
            return []
        if package := self._client.owner_of(file):
            self._add_installed(package.name, is_required)
            is_followed = package.is_from_a_folder and package.origin is Origin.OWN
            return _imported_by(module, file) if is_followed and not self._shares_python else []
        site, path = place_of(module, file)
        editable = self._client.editable_of(module, file)
        is_on_their_path = (editable.site if editable else site) in self._workers.paths
        is_in_the_bundle = path.replace("/", ".") in self._imports.sources
        if self._shares_python and (is_on_their_path or is_in_the_bundle):
            return []
        unlisted = self.unlisted.setdefault((site, path), Unlisted(site, path, editable))
        unlisted.is_required |= is_required
        if editable:
            self._note_editable(editable)
        return _imported_by(module, file)

    def _add_installed(self, name: str, is_required: bool) -> None:
        if name != "overhand":
            self.wanted.add(name)
            if is_required:
                self.required.add(name)

    def _add_program(self, module: str, file: str, is_package: bool) -> None:
        """The bundle has the modules that import statements name, and only a little data."""
        files: dict[str, str] = {}
        if editable := self._client.editable_of(module, file):
            self._note_editable(editable)
            files |= editable.files  # so that it can ask for its own version
        reads_files = any(source.reads_files for source in self._imports.sources.values())
        if is_package and (editable or reads_files or self._imports.has_unseen):
            # The job may have no use for the rest, and is told if it looks for it.
            with contextlib.suppress(TooLarge):
                files |= files_in(os.path.dirname(file), module.replace(".", "/"))
        if files:
            self.programs.append(Archive(module, files, is_program=True))

    def _note_editable(self, package: Distribution) -> None:
        self._editables.add(package.name)
        for need in package.requires:
            if need.name in self._client.by_name and applies(need, self._workers.markers):
                self._add_installed(need.name, is_required=False)


def _imported_by(module: str, file: str) -> list[str]:
    """Compiled code has no import statements to read, but shows what it has loaded."""
    names = [module.rpartition(".")[0]]
    if file.endswith(".py") and (source := read_source(file)):
        names += source.resolved(module, source.imports)
    if loaded := sys.modules.get(module):
        names += modules_behind(vars(loaded))
    return names
