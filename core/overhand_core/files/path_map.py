"""What a cluster calls the client's files."""

import os
from collections.abc import Mapping

from . import filesystem


class PathMap:
    """Translates a client's path. The answer is None if the file must go through the store."""

    def __init__(self, shared: Mapping[str, str], is_writable: bool = True) -> None:
        """`shared` maps the cluster's name for each shared folder to the client's name for it."""
        self._prefixes = {
            os.path.join(os.path.realpath(on_client), ""): f"{on_cluster.rstrip('/')}/"
            for on_cluster, on_client in shared.items()
        }
        self._is_writable = is_writable  # whether what the cluster writes would be the user's own

    @property
    def writable_folders(self) -> tuple[str, ...]:
        """As the cluster names them."""
        return tuple(self._prefixes.values()) if self._is_writable else ()

    def for_reading(self, path: str) -> str | None:
        if filesystem.is_remote(path):
            return path
        for on_client, on_cluster in self._prefixes.items():
            if path.startswith(on_client):
                return on_cluster + path.removeprefix(on_client).replace(os.sep, "/")
        return None

    def for_writing(self, path: str) -> str | None:
        return self.for_reading(path) if self._is_writable or filesystem.is_remote(path) else None
