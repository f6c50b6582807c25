"""One version of each package, such that all their requirements hold on the workers.

resolvelib does the search. This says which versions there are, and in which order to try them.
"""

import copy
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import resolvelib
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from overhand._submit.requirements import allows, is_wheel
from overhand_core.packages.environment import Environment, home, normal

from .fitting import Fitting
from .index import Index, NotFetched, is_same_project
from .installed import Catalogue, Installed, Origin, applies_here
from .own import TooLarge

_MOST_VERSIONS_FETCHED = 12  # of one package, in search of one that suits the others
_MOST_ROUNDS = 10_000


@dataclass(frozen=True)
class Need:
    name: str
    specifier: SpecifierSet
    extra: str = ""  # Each extra is resolved as if it were a package, which needs the real one.
    url: str | None = None

    def __str__(self) -> str:
        return f"{self.name}{self.specifier}"


def needs_in(requirement: Requirement) -> Iterator[Need]:
    for extra in ("", *sorted(map(normal, requirement.extras))):
        name, specifier = normal(requirement.name), requirement.specifier
        yield Need(name, specifier, extra, requirement.url)


def applies(requirement: Requirement, workers: Environment, extra: str = "") -> bool:
    return not requirement.marker or requirement.marker.evaluate(workers.markers | {"extra": extra})


@dataclass(frozen=True)
class Choice:
    name: str
    version: str
    to_send: Installed | None  # None if the workers have it
    extra: str = ""


class Unresolved(Exception):
    def __init__(self, name: str, reason: str) -> None:
        self.name, self.reason = name, reason


class Resolver(resolvelib.AbstractProvider[Need, Choice, tuple[str, str]]):
    def __init__(self, workers: Environment, client: Catalogue, shared: Sequence[Need]) -> None:
        """`shared` limit the versions of the libraries that the job and the engine use together."""
        self._workers, self._client = workers, client.by_name
        self._shared = {need.name: need for need in shared}
        self._fitting, self._is_beside = Fitting(workers), workers.home == home()
        ours = client.by_name.get("overhand")
        self._index = Index(workers, bool(ours and ours.text_of("INSTALLER").startswith("uv")))
        self._fetch = functools.cache(self._try_to_fetch)
        self._objection = functools.cache(self._objection_to)
        self._fetched: dict[str, list[Installed]] = {}
        self._reasons: dict[str, str] = {}  # why a version of each could not be had
        self._taken_by_strangers: set[str] = set()  # names that mean something else in the index
        self._imported: set[str] = set()
        self._named: set[str] = set()

    def resolve(self, imported: Iterable[str], named: Sequence[Need]) -> list[Choice]:
        """What is only `imported` keeps the version that the workers or the client have."""
        self._named = {need.name for need in named}
        self._imported = set(imported)
        needs = [*named, *(Need(name, SpecifierSet()) for name in sorted(self._imported))]
        search = resolvelib.Resolver(self, resolvelib.BaseReporter())
        try:
            found = search.resolve(needs, _MOST_ROUNDS).mapping.values()
        except resolvelib.ResolutionImpossible as error:
            raise self._explained(list(error.causes)) from None
        return sorted((one for one in found if not one.extra), key=lambda one: one.name)

    def why_not_ours(self, package: Installed) -> str:
        """For one of the user's own, whose version says nothing about its code."""
        is_own = package.origin is Origin.OWN and not self._is_shared_with_workers(package)
        return self._objection(package) if is_own else ""

    def _is_shared_with_workers(self, package: Installed) -> bool:
        """Whether they run from the very files that the client does."""
        return self._is_beside and package.site in self._workers.paths

    def identify(self, requirement_or_candidate: Need | Choice) -> tuple[str, str]:
        return requirement_or_candidate.name, requirement_or_candidate.extra

    def get_preference(self, identifier: tuple[str, str], *_: Any, **__: Any) -> Any:
        name, _extra = identifier
        return name not in self._named, name not in self._imported, identifier

    def is_satisfied_by(self, requirement: Need, candidate: Choice) -> bool:
        return allows(requirement.specifier, candidate.version)

    def find_matches(
        self,
        identifier: tuple[str, str],
        requirements: Mapping[tuple[str, str], Iterator[Need]],
        incompatibilities: Mapping[tuple[str, str], Iterator[Choice]],
    ) -> Callable[[], Iterator[Choice]]:
        name, extra = identifier
        needs = [*requirements[identifier], *(requirements.get((name, ""), ()) if extra else ())]
        needs += filter(None, [self._shared.get(name)])
        refused = list(incompatibilities[identifier])

        def matches() -> Iterator[Choice]:
            for choice in (replace(one, extra=extra) for one in self._versions(name, needs)):
                suits = all(self.is_satisfied_by(need, choice) for need in needs)
                if suits and choice not in refused:
                    yield choice

        return matches

    def _versions(self, name: str, needs: list[Need]) -> Iterator[Choice]:
        """The best first. None is fetched until those before it have been turned down."""
        ours, url = self._client.get(name), next((one.url for one in needs if one.url), None)
        if url and is_wheel(url):
            yield from _to_send(self._fetch(name, name, url))
            return
        wanted = functools.reduce(SpecifierSet.__and__, (need.specifier for need in needs))
        there = self._on_workers(name)
        if ours and self._are_workers_as_good(ours, there):
            yield from there
        if ours and allows(wanted, ours.version):
            yield from self._as_on_the_client(ours)
        yield from there
        if url:
            self._reasons.setdefault(name, "it is not a wheel, and is not installed here")
        elif self._may_look_up(name):
            yield from self._from_the_index(name, wanted)

    def _on_workers(self, name: str) -> list[Choice]:
        ours = self._client.get(name)
        is_shared = ours and self._is_shared_with_workers(ours)
        version = ours.version if ours and is_shared else self._workers.packages.get(name)
        return [Choice(name, version, None)] if version else []

    def _are_workers_as_good(self, ours: Installed, there: list[Choice]) -> bool:
        if self._is_shared_with_workers(ours):
            return True
        if ours.origin is Origin.OWN:  # Its version need not change when its code does.
            return False
        is_used_directly = ours.name in self._imported | self._named
        return is_used_directly or any(choice.version == ours.version for choice in there)

    def _as_on_the_client(self, ours: Installed) -> Iterator[Choice]:
        if not (objection := self._objection(ours)):
            yield from _to_send(ours)
            return
        self._reasons.setdefault(ours.name, objection)  # A fetch that failed has added to it.
        if ours.origin is not Origin.INDEX:
            return
        if fetched := self._fetch(ours.name, f"{ours.name}=={ours.version}"):
            if is_same_project(ours, fetched):
                yield from _to_send(fetched)
            else:
                self._reasons[ours.name] = f"{objection}; the index has other code of that name"
                self._taken_by_strangers.add(ours.name)

    def _objection_to(self, package: Installed) -> str:
        try:
            return self._fitting.objection(package)
        except TooLarge as error:
            return str(error)

    def _may_look_up(self, name: str) -> bool:
        if not (ours := self._client.get(name)):
            return True
        if ours.origin is Origin.OWN or name in self._taken_by_strangers:
            return False
        if name in self._named:
            return True
        # Only a pin is a reason for another version than the client's.
        return bool(self._named) and name not in self._imported and ours.origin is Origin.INDEX

    def _from_the_index(self, name: str, wanted: SpecifierSet) -> Iterator[Choice]:
        known = list(self._fetched.get(name, ()))
        for package in known:
            yield from _to_send(package)
        tried = [one for one in known if allows(wanted, one.version)]
        is_exact = any(one.operator in ("==", "===") and "*" not in one.version for one in wanted)
        while len(tried) < (1 if is_exact else _MOST_VERSIONS_FETCHED):
            others = wanted & ",".join(f"!={one.version}" for one in tried)
            if not (next_best := self._fetch(name, f"{name}{others}")):
                return
            tried.append(next_best)
            yield from _to_send(next_best)

    def _try_to_fetch(self, name: str, request: str, url: str | None = None) -> Installed | None:
        try:
            package = self._index.fetch(request, url)
        except NotFetched as error:
            before = f"{self._reasons[name]}, and " if name in self._reasons else ""
            if name not in self._fetched and "no wheel" not in before:
                self._reasons[name] = f"{before}no wheel for the workers was found. {error}"
            return None
        self._fetched.setdefault(name, []).append(package)
        return package

    def get_dependencies(self, candidate: Choice) -> Iterator[Need]:
        name, ours = candidate.name, self._client.get(candidate.name)
        if candidate.extra:
            yield Need(name, SpecifierSet(f"==={candidate.version}"))
        as_here = ours if ours and ours.version == candidate.version else None
        if not (package := candidate.to_send or as_here):
            return
        if not (candidate.to_send or candidate.extra or self._named):
            return  # What the workers have works as it is, unless a pin changes that.
        for requirement in package.requires:
            is_ours = normal(requirement.name) == "overhand"
            if is_ours or not applies(requirement, self._workers, candidate.extra):
                continue
            if as_here and applies(requirement, self._workers):
                yield from self._needs_of(as_here, requirement)
            else:
                yield from needs_in(requirement)

    def _needs_of(self, package: Installed, requirement: Requirement) -> Iterator[Need]:
        """Of a package that works on the client, where the others need not be as it declares."""
        if ours := self._client.get(normal(requirement.name)):
            requirement = copy.copy(requirement)
            requirement.url = None
            if not allows(requirement.specifier, ours.version):
                requirement.specifier = SpecifierSet(f"==={ours.version}")
            return needs_in(requirement)
        # What the user's own package names may be another of their own.
        may_be_looked_up = package.origin is Origin.INDEX
        is_only_for_workers = not applies_here(requirement)
        return needs_in(requirement) if is_only_for_workers and may_be_looked_up else iter(())

    def _explained(self, causes: Sequence[Any]) -> Unresolved:
        name = causes[0].requirement.name
        wishes = [
            f"{f'{parent.name} {parent.version}' if parent else 'the job'} needs {need}"
            for need, parent in causes
            if need.name == name and (parent or need.specifier)
        ]
        if shared := self._shared.get(name):
            wishes.append(f"Overhand, which uses it together with the job, needs {shared}")
        parts = [" and ".join(dict.fromkeys(wishes)), self._reasons.get(name, "")]
        return Unresolved(name, "; ".join(filter(None, parts)) or "it is not to be had")


def _to_send(package: Installed | None) -> Iterator[Choice]:
    if package:
        yield Choice(package.name, package.version, package)
