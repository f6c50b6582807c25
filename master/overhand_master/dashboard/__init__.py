"""The dashboard and the metrics, in a thread of their own so as not to delay scheduling."""

import asyncio
import select
import socket
import threading
from pathlib import Path

from overhand_core.errors import ClusterError
from overhand_master.journal import JournalReader
from overhand_master.server.master import Master
from overhand_proto.connection import bind, split_address
from overhand_proto.v1.jobs_pb2 import DashboardTicket

from .auth import TICKET_SECONDS, Authenticator

USUAL_PORT = 7738


class Dashboard:
    def __init__(self, master: Master, auth: Authenticator, address: str | None) -> None:
        self._auth, self._socket = auth, _listen(address)
        arguments = master, asyncio.get_running_loop()
        threading.Thread(target=self._serve, args=arguments, daemon=True).start()

    def sign_in(self) -> DashboardTicket:
        host, port, *_ = self._socket.getsockname()
        ticket = self._auth.issue("ticket", TICKET_SECONDS)
        return DashboardTicket(host=host, port=port, ticket=ticket)

    def _serve(self, master: Master, loop: asyncio.AbstractEventLoop) -> None:
        # Many clusters are never looked at, and start sooner without these imports.
        select.select([self._socket], [], [])
        import uvicorn

        from .app import make_app
        from .views import Views

        views = Views(master, loop, JournalReader(Path(master.journal.path)))
        # An access log would record the tickets in sign-in addresses.
        config = uvicorn.Config(
            make_app(views, self._auth),
            log_config=None,
            log_level="warning",
            access_log=False,
            lifespan="off",
            server_header=False,
        )
        uvicorn.Server(config).run([self._socket])


def _listen(address: str | None) -> socket.socket:
    if address:
        return bind(*split_address(address))
    try:
        return bind("127.0.0.1", USUAL_PORT)
    except ClusterError:
        return bind("127.0.0.1", 0)
