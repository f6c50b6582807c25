"""Counting the calls of a function, over all the processes that make them."""

import os
import time
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Ledger:
    path: Path

    def note(self, item, seconds=0):
        with open(self.path, "a") as file:
            file.write(f"{item}\n")
        if seconds:
            time.sleep(seconds)

    def take(self):
        """What has been noted since the last time."""
        noted = self.path.read_text().splitlines() if self.path.exists() else []
        self.path.unlink(missing_ok=True)
        return noted


def entries_in(folder):
    found = (Path(parent, name) for parent, _, names in os.walk(folder) for name in names)
    return sorted(path for path in found if path.name != "record")
