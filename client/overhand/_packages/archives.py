"""Packages as they travel: a zip file for each, named after the files that go into it."""

import contextlib
import functools
import importlib.util
import os
import re
import socket
import sys
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from overhand._submit.requirements import without_passwords
from overhand_core.digests import digest_of
from overhand_core.errors import UsageError
from overhand_core.files import store
from overhand_core.plan.graph import JobSpec, Shipment

from .own import stamp_of

_FORMAT = 1
# An installer's notes can have addresses with passwords, and the settings of a build.
_LEFT_BEHIND = (".pyc", "/direct_url.json", "/uv_build.json", "/uv_cache.json")
_METADATA = re.compile(r"-info/(METADATA|PKG-INFO|requires\.txt|dependency_links\.txt)$")
_ANY_PYTHON = b"#!/usr/bin/env python3\n"

_Stamps = dict[str, tuple[int, ...]]  # of files, by name


class Archive:
    def __init__(self, title: str, files: Mapping[str, str], is_program: bool = False) -> None:
        """`files` has the client's path for each name within a site.

        With `is_program`, the modules in use are in the bundle too, whose fingerprints cover them.
        """
        self.title, self._is_program = title, is_program
        self._files = {name: path for name, path in sorted(files.items()) if _travels(name)}

    @functools.cached_property
    def _stamps(self) -> _Stamps:
        return _stamps_of(self._files)

    @functools.cached_property
    def name(self) -> str:
        """The archive's name in the store. It comes from the files' sizes and times alone."""
        first = next(iter(self._files.values()), "")
        return store.package(digest_of(_FORMAT, ascii([socket.gethostname(), first]), self._stamps))

    @property
    def fingerprint(self) -> str:
        if not self._is_program:
            return self.name
        stamps = self._stamps.items()
        return digest_of({name: () if name.endswith(".py") else stamp for name, stamp in stamps})

    def write(self, path: str) -> None:
        """Write the zip file, without compression, which would take longer than the upload."""
        try:
            with zipfile.ZipFile(path, "w", strict_timestamps=False) as archive:
                for name in self._stamps:
                    _add(archive, name, self._files[name])
                    if name.endswith(".py") and not self._is_program:
                        _add_bytecode(archive, name, self._files[name])
        except OSError as error:
            raise UsageError(f"The package {self.title} cannot be sent: {error}.") from None
        if _stamps_of(self._files) != self._stamps:
            raise UsageError(f"The package {self.title} changed while it was being sent.")


def _travels(name: str) -> bool:
    """An old backport, such as `typing` or `enum`, would hide the standard library on a worker."""
    top = name.partition("/")[0].removesuffix(".py")
    is_standard = top in sys.stdlib_module_names
    return name.isprintable() and not (is_standard or name.endswith(_LEFT_BEHIND))


def _stamps_of(files: Mapping[str, str]) -> _Stamps:
    stamps: _Stamps = {}
    for name, path in files.items():
        with contextlib.suppress(FileNotFoundError):  # People remove tests to save room.
            stamps[name] = stamp_of(path)
    return stamps


def _add(archive: zipfile.ZipFile, name: str, path: str) -> None:
    if _METADATA.search(name):  # A private dependency may be named by an address with a token.
        archive.writestr(name, without_passwords(Path(path).read_text("utf-8", "replace")))
        return
    if name.startswith("bin/"):
        with open(path, "rb") as file:
            first = file.readline(1000)
            if first.startswith(b"#!") and b"python" in first:
                member = zipfile.ZipInfo.from_file(path, name, strict_timestamps=False)
                archive.writestr(member, _ANY_PYTHON + file.read())
                return
    archive.write(path, name)


def _add_bytecode(archive: zipfile.ZipFile, name: str, path: str) -> None:
    """Add a module's .pyc file, or else every worker compiles the module again inside a task.

    Python trusts bytecode only beside a source of the same time, which zip's own field would round.
    """
    compiled = importlib.util.cache_from_source(path)
    if os.access(compiled, os.R_OK) and not sys.pycache_prefix:
        archive.getinfo(name).comment = b"%d" % os.stat(path).st_mtime
        archive.write(compiled, importlib.util.cache_from_source(name))


@dataclass
class PackagePlan:
    """What one kind of worker needs. It becomes a `Shipment` once it is in the store."""

    chosen_for: list[str]
    system: str
    relies_on: dict[str, str] = field(default_factory=dict)
    libraries: list[Archive] = field(default_factory=list)
    own: list[Archive] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    has_pins: bool = False  # whether a worker with other versions than `relies_on` will not do

    @property
    def archives(self) -> list[Archive]:
        return self.libraries + self.own


def with_packages(spec: JobSpec, plans: Sequence[PackagePlan], store_root: str) -> JobSpec:
    """The job with its shipments, which also count in whether its tasks can be reused."""
    warnings = tuple(dict.fromkeys(line for plan in plans for line in plan.warnings))
    spec = replace(spec, warnings=spec.warnings + warnings)
    if not any(plan.archives or plan.has_pins for plan in plans):
        return spec

    def paths(archives: list[Archive]) -> tuple[str, ...]:
        return tuple(f"{store_root}/{archive.name}" for archive in archives)

    shipments = []
    sent: dict[str, str] = {}
    for plan in plans:
        libraries, own = paths(plan.libraries), paths(plan.own)
        shipments.append(
            Shipment(tuple(plan.chosen_for), plan.system, plan.relies_on, libraries, own)
        )
        for archive in plan.archives:
            title = f"the package {archive.title}"
            sent[title] = digest_of(sent.get(title), archive.fingerprint)
    stages = (
        replace(stage, fingerprint=stage.fingerprint | sent) if stage.fingerprint else stage
        for stage in spec.stages
    )
    return replace(spec, shipments=tuple(shipments), stages=tuple(stages))
