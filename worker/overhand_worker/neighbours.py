"""Reading the buckets of a *neighbour*, a worker on the same disk, where they are.

A worker is a neighbour if its files for the job are found in a scratch folder beside this one's.
The reader makes hard links to them. Those copy nothing, and like a fetched copy they outlast a
neighbour that leaves or dies.
"""

import asyncio
import contextlib
import os
import secrets
import shutil
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from overhand_core.messages.workers import Location
from overhand_core.shuffle.buckets import BucketFile, LostBucket, MapId

from .keeping import to_its_end

SCRATCH_PREFIX = "overhand-worker-"
# Links hold the disk's space after the neighbour has deleted its files, and it is the neighbour
# that the master tells when to. So they last only long enough for the stage's next task to come.
_SECONDS_TO_KEEP_LINKS = 1


def output_name(worker: str, stage: int, index: int, serial: int) -> str:
    return f"buckets-{worker}-{stage}-{index}-{serial}"


def link_outputs(peer: Location, job_folder: Path, prefix: str) -> list[BucketFile]:
    """Links, named from `prefix`, to all of the peer's outputs, or else none.

    If any is missing or damaged, a fetch will have the peer itself say which are.
    """
    files = []
    theirs = None
    try:
        for index, serial in zip(peer.maps, peer.serials, strict=True):
            name = output_name(peer.worker, peer.stage, index, serial)
            theirs = theirs or _folder_with(name, job_folder)
            os.link(theirs / name, f"{prefix}-{index}")
            files.append(BucketFile(f"{prefix}-{index}", MapId(peer.stage, index)))
    except (OSError, LostBucket):
        return []
    return files


def _folder_with(name: str, job_folder: Path) -> Path:
    for scratch in job_folder.parent.parent.glob(f"{SCRATCH_PREFIX}*.scratch"):
        theirs = scratch / job_folder.name
        # Anyone can make a folder in /tmp, and buckets may hold pickles.
        if os.path.exists(theirs / name) and scratch.lstat().st_uid == os.getuid():
            return theirs
    raise FileNotFoundError(name)


@dataclass
class _Links:
    folder: Path
    files: list[BucketFile] | None = None  # until the peer has been looked for
    linking: asyncio.Lock = field(default_factory=asyncio.Lock)
    readers: int = 0


class Neighbours:
    """One job's links, which the attempts that read the same outputs share."""

    def __init__(self, job_folder: Path) -> None:
        self._job_folder = job_folder
        self._links: dict[Location, _Links] = {}

    async def outputs_of(self, peer: Location, attempt: contextlib.ExitStack) -> list[BucketFile]:
        """They last until `attempt` closes. There are none if they have to be fetched."""
        if peer not in self._links:
            self._links[peer] = _Links(self._job_folder / f"links-{secrets.token_hex(8)}")
        links = self._links[peer]
        attempt.enter_context(self._reading(peer, links))

        def link() -> None:
            links.folder.mkdir(exist_ok=True)
            links.files = link_outputs(peer, self._job_folder, f"{links.folder}/map")

        async with links.linking:
            if links.files is None:
                await to_its_end(link)
        return links.files or []

    @contextlib.contextmanager
    def _reading(self, peer: Location, links: _Links) -> Iterator[None]:
        loop = asyncio.get_running_loop()

        def let_go() -> None:
            links.readers -= 1
            if not links.readers:
                del self._links[peer]
                loop.run_in_executor(None, shutil.rmtree, links.folder, True)

        links.readers += 1
        try:
            yield
        finally:
            loop.call_later(_SECONDS_TO_KEEP_LINKS, let_go)
