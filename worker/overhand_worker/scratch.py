"""A worker's own disk: a folder for each job, holding its code, its side files and its buckets."""

import asyncio
import contextlib
import fcntl
import os
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from overhand_core.files import filesystem
from overhand_core.messages.workers import BucketRequest, Location, StageInfo
from overhand_core.plan.tasks import AttemptId
from overhand_core.shuffle.buckets import BucketFile, LostBucket, MapId, Run

from .keeping import JobKeeping
from .neighbours import SCRATCH_PREFIX, Neighbours, output_name


def claim_folder(parent: Path) -> Path:
    """Make a folder that is locked while this process lives, and remove those of dead workers."""
    parent.mkdir(parents=True, exist_ok=True)
    for other in parent.glob(f"{SCRATCH_PREFIX}*.scratch"):
        with contextlib.suppress(OSError):
            descriptor = os.open(other, os.O_DIRECTORY | os.O_NOFOLLOW)
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                shutil.rmtree(other)
            finally:
                os.close(descriptor)
    folder = Path(tempfile.mkdtemp(prefix=SCRATCH_PREFIX, dir=parent.resolve()))
    fcntl.flock(os.open(folder, os.O_DIRECTORY), fcntl.LOCK_EX)
    return folder.rename(f"{folder}.scratch")  # Only now can another worker's sweep see it.


class JobFolder:
    def __init__(self, scratch: Path, job: str, worker: str) -> None:
        self.path, self._worker = scratch / job, worker
        self.neighbours = Neighbours(self.path)
        self.stages: dict[int, StageInfo] = {}  # the latest that the master has sent
        self.outputs: dict[AttemptId, BucketFile] = {}
        self.held_bytes = 0
        self.keeping: JobKeeping | None = None  # once a stage has said where
        # The outputs again, as readers ask for them: by stage, and then by index and serial.
        self._served: defaultdict[int, dict[tuple[int, int], BucketFile]] = defaultdict(dict)
        self._copies: dict[tuple[str, str], Path] = {}
        self._copying = asyncio.Lock()
        self.tables: dict[
            object, list[Run]
        ] = {}  # of joins, as far as they came from other workers
        self.fetching_table = asyncio.Lock()
        self._spare_folders: list[str] = []

    def lend_folder(self) -> str:
        """An empty folder. Each is used again, since removing it costs as much as a small task."""
        if self._spare_folders:
            folder = self._spare_folders.pop()
            if os.path.isdir(folder):
                return folder
        self.path.mkdir(parents=True, exist_ok=True)
        return tempfile.mkdtemp(prefix="attempt-", dir=self.path)

    async def take_back(self, folder: str) -> None:
        with contextlib.suppress(OSError):
            if left := [f"{folder}/{name}" for name in os.listdir(folder)]:
                await asyncio.to_thread(remove_all, left)
            self._spare_folders.append(folder)

    def keep(self, attempt: AttemptId, path: str) -> None:
        """Take over a file of buckets, and serve it as the attempt's map output."""
        self.drop([attempt])
        name = output_name(self._worker, attempt.stage, attempt.index, attempt.serial)
        kept = f"{self.path}/{name}"
        os.rename(path, kept)
        file = BucketFile(kept, MapId(attempt.stage, attempt.index))
        self.outputs[attempt] = self._served[attempt.stage][attempt.index, attempt.serial] = file
        self.held_bytes += file.size

    def drop(self, attempts: Iterable[AttemptId]) -> list[str]:
        """Stop serving these outputs, and return the files to delete."""
        paths = []
        for attempt in attempts:
            if file := self.outputs.pop(attempt, None):
                del self._served[attempt.stage][attempt.index, attempt.serial]
                self.held_bytes -= file.size
                paths.append(file.path)
        return paths

    def files(self, request: BucketRequest | Location) -> list[BucketFile]:
        files = []
        for index, file in zip(request.maps, self._files(request), strict=True):
            if file is None:
                raise LostBucket(MapId(request.stage, index), "the worker does not have it")
            files.append(file)
        return files

    def missing(self, request: BucketRequest) -> list[int]:
        files = zip(request.maps, self._files(request), strict=True)
        return [index for index, file in files if not (file and os.path.exists(file.path))]

    def _files(self, request: BucketRequest | Location) -> Iterable[BucketFile | None]:
        return map(self._served[request.stage].get, zip(request.maps, request.serials, strict=True))

    async def copy_of(self, source: str, name: str) -> Path:
        """A read-only local copy of a file in the store, made once for the whole job."""
        async with self._copying:
            if (source, name) not in self._copies:
                target = Path(tempfile.mkdtemp(prefix="file-", dir=self.path), name)
                await asyncio.to_thread(filesystem.join, [source], str(target))
                target.chmod(0o500)
                self._copies[source, name] = target
            return self._copies[source, name]


def remove_all(paths: Iterable[str]) -> None:
    for path in paths:
        filesystem.remove(path)
