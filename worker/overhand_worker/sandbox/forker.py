"""The agent's end of a fork server."""

import asyncio
import contextlib
import os
import socket
import subprocess
import sys
from collections import deque
from typing import NamedTuple

from . import forkserver


class Preloads(NamedTuple):
    """What a fork server's processes start with, besides the engine."""

    libraries: str = ""  # the site of those that came with a job
    has_tables: bool = False  # whether pyarrow and pandas are imported


class ForkServer:
    def __init__(self, scratch: str, slots: int, preloads: Preloads) -> None:
        tables = "tables" if preloads.has_tables else ""
        self._arguments = [scratch, str(slots), preloads.libraries, tables]
        self._loop = asyncio.get_running_loop()
        self._in_transit: deque[list[int]] = deque()  # the descriptors of unanswered requests
        self._start_server()

    def fork(self) -> tuple[socket.socket, tuple[int, ...]]:
        """A new task process's socket, and its stdout, stderr and status to read."""
        if self._server.poll() is not None or self._requests.fileno() < 0:
            self.close()
            self._start_server()
        ours, theirs = socket.socketpair()
        readers, writers = zip(os.pipe(), os.pipe(), os.pipe(), strict=True)
        descriptors = [theirs.detach(), *writers]
        self._in_transit.append(descriptors)
        try:
            socket.send_fds(self._requests, [b"!"], descriptors)
        except OSError:  # The attempt then fails as a crash.
            self._hang_up()
        return ours, readers

    def close(self) -> None:
        """The server stops its processes. One without libraries removes the scratch folder too."""
        self._hang_up()
        self._server.wait()

    def _start_server(self) -> None:
        self._requests, theirs = socket.socketpair()
        with theirs:
            self._server = subprocess.Popen(
                [
                    sys.executable,
                    "-P",
                    "-m",
                    forkserver.__name__,
                    str(theirs.fileno()),
                    *self._arguments,
                ],
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                env={**os.environ, "PYTHONHASHSEED": "0"},
                start_new_session=True,  # Ctrl-C is for the agent, which then ends the server.
            )
        self._loop.add_reader(self._requests, self._read_answer)

    def _read_answer(self) -> None:
        with contextlib.suppress(OSError):
            if self._requests.recv(1):
                self._close_oldest_request()
                return
        self._hang_up()

    def _close_oldest_request(self) -> None:
        for descriptor in self._in_transit.popleft():
            os.close(descriptor)

    def _hang_up(self) -> None:
        if self._requests.fileno() >= 0:
            self._loop.remove_reader(self._requests)
            self._requests.close()
        while self._in_transit:
            self._close_oldest_request()
