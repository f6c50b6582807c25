"""The parent of a worker's task processes.

Forking a process that has loaded gRPC can hang, so this small program does the forking. It also
outlives a killed agent for a moment, to stop the tasks and remove the scratch folder.

A server first gets its `Setup`. After that, a request is a byte that names libraries to import, or
else four descriptors: the task's socket, stdout and stderr, and a pipe on which this
server writes the task's pid and later its exit code. The server answers with one byte, and
the agent keeps its copies open until then: on macOS, one closed on its way can arrive dead.
"""

import contextlib
import gc
import importlib
import os
import pickle
import select
import shutil
import signal
import socket
import struct
import sys
import traceback
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, NoReturn

from overhand_core.packages import sites

from . import child
from .killing import kill_descendants, kill_group
from .messages import LENGTH
from .threads import fit_threads

NUMBER = struct.Struct("q")


FORK, ARROW, PANDAS = b"!", b"A", b"P"  # requests
_LIBRARIES = {ARROW: ["pyarrow.compute", "pyarrow.parquet"], PANDAS: ["pandas"]}


@dataclass
class Forked:
    """A child process, with as much of `Popen` as the agent needs."""

    pid: int
    status: int | None = None

    def poll(self) -> int | None:
        return self.wait(os.WNOHANG)

    def wait(self, options: int = 0) -> int | None:
        if self.status is None:
            ended, status = os.waitpid(self.pid, options)
            self.status = status if ended else None
        return self.status


spares: list[tuple[socket.socket, Forked]] = []  # servers not yet in use, each after its socket


class Setup(NamedTuple):
    scratch: str
    slots: int
    site: str  # of the libraries that came with a job, if any did


def fork_spare() -> None:
    """Call this before gRPC is loaded. It spares a new Python the same imports."""
    ours, theirs = socket.socketpair()
    if pid := os.fork():
        theirs.close()
        spares.append((ours, Forked(pid)))
        return
    try:
        ours.close()
        os.setsid()
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        _run(theirs)
    except BaseException:
        traceback.print_exc()
    os._exit(1)


def _preload(names: Iterable[str]) -> None:
    """Import libraries that take longer than a small job does."""
    gc.disable()
    for name in names:
        with contextlib.suppress(Exception):  # A task that needs it will say what is wrong.
            importlib.import_module(name)
    # The libraries' threads are idle, and they start new ones after a fork.
    warnings.filterwarnings("ignore", "This process .* is multi-threaded", module=__name__)
    gc.freeze()
    gc.enable()


def serve(agent: socket.socket, scratch: str, slots: int) -> None:
    wake_reader, wake_writer = os.pipe()
    os.set_blocking(wake_writer, False)
    signal.set_wakeup_fd(wake_writer, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # It ends when its agent does.
    status_pipes: dict[int, int] = {}
    while True:
        ready, _, _ = select.select([agent.fileno(), wake_reader], [], [])
        if wake_reader in ready:
            os.read(wake_reader, 4096)
            _reap(status_pipes)
        if agent.fileno() in ready:
            request, fds = _next_request(agent)
            if request in _LIBRARIES:
                fit_threads(Path(scratch), slots)
                _preload(_LIBRARIES[request])
                continue
            if not fds:
                break
            with contextlib.suppress(OSError):
                agent.send(FORK)
            *task_fds, status = fds
            pid = os.fork()
            if pid == 0:
                ours = [agent.detach(), wake_reader, wake_writer, status, *status_pipes.values()]
                _become_task(task_fds, ours, scratch, slots)
            with contextlib.suppress(OSError):  # Both sides do this, so neither has to be first.
                os.setpgid(pid, pid)
            for fd in task_fds:
                os.close(fd)
            status_pipes[pid] = status
            _tell(status, pid)
    for pid in status_pipes:
        kill_descendants(pid)
        kill_group(pid)
        os.waitpid(pid, 0)


def _next_request(agent: socket.socket) -> tuple[bytes, list[int]]:
    try:
        return socket.recv_fds(agent, 1, 4)[:2]
    except ConnectionResetError:  # The agent went with an answer unread.
        return b"", []


def _reap(status_pipes: dict[int, int]) -> None:
    for pid in list(status_pipes):
        ended, status = os.waitpid(pid, os.WNOHANG)
        if ended:
            kill_group(pid)  # whatever the task had started
            _tell(status_pipes[pid], os.waitstatus_to_exitcode(status))
            os.close(status_pipes.pop(pid))


def _tell(pipe: int, number: int) -> None:
    with contextlib.suppress(BrokenPipeError):
        os.write(pipe, NUMBER.pack(number))


def _become_task(task_fds: list[int], server_fds: list[int], scratch: str, slots: int) -> NoReturn:
    try:
        os.setpgid(0, 0)
        signal.set_wakeup_fd(-1)
        for number in (signal.SIGCHLD, signal.SIGTERM):
            signal.signal(number, signal.SIG_DFL)
        control, stdout, stderr = task_fds
        os.dup2(stdout, 1)
        os.dup2(stderr, 2)
        os.set_inheritable(control, False)
        for fd in (stdout, stderr, *server_fds):
            os.close(fd)
        child.serve(socket.socket(fileno=control), scratch, slots)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def _run(agent: socket.socket) -> NoReturn:
    importlib.import_module("overhand")  # Every job's code imports it.
    header, logs, _, _ = socket.recv_fds(agent, LENGTH.size, 1)
    if not header:
        os._exit(0)
    os.dup2(logs[0], 2)
    os.close(logs[0])
    scratch, slots, site = pickle.loads(agent.recv(LENGTH.unpack(header)[0], socket.MSG_WAITALL))
    if site:
        sites.activate(site)
        fit_threads(Path(scratch), slots)
    _preload(name for name in ("numpy", "pandas") if site and os.path.isdir(f"{site}/{name}"))
    serve(agent, scratch, slots)
    if not site:  # A server that has a site may be ended while its worker goes on.
        shutil.rmtree(scratch, ignore_errors=True)
    os._exit(0)


if __name__ == "__main__":
    _run(socket.socket(fileno=int(sys.argv[1])))
