"""From the modules that a job imports to the packages that have them."""

import contextlib
import os
import sys
from dataclasses import dataclass

from overhand._submit.bundling.imports import Imports
from overhand._submit.bundling.sources import locate, modules_behind
from overhand_core.packages.environment import Environment, home, normal

from .installed import Catalogue, Installed
from .own import TooLarge, files_in, place_of
from .parcels import Archive
from .resolving import applies


@dataclass
class Unlisted:
    """Code that is not in the bundle, and that no installer has a list of.

    It has compiled modules that were built in place, or was copied into a site by hand.
    """

    site: str
    path: str  # from there
    editable: Installed | None
    is_certain: bool = False

    @property
    def title(self) -> str:
        return self.editable.name if self.editable else self.path.replace("/", ".")


class Wants:
    def __init__(self, imports: Imports, client: Catalogue, workers: Environment) -> None:
        self._imports, self._client, self._workers = imports, client, workers
        self._is_beside = workers.home == home()
        self.installed: dict[str, bool] = {}  # by name, whether the job cannot do without it
        self.unlisted: dict[tuple[str, str], Unlisted] = {}
        self.programs: list[Archive] = []  # the rest of the packages that the bundle has parts of
        self.editables: dict[str, Installed] = {}
        for module, file in sorted(imports.files.items()):
            if module in imports.possible:
                self._add(module, file, module in imports.certain)
        for module, source in imports.own_modules.items():
            if module in imports.possible and not self._is_beside:
                self._add_program(module, source.filename, source.is_package)

    def add_editable(self, package: Installed) -> None:
        """One that is asked for by name, or that a library depends on."""
        for top in () if package.name in self.editables else package.top_names:
            if file := locate(top)[0]:
                self._add_unlisted(top, file, is_certain=True)

    def _add(self, module: str, file: str, is_certain: bool) -> None:
        if package := self._client.owner_of(file):
            self._add_installed(package.name, is_certain)
        elif os.path.isfile(file):
            self._add_unlisted(module, file, is_certain)

    def _add_installed(self, name: str, is_certain: bool) -> None:
        if name != "overhand":
            self.installed[name] = self.installed.get(name, False) or is_certain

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

    def _note_editable(self, package: Installed) -> None:
        self.editables[package.name] = package
        for requirement in package.requires:
            name = normal(requirement.name)
            if name in self._client.by_name and applies(requirement, self._workers):
                self._add_installed(name, is_certain=False)

    def _add_unlisted(self, module: str, file: str, is_certain: bool) -> None:
        site, path = place_of(module, file)
        package, editable = path.replace("/", "."), self._client.editable_of(module, file)
        is_findable = editable or package in self._imports.sources or site in self._workers.paths
        if self._is_beside and is_findable:
            return
        if (site, path) not in self.unlisted:
            self.unlisted[site, path] = Unlisted(site, path, editable)
            self._add_libraries_behind(package)
            if editable:
                self._note_editable(editable)
        self.unlisted[site, path].is_certain |= is_certain

    def _add_libraries_behind(self, package: str) -> None:
        """Compiled code has no import statements to read."""
        loaded = list(sys.modules.items())
        modules = (module for name, module in loaded if f"{name}.".startswith(f"{package}."))
        for name in {name for module in modules for name in modules_behind(module)}:
            is_standard = name.partition(".")[0] in sys.stdlib_module_names
            file = None if is_standard or name not in sys.modules else locate(name)[0]
            if owner := file and self._client.owner_of(file):
                self._add_installed(owner.name, is_certain=False)
