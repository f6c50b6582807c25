"""Whether the files that the client has of a package will run on the workers."""

import contextlib
import functools
import os
import re
import subprocess
from collections.abc import Iterable, Mapping
from pathlib import Path

from packaging import tags
from packaging.specifiers import InvalidSpecifier, SpecifierSet

from overhand._submit.requirements import allows
from overhand_core.packages import environment
from overhand_core.packages.environment import Environment

from .installed import Distribution, Origin
from .own import TooLarge

_COMPILED = re.compile(r"\.(so(\.\d+)*|pyd|dll|dylib)$")
# What a manylinux wheel may expect of any system, less the graphical ones that slim images lack.
_ON_ANY_LINUX = re.compile(
    r"(linux-vdso|ld-linux.*|lib(c|m|dl|rt|pthread|util|resolv|gcc_s|stdc\+\+|z))\.so.*"
)
_OLDEST_GLIBC = 17


class Compatibility:
    """Each method returns the reason why the files will not run, or "" if they will."""

    def __init__(self, workers: Environment) -> None:
        self._workers = workers

    def objection(self, package: Distribution) -> str:
        pythons = package.headers.get("Requires-Python", "")
        theirs = self._workers.markers["python_full_version"].rstrip("+")
        with contextlib.suppress(InvalidSpecifier):
            if not allows(SpecifierSet(pythons), theirs):
                return f"it needs Python {pythons}, and the workers have {self._workers.python}"
        try:
            files = package.files
        except TooLarge as error:
            return str(error)
        lines = re.findall(r"(?m)^Tag: *(\S+)", package.text_of("WHEEL"))
        made_for = {tag for line in lines for tag in tags.parse_tag(line)}
        # A wheel whose platform says no more than "linux" was built here, with what is here.
        portable = {tag for tag in made_for if not tag.platform.startswith(("any", "linux_"))}
        if package.origin is Origin.SYSTEM and _compiled(files):
            return "it has compiled code, and came from conda or with the system"
        if portable and not package.project:
            return "" if portable & self._tags else self._is_for_another
        return self.objection_to_files(files)

    def objection_to_files(self, files: Mapping[str, str]) -> str:
        if not (compiled := _compiled(files)):
            return ""
        ours, theirs = self._client, self._workers
        same = "platform_machine", "sys_platform"
        if ours.abi != theirs.abi or any(
            ours.markers[marker] != theirs.markers[marker] for marker in same
        ):
            return self._is_for_another
        if ours.markers["sys_platform"] != "linux":
            return "" if ours.system == theirs.system else self._is_for_another
        if ours.system != theirs.system:
            needed = f"manylinux_2_{_glibc_for(compiled)}_{ours.markers['platform_machine']}"
            if needed not in theirs.platforms:
                return "it was built with another C library than the workers have"
        if missing := _libraries_for(compiled) - set(map(os.path.basename, files)):
            return f"it was built here, and needs {', '.join(sorted(missing))}"
        return ""

    @property
    def _is_for_another(self) -> str:
        ours, theirs = self._client.description, self._workers.description
        if ours == theirs:
            ours, theirs = self._client.system, self._workers.system
        return f"it is compiled for {ours}, and the workers have {theirs}"

    @functools.cached_property
    def _client(self) -> Environment:
        return environment.here()

    @functools.cached_property
    def _tags(self) -> set[tags.Tag]:
        workers = self._workers
        version = tuple(map(int, workers.python.split(".")))
        return {
            *tags.cpython_tags(version, [workers.abi], workers.platforms),
            *tags.compatible_tags(version, platforms=workers.platforms),
        }


def _compiled(files: Mapping[str, str]) -> list[str]:
    return [path for name, path in files.items() if _COMPILED.search(name) and os.path.isfile(path)]


def _glibc_for(paths: Iterable[str]) -> int:
    """The newest minor version of glibc whose symbols the files use."""
    minors = [_OLDEST_GLIBC]
    for path in paths:
        minors += map(int, re.findall(rb"\0GLIBC_2\.(\d+)", Path(path).read_bytes()))
    return max(minors)


def _libraries_for(paths: list[str]) -> set[str]:
    """The shared libraries that the files take from this system, and that the workers may lack."""
    listing = subprocess.run(["ldd", *paths], capture_output=True, text=True, errors="replace")
    # A library that is not found belongs to another package, which loads it first.
    found = re.findall(r"(?m)^\s+(\S+) => (/.*) \(", listing.stdout)
    outside = (name for name, path in found if "site-packages" not in path)
    return {name for name in outside if not _ON_ANY_LINUX.fullmatch(name)}
