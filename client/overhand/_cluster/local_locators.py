"""Locators of the clusters that this process has started, and so can watch over."""

import threading

from overhand._display import say
from overhand_core.code.process_settings import ProcessSettings
from overhand_core.errors import ClusterError

from .local import LocalCluster
from .locators import FileLocator


class LocalLocator(FileLocator):
    outlives_client = False
    sees_what_the_client_sees = True

    def __init__(self, cluster: LocalCluster) -> None:
        super().__init__(cluster.connection_file)
        self._cluster, self.description = cluster, "a local cluster"

    def process_settings(self) -> ProcessSettings:
        return ProcessSettings.since(self._cluster.environments)

    def check_alive(self) -> None:
        if (code := self._cluster.master.poll()) is not None:
            reason = f": its master {self._cluster.how_it_ended(code)}" if code else "."
            raise ClusterError(f"The local cluster has stopped{reason}")


class TemporaryLocator(LocalLocator):
    """The locator of a cluster that a client has started for itself."""

    def __init__(self, cluster: LocalCluster) -> None:
        super().__init__(cluster)
        self.description = "a temporary local cluster"
        self._size = len(cluster.workers)
        self._replacing = threading.Lock()

    def replace_workers(self) -> None:
        with self._replacing:
            if all(worker.poll() is not None for worker in self._cluster.workers):
                ending = self._cluster.how_it_ended(self._cluster.workers[-1].returncode)
                say(f"The temporary cluster has no workers left, so it starts more. One {ending}")
                self._cluster.add_workers(self._size)
