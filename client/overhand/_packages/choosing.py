"""From what a job wants to the archives that one kind of worker needs, or to a refusal."""

import json
from collections.abc import Callable, Iterator, Sequence

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from overhand._submit.bundling.imports import Imports
from overhand._submit.requirements import UV_SOURCE, is_wheel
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
        choices = self._resolve_with_editables(named)
        versions = {choice.name: choice.version for choice in choices}
        if versions.get("numpy", "").startswith("1.") and (uses_tables or "pyarrow" in versions):
            choices = self._resolve_with_editables([*named, _PYARROW_FOR_NUMPY_1])
        for choice in choices:
            self._take(choice)
        self._say_differences(choices, {need.name for need in named})
        self._say_unfetched(named)
        self._take_own_code(choices, named)
        self._parcels.has_pins = bool(named)
        return self._parcels

    def _named(self, requirements: Sequence[str]) -> Iterator[Need]:
        """A module of the user's own is meant, whatever an index has of that name."""
        for requirement in map(Requirement, requirements):
            if not applies(requirement, self._workers):
                continue
            spelling = requirement.name.replace("-", "_")
            own = next(filter(self._wants.is_own_module, (spelling, spelling.lower())), None)
            if not own or requirement.url or normal(own) in self._client.by_name:
                yield from needs_in(requirement)
            elif own not in self._imports.possible:
                self._wants.add(own, is_certain=True)

    def _resolve_with_editables(self, named: list[Need]) -> list[Choice]:
        """An editable package that turns out to be needed has imports of its own."""
        names = [need.name for need in named]
        while True:
            wanted, choices = dict(self._wants.installed), self._resolve(named)
            needed = self._client.with_dependencies([*self._wants.certain, *names])
            for package in (choice.to_send for choice in choices):
                if package and package.project:
                    self._wants.add_editable(package, is_certain=package in needed)
            if wanted == self._wants.installed:
                return choices

    def _resolve(self, named: list[Need]) -> list[Choice]:
        """What the job may do without is left out if it cannot be had."""
        wanted = self._wants.installed
        try:
            return self._resolver.resolve(wanted, named)
        except Unresolved:
            kept = self._wants.certain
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
            if ours and (objection := self._resolver.why_not_ours(ours)):
                self._passed_over(name, objection)
        elif not package.project:
            self._parcels.libraries.append(Archive(name, package.files))

    def _say_differences(self, choices: list[Choice], named: set[str]) -> None:
        """Also in what the workers' own packages depend on."""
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
            self._parcels.warnings.append(f"The workers ran {', '.join(differences)}.{advice}")

    def _say_unfetched(self, named: list[Need]) -> None:
        """Installing from a repository or a folder would run its setup.py."""
        for need in named:
            ours = self._client.by_name.get(need.name)
            is_skipped = need.url and need.url != UV_SOURCE and not is_wheel(need.url)
            if is_skipped and not (ours and ours.origin is Origin.OWN):
                self._parcels.warnings.append(
                    f"The address given for {need.name} is not a wheel's, so the job ran with the "
                    f"{need.name} that was installed. Install it here from that address to send it."
                )

    def _take_own_code(self, choices: list[Choice], named: list[Need]) -> None:
        """A wheel that the user has built of it goes in its place."""
        built = {need.name for need in named if need.url and is_wheel(need.url)}
        wheels = [one.to_send for one in choices if one.to_send and one.name in built]
        in_wheels = {module for wheel in wheels for module in wheel.modules}
        for unlisted in self._wants.unlisted.values():
            if unlisted.module not in in_wheels:
                self._take_unlisted(unlisted)
        self._parcels.own = [one for one in self._wants.programs if one.title not in in_wheels]
        for module in sorted(in_wheels & self._imports.own_modules.keys()):
            self._parcels.warnings.append(
                f"The Python modules of {module} that this program imports went with it, and the "
                "workers ran those in place of the wheel's."
            )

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
        advice = "If it needs that, name it in `requirements`."
        self._parcels.warnings.append(f"{line}: {reason.partition('. ')[0]}. {advice}")

    def _pins_for_system_packages(self, name: str) -> list[str]:
        """Of all that cannot be sent, so that one change is enough."""
        needed = self._client.with_dependencies([name, *self._wants.certain])
        fitting = Fitting(self._workers)
        lacking = (one for one in needed if one.name not in self._workers.packages)
        unfit = [one for one in lacking if one.origin is Origin.SYSTEM and fitting.objection(one)]
        return sorted(
            {f"{one.name}=={one.version}" for one in (self._client.by_name[name], *unfit)}
        )

    def _refusal(self, name: str, reason: str, origin: Origin) -> UsageError:
        """`origin` counts if the client has no such package."""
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
