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
from .messages import framed


class Preloads(NamedTuple):
    """What a fork server's processes start with, besides the engine."""

    libraries: str = ""  # the site of those that came with a job
    has_tables: bool = False  # whether pyarrow is imported


class ForkServer:
    def __init__(self, scratch: str, slots: int, site: str) -> None:
        self._setup = tuple(forkserver.Setup(scratch, slots, site))
        self._loop = asyncio.get_running_loop()
        self._in_transit: deque[list[int]] = deque()  # the descriptors of unanswered requests
        self._imports: list[bytes] = []  # the requests for libraries so far
        self._server: subprocess.Popen[bytes] | forkserver.Forked
        self.has_forked = False
        self._start_server()

    def preload_tables(self) -> None:
        """Call this for each job that uses tables.

        pyarrow often imports pandas. That pays here only from the second job, which many temporary
        clusters never have.
        """
        request = forkserver.PANDAS if self.has_forked else forkserver.ARROW
        if request not in self._imports:
            self._imports.append(request)
            self._tell(request)

    def _tell(self, data: bytes) -> None:
        with contextlib.suppress(OSError):  # The next fork finds that the server has gone.
            self._requests.sendall(data)

    def fork(self) -> tuple[socket.socket, tuple[int, ...]]:
        """A new task process's socket, and its stdout, stderr and status to read."""
        if self._server.poll() is not None or self._requests.fileno() < 0:
            self.close()
            self._start_server()
        self.has_forked = True
        ours, theirs = socket.socketpair()
        readers, writers = zip(os.pipe(), os.pipe(), os.pipe(), strict=True)
        descriptors = [theirs.detach(), *writers]
        self._in_transit.append(descriptors)
        try:
            socket.send_fds(self._requests, [forkserver.FORK], descriptors)
        except OSError:  # The attempt then fails as a crash.
            self._hang_up()
        return ours, readers

    def close(self) -> None:
        """The server stops its processes. One without libraries removes the scratch folder too."""
        self._hang_up()
        self._server.wait()

    def _start_server(self) -> None:
        if forkserver.spares:
            self._requests, self._server = forkserver.spares.pop()
        else:
            self._requests, theirs = socket.socketpair()
            with theirs:
                self._server = subprocess.Popen(
                    [sys.executable, "-P", "-m", forkserver.__name__, str(theirs.fileno())],
                    stdin=subprocess.DEVNULL,
                    pass_fds=[theirs.fileno()],
                    env={**os.environ, "PYTHONHASHSEED": "0"},
                    start_new_session=True,  # Ctrl-C is for the agent, which then ends the server.
                )
        with contextlib.suppress(OSError):  # A spare was forked before the log became stderr.
            socket.send_fds(self._requests, [framed(self._setup)], [2])
        self._tell(b"".join(self._imports))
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
