"""A package that is installed on the client: where it came from, its files and its needs."""

import csv
import functools
import json
import os
import sys
from collections.abc import Iterator
from email.message import Message
from email.parser import HeaderParser
from enum import Enum, auto
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from packaging.requirements import InvalidRequirement, Requirement

from overhand_core.packages import environment

from .own import files_of_module

_USERS_OF_AN_INDEX = ("pip", "uv", "poetry", "pdm")


class Origin(Enum):
    INDEX = auto()
    OWN = auto()  # a folder, a file or a repository, so its name may be anyone's in an index
    SYSTEM = auto()  # conda or apt, whose compiled code needs other things that they installed


class Installed:
    def __init__(self, metadata: Path) -> None:
        self.metadata, self.site = metadata, str(metadata.parent)
        self.name = environment.name_in(metadata.stem)
        self.version = environment.version_at(metadata)

    def __repr__(self) -> str:
        return f"{self.name} {self.version}"

    def text_of(self, name: str) -> str:
        try:
            return (self.metadata / name).read_text("utf-8", "replace")
        except OSError:
            return ""

    @functools.cached_property
    def _direct_url(self) -> dict[str, Any]:
        found: dict[str, Any] = json.loads(self.text_of("direct_url.json") or "{}")
        return found

    @property
    def origin(self) -> Origin:
        installer = self.text_of("INSTALLER").lower()
        if installer.startswith(_USERS_OF_AN_INDEX):
            is_from_a_wheel = self.metadata.suffix == ".dist-info"
            return Origin.INDEX if is_from_a_wheel and not self._direct_url else Origin.OWN
        is_managed = installer.startswith("conda") or self.site.startswith("/usr/lib")
        return Origin.SYSTEM if is_managed else Origin.OWN

    @property
    def project(self) -> str:
        """If it is editable, the folder that has its code."""
        if not self._direct_url.get("dir_info", {}).get("editable"):
            return ""
        return os.path.realpath(unquote(urlsplit(self._direct_url["url"]).path))

    @functools.cached_property
    def headers(self) -> Message:
        text = self.text_of("METADATA") or self.text_of("PKG-INFO")
        return HeaderParser().parsestr(text.partition("\n\n")[0])

    @functools.cached_property
    def requires(self) -> list[Requirement]:
        lines = self.headers.get_all("Requires-Dist", [])
        # An egg lists those that always apply first, and then a section for each condition.
        lines = lines or f"\n{self.text_of('requires.txt')}".partition("\n[")[0].splitlines()
        return [requirement for line in lines for requirement in _if_valid(line)]

    @functools.cached_property
    def record(self) -> dict[str, str]:
        """The hash of each file when it was installed, by its path from the site."""
        return {row[0]: row[1] for row in csv.reader(self.text_of("RECORD").splitlines()) if row}

    @functools.cached_property
    def files(self) -> dict[str, str]:
        """Its path here for each name that a file will have within a worker's site."""
        folder = self.metadata.name
        files = files_of_module(self.site, folder)
        for top in self._top_modules():
            files |= files_of_module(self.site, top)
        for name in () if self.project else self.record:
            if not name.startswith(("../", "/")):
                files[name] = f"{self.site}/{name}"
            elif os.path.basename(os.path.dirname(name)) == "bin":
                program = f"bin/{os.path.basename(name)}"
                # With --target, pip records them where they would otherwise have been.
                is_inside = os.path.exists(f"{self.site}/{program}")
                files[program] = f"{self.site}/{program if is_inside else name}"
        return files

    def _top_modules(self) -> Iterator[str]:
        """Those whose files no record lists."""
        if not (self.project or self.record):
            yield from self.top_names

    @property
    def top_names(self) -> list[str]:
        return self.text_of("top_level.txt").split() or [self.name.replace("-", "_")]


def _if_valid(line: str) -> list[Requirement]:
    try:
        return [Requirement(line)]
    except InvalidRequirement:
        return []


class Catalogue:
    """All that is installed on the client."""

    def __init__(self) -> None:
        found = environment.metadata_in(sys.path)
        self.by_name = {name: Installed(metadata) for name, metadata in found.items()}
        self._owners: list[Installed] = []

    def owner_of(self, file: str) -> Installed | None:
        """The package that installed a file."""
        for known in self._owners:
            if file.removeprefix(f"{known.site}/") in known.record:
                return known
        nearby = [one for one in self.by_name.values() if file.startswith(f"{one.site}/")]
        nearby.sort(key=lambda one: one.name.replace("-", "_") not in file.lower())
        for one in nearby:
            inside = file.removeprefix(f"{one.site}/")
            if listed := one.text_of("RECORD"):
                is_owner = f"\n{inside}," in f"\n{listed}"
            else:
                is_owner = inside.partition("/")[0].partition(".")[0] in one.top_names
            if is_owner:
                self._owners.append(one)
                return one
        return None

    def editable_of(self, module: str, file: str) -> Installed | None:
        """The editable package that has a module. Its project may hold tests and scripts too."""
        real, top = os.path.realpath(file), module.partition(".")[0]
        around = [one for one in self._editables if real.startswith(f"{one.project}/")]
        named = [one for one in around if top in one.top_names or not one.text_of("top_level.txt")]
        return max(named, key=lambda one: len(one.project), default=None)

    @functools.cached_property
    def _editables(self) -> list[Installed]:
        return [one for one in self.by_name.values() if one.project and one.name != "overhand"]
