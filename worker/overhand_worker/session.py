"""Finding the master, serving buckets under its keys, and coming back whenever it is lost."""

import asyncio
import contextlib
import itertools
import logging
import re
import secrets
import socket
from collections.abc import AsyncIterator
from pathlib import Path
from typing import TYPE_CHECKING

import grpc

from overhand_core import VERSION
from overhand_core.errors import ClusterError
from overhand_core.messages.workers import FromWorker, ToWorker
from overhand_proto import channels, connection
from overhand_proto.codec import unwrap, wrap
from overhand_proto.connection import Connection
from overhand_proto.v1 import workers_pb2 as pb
from overhand_proto.v1.shuffle_pb2_grpc import add_ShuffleServicer_to_server
from overhand_proto.v1.workers_pb2_grpc import WorkersStub

from .agent import Agent
from .reachability import check_peers, check_store
from .shuffle.fetcher import Fetcher
from .shuffle.service import ShuffleService

if TYPE_CHECKING:
    from overhand_proto.v1.workers_pb2_grpc import WorkersAsyncStub

log = logging.getLogger(__name__)

_HEARTBEAT_SECONDS = 0.5
_ENROL_SECONDS = 2
_MASTER_RESTART_SECONDS = 5
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.01, 0.5
_REFUSALS = (grpc.StatusCode.UNAUTHENTICATED, grpc.StatusCode.UNIMPLEMENTED)


class Session:
    def __init__(self, agent: Agent, file: Path, listen: str | None, advertise: str | None) -> None:
        self._agent, self._file = agent, file
        self._listen = connection.split_address(listen) if listen else None
        has_port = re.fullmatch(r"([^:]*|\[.*\]):\d+", advertise or "")
        self._advertise, self._advertised_port = (
            connection.split_address(advertise) if advertise and has_port else (advertise, 0)
        )
        self._server: grpc.aio.Server | None = None
        self._serving: tuple[str, str] | None = None  # the token, and the host
        self._address = ""
        # A worker that is started again is a new one: it has none of the old one's buckets.
        self._key = secrets.token_hex(8)
        self._last_notice = ""
        self._seconds_for_fetches = 0.0  # that reducers have begun
        self.is_attached = False

    async def keep(self) -> None:
        """Until cancelled, or refused by the master.

        Tasks and buckets outlast a connection. The master waits a few seconds for a worker whose
        connection broke, so the first tries come at once, and later ones ever more slowly.
        """
        loop = asyncio.get_running_loop()
        away_since = loop.time()
        try:
            while True:
                # The file is read each time, because a master may come back at another address.
                if not self._file.exists():
                    self._notice(f"waiting for a master to write {self._file}")
                elif await self._visit(connection.read(self._file)):
                    away_since = loop.time()
                pause = (loop.time() - away_since) / 20
                await asyncio.sleep(min(max(pause, _SHORTEST_PAUSE), _LONGEST_PAUSE))
        finally:
            if self._server:
                await self._server.stop(self._seconds_for_fetches)

    async def drain(self, grace: float) -> None:
        """Finish or give back the running tasks, and wait for peers to take the buckets."""
        agent, loop = self._agent, asyncio.get_running_loop()
        log.info("%s is leaving", agent.id or "the worker")
        agent.leave()
        started = last_attached = loop.time()
        while not agent.dismissed.is_set() and loop.time() < started + grace:
            if self.is_attached:
                last_attached = loop.time()
            elif not agent.folders or loop.time() > last_attached + _MASTER_RESTART_SECONDS:
                break
            agent.give_back_slow_attempts(started + grace / 3 - loop.time())
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(agent.dismissed.wait(), _HEARTBEAT_SECONDS)
        if agent.dismissed.is_set():
            self._seconds_for_fetches = min(max(started + grace - loop.time(), 0), grace / 3)

    async def _visit(self, master: Connection) -> bool:
        """One connection, for as long as it lasts. Return whether the worker got in."""
        has_enrolled = False
        async with channels.channel(master.address, master.certificate, channels.MASTER) as channel:
            stub = WorkersStub(channel)
            try:
                who = pb.EnrolRequest(key=self._key, worker=self._agent.id)
                keys = await stub.Enrol(who, metadata=master.metadata, timeout=_ENROL_SECONDS)
                self._agent.id = self._agent.runner.worker_id = keys.worker
                await self._serve_buckets(master, keys)
                has_enrolled = True
                self._notice(f"{self._agent.id} joined the master at {master.address}")
                await self._converse(stub, master, keys)
            except grpc.RpcError as error:
                is_refusal = error.code() in _REFUSALS
                if is_refusal or (channels.is_wrong_certificate(error) and not self._server):
                    raise channels.error_of(error, master.address) from None
            except OSError as error:
                log.debug("no route to the master: %s", error)
        problem = "lost the connection to the master" if has_enrolled else "no master answers"
        self._notice(f"{problem} at {master.address}; trying again")
        return has_enrolled

    async def _converse(
        self, stub: "WorkersAsyncStub", master: Connection, keys: pb.Enrolment
    ) -> None:
        outbox: asyncio.Queue[FromWorker | None] = asyncio.Queue()

        async def outgoing() -> AsyncIterator[pb.FromWorker]:
            while message := await outbox.get():
                yield wrap(message, pb.FromWorker)

        async def keep_beating() -> None:
            for beats in itertools.count(1):
                await asyncio.sleep(_HEARTBEAT_SECONDS)
                if beats == 2:  # By now the master has killed the attempts that it gave up on.
                    self._agent.runner.hold(False)
                outbox.put_nowait(self._agent.heartbeat())

        self._agent.send = outbox.put_nowait
        self._agent.greet(self._address)
        self.is_attached = True
        beating = asyncio.create_task(keep_beating())
        checking = asyncio.create_task(check_peers(stub, master, keys.certificate, self._address))
        try:
            async for post in stub.Attach(outgoing(), metadata=master.metadata):
                for envelope in post.messages:
                    self._agent.handle(unwrap(envelope, ToWorker))
        finally:
            self.is_attached = False
            # The master may soon give this worker's share of any `concurrency` to another.
            self._agent.runner.hold(True)
            outbox.put_nowait(None)
            beating.cancel()
            checking.cancel()
            self._agent.send = lambda message: None

    async def _serve_buckets(self, master: Connection, keys: pb.Enrolment) -> None:
        if keys.version != VERSION:
            raise ClusterError(
                f"This worker is Overhand {VERSION} and the master is {keys.version}. "
                "Install the same version on both."
            )
        own_host = await asyncio.to_thread(_host_facing, master.address)
        if self._serving == (master.token, own_host):
            return
        await check_store(keys)
        self._agent.store = keys.store
        if self._server:
            await self._server.stop(None)
        # Peers may know this machine by a name or address that it cannot bind.
        is_exposed = self._advertise and not _is_loopback(self._advertise)
        host, port = self._listen or (
            "0.0.0.0" if is_exposed else self._advertise or own_host,
            self._advertised_port,
        )
        self._server = server = channels.server(master.token)
        add_ShuffleServicer_to_server(ShuffleService(self._agent.folders, keys.certificate), server)
        port = channels.listen(server, host, port, keys.certificate, keys.private_key)
        await server.start()
        advertised = self._advertise or (own_host if host in ("0.0.0.0", "::") else host)
        self._address = connection.join_address(advertised, self._advertised_port or port)
        self._agent.runner.fetcher = Fetcher(keys.certificate, master.metadata)
        self._serving = master.token, own_host

    def _notice(self, text: str) -> None:
        if text != self._last_notice:
            log.info("%s", text)
        self._last_notice = text


def _is_loopback(host: str) -> bool:
    return host in ("localhost", "::1") or host.startswith("127.")


def _host_facing(address: str) -> str:
    """This machine's address on the way to another. Connecting a UDP socket sends nothing."""
    family, kind, *_, place = socket.getaddrinfo(
        *connection.split_address(address), type=socket.SOCK_DGRAM
    )[0]
    with socket.socket(family, kind) as probe:
        probe.connect(place)
        return str(probe.getsockname()[0])
