"""What a cluster calls the client's files."""

import os
from collections.abc import Mapping

from . import filesystem


class PathMap:
    """A path has no counterpart if the cluster can only get at the file through its store."""

    def __init__(self, shared: Mapping[str, str], is_writable: bool = True) -> None:
        """`shared` has the client's name for each folder that the cluster shares, by its own."""
        self._prefixes = {
            os.path.join(os.path.realpath(ours), ""): f"{theirs.rstrip('/')}/"
            for theirs, ours in shared.items()
        }
        self._is_writable = is_writable  # whether what the cluster writes would be the user's own

    def for_reading(self, path: str) -> str | None:
        if filesystem.is_remote(path):
            return path
        for ours, theirs in self._prefixes.items():
            if path.startswith(ours):
                return theirs + path.removeprefix(ours).replace(os.sep, "/")
        return None

    def for_writing(self, path: str) -> str | None:
        return self.for_reading(path) if self._is_writable or filesystem.is_remote(path) else None
