"""The master's care of the store: taking uploads, and keeping it within bounds.

An entry is spare when no job uses it, has leased it, or has a client yet to fetch it. Spare entries
stay while they fit in the cache's size, and take no more of the disk than is still free. So they
shrink to nothing as the disk fills.

Most methods wait for a disk or for S3, so the master calls them from threads.
"""

import contextlib
import math
import os
import secrets
import shutil
import threading
import time
from collections.abc import Iterator, Set
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO, NamedTuple

from overhand_core.errors import ClusterError, UsageError
from overhand_core.files import commit, filesystem, store
from overhand_core.files.filesystem import durable

_GRACE_SECONDS = 24 * 3600  # for uploads whose job was never submitted
_LEASE_SECONDS = 3600  # for a client that is sending a job's files


class Entry(NamedTuple):
    last_used: float
    size: int
    path: str


@dataclass
class _Lease:
    """The entries that one job is about to need."""

    expires: float = 0
    sizes: dict[str, int] = field(default_factory=dict)  # by path


class Store:
    def __init__(
        self, root: str, cluster_id: str, cache_bytes: int, is_temporary: bool = False
    ) -> None:
        filesystem.check_writable(root)
        self.root = filesystem.resolve(root)
        self._is_on_disk = not filesystem.is_remote(root)
        self._cache_bytes, self._is_temporary = cache_bytes, is_temporary
        self._leases: dict[str, _Lease] = {}  # by job
        self._last_used: dict[str, float] = {}
        self._spare_bytes = math.inf  # at most; each sweep finds out
        self._spared_since_listing = 0
        self._removing = threading.Lock()
        if self._is_on_disk:
            Path(root).mkdir(0o700, parents=True, exist_ok=True)
            for folder in (store.CACHE, store.JOBS):
                Path(root, folder).mkdir(exist_ok=True)
        if store.owner_of(self.root) != cluster_id:
            self._claim(cluster_id)

    def _claim(self, cluster_id: str) -> None:
        """Mark the store as this cluster's, unless it has others' files for a sweep to take."""
        if store.owner_of(self.root):
            raise ClusterError(
                f"The store {self.root} is another cluster's. Empty it, or choose another."
            )
        for folder in (store.CACHE, store.JOBS):
            if other := next(_files_in(self.path(folder)), None):
                raise ClusterError(
                    f"The store needs a folder of its own, and {other.path} is already there."
                )
        with filesystem.open_write(self.path(store.ID_FILE)) as file:
            file.write(cluster_id.encode())
        self._sync([Path(self.path(store.ID_FILE)), Path(self.root), Path(self.root).parent])

    def _sync(self, paths: list[Path]) -> None:
        if not self._is_temporary and self._is_on_disk:
            durable.sync(paths)

    def path(self, name: str) -> str:
        return f"{self.root}/{name}"

    def lease(self, job: str, name: str, size: int) -> bool:
        """Keep an entry for a job. Return whether it is here already, and of that size."""
        store.check_name(name)
        path = self.path(name)
        self._add_to_lease(job, path, size)
        if store.is_result(name):
            marker = f"{path}/{commit.MARKER}"
            return sum(file.size for file in _files_in(path) if file.path != marker) == size
        try:
            # A client would have to build an archive to know its size. Workers check them instead.
            return filesystem.describe(path).size == size or store.is_package(name)
        except (FileNotFoundError, UsageError):
            return False

    def _add_to_lease(self, job: str, path: str, size: int) -> None:
        # A job's folder is one entry, so only two levels of the name count.
        names = path.removeprefix(f"{self.root}/").split("/")
        entry = self.path("/".join(names[:2]))
        with self._removing:
            lease = self._leases.setdefault(job, _Lease())
            lease.expires = time.time() + _LEASE_SECONDS
            lease.sizes[entry] = size
            self._last_used[entry] = time.time()

    def end_lease(self, job: str) -> None:
        if lease := self._leases.pop(job, None):
            self.count_as_spare(sum(lease.sizes.copy().values()))

    def count_as_spare(self, size: int) -> None:
        self._spare_bytes += size
        self._spared_since_listing += size

    @contextlib.contextmanager
    def receiving(
        self, job: str, name: str, size: int, received: dict[Path, Path]
    ) -> Iterator[BinaryIO]:
        """If the block ends without an error, the file joins `received`, which is for `keep`."""
        store.check_name(name)
        self._add_to_lease(job, self.path(name), size)
        if not self._is_on_disk:
            with filesystem.open_write(self.path(name)) as file:
                yield file
            return
        path = Path(self.path(name))
        partial = path.with_name(f".{secrets.token_hex(8)}")
        self._add_to_lease(job, str(partial), 0)
        path.parent.mkdir(exist_ok=True)
        try:
            with filesystem.open_write(str(partial), will_be_synced=not self._is_temporary) as file:
                yield file
        except BaseException:
            partial.unlink(missing_ok=True)
            raise
        received[partial] = path

    def keep(self, received: dict[Path, Path]) -> None:
        """Give uploads their names, once synced: whatever has a name is trusted."""
        try:
            self._sync(list(received))
            for partial, path in received.items():
                os.rename(partial, path)
        except OSError:
            for partial in received:
                partial.unlink(missing_ok=True)
            raise
        self._sync([*(path.parent for path in received.values()), Path(self.path(store.JOBS))])

    def is_short(self, needed: float = 0) -> bool:
        """Whether spare entries may have to go, if `needed` more bytes are to be written."""
        return self._is_on_disk and self._spare_bytes > max(self._free_bytes() - needed, 0)

    def _free_bytes(self) -> float:
        try:
            return shutil.disk_usage(self.root).free
        except OSError:  # The store has been deleted, which its users will report.
            return math.inf

    def entries(self) -> list[Entry]:
        """List the entries for `sweep`, which counts the spare ones anew. The latest is first."""
        self._spared_since_listing = 0
        self._spare_bytes = min(self._spare_bytes, self._free_bytes())  # in case the sweep fails
        found: dict[str, Entry] = {}
        for folder in map(self.path, (store.CACHE, store.JOBS)):
            for file in _files_in(folder):
                name = file.path.removeprefix(f"{folder}/").partition("/")[0]
                if not store.is_entry(name):
                    continue
                path = f"{folder}/{name}"
                used, size, _ = found.get(path, (self._last_used.get(path, 0), 0, path))
                found[path] = Entry(max(used, file.modified), size + file.size, path)
        return sorted(found.values(), reverse=True)

    def sweep(self, entries: list[Entry], in_use: Set[str], needed: float = 0) -> int:
        """Remove the spare entries that are abandoned or do not fit. Return the bytes removed."""
        now = time.time()
        self._drop_stale_leases_and_times(entries, now)
        spare = {path: size for _, size, path in entries if not self._is_needed(path, in_use)}
        disk_room = math.inf
        if self._is_on_disk:
            disk_room = (self._free_bytes() - needed + sum(spare.values())) / 2
        cache_room, removed = self._cache_bytes, 0
        for last_used, size, path in entries:
            is_partial_upload = "/." in path.removeprefix(self.root)
            if path.startswith(self.path(store.CACHE)) and not is_partial_upload:
                cache_room -= size
                is_unwanted = cache_room < 0
            else:
                is_unwanted = now - last_used > _GRACE_SECONDS
            if path not in spare:
                continue
            if size <= disk_room and not is_unwanted:
                disk_room -= size
            elif self.remove_if_spare(path, in_use):
                removed += size
        self._spare_bytes = sum(spare.values()) - removed + self._spared_since_listing
        return removed

    def remove_if_spare(self, path: str, in_use: Set[str]) -> bool:
        with self._removing:  # A job may be leasing it at this moment.
            if self._is_needed(path, in_use):
                return False
            filesystem.remove(path)
        return True

    def _is_needed(self, path: str, in_use: Set[str]) -> bool:
        path = store.first_output(path)
        return path in in_use or any(path in lease.sizes for lease in self._leases.copy().values())

    def _drop_stale_leases_and_times(self, entries: list[Entry], now: float) -> None:
        for job, lease in self._leases.copy().items():
            if lease.expires < now:
                self._leases.pop(job, None)
        for path in self._last_used.copy().keys() - {entry.path for entry in entries}:
            self._last_used.pop(path, None)


def _files_in(folder: str) -> Iterator[filesystem.FileInfo]:
    """A pipe, a socket or a broken link is none of the store's making, and is passed over."""
    if filesystem.is_remote(folder):
        yield from filesystem.everything_in(folder)
        return
    for parent, _, names in os.walk(folder):
        for name in names:
            with contextlib.suppress(OSError, UsageError):
                yield filesystem.describe(os.path.join(parent, name))
