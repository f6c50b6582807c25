"""From a job's dependencies to the archives that one kind of worker needs, or to a refusal."""

import json
from collections.abc import Callable, Iterator, Sequence

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from overhand._submit.bundling.imports import Imports
from overhand._submit.requirements import UV_SOURCE, is_wheel
from overhand_core.code.bundle import PYTHON
from overhand_core.errors import UsageError
from overhand_core.packages.environment import Environment, normal

from .archives import Archive, PackagePlan
from .compatibility import Compatibility
from .imported import ImportedPackages, Unlisted
from .installed import Catalogue, Origin, applies
from .own import TooLarge, files_of_module
from .resolving import Candidate, Dependency, Resolver, Unresolved, dependencies_in

# The engine hands these libraries' objects to the job, or loads them part by part as it goes. Of
# any other, each can have its own version: see `overhand_core.packages.sites`.
_SHARED = {"pyarrow", "backports-zstd"}
_SHARED_FOR_REMOTE_FILES = {"fsspec", "s3fs"}
# Later ones refuse to be imported beside NumPy 1, and their metadata does not say so.
_PYARROW_FOR_NUMPY_1 = Dependency("pyarrow", SpecifierSet("<26"))


class Chooser:
    def __init__(
        self,
        imports: Imports,
        workers: Environment,
        uses_remote_files: bool,
        how_to_get_python: Callable[[str], str],
    ) -> None:
        self._imports, self._workers, self._how_to_get_python = imports, workers, how_to_get_python
        self._client, self._plan = Catalogue(), PackagePlan([], workers.system)
        self._imported = ImportedPackages(imports, self._client, workers)
        self._warn = self._plan.warnings.append
        shared = _SHARED | _SHARED_FOR_REMOTE_FILES if uses_remote_files else _SHARED
        self._resolver = Resolver(workers, self._client, shared)

    def plan(self, requirements: Sequence[str], uses_tables: bool) -> PackagePlan:
        named = list(self._named(requirements))
        choices = self._resolve_with_editables(named)
        versions = {choice.name: choice.version for choice in choices}
        if versions.get("numpy", "").startswith("1.") and (uses_tables or "pyarrow" in versions):
            choices = self._resolve_with_editables([*named, _PYARROW_FOR_NUMPY_1])
        for choice in choices:
            self._take(choice)
        self._say_differences(choices, {need.name for need in named})
        self._say_unfetched(named)
        self._take_own_code(choices, named)
        self._plan.has_pins = bool(named)
        return self._plan

    def _named(self, requirements: Sequence[str]) -> Iterator[Dependency]:
        """A module of the user's own is meant, whatever an index has of that name."""
        for requirement in map(Requirement, requirements):
            if not applies(requirement, self._workers.markers):
                continue
            spelling = requirement.name.replace("-", "_")
            own = next(filter(self._imported.is_own_module, (spelling, spelling.lower())), None)
            if not own or requirement.url or normal(own) in self._client.by_name:
                yield from dependencies_in(requirement)
            elif own not in self._imports.wanted:
                self._imported.add(own, is_required=True)

    def _resolve_with_editables(self, named: list[Dependency]) -> list[Candidate]:
        """An editable package that turns out to be needed has imports of its own."""
        names = [need.name for need in named]
        while True:
            wanted, choices = set(self._imported.wanted), self._resolve(named)
            needed = self._client.with_dependencies([*self._imported.required, *names])
            for choice in choices:
                package = choice.to_send
                if package and package.project:
                    self._imported.add_editable(package, is_required=package in needed)
            if wanted == self._imported.wanted:
                return choices

    def _resolve(self, named: list[Dependency]) -> list[Candidate]:
        """A package that the job may do without is left out if it cannot be had."""
        wanted = self._imported.wanted
        try:
            return self._resolver.resolve(wanted, named)
        except Unresolved:
            kept = list(self._imported.required)
        try:
            choices = self._resolver.resolve(kept, named)
        except Unresolved as error:
            raise self._refusal(error.name, error.reason, Origin.INDEX) from None
        for name in sorted(wanted - self._imported.required):
            try:
                choices = self._resolver.resolve([*kept, name], named)
                kept.append(name)
            except Unresolved as error:
                is_its_own = error.name == name
                self._left_out(name, error.reason if is_its_own else f"it needs {error.name}")
        return choices

    def _take(self, choice: Candidate) -> None:
        name, package, ours = choice.name, choice.to_send, self._client.by_name.get(choice.name)
        if not package:
            self._plan.relies_on[name] = choice.version
            if ours and (objection := self._resolver.why_not_ours(ours)):
                self._passed_over(name, objection)
        elif not package.project:
            self._plan.libraries.append(Archive(name, package.files))

    def _say_differences(self, choices: list[Candidate], named: set[str]) -> None:
        """Warn of versions that differ from the client's, in indirect dependencies too."""
        sent = {choice.name for choice in choices if choice.to_send}
        versions = self._workers.packages | {choice.name: choice.version for choice in choices}
        differences, pins = [], []
        for ours in self._client.with_dependencies(choice.name for choice in choices):
            if (theirs := versions.get(ours.name, ours.version)) != ours.version:
                differences.append(f"{ours.name} {theirs} (you have {ours.version})")
                if ours.name not in sent | named and ours.origin is Origin.INDEX:
                    pins.append(f"{ours.name}=={ours.version}")
        if differences:
            advice = f" To send yours, set requirements={json.dumps(pins)}." if pins else ""
            self._warn(f"The workers ran {', '.join(differences)}.{advice}")

    def _say_unfetched(self, named: list[Dependency]) -> None:
        """Warn of addresses that were ignored, as installing from them would run a setup.py."""
        for need in named:
            ours = self._client.by_name.get(need.name)
            is_skipped = need.url and need.url != UV_SOURCE and not is_wheel(need.url)
            if is_skipped and not (ours and ours.origin is Origin.OWN):
                self._warn(
                    f"The address given for {need.name} is not a wheel's, so the job ran with the "
                    f"{need.name} that was installed. Install it here from that address to send it."
                )

    def _take_own_code(self, choices: list[Candidate], named: list[Dependency]) -> None:
        """Send the user's own packages. A wheel that the user has built of one goes instead."""
        built = {need.name for need in named if need.url and is_wheel(need.url)}
        wheels = [choice.to_send for choice in choices if choice.to_send and choice.name in built]
        in_wheels = {module for wheel in wheels for module in wheel.modules}
        for unlisted in self._imported.unlisted.values():
            if unlisted.module not in in_wheels:
                # An editable that `requirements` names may have been found by a late import first.
                unlisted.is_required |= any(need.name == unlisted.title for need in named)
                self._take_unlisted(unlisted)
        self._plan.own = [
            archive for archive in self._imported.programs if archive.title not in in_wheels
        ]
        for module in sorted(in_wheels & self._imports.own_modules.keys()):
            self._warn(
                f"The Python modules of {module} that this program imports went with it, and the "
                "workers ran those in place of the wheel's."
            )

    def _take_unlisted(self, unlisted: Unlisted) -> None:
        try:
            files = files_of_module(unlisted.site, unlisted.path)
            objection = Compatibility(self._workers).objection_to_files(files)
        except TooLarge as error:
            objection = str(error)
        if not objection:
            files |= unlisted.editable.files if unlisted.editable else {}
            self._plan.libraries.append(Archive(unlisted.title, files))
        elif normal(unlisted.title) in self._workers.packages:
            self._passed_over(unlisted.title, objection)
        elif unlisted.is_required:
            raise self._refusal(unlisted.title, objection, Origin.OWN)
        else:
            self._left_out(unlisted.title, objection)

    def _passed_over(self, name: str, reason: str) -> None:
        self._warn(
            f"The workers ran their own {name}, since this program's cannot be sent: {reason}."
        )

    def _left_out(self, name: str, reason: str) -> None:
        self._warn(
            f"The job may import {name}, which the workers lack and cannot be sent: "
            f"{reason.partition('. ')[0]}. If it needs that, name it in `requirements`."
        )

    def _pins_for_system_packages(self, name: str) -> list[str]:
        """Pin every system package that cannot be sent, so that one change is enough."""
        needed = self._client.with_dependencies([name, *self._imported.required])
        pinned = {self._client.by_name[name]}
        for package in needed:
            is_lacking = package.name not in self._workers.packages
            if is_lacking and package.origin is Origin.SYSTEM and self._resolver.objection(package):
                pinned.add(package)
        return sorted(f"{package.name}=={package.version}" for package in pinned)

    def _refusal(self, name: str, reason: str, origin: Origin) -> UsageError:
        """`origin` is used only if the client has no such package installed."""
        ours = self._client.by_name.get(name)
        origin = ours.origin if ours else origin
        fixes = []
        if (ours or origin is Origin.OWN) and self._workers.python != PYTHON:
            fixes.append(f"Give the workers your Python: {self._how_to_get_python(PYTHON)}")
        if ours and origin is Origin.SYSTEM:
            pins = json.dumps(self._pins_for_system_packages(name))
            fixes.append(f"Take it from your index: set requirements={pins}.")
        elif origin is Origin.OWN:
            reason += ". It did not come from an index, so it is not looked up in one"
            fixes.append("Build a wheel for the workers, and put its path in `requirements`.")
        else:
            fixes.append("In `requirements`, name versions that agree and have wheels.")
        fixes.append("Install it on the workers: on Compose, list it in worker-requirements.txt.")
        listed = "".join(f"\n- {fix}" for fix in fixes)
        problem = f"{name} cannot be sent to the workers: {reason.rstrip('.')}."
        return UsageError(f"{problem}\nAny of these will do:{listed}")
