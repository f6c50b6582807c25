"""A real master and real workers on this machine, which end when their owner does."""

import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Self

from overhand import _daemons as daemons
from overhand._daemons import Process
from overhand._results.temporary import finalize
from overhand_core import machine
from overhand_core.code.bundle import refuse_while_importing
from overhand_core.errors import ClusterError
from overhand_core.settings import whole_number
from overhand_core.sizes import parse_size

_START_SECONDS = 120
_STOP_SECONDS = 15
_STOP_SECONDS_AFTER_CTRL_C = 2
_POLL_SECONDS = 0.005


class LocalCluster:
    """`slots` and `memory` are each worker's. By default the workers share the machine's cores."""

    def __init__(
        self, workers: int = 2, slots: int | None = None, memory: int | str | None = None
    ) -> None:
        refuse_while_importing()
        if os.name != "posix":
            raise ClusterError("A local cluster needs Linux, macOS or WSL. Try inline=True.")
        workers = whole_number("workers", workers, 0, 256)
        if slots is None:
            slots = max(machine.cores() // max(workers, 1), 1)
        self._worker_options = ["--slots", str(whole_number("slots", slots, 1, 1024))]
        if memory is not None:
            self._worker_options += ["--memory", str(parse_size(memory))]
        self.folder = Path(tempfile.mkdtemp(prefix="overhand-cluster-"))
        self.connection_file = self.folder / "cluster.json"
        self.workers: list[Process] = []
        self.environments: list[dict[bytes, bytes]] = []  # that workers were started with
        self._processes: list[Process] = []
        self._stop = finalize(self, _stop, self._processes, self.folder)
        try:
            self.master = self._start(daemons.MASTER, "--state", self.folder)
            self.add_workers(workers)
        except BaseException:
            self.close()
            raise

    def add_workers(self, count: int = 1) -> None:
        """Start more workers, and wait until they have joined."""
        options = "--cluster", self.connection_file, "--scratch", self.folder / "scratch"
        new = [self._start(daemons.WORKER, *options, *self._worker_options) for _ in range(count)]
        self.workers += new
        self.environments.append(dict(os.environb))
        # Loading gRPC takes a while, and the daemons are starting meanwhile.
        from .link import Link
        from .locators import FileLocator

        self._wait_for(self.connection_file.exists, new)
        alive = sum(worker.poll() is None for worker in self.workers)
        with contextlib.closing(Link(FileLocator(self.connection_file))) as link:
            self._wait_for(lambda: len(link.workers()) >= alive, new)

    def close(self) -> None:
        """Cancel any unfinished jobs, stop the processes and remove their files."""
        self._stop()

    def how_it_ended(self, code: int) -> str:
        """The end of a sentence about one of the cluster's processes, given its return code."""
        if code < 0:
            return f"was killed by signal {-code}."
        return f"ended with status {code}. The cluster's log ends:\n{self._end_of_log()}"

    def _end_of_log(self) -> str:
        with contextlib.suppress(OSError):
            return (self.folder / "cluster.log").read_text(errors="replace")[-2000:]
        return ""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<LocalCluster of {len(self.workers)} workers in {self.folder}>"

    def _start(self, package: str, *options: str | Path) -> Process:
        process = daemons.start(package, self.folder / "cluster.log", *options)
        self._processes.append(process)
        return process

    def _wait_for(self, condition: Callable[[], bool], workers: list[Process]) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while not condition():
            has_failed = any(process.poll() is not None for process in (self.master, *workers))
            if has_failed or time.monotonic() > deadline:
                log = self._end_of_log()
                raise ClusterError(f"The local cluster did not start. Its log ends:\n{log}")
            time.sleep(_POLL_SECONDS)


def _stop(processes: list[Process], folder: Path) -> None:
    is_interrupted = isinstance(sys.exception(), KeyboardInterrupt)
    deadline = time.monotonic() + (_STOP_SECONDS_AFTER_CTRL_C if is_interrupted else _STOP_SECONDS)
    try:
        for process in processes:
            assert process.stdin
            process.stdin.close()
            process.terminate()  # A fork of this process may be holding the pipe open.
        # Popen.wait polls ever less often, and so returns late.
        while time.monotonic() < deadline and any(process.poll() is None for process in processes):
            time.sleep(_POLL_SECONDS)
    finally:  # Ctrl-C cuts the wait short, and must leave nothing running.
        for process in processes:
            process.kill()
        for process in processes:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(_STOP_SECONDS_AFTER_CTRL_C)
        shutil.rmtree(folder, ignore_errors=True)
