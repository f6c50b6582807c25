"""From what a job wants to the archives that one kind of worker needs, or to a refusal."""

import json
from collections.abc import Callable, Iterator, Sequence

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from overhand._submit.bundling.imports import Imports
from overhand_core.code.bundle import PYTHON
from overhand_core.errors import UsageError
from overhand_core.packages.environment import Environment, normal

from .fitting import Fitting
from .installed import Catalogue, Origin
from .own import TooLarge, files_of_module
from .parcels import Archive, Parcels
from .resolving import Choice, Need, Resolver, Unresolved, applies, needs_in
from .wants import Unlisted, Wants

# The engine hands these libraries' objects to the job, or loads them part by part as it goes. Of
# any other, each can have its own version: see `overhand_core.packages.sites`.
_SHARED = {"pyarrow", "backports-zstd"}
_SHARED_FOR_REMOTE_FILES = {"fsspec", "s3fs"}
# Later ones refuse to be imported beside NumPy 1, and their metadata does not say so.
_PYARROW_FOR_NUMPY_1 = Need("pyarrow", SpecifierSet("<26"))


class Chooser:
    def __init__(
        self,
        imports: Imports,
        workers: Environment,
        uses_remote_files: bool,
        how_to_get_python: Callable[[str], str],
    ) -> None:
        self._imports, self._workers, self._how_to_get_python = imports, workers, how_to_get_python
        self._client, self._parcels = Catalogue(), Parcels([], workers.system)
        self._wants = Wants(imports, self._client, workers)
        shared = _SHARED | _SHARED_FOR_REMOTE_FILES if uses_remote_files else _SHARED
        self._resolver = Resolver(workers, self._client, list(self._engines_needs(shared)))

    def _engines_needs(self, names: set[str]) -> Iterator[Need]:
        ours = self._client.by_name.get("overhand")
        for requirement in ours.requires if ours else ():
            if normal(requirement.name) in names:
                yield Need(normal(requirement.name), requirement.specifier)

    def parcels(self, requirements: Sequence[str], uses_tables: bool) -> Parcels:
        named = list(self._named(requirements))
        choices = self._resolve(named)
        versions = {choice.name: choice.version for choice in choices}
        if versions.get("numpy", "").startswith("1.") and (uses_tables or "pyarrow" in versions):
            choices = self._resolve([*named, _PYARROW_FOR_NUMPY_1])
        for choice in choices:
            self._take(choice)
        self._say_differences(choices, {need.name for need in named})
        for unlisted in self._wants.unlisted.values():
            self._take_unlisted(unlisted)
        self._parcels.own, self._parcels.has_pins = self._wants.programs, bool(named)
        return self._parcels

    def _named(self, requirements: Sequence[str]) -> Iterator[Need]:
        """A module of the program's own is there already, whatever an index has of that name."""
        modules = (*self._imports.sources, *(one.title for one in self._wants.unlisted.values()))
        own = {normal(module.partition(".")[0]) for module in modules} - self._client.by_name.keys()
        for requirement in map(Requirement, requirements):
            if normal(requirement.name) not in own and applies(requirement, self._workers):
                yield from needs_in(requirement)

    def _resolve(self, named: list[Need]) -> list[Choice]:
        """What the job may do without is left out if it cannot be had."""
        wanted = self._wants.installed
        try:
            return self._resolver.resolve(wanted, named)
        except Unresolved:
            kept = [name for name, is_certain in wanted.items() if is_certain]
        try:
            choices = self._resolver.resolve(kept, named)
        except Unresolved as error:
            raise self._refusal(error.name, error.reason, Origin.INDEX) from None
        for name in (name for name, is_certain in wanted.items() if not is_certain):
            try:
                choices = self._resolver.resolve([*kept, name], named)
                kept.append(name)
            except Unresolved as error:
                is_its_own = error.name == name
                self._left_out(name, error.reason if is_its_own else f"it needs {error.name}")
        return choices

    def _take(self, choice: Choice) -> None:
        name, package, ours = choice.name, choice.to_send, self._client.by_name.get(choice.name)
        if not package:
            self._parcels.relies_on[name] = choice.version
        elif package.project:
            self._wants.add_editable(package)
        else:
            self._parcels.libraries.append(Archive(name, package.files))
        if ours and not package and (objection := self._resolver.why_not_ours(ours)):
            self._passed_over(name, objection)

    def _say_differences(self, choices: list[Choice], named: set[str]) -> None:
        differences, pins = [], []
        for choice in choices:
            if (ours := self._client.by_name.get(choice.name)) and ours.version != choice.version:
                differences.append(f"{ours.name} {choice.version} (you have {ours.version})")
                if not (choice.to_send or ours.name in named) and ours.origin is Origin.INDEX:
                    pins.append(f"{ours.name}=={ours.version}")
        if differences:
            advice = f" To send yours, set requirements={json.dumps(pins)}." if pins else ""
            self._parcels.warnings.append(f"The workers ran {', '.join(differences)}.{advice}")

    def _take_unlisted(self, unlisted: Unlisted) -> None:
        try:
            files = files_of_module(unlisted.site, unlisted.path)
            objection = Fitting(self._workers).objection_to_files(files)
        except TooLarge as error:
            objection = str(error)
        if not objection:
            files |= unlisted.editable.files if unlisted.editable else {}
            self._parcels.libraries.append(Archive(unlisted.title, files))
        elif normal(unlisted.title) in self._workers.packages:
            self._passed_over(unlisted.title, objection)
        elif unlisted.is_certain:
            raise self._refusal(unlisted.title, objection, Origin.OWN)
        else:
            self._left_out(unlisted.title, objection)

    def _passed_over(self, name: str, reason: str) -> None:
        line = f"The workers ran their own {name}, since this program's cannot be sent: {reason}."
        self._parcels.warnings.append(line)

    def _left_out(self, name: str, reason: str) -> None:
        line = f"The job may import {name}, which the workers lack and cannot be sent"
        self._parcels.warnings.append(f"{line}: {reason.partition('. ')[0]}.")

    def _refusal(self, name: str, reason: str, origin: Origin) -> UsageError:
        """`origin` counts if the client has no such package."""
        ours = self._client.by_name.get(name)
        origin = ours.origin if ours else origin
        fixes = []
        if (ours or origin is Origin.OWN) and self._workers.python != PYTHON:
            fixes.append(f"Give the workers your Python: {self._how_to_get_python(PYTHON)}")
        if ours and origin is Origin.SYSTEM:
            fixes.append(f'Take it from your index: set requirements=["{name}=={ours.version}"].')
        elif origin is Origin.OWN:
            reason += ". It did not come from an index, so it is not looked up in one"
            fixes.append("Build a wheel for the workers, and put its path in `requirements`.")
        else:
            fixes.append("In `requirements`, name versions that agree and have wheels.")
        fixes.append("Install it on the workers: on Compose, list it in worker-requirements.txt.")
        listed = "".join(f"\n- {fix}" for fix in fixes)
        problem = f"{name} cannot be sent to the workers: {reason.rstrip('.')}."
        return UsageError(f"{problem}\nAny of these will do:{listed}")
