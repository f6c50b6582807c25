"""Fetching one wheel for the workers' platform, with the user's own installer and its settings."""

import contextlib
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from urllib.parse import unquote, urlsplit

from overhand._display import say_on_terminal
from overhand._submit.requirements import without_passwords
from overhand_core import machine
from overhand_core.digests import digest_of
from overhand_core.packages import environment
from overhand_core.packages.environment import Environment
from overhand_core.packages.folders import FolderCache
from overhand_core.reuse.dependencies import identity_of, status_of

from .installed import Distribution

_FORMAT = 1
_MOST_BYTES = 10 << 30
_SECONDS_IN_USE = 3600  # how long another process may still be sending a fetched wheel
_SETTINGS = re.compile(r"(PIP|UV)_.*(INDEX|LINKS|CONFIG).*")
_GLIBCS_THAT_UV_KNOWS = (*range(40, 30, -1), 28, 17)


class NotFetched(Exception):
    pass


def _cache_folder() -> Path:
    return Path(machine.users_cache(), "packages")


def clear_cache() -> None:
    shutil.rmtree(_cache_folder(), ignore_errors=True)


class Index:
    def __init__(self, workers: Environment, uses_uv: bool) -> None:
        """`uses_uv` matters because uv and pip do not read each other's settings."""
        self._workers, self._uv = workers, shutil.which("uv") if uses_uv else None
        self._cache = FolderCache(_cache_folder(), _MOST_BYTES)

    def fetch(self, request: str, url: str | None = None) -> Distribution:
        """`request` is a name with any specifier. The same one gets the same wheel next time."""
        settings = {name: value for name, value in os.environ.items() if _SETTINGS.fullmatch(name)}
        # A wheel on the disk may be built again under the same name.
        stamp = url and identity_of(status_of(unquote(urlsplit(url).path)))
        facts = _FORMAT, request, url, stamp, self._workers.system, sys.prefix, settings
        name = digest_of(ascii(facts))
        folder = self._cache.find(name)
        if not folder:
            say_on_terminal(f"Fetching {request} for the workers.")
            folder = self._cache.make(name, lambda draft: self._install(url or request, draft))
            with contextlib.suppress(OSError):
                for evicted in self._cache.evict([name], _SECONDS_IN_USE):
                    shutil.rmtree(evicted)
        (metadata,) = environment.metadata_in([str(folder)]).values()
        return Distribution(metadata)

    def _install(self, request: str, folder: Path) -> None:
        workers = self._workers
        if self._uv:
            command = [self._uv, "pip", "install", "--python", sys.executable, "--link-mode=copy"]
            command += ["--python-platform", self._platform_for_uv()]
        else:
            command = [sys.executable, "-P", "-m", "pip", "install", "--no-input", "--no-user"]
            command += ["--no-compile", "--disable-pip-version-check", "--abi", workers.abi]
            command += [f"--platform={platform}" for platform in workers.platforms]
        command += ["--python-version", workers.markers["python_full_version"].rstrip("+")]
        command += ["--quiet", "--no-deps", "--only-binary", ":all:", "--target", str(folder)]
        ended = subprocess.run(
            [*command, "--", request],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
        )
        if ended.returncode or not environment.metadata_in([str(folder)]):
            lines = without_passwords(ended.stderr).splitlines()
            lines = [line.strip()[:300] for line in lines if line.strip()]
            said = "\n    ".join(lines[-4:])
            raise NotFetched(f"{'uv' if self._uv else 'pip'} said:\n    {said}")

    def _platform_for_uv(self) -> str:
        workers = self._workers
        processor = workers.markers["platform_machine"].replace("arm64", "aarch64")
        if workers.markers["sys_platform"] == "darwin":
            return f"{processor}-apple-darwin"
        for minor in _GLIBCS_THAT_UV_KNOWS:
            if f"manylinux_2_{minor}_{processor}" in workers.platforms:
                return f"{processor}-manylinux_2_{minor}"
        return f"{processor}-unknown-linux-musl"


def is_same_project(ours: Distribution, fetched: Distribution) -> bool:
    """pip does not note which index, or which folder of wheels, a package came from."""
    modules = [name for name in ours.record if name.endswith(".py")]
    alike = [name for name in modules if fetched.record.get(name) == ours.record[name]]
    has_same_summary = ours.headers.get("Summary") == fetched.headers.get("Summary")
    return has_same_summary and 2 * len(alike) >= len(modules)
