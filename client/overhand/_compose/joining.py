"""Waiting for workers to join, by asking Docker: a client could not talk to another version."""

import time
from datetime import datetime
from typing import Any

import docker.errors

from overhand._cluster.compose import engine
from overhand_core.errors import ClusterError
from overhand_core.terminal import printable

from .containers import Container, Containers

_HEALTH_FILE = "/tmp/healthy"  # touched every second: by a worker, only while it has a master
_PATIENCE_SECONDS = 120  # since the last one joined
_PAUSE_SECONDS = 0.25
_LOG_LINES = 20


def wait_for(containers: Containers) -> None:
    with engine() as api:
        began = datetime.fromisoformat(api.info()["SystemTime"])
        waiting = containers.daemons
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while waiting:
            time.sleep(_PAUSE_SECONDS)
            for container in waiting:
                if _has_stopped(api, container):
                    raise _failure(api, container, "stopped")
            left = [container for container in waiting if not _has_been_well(api, container, began)]
            if len(left) < len(waiting):
                waiting, deadline = left, time.monotonic() + _PATIENCE_SECONDS
            elif time.monotonic() > deadline:
                raise _failure(api, left[0], f"is not ready after {_PATIENCE_SECONDS} s")


def _has_stopped(api: Any, earlier: Container) -> bool:
    now = api.inspect_container(earlier)
    return bool(
        now["State"]["Status"] != "running" or now["RestartCount"] > earlier["RestartCount"]
    )


def _has_been_well(api: Any, container: Container, since: datetime) -> bool:
    try:
        archive, details = api.get_archive(container, _HEALTH_FILE)
    except docker.errors.APIError:
        return False
    b"".join(archive)  # The engine locks the container until this has been read.
    return datetime.fromisoformat(details["mtime"]) > since


def _failure(api: Any, container: Container, what: str) -> ClusterError:
    state = api.inspect_container(container)["State"]
    if state["Paused"]:
        what = "is paused"
    elif state["OOMKilled"] or state["ExitCode"] == 137:
        what = "was killed, perhaps for lack of memory (see OVERHAND_WORKER_MEMORY)"
    log = api.logs(container, tail=_LOG_LINES).decode(errors="replace").rstrip()
    ending = "Its log ends:\n" + printable(log, keep="\n") if log else "Its log is empty."
    return ClusterError(f"The container {container['Name'].lstrip('/')} {what}. {ending}")
