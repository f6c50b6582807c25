"""A package that is installed on the client: where it came from, its files and its needs."""

import contextlib
import csv
import functools
import json
import os
import sys
from collections.abc import Iterable
from email.message import Message
from email.parser import HeaderParser
from enum import Enum, auto
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from packaging.requirements import InvalidRequirement, Requirement

from overhand_core.origins import is_local
from overhand_core.packages import environment
from overhand_core.packages.environment import normal

from .own import files_of_module, is_wanted

_USERS_OF_AN_INDEX = ("pip", "uv", "poetry", "pdm")


class Origin(Enum):
    INDEX = auto()
    OWN = auto()  # a folder, a file or a repository, so its name may be anyone's in an index
    SYSTEM = auto()  # conda or apt, whose compiled code needs other things that they installed


class Distribution:
    def __init__(self, metadata: Path) -> None:
        self.metadata, self.site = metadata, str(metadata.parent)
        self.name = environment.name_in(metadata.stem)
        self.version = environment.version_at(metadata)

    def text_of(self, name: str) -> str:
        try:
            return (self.metadata / name).read_text("utf-8", "replace")
        except OSError:
            return ""

    @functools.cached_property
    def _direct_url(self) -> Any:
        """PEP 610's note of where the package came from. Empty if that was an index."""
        return json.loads(self.text_of("direct_url.json") or "{}")

    @property
    def origin(self) -> Origin:
        installer = self.text_of("INSTALLER").lower()
        if installer.startswith(_USERS_OF_AN_INDEX):
            is_from_a_wheel = self.metadata.suffix == ".dist-info"
            return Origin.INDEX if is_from_a_wheel and not self._direct_url else Origin.OWN
        is_managed = installer.startswith("conda") or self.site.startswith("/usr/lib")
        return Origin.SYSTEM if is_managed else Origin.OWN

    @property
    def is_from_a_folder(self) -> bool:
        return "dir_info" in self._direct_url

    @functools.cached_property
    def project(self) -> str:
        """The folder that has the code of an editable package, or "" for any other package."""
        if self.metadata.suffix == ".egg-info" and is_local(self.site):  # as setuptools leaves it
            return os.path.realpath(self.site)
        if not self._direct_url.get("dir_info", {}).get("editable"):
            return ""
        return os.path.realpath(unquote(urlsplit(self._direct_url["url"]).path))

    @functools.cached_property
    def headers(self) -> Message:
        text = self.text_of("METADATA") or self.text_of("PKG-INFO")
        return HeaderParser().parsestr(text.partition("\n\n")[0])

    @functools.cached_property
    def requires(self) -> list[Requirement]:
        """The package's dependencies, under their normal names."""
        lines = self.headers.get_all("Requires-Dist", [])
        # An egg lists those that always apply first, and then a section for each condition.
        lines = lines or f"\n{self.text_of('requires.txt')}".partition("\n[")[0].splitlines()
        requirements = []
        for line in lines:
            with contextlib.suppress(InvalidRequirement):
                requirement = Requirement(line)
                requirement.name = normal(requirement.name)
                requirements.append(requirement)
        return requirements

    @functools.cached_property
    def record_text(self) -> str:
        return self.text_of("RECORD")

    @functools.cached_property
    def record(self) -> dict[str, str]:
        """The hash of each file when it was installed, by its path from the site."""
        return {row[0]: row[1] for row in csv.reader(self.record_text.splitlines()) if row}

    @functools.cached_property
    def files(self) -> dict[str, str]:
        """Maps the name that each file will have in a worker's site to its path here."""
        files = files_of_module(self.site, self.metadata.name)
        if not self.project and not self.record:
            for top in self.top_names:
                files |= files_of_module(self.site, top)
        # An editable's outermost files only point to its project. Others are its compiled parts.
        for name in self.record:
            if self.project and "/" not in name:
                continue
            if not name.startswith(("../", "/")):
                files[name] = f"{self.site}/{name}"
            elif os.path.basename(os.path.dirname(name)) == "bin":
                program = f"bin/{os.path.basename(name)}"
                # With --target, pip records them where they would otherwise have been.
                is_inside = os.path.exists(f"{self.site}/{program}")
                files[program] = f"{self.site}/{program if is_inside else name}"
        if self._direct_url.get("url", "").startswith("file:") and self.origin is Origin.OWN:
            return {name: path for name, path in files.items() if is_wanted(name)}
        return files

    @property
    def modules(self) -> set[str]:
        """The modules and packages that the RECORD file lists."""
        paths = (name for name in self.record if name.endswith((".py", ".so")))
        return {
            path.partition(".")[0].removesuffix("/__init__").replace("/", ".") for path in paths
        }

    @property
    def top_names(self) -> list[str]:
        """The names of the top-level modules. Only setuptools lists them."""
        if listed := self.text_of("top_level.txt").split():
            return listed
        usual = self.name.replace("-", "_")
        packages = set()
        for name in self.record:
            if name.endswith(".pth"):
                for line in Path(self.site, name).read_text().splitlines():
                    if line.startswith("/"):
                        packages |= {file.parent.name for file in Path(line).glob("*/__init__.py")}
        return [usual] if usual in packages else [usual, *sorted(packages - {"test", "tests"})]


def applies(requirement: Requirement, markers: dict[str, str], extra: str = "") -> bool:
    """`markers` describe the workers. If there are none, this machine is meant."""
    return not requirement.marker or requirement.marker.evaluate(markers | {"extra": extra})


class Catalogue:
    """All that is installed on the client."""

    def __init__(self) -> None:
        found = environment.metadata_in(sys.path)
        self.by_name = {name: Distribution(metadata) for name, metadata in found.items()}

    def with_dependencies(self, names: Iterable[str]) -> list[Distribution]:
        """The named packages that are installed, with all their dependencies on this machine."""
        found, waiting = dict[str, Distribution](), list(names)
        while waiting:
            name = waiting.pop()
            if name in self.by_name and name not in (*found, "overhand"):
                found[name] = package = self.by_name[name]
                waiting += (need.name for need in package.requires if applies(need, {}))
        return [found[name] for name in sorted(found)]

    def owner_of(self, file: str) -> Distribution | None:
        """The package that installed a file."""
        nearby = [
            package for package in self.by_name.values() if file.startswith(f"{package.site}/")
        ]
        # A package is usually named after its modules, and then no other's list of files is read.
        nearby.sort(key=lambda package: package.name.replace("-", "_") not in file.lower())
        for package in nearby:
            inside = file.removeprefix(f"{package.site}/")
            if package.record_text:  # Searching it is much quicker than parsing it.
                is_owner = f"\n{inside}," in f"\n{package.record_text}"
            else:
                top = inside.partition("/")[0].partition(".")[0]
                is_owner = top in package.top_names and not package.project
            if is_owner:
                return package
        return None

    def editable_of(self, module: str, file: str) -> Distribution | None:
        """The editable package that has a module. Its project may hold tests and scripts too."""
        real, top = os.path.realpath(file), module.partition(".")[0]
        owners = [
            package
            for package in self.by_name.values()
            if package.project
            and package.name != "overhand"
            and real.startswith(f"{package.project}/")
            and (top in package.top_names or not package.text_of("top_level.txt"))
        ]
        return max(owners, key=lambda package: len(package.project), default=None)
