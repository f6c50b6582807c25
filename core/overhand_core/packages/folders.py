"""A cache of folders, which the least recently used leave when it is over its size."""

import contextlib
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Collection
from pathlib import Path

_SIZE_FILE = ".size"
_DRAFT = "draft-"
_SECONDS_TO_FILL = 24 * 3600  # An older draft was left by a process that died.


class FolderCache:
    """Folders by name. Each is filled as a draft and then renamed, so any that is found is whole.

    Threads and processes may make the same one at once.
    """

    def __init__(self, root: Path, limit: int) -> None:
        self._root, self._limit = root, limit

    def find(self, name: str) -> Path | None:
        """Return the folder if it is there, and count it as just used."""
        try:
            os.utime(self._root / name / _SIZE_FILE)
        except FileNotFoundError:
            return None
        return self._root / name

    def make(self, name: str, fill: Callable[[Path], object]) -> Path:
        self._root.mkdir(0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=_DRAFT, dir=self._root) as temporary:
            draft = Path(temporary, name)
            draft.mkdir()
            fill(draft)
            size = sum(path.lstat().st_size for path in draft.rglob("*"))
            (draft / _SIZE_FILE).write_text(str(size))
            try:
                draft.rename(self._root / name)
            except OSError:
                if not self.find(name):
                    raise
        return self._root / name

    def evict(self, in_use: Collection[str], idle_seconds: float = 0) -> list[str]:
        """Hide the oldest idle folders from `find`, and delete any abandoned drafts.

        The cache must fit its limit, and take no more of the disk than is still free. Return the
        paths that the folders now have. The caller deletes them, which may take a while.
        """
        entries = []
        for folder in self._root.iterdir():
            with contextlib.suppress(OSError, ValueError):
                if not folder.name.startswith(_DRAFT):
                    size_file = folder / _SIZE_FILE
                    entries.append((size_file.stat().st_mtime, int(size_file.read_text()), folder))
                elif time.time() - folder.stat().st_mtime > _SECONDS_TO_FILL:
                    shutil.rmtree(folder)
        total = sum(size for _, size, _ in entries)
        room = min(self._limit, (shutil.disk_usage(self._root).free + total) // 2)
        evicted = []
        for used_at, size, folder in sorted(entries):
            is_idle = folder.name not in in_use and time.time() - used_at >= idle_seconds
            if total > room and is_idle:
                evicted.append(tempfile.mkdtemp(prefix=_DRAFT, dir=self._root))
                with contextlib.suppress(FileNotFoundError):
                    folder.rename(Path(evicted[-1], folder.name))
                total -= size
        return evicted
