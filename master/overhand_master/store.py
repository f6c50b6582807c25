"""The master's care of the store: taking uploads, and keeping it within bounds.

Its methods wait for a disk or for S3, so the master calls them from threads.
"""

import contextlib
import os
import secrets
import threading
import time
from collections.abc import Iterator, Set
from pathlib import Path
from typing import BinaryIO

from overhand_core import storage, store
from overhand_core.errors import ClusterError

_GRACE_SECONDS = 24 * 3600  # for uploads whose job was never submitted
_LEASE_SECONDS = 3600  # for entries that a client has just been told are here


class Store:
    def __init__(self, root: str, cluster_id: str, cache_bytes: int) -> None:
        self.root = storage.resolve(root)
        self._cache_bytes = cache_bytes
        self._leases: dict[str, float] = {}
        self._last_used: dict[str, float] = {}
        self._removing = threading.Lock()
        if not storage.is_remote(root):
            Path(root).mkdir(0o700, parents=True, exist_ok=True)
            for folder in (store.CACHE, store.JOBS):
                Path(root, folder).mkdir(exist_ok=True)
        if store.owner_of(self.root) != cluster_id:
            self._claim(cluster_id)

    def _claim(self, cluster_id: str) -> None:
        """Only a place that nobody else is using, because a sweep could take their files."""
        if store.owner_of(self.root):
            raise ClusterError(
                f"The store {self.root} is another cluster's. Empty it, or choose another."
            )
        for folder in (store.CACHE, store.JOBS):
            if other := next(storage.everything_in(self.path(folder)), None):
                raise ClusterError(
                    f"The store needs a folder of its own, and {other.path} is already there."
                )
        with storage.open_write(self.path(store.ID_FILE)) as file:
            file.write(cluster_id.encode())

    def path(self, name: str) -> str:
        return f"{self.root}/{name}"

    def lease(self, name: str) -> bool:
        """Whether the entry exists. If so, it stays until the job that needs it is submitted."""
        store.check_name(name)
        path = self.path(name)
        with self._removing:
            self._last_used[path] = time.time()
            self._leases[path] = time.time() + _LEASE_SECONDS
        return storage.exists(path)

    def end_leases(self, paths: Set[str]) -> None:
        for path in paths:
            self._leases.pop(path, None)

    @contextlib.contextmanager
    def receiving(self, name: str) -> Iterator[BinaryIO]:
        """The entry appears only if the block ends without an error."""
        self.lease(name)
        if storage.is_remote(self.root):
            with storage.open_write(self.path(name)) as file:
                yield file
            return
        path = Path(self.path(name))
        path.parent.mkdir(exist_ok=True)
        partial = path.with_name(f".{secrets.token_hex(8)}")
        try:
            with partial.open("wb") as file:
                yield file
            os.rename(partial, path)
        finally:
            partial.unlink(missing_ok=True)

    def sweep(self, in_use: Set[str]) -> None:
        """Remove abandoned uploads, and the least recently used entries that do not fit."""
        now, room = time.time(), self._cache_bytes
        entries = self._entries()
        for path, (used, size) in sorted(entries.items(), key=lambda item: item[1], reverse=True):
            is_cached = (
                path.startswith(self.path(store.CACHE)) and "/." not in path[len(self.root) :]
            )
            room -= size if is_cached else 0
            is_spare = room < 0 if is_cached else now - used > _GRACE_SECONDS
            with self._removing:
                if is_spare and path not in in_use and self._leases.get(path, 0) < now:
                    storage.remove(path)
        for table in (self._leases, self._last_used):
            for path, when in table.copy().items():
                if path not in entries and when < now:
                    table.pop(path, None)

    def _entries(self) -> dict[str, tuple[float, int]]:
        """When each was last used, and its size."""
        entries: dict[str, tuple[float, int]] = {}
        for folder in map(self.path, (store.CACHE, store.JOBS)):
            for file in storage.everything_in(folder):
                if not store.is_entry(name := file.path[len(folder) + 1 :].partition("/")[0]):
                    continue
                path = f"{folder}/{name}"
                used, size = entries.get(path, (self._last_used.get(path, 0), 0))
                entries[path] = max(used, file.modified), size + file.size
        return entries
