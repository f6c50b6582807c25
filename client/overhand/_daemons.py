"""Starting the master and the workers of a local cluster.

Importing takes them longer than a small job does. So a job that is going to need a temporary
cluster starts them early, and they import while it lists its input. Until they are given their
options they touch nothing, and they end when their standard input closes.
"""

import contextlib
import json
import os
import subprocess
import sys
import threading
from collections.abc import Iterator
from pathlib import Path

import overhand_proto  # noqa: F401 (It sets a variable, which must not look like a later change.)
from overhand_core.code.bundle import is_importing

MASTER, WORKER = "overhand_master", "overhand_worker"
Process = subprocess.Popen[bytes]
_DOCKER_SOCKET = "/var/run/docker.sock"

_waiting: dict[str, tuple[Process, object]] = {}  # by package, each with its surroundings
_hints: dict[str, list[str]] = {}  # further options, by package
_lock = threading.Lock()


@contextlib.contextmanager
def starting_early() -> Iterator[None]:
    """For a job that is about to ask for the default client. A wrong guess costs only time.

    With Docker, there may be a Compose cluster. Daemons that the block does not use are ended.
    """
    has_docker = "DOCKER_HOST" in os.environ or os.path.exists(_DOCKER_SOCKET)
    chosen = os.environ.get("OVERHAND_CLUSTER") or ("" if has_docker else "local")
    is_wanted = chosen == "local" and os.name == "posix" and not is_importing()
    if not (is_wanted and _lock.acquire(blocking=False)):
        yield
        return
    try:
        _waiting.update((name, (_spawn(name), _surroundings())) for name in (MASTER, WORKER))
        yield
    finally:
        for name in MASTER, WORKER:
            _dismiss(_waiting.pop(name, (None,))[0])
        _lock.release()


def expect_tables(uses_tables: bool) -> None:
    """Say whether the job that a worker is about to be started for needs pyarrow."""
    _hints[WORKER] = ["--tables"] if uses_tables else []


def start(package: str, log: Path, *options: str | Path) -> Process:
    process, surroundings = _waiting.pop(package, (None, None))
    if not process or surroundings != _surroundings():
        _dismiss(process)
        process = _spawn(package)
    assert process.stdin
    line = json.dumps(list(map(str, [log, *options, *_hints.pop(package, [])]))) + "\n"
    with contextlib.suppress(BrokenPipeError):  # The caller finds that it has ended.
        os.write(process.stdin.fileno(), line.encode())
    return process


def _dismiss(process: Process | None) -> None:
    if process:
        with process:
            process.kill()


def _surroundings() -> object:
    return os.getpid(), os.stat(os.curdir).st_ino, dict(os.environ)


def _spawn(package: str) -> Process:
    return subprocess.Popen(
        [sys.executable, "-P", "-m", package, "--temporary", "--options-on-stdin"],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        # If it were closed, a socket would take its number, and then the log that socket's place.
        stderr=None if sys.__stderr__ else subprocess.DEVNULL,
        env={**os.environ, "PYTHONHASHSEED": "0"},  # as tasks need, so that the worker can fork
        start_new_session=True,  # Ctrl-C cancels a job, and should not reach the cluster.
    )
