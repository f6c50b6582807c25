"""Naming the workers: worker-1, worker-2 and so on, in the order in which they first come."""

import contextlib
from pathlib import Path


class WorkerNames:
    """`file` has the last number, so that a name means one process across the master's restarts."""

    def __init__(self, file: Path) -> None:
        self._file, self._last = file, 0
        self._by_key: dict[str, str] = {}
        with contextlib.suppress(OSError, ValueError):
            self._last = int(file.read_text())

    def of(self, key: str, name: str) -> str:
        """The name for the process that has this `key`. It keeps its old `name` if that is free."""
        if key not in self._by_key:
            taken = set(self._by_key.values())
            while not name or name in taken:
                self._last += 1
                name = f"worker-{self._last}"
            self._by_key[key] = name
            with contextlib.suppress(OSError):  # A full disk must not keep workers out.
                self._file.write_text(str(self._last))
        return self._by_key[key]
