"""The master's care of the store: taking uploads, and keeping it within bounds."""

import contextlib
import os
import secrets
import time
from collections.abc import Iterator, Set
from pathlib import Path
from typing import BinaryIO

from overhand_core import storage, store

_GRACE_SECONDS = 24 * 3600  # for uploads whose job was never submitted
_LEASE_SECONDS = 3600  # for entries that a client has just been told are here


class Store:
    def __init__(self, root: Path, cluster_id: str, cache_bytes: int) -> None:
        self.root = str(root)
        self._cache_bytes = cache_bytes
        self._leases: dict[str, float] = {}
        root.mkdir(0o700, parents=True, exist_ok=True)
        for folder in (store.CACHE, store.JOBS):
            storage.make_folder(self.path(folder))
        Path(self.path(store.ID_FILE)).write_text(cluster_id)

    def path(self, name: str) -> str:
        return f"{self.root}/{name}"

    def lease(self, name: str) -> bool:
        """Whether the entry exists. If so, it stays until the job that needs it is submitted."""
        store.check_name(name)
        self._leases[self.path(name)] = time.time() + _LEASE_SECONDS
        with contextlib.suppress(FileNotFoundError):
            os.utime(self.path(name))
            return True
        return False

    def end_leases(self, paths: Set[str]) -> None:
        for path in paths:
            self._leases.pop(path, None)

    @contextlib.contextmanager
    def receiving(self, name: str) -> Iterator[BinaryIO]:
        self.lease(name)
        path = Path(self.path(name))
        path.parent.mkdir(exist_ok=True)
        partial = path.with_name(f".{secrets.token_hex(8)}")
        try:
            with partial.open("wb") as file:
                yield file
            partial.rename(path)
        finally:
            partial.unlink(missing_ok=True)

    def sweep(self, in_use: Set[str]) -> None:
        """Remove abandoned uploads, and the least recently used entries that do not fit."""
        now = time.time()
        self._leases = {path: until for path, until in self._leases.items() if until > now}
        room = self._cache_bytes
        for modified, size, entry in sorted(self._entries(), reverse=True):
            is_cached = entry.parent.name == store.CACHE and not entry.name.startswith(".")
            room -= size if is_cached else 0
            is_spare = room < 0 if is_cached else now - modified > _GRACE_SECONDS
            if is_spare and str(entry) not in in_use and str(entry) not in self._leases:
                storage.remove(str(entry))

    def _entries(self) -> Iterator[tuple[float, int, Path]]:
        for entry in Path(self.root).glob("*/*"):
            with contextlib.suppress(FileNotFoundError):
                files = entry.rglob("*") if entry.is_dir() else [entry]
                yield entry.stat().st_mtime, sum(file.stat().st_size for file in files), entry
