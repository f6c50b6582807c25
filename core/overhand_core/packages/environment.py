"""A Python installation, as far as it decides which packages it lacks and which it can run."""

import contextlib
import os
import re
import socket
import sys
from collections.abc import Iterable
from pathlib import Path

from overhand_core.digests import digest_of
from overhand_core.structs import FrozenStruct

_VERSION = re.compile(r"-(\d[^-]*)")  # in the name of a folder of metadata


class Environment(FrozenStruct):
    python: str  # such as 3.13
    abi: str  # as in a wheel's name, such as cp313
    platforms: tuple[str, ...]  # all that a wheel's name may have
    markers: dict[str, str]  # by which a requirement applies or not
    packages: dict[str, str]  # versions, by normal name
    home: str  # the machine, and the installation on it
    paths: tuple[str, ...]  # where it looks for modules

    @property
    def id(self) -> str:
        return digest_of(self.home, self.system, self.packages)

    @property
    def system(self) -> str:
        """Two environments that agree on this can run the same compiled code."""
        specific = (tag for tag in self.platforms if not tag.startswith("linux_"))
        return f"{self.abi}-{next(specific, self.platforms[0])}"

    @property
    def description(self) -> str:
        machine = self.markers["platform_system"], self.markers["platform_machine"]
        return f"Python {self.python} on {' '.join(machine)}"


def here() -> Environment:
    """The environment of this process."""
    from packaging import markers, tags  # Slow to import, and most jobs never get here.

    facts = {name: str(value) for name, value in markers.default_environment().items()}
    abi, platforms = next(iter(tags.sys_tags())).abi, tuple(tags.platform_tags())
    paths = tuple(filter(str.isprintable, sys.path))
    packages = {name: version_at(metadata) for name, metadata in metadata_in(paths).items()}
    return Environment(facts["python_version"], abi, platforms, facts, packages, home(), paths)


def home() -> str:
    """Names this installation of Python on this machine."""
    return ascii(f"{socket.gethostname()}:{sys.prefix}")


def normal(name: str) -> str:
    """A package's name, normalised as PEP 503 says."""
    return re.sub(r"[-_.]+", "-", name).lower()


def metadata_in(folders: Iterable[str]) -> dict[str, Path]:
    """Where each installed package has its metadata, by normal name. Earlier folders win.

    This goes by the names of files alone, because parsing them all would take longer than a job.
    """
    found: dict[str, Path] = {}
    for folder in folders:
        with contextlib.suppress(OSError):
            for entry in sorted(os.listdir(folder or ".")):
                stem, suffix = os.path.splitext(entry)
                if suffix in (".dist-info", ".egg-info") and entry.isprintable():
                    found.setdefault(name_in(stem), Path(folder, entry).absolute())
    return found


def name_in(stem: str) -> str:
    """The normal name of a package, from that of its folder of metadata without the suffix."""
    return normal(_VERSION.split(stem)[0])


def version_at(metadata: Path) -> str:
    if found := _VERSION.search(metadata.stem):
        return found[1]
    from importlib.metadata import PathDistribution

    return PathDistribution(metadata).version or "0"
