"""The locator of a cluster that this process has started, and so can watch over."""

import threading

from overhand._display import say
from overhand_core.code.process_settings import ProcessSettings
from overhand_core.errors import ClusterError

from .local import LocalCluster
from .locators import FileLocator


class LocalLocator(FileLocator):
    outlives_client = False
    sees_what_the_client_sees = True

    def __init__(self, cluster: LocalCluster, is_temporary: bool = False) -> None:
        """A temporary cluster has one worker, and is one that a client has started for itself."""
        super().__init__(cluster.connection_file)
        self._cluster, self._is_temporary = cluster, is_temporary
        self.description = "a temporary local cluster" if is_temporary else "a local cluster"
        self._replacing = threading.Lock()

    def process_settings(self) -> ProcessSettings:
        return ProcessSettings.since(self._cluster.environments)

    def check_alive(self) -> None:
        if (code := self._cluster.master.poll()) is not None:
            reason = f": its master {self._cluster.how_it_ended(code)}" if code else "."
            raise ClusterError(f"The local cluster has stopped{reason}")

    def replace_workers(self) -> None:
        with self._replacing:
            code = self._cluster.workers[-1].poll() if self._is_temporary else None
            if code is not None:
                ending = self._cluster.how_it_ended(code)
                say(f"The temporary cluster has no workers left, so it starts more. One {ending}")
                self._cluster.add_workers()
