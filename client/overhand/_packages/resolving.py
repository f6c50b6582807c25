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

from .compatibility import Compatibility
from .index import Index, NotFetched, is_same_project
from .installed import Catalogue, Distribution, Origin, applies

Identifier = tuple[str, str]  # a package's name, and one of its extras or ""

_MOST_VERSIONS_FETCHED = 12  # of one package, in search of one that suits the others
_MOST_ROUNDS = 10_000


@dataclass(frozen=True)
class Dependency:
    name: str
    specifier: SpecifierSet
    extra: str = ""  # Each extra is resolved as if it were a package, which needs the real one.
    url: str | None = None

    def __str__(self) -> str:
        return f"{self.name}{self.specifier}"


def dependencies_in(requirement: Requirement) -> Iterator[Dependency]:
    for extra in ("", *sorted(map(normal, requirement.extras))):
        yield Dependency(normal(requirement.name), requirement.specifier, extra, requirement.url)


@dataclass(frozen=True)
class Candidate:
    name: str
    version: str
    to_send: Distribution | None  # None if the workers have it
    extra: str = ""


@dataclass
class Unresolved(Exception):
    name: str
    reason: str


class Resolver(resolvelib.AbstractProvider[Dependency, Candidate, Identifier]):
    def __init__(self, workers: Environment, client: Catalogue, shared: set[str]) -> None:
        """The job and the engine use the `shared` libraries together, so both limit those."""
        self._workers, self._client = workers, client.by_name
        engine = client.by_name.get("overhand")
        self._shared = {
            need.name: Dependency(need.name, need.specifier)
            for need in (engine.requires if engine else ())
            if need.name in shared
        }
        uses_uv = bool(engine and engine.text_of("INSTALLER").startswith("uv"))
        self._index = Index(workers, uses_uv)
        self._fetch = functools.cache(self._try_to_fetch)
        self.objection = functools.cache(Compatibility(workers).objection)
        self._fetched: dict[str, list[Distribution]] = {}
        self._reasons: dict[str, str] = {}  # why a version of each could not be had
        self._taken_by_strangers: set[str] = set()  # names that mean something else in the index
        self._imported: set[str] = set()
        self._named: set[str] = set()

    def resolve(self, imported: Iterable[str], named: Sequence[Dependency]) -> list[Candidate]:
        """What is only `imported` keeps the version that the workers or the client have."""
        self._named = {need.name for need in named}
        self._imported = set(imported)
        needs = [*named, *(Dependency(name, SpecifierSet()) for name in sorted(self._imported))]
        search = resolvelib.Resolver(self, resolvelib.BaseReporter())
        try:
            found = search.resolve(needs, _MOST_ROUNDS).mapping
        except resolvelib.ResolutionImpossible as error:
            raise self._explained(list(error.causes)) from None
        return [found[name, extra] for name, extra in sorted(found) if not extra]

    def why_not_ours(self, package: Distribution) -> str:
        """Why a package of the user's own cannot be sent. Its version says nothing of its code."""
        is_own = package.origin is Origin.OWN and not self._is_shared_with_workers(package)
        return self.objection(package) if is_own else ""

    def _is_shared_with_workers(self, package: Distribution) -> bool:
        """Whether the workers run the package from the very files that the client does."""
        return self._workers.home == home() and package.site in self._workers.paths

    def identify(self, requirement_or_candidate: Dependency | Candidate) -> Identifier:
        return requirement_or_candidate.name, requirement_or_candidate.extra

    def get_preference(self, identifier: Identifier, *_: Any, **__: Any) -> Any:
        name, _extra = identifier
        return name not in self._named, name not in self._imported, identifier

    def is_satisfied_by(self, requirement: Dependency, candidate: Candidate) -> bool:
        return allows(requirement.specifier, candidate.version)

    def find_matches(
        self,
        identifier: Identifier,
        requirements: Mapping[Identifier, Iterator[Dependency]],
        incompatibilities: Mapping[Identifier, Iterator[Candidate]],
    ) -> Callable[[], Iterator[Candidate]]:
        name, extra = identifier
        needs = list(requirements[identifier])
        if extra:
            needs += requirements.get((name, ""), ())
        if name in self._shared:
            needs.append(self._shared[name])
        refused = list(incompatibilities[identifier])

        def matches() -> Iterator[Candidate]:
            for version in self._versions(name, needs):
                choice = replace(version, extra=extra)
                suits = all(self.is_satisfied_by(need, choice) for need in needs)
                if suits and choice not in refused:
                    yield choice

        return matches

    def _versions(self, name: str, needs: list[Dependency]) -> Iterator[Candidate]:
        """The candidates, best first. Each is fetched only once the earlier ones are refused."""
        ours = self._client.get(name)
        url = next((need.url for need in needs if need.url), None)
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

    def _on_workers(self, name: str) -> list[Candidate]:
        ours = self._client.get(name)
        is_shared = ours and self._is_shared_with_workers(ours)
        version = ours.version if ours and is_shared else self._workers.packages.get(name)
        return [Candidate(name, version, None)] if version else []

    def _are_workers_as_good(self, ours: Distribution, there: list[Candidate]) -> bool:
        if self._is_shared_with_workers(ours):
            return True
        if ours.origin is Origin.OWN:  # Its version need not change when its code does.
            return False
        is_used_directly = ours.name in self._imported | self._named
        return is_used_directly or any(choice.version == ours.version for choice in there)

    def _as_on_the_client(self, ours: Distribution) -> Iterator[Candidate]:
        if not (objection := self.objection(ours)):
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

    def _may_look_up(self, name: str) -> bool:
        if not (ours := self._client.get(name)):
            return True
        if ours.origin is Origin.OWN or name in self._taken_by_strangers:
            return False
        if name in self._named:
            return True
        # Only a pin is a reason for another version than the client's.
        return bool(self._named) and name not in self._imported and ours.origin is Origin.INDEX

    def _from_the_index(self, name: str, wanted: SpecifierSet) -> Iterator[Candidate]:
        known = list(self._fetched.get(name, ()))
        for package in known:
            yield from _to_send(package)
        tried = [package for package in known if allows(wanted, package.version)]
        is_exact = any(
            need.operator in ("==", "===") and "*" not in need.version for need in wanted
        )
        while len(tried) < (1 if is_exact else _MOST_VERSIONS_FETCHED):
            others = wanted & ",".join(f"!={package.version}" for package in tried)
            if not (next_best := self._fetch(name, f"{name}{others}")):
                return
            tried.append(next_best)
            yield from _to_send(next_best)

    def _try_to_fetch(self, name: str, request: str, url: str | None = None) -> Distribution | None:
        try:
            package = self._index.fetch(request, url)
        except NotFetched as error:
            before = f"{self._reasons[name]}, and " if name in self._reasons else ""
            if name not in self._fetched and "no wheel" not in before:
                self._reasons[name] = f"{before}no wheel for the workers was found. {error}"
            return None
        self._fetched.setdefault(name, []).append(package)
        return package

    def get_dependencies(self, candidate: Candidate) -> Iterator[Dependency]:
        name, ours = candidate.name, self._client.get(candidate.name)
        if candidate.extra:
            yield Dependency(name, SpecifierSet(f"==={candidate.version}"))
        as_here = ours if ours and ours.version == candidate.version else None
        if not (package := candidate.to_send or as_here):
            return
        if not (candidate.to_send or candidate.extra or self._named):
            return  # What the workers have works as it is, unless a pin changes that.
        for requirement in package.requires:
            is_ours = requirement.name == "overhand"
            if is_ours or not applies(requirement, self._workers.markers, candidate.extra):
                continue
            if as_here and applies(requirement, self._workers.markers):
                yield from self._needs_of(as_here, requirement)
            else:
                yield from dependencies_in(requirement)

    def _needs_of(self, package: Distribution, requirement: Requirement) -> Iterator[Dependency]:
        """One requirement of a package that works on the client, loosened to what is there."""
        if ours := self._client.get(requirement.name):
            requirement = copy.copy(requirement)
            requirement.url = None
            if not allows(requirement.specifier, ours.version):
                requirement.specifier = SpecifierSet(f"==={ours.version}")
            yield from dependencies_in(requirement)
        # Only the workers need this one. What a package of the user's own names is not looked up,
        # since it may be another of their own.
        elif package.origin is Origin.INDEX and not applies(requirement, {}):
            yield from dependencies_in(requirement)

    def _explained(self, causes: Sequence[Any]) -> Unresolved:
        name = causes[0].requirement.name
        conflicts = []
        for need, parent in causes:
            if need.name == name and (parent or need.specifier):
                dependent = f"{parent.name} {parent.version}" if parent else "the job"
                conflicts.append(f"{dependent} needs {need}")
        if shared := self._shared.get(name):
            conflicts.append(f"Overhand, which uses it together with the job, needs {shared}")
        parts = [" and ".join(dict.fromkeys(conflicts)), self._reasons.get(name, "")]
        return Unresolved(name, "; ".join(filter(None, parts)) or "it is not to be had")


def _to_send(package: Distribution | None) -> Iterator[Candidate]:
    if package:
        yield Candidate(package.name, package.version, package)
