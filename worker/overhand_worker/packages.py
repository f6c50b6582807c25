"""Installing the packages that come with jobs: once for each set, and apart from one another."""

import asyncio
import contextlib
import logging
import os
import shutil
import zipfile
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from overhand_core.digests import digest_of
from overhand_core.errors import SetupError
from overhand_core.files import filesystem
from overhand_core.packages import environment
from overhand_core.packages.folders import FolderCache
from overhand_core.packages.sites import Sites
from overhand_core.plan.graph import Shipment

log = logging.getLogger(__name__)

# By the first name, profiles and tracebacks tell a library's lines from the user's.
_LIBRARIES, _OWN = "site-packages", "own"


class Packages:
    def __init__(self, folder: Path, limit: int) -> None:
        self._cache = FolderCache(folder, limit)
        self._shipments: dict[str, Shipment | None] = {}  # by job; None if none suits
        self._in_use: dict[str, set[str]] = {}  # the names of each job's sets
        self._installing = defaultdict[str, asyncio.Lock](asyncio.Lock)  # by the name of the set
        self._announced: environment.Environment | None = None

    def announce(self) -> environment.Environment:
        """The environment for the Hello. It stays the same for as long as the worker runs."""
        self._announced = self._announced or environment.here()
        return self._announced

    def expect(self, job: str, shipments: Sequence[Shipment]) -> None:
        """Choose the job's shipment: one made for this worker, or else any that suits it."""
        ours = self._announced or environment.here()
        suitable = [shipment for shipment in shipments if ours.id in shipment.chosen_for]
        suitable += (
            shipment
            for shipment in shipments
            if shipment.system == ours.system
            and shipment.relies_on.items() <= ours.packages.items()
        )
        self._shipments[job] = next(iter(suitable), None)

    async def sites_of(self, job: str) -> Sites:
        """Install whatever is not there yet. Raises SetupError or OSError."""
        if job not in self._shipments:
            return Sites()
        shipment = self._shipments[job]
        if not shipment:
            raise SetupError(
                "The job's packages were chosen before this worker joined, for workers with "
                "another Python, platform or packages. Submit the job again."
            )
        sets = {_LIBRARIES: shipment.libraries, _OWN: shipment.own}
        self._in_use[job] = {digest_of(*package_set) for package_set in sets.items()}
        return Sites(*[await self._site(kind, archives) for kind, archives in sets.items()])

    async def forget(self, job: str) -> None:
        self._shipments.pop(job, None)
        if self._in_use.pop(job, None):
            await self._trim()

    async def _site(self, kind: str, archives: tuple[str, ...]) -> str:
        if not archives:
            return ""
        name = digest_of(kind, archives)
        async with self._installing[name]:
            folder = self._cache.find(name) or await self._install(name, kind, archives)
        return str(folder / kind)

    async def _install(self, name: str, kind: str, archives: tuple[str, ...]) -> Path:
        def fill(folder: Path) -> None:
            (folder / kind).mkdir()  # The archives may all be empty.
            modes: dict[str, int] = {}
            for archive in archives:  # Two packages may have a file of the same name.
                modes |= _unpack(archive, folder / kind)
            for path, mode in modes.items():  # Read-only, because later jobs get the same files.
                os.chmod(path, mode)

        await self._trim()
        folder = await asyncio.to_thread(self._cache.make, name, fill)
        log.info("installed %d package(s) in %s", len(archives), folder / kind)
        await self._trim()
        return folder

    async def _trim(self) -> None:
        # The sets are all evicted before any wait, so that no job takes one up in between.
        in_use = {name for names in self._in_use.values() for name in names}
        with contextlib.suppress(OSError):
            for folder in self._cache.evict(in_use):
                await asyncio.to_thread(shutil.rmtree, folder)


def _unpack(path: str, site: Path) -> dict[str, int]:
    """Return the mode that each file should have."""
    modes = {}
    try:
        with filesystem.open_read(path) as file, zipfile.ZipFile(file) as archive:
            for member in archive.infolist():
                extracted = archive.extract(member, site)
                is_program = member.external_attr >> 16 & 0o100
                modes[extracted] = 0o555 if is_program else 0o444
                if member.comment.isdigit():  # a module's time, which its bytecode goes by
                    os.utime(extracted, (int(member.comment), int(member.comment)))
    except (zipfile.BadZipFile, EOFError, FileNotFoundError):
        filesystem.remove(path)  # so that it is sent again
        raise SetupError(
            "The cluster's copy of one of the job's packages is lost or damaged. Submit it again."
        ) from None
    return modes
