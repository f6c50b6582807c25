"""The ways in which a client knows where its master is."""

import os
from pathlib import Path

from overhand_core.code.process_settings import ProcessSettings
from overhand_core.errors import ClusterError
from overhand_core.files import store
from overhand_core.files.path_map import PathMap
from overhand_core.messages.status import ClusterInfo
from overhand_proto import connection
from overhand_proto.connection import Connection


class NotYet(ClusterError):
    """The master cannot be found now, but may be starting."""


class Locator:
    description: str
    name: str  # as Client and --cluster take it
    seconds_to_start = 2.0  # how long the master may take to answer for the first time
    outlives_client = True  # as far as is known: this process can close a LocalCluster at any time
    sees_what_the_client_sees = False  # the same files, with the same rights

    def connection(self) -> Connection:
        """Asked again after each failure, because a master may come back at another address."""
        raise NotImplementedError

    def process_settings(self) -> ProcessSettings:
        """What tasks should take over from this process."""
        return ProcessSettings()

    def check_alive(self) -> None:
        """Raise if the master is known to have gone for good."""

    def replace_workers(self) -> None:
        """A job is waiting for a worker. Start some, if nobody else can."""

    def path_map(self, info: ClusterInfo) -> PathMap:
        """The client's folders that the cluster may have too, each with its path there."""
        marker = Path(info.store, store.ID_FILE)
        try:
            is_here = marker.read_text() == info.id and marker.stat().st_uid == os.getuid()
        except OSError:
            is_here = False
        return PathMap({folder: folder for folder in info.shared} if is_here else {})

    def dashboard_address(self, host: str, port: int) -> str:
        """Where the user reaches what the master has bound."""
        if host in ("0.0.0.0", "::"):
            host, _ = connection.split_address(self.connection().address)
        return connection.join_address(host, port)

    def how_to_get_python(self, version: str) -> str:
        return f"start the workers with Python {version}."


class FileLocator(Locator):
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = Path(path).expanduser().absolute()
        self.description, self.name = f"the cluster of {path}", str(self._path)

    def connection(self) -> Connection:
        return connection.read(self._path)
