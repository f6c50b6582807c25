"""The workers' control streams. A worker has at most one that counts: its newest."""

import asyncio
import socket

from overhand_core.errors import ClusterError
from overhand_core.messages.workers import ToWorker
from overhand_proto.connection import split_address

Outbox = asyncio.Queue[ToWorker | None]  # None closes the stream

# A process that is killed may close its stream a moment before its port.
_PAUSES_BEFORE_PROBES = (0, 0.05, 0.25, 1)
_PROBE_SECONDS = 1


class Connections:
    def __init__(self) -> None:
        self._outboxes: dict[str, Outbox] = {}  # by worker

    def open(self, worker: str) -> Outbox:
        self.close(worker)
        outbox = self._outboxes[worker] = Outbox()
        return outbox

    def is_current(self, worker: str, outbox: Outbox) -> bool:
        return self._outboxes.get(worker) is outbox

    def send(self, worker: str, message: ToWorker) -> None:
        if worker in self._outboxes:
            self._outboxes[worker].put_nowait(message)

    def close(self, worker: str) -> None:
        if worker in self._outboxes:
            self._outboxes.pop(worker).put_nowait(None)

    async def proves_dead(self, worker: str, address: str) -> bool:
        """A closed stream may be the network's doing. A port that refuses has no process."""
        for pause in _PAUSES_BEFORE_PROBES:
            await asyncio.sleep(pause)
            if worker not in self._outboxes and await asyncio.to_thread(_refuses, address):
                return worker not in self._outboxes  # It may have come back during the probe.
        return False


def _refuses(address: str) -> bool:
    try:
        socket.create_connection(split_address(address), _PROBE_SECONDS).close()
    except (OSError, ClusterError, UnicodeError) as error:
        return isinstance(error, ConnectionRefusedError)
    return False
