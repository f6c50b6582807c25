"""Starting the master and the workers of a local cluster.

Importing takes them longer than a small job does. So a program that is going to need a temporary
cluster starts them early, and they import while it lists its input. Until they are given their
options they touch nothing, and they end when their standard input closes.
"""

import atexit
import contextlib
import json
import os
import subprocess
import sys
from pathlib import Path

import overhand_proto  # noqa: F401 (It sets a variable, which must not look like a later change.)
from overhand_core.code.bundle import is_importing

MASTER, WORKER = "overhand_master", "overhand_worker"
Process = subprocess.Popen[bytes]
_DOCKER_SOCKET = "/var/run/docker.sock"

_waiting: dict[str, tuple[Process, object]] = {}  # by package, each with its surroundings
_hints: dict[str, list[str]] = {}  # further options, by package
_has_started_early = False


def expect_temporary_cluster() -> None:
    """A wrong guess costs only time. With Docker, there may be a Compose cluster."""
    global _has_started_early
    has_docker = "DOCKER_HOST" in os.environ or os.path.exists(_DOCKER_SOCKET)
    chosen = os.environ.get("OVERHAND_CLUSTER") or ("" if has_docker else "local")
    if chosen == "local" and os.name == "posix" and not (_has_started_early or is_importing()):
        _has_started_early = True
        _waiting.update((name, (_spawn(name), _surroundings())) for name in (MASTER, WORKER))


def expect_tables(uses_tables: bool) -> None:
    """Say whether the job that a worker is about to be started for needs pyarrow."""
    _hints[WORKER] = ["--tables"] if uses_tables else []


def start(package: str, log: Path, *options: str | Path) -> Process:
    if any(
        then != _surroundings() or early.poll() is not None for early, then in _waiting.values()
    ):
        _dismiss()
    process = _waiting.pop(package)[0] if package in _waiting else _spawn(package)
    assert process.stdin
    line = (
        json.dumps(list(map(str, [log, "--temporary", *options, *_hints.pop(package, [])]))) + "\n"
    )
    with contextlib.suppress(BrokenPipeError):  # The caller finds that it has ended.
        os.write(process.stdin.fileno(), line.encode())
    return process


@atexit.register
def _dismiss() -> None:
    while _waiting:
        _, (process, _) = _waiting.popitem()
        with process:
            process.kill()  # In a forked child this does nothing, as the process is not its own.


def _surroundings() -> object:
    return os.getpid(), os.stat(os.curdir).st_ino, dict(os.environ)


def _spawn(package: str) -> Process:
    return subprocess.Popen(
        [sys.executable, "-P", "-m", package, "--options-on-stdin"],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        env={**os.environ, "PYTHONHASHSEED": "0"},  # as tasks need, so that the worker can fork
        start_new_session=True,  # Ctrl-C cancels a job, and should not reach the cluster.
    )
