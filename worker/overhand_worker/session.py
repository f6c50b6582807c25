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
        self._advertise, self._advertised_port = advertise, 0
        if advertise and re.fullmatch(r"([^:]*|\[.*\]):\d+", advertise):  # It has a port.
            self._advertise, self._advertised_port = connection.split_address(advertise)
        self._server: grpc.aio.Server | None = None
        self._serving: tuple[str, str] | None = None  # the token, and the host
        self._address = ""
        # A worker that is started again is a new one: it has none of the old one's buckets.
        self._key = secrets.token_hex(8)
        self._last_logged = ""
        self._seconds_for_fetches = 0.0  # how long, at the end, to go on serving those under way

    async def stay_connected(self) -> None:
        """Run until cancelled, or refused by the master.

        Tasks and buckets outlast a connection. The master waits a few seconds for a worker whose
        connection broke, so the first tries come at once, and later ones ever more slowly.
        """
        loop = asyncio.get_running_loop()
        away_since = loop.time()
        try:
            while True:
                # The file is read each time, because a master may come back at another address.
                if not self._file.exists():
                    self._log_once(f"waiting for a master to write {self._file}")
                elif await self._connect(connection.read(self._file)):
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
            if agent.outbox:
                last_attached = loop.time()
            elif not agent.folders or loop.time() > last_attached + _MASTER_RESTART_SECONDS:
                break
            agent.give_back_slow_attempts(started + grace / 3 - loop.time())
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(agent.dismissed.wait(), _HEARTBEAT_SECONDS)
        if agent.dismissed.is_set():
            self._seconds_for_fetches = min(max(started + grace - loop.time(), 0), grace / 3)

    async def _connect(self, master: Connection) -> bool:
        """One connection, for as long as it lasts. Return whether the worker got in."""
        has_enrolled = False
        async with channels.channel(master.address, master.certificate, channels.MASTER) as channel:
            stub = WorkersStub(channel)
            try:
                request = pb.EnrolRequest(key=self._key, worker=self._agent.id)
                enrolment = await stub.Enrol(
                    request, metadata=master.metadata, timeout=_ENROL_SECONDS
                )
                self._agent.id = self._agent.runner.worker_id = enrolment.worker
                await self._serve_buckets(master, enrolment)
                has_enrolled = True
                self._log_once(f"{self._agent.id} joined the master at {master.address}")
                await self._exchange_messages(stub, master, enrolment)
            except grpc.RpcError as error:
                is_refusal = error.code() in _REFUSALS
                if is_refusal or (channels.is_wrong_certificate(error) and not self._server):
                    raise channels.error_of(error, master.address) from None
            except OSError as error:
                log.debug("no route to the master: %s", error)
        problem = "lost the connection to the master" if has_enrolled else "no master answers"
        self._log_once(f"{problem} at {master.address}; trying again")
        return has_enrolled

    async def _exchange_messages(
        self, stub: "WorkersAsyncStub", master: Connection, enrolment: pb.Enrolment
    ) -> None:
        outbox: asyncio.Queue[FromWorker | None] = asyncio.Queue()

        async def outgoing() -> AsyncIterator[pb.FromWorkerBatch]:
            batch = [await outbox.get()]  # the Hello
            while all(batch):
                envelopes = [wrap(message, pb.FromWorker) for message in batch if message]
                yield pb.FromWorkerBatch(messages=envelopes)
                batch = await channels.next_batch(outbox)

        async def send_heartbeats() -> None:
            for beats in itertools.count(1):
                await asyncio.sleep(_HEARTBEAT_SECONDS)
                if beats == 2:  # By now the master has killed the attempts that it gave up on.
                    self._agent.runner.hold(False)
                outbox.put_nowait(self._agent.heartbeat())

        self._agent.outbox = outbox
        self._agent.say_hello(self._address)
        heartbeats = asyncio.create_task(send_heartbeats())
        checking = asyncio.create_task(
            check_peers(stub, master, enrolment.certificate, self._address)
        )
        try:
            async for batch in stub.Attach(outgoing(), metadata=master.metadata):
                for envelope in batch.messages:
                    self._agent.handle(unwrap(envelope, ToWorker))
        finally:
            self._agent.outbox = None
            # The master may soon give this worker's share of any `concurrency` to another.
            self._agent.runner.hold(True)
            outbox.put_nowait(None)
            heartbeats.cancel()
            checking.cancel()

    async def _serve_buckets(self, master: Connection, enrolment: pb.Enrolment) -> None:
        """Start the server for peers, unless it is running for this cluster and host already."""
        if enrolment.version != VERSION:
            raise ClusterError(
                f"This worker is Overhand {VERSION} and the master is {enrolment.version}. "
                "Install the same version on both."
            )
        own_host = await asyncio.to_thread(_host_facing, master.address)
        if self._serving == (master.token, own_host):
            return
        await check_store(enrolment)
        self._agent.store = enrolment.store
        if self._server:
            await self._server.stop(None)
        # Peers may know this machine by a name or address that it cannot bind.
        is_exposed = self._advertise and not _is_loopback(self._advertise)
        default_host = "0.0.0.0" if is_exposed else self._advertise or own_host
        host, port = self._listen or (default_host, self._advertised_port)
        self._server = server = channels.server(master.token)
        add_ShuffleServicer_to_server(
            ShuffleService(self._agent.folders, enrolment.certificate), server
        )
        port = channels.listen(server, host, port, enrolment.certificate, enrolment.private_key)
        await server.start()
        advertised = self._advertise or (own_host if host in ("0.0.0.0", "::") else host)
        self._address = connection.join_address(advertised, self._advertised_port or port)
        self._agent.runner.fetcher = Fetcher(enrolment.certificate, master.metadata)
        self._serving = master.token, own_host

    def _log_once(self, text: str) -> None:
        if text != self._last_logged:
            log.info("%s", text)
        self._last_logged = text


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
