"""The dashboard and the metrics, in a thread of their own so as not to delay scheduling."""

import asyncio
import select
import socket
import threading
from pathlib import Path

from overhand_core.errors import ClusterError
from overhand_proto.connection import join_address, split_address

from .auth import Authenticator
from .master import MasterView

USUAL_PORT = 7738


class Dashboard:
    def __init__(
        self, master: MasterView, auth: Authenticator, journal: Path, address: str | None
    ) -> None:
        self.auth = auth
        self._socket = _listen(address)
        self.host, self.port = self._socket.getsockname()[:2]
        arguments = master, journal, asyncio.get_running_loop()
        threading.Thread(target=self._serve, args=arguments, daemon=True).start()

    def _serve(self, master: MasterView, journal: Path, loop: asyncio.AbstractEventLoop) -> None:
        # Many clusters are never looked at, and start sooner without these imports.
        select.select([self._socket], [], [])
        import uvicorn

        from .app import make_app
        from .views import Views

        app = make_app(Views(master, journal, loop), self.auth)
        # An access log would record the tickets in sign-in addresses.
        config = uvicorn.Config(
            app,
            log_config=None,
            log_level="warning",
            access_log=False,
            lifespan="off",
            server_header=False,
        )
        uvicorn.Server(config).run([self._socket])


def _listen(address: str | None) -> socket.socket:
    host, port = split_address(address) if address else ("127.0.0.1", USUAL_PORT)
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family)
    except OSError as error:
        if not address:
            return socket.create_server((host, 0))
        reason = str(error.strerror).partition(" (")[0]
        raise ClusterError(f"Cannot listen on {join_address(host, port)}: {reason}.") from None
