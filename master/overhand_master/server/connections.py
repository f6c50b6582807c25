"""The workers' control streams. A worker has at most one that counts: its newest."""

import asyncio
import socket
from typing import NamedTuple

from overhand_core.errors import ClusterError
from overhand_core.messages.workers import Hello, ToWorker
from overhand_proto.connection import split_address

Outbox = asyncio.Queue[ToWorker | None]  # None closes the stream

# A process that is killed may close its stream a moment before its port.
_PAUSES_BEFORE_PROBES = (0, 0.05, 0.25, 1)
_PROBE_SECONDS = 1


class _ControlStream(NamedTuple):
    outbox: Outbox
    address: str  # where the worker listens


class Connections:
    def __init__(self) -> None:
        self._streams: dict[str, _ControlStream] = {}

    def open(self, hello: Hello) -> Outbox:
        self.close(hello.worker)
        stream = self._streams[hello.worker] = _ControlStream(Outbox(), hello.address)
        return stream.outbox

    def is_current(self, worker: str, outbox: Outbox) -> bool:
        return worker in self._streams and self._streams[worker].outbox is outbox

    def send(self, worker: str, message: ToWorker | None) -> None:
        if stream := self._streams.get(worker):
            stream.outbox.put_nowait(message)

    def close(self, worker: str) -> str:
        """Return the worker's address, if it had a stream."""
        self.send(worker, None)
        stream = self._streams.pop(worker, None)
        return stream.address if stream else ""

    async def proves_dead(self, worker: str, address: str) -> bool:
        """A closed stream may be the network's doing. A port that refuses has no process."""
        for pause in _PAUSES_BEFORE_PROBES:
            await asyncio.sleep(pause)
            if worker not in self._streams and await asyncio.to_thread(_refuses, address):
                return worker not in self._streams
        return False


def _refuses(address: str) -> bool:
    try:
        socket.create_connection(split_address(address), _PROBE_SECONDS).close()
    except (OSError, ClusterError, UnicodeError) as error:
        return isinstance(error, ConnectionRefusedError)
    return False
