"""Finding a Compose cluster by asking the Docker engine."""

import contextlib
import io
import os
import re
import tarfile
from collections.abc import Iterator
from typing import Any

import docker
import docker.errors
from msgspec.structs import replace

from overhand_core.errors import ClusterError, with_causes
from overhand_core.files.path_map import PathMap
from overhand_core.messages.status import ClusterInfo
from overhand_proto import connection
from overhand_proto.connection import Connection

from .locators import Locator, NotYet

ROLE_LABEL = "overhand.role"
SETTINGS_LABEL = "overhand.settings"  # empty, unless `overhand up` started the cluster
PROJECT_LABEL = "com.docker.compose.project"
_MASTER = f"{ROLE_LABEL}=master"
_CONNECTION_FILE = "/state/cluster.json"
_ENGINE_SECONDS = 10
_DESKTOP_BIND = re.compile(r"(desktop\.docker\.io/binds/\d+)/Target")
# Where Docker Desktop's virtual machine has a Mac's folders, and WSL's drives.
_DESKTOP_PREFIXES = {"/host_mnt/": "/", "/run/desktop/mnt/host/": "/mnt/"}


class _NoEngine(ClusterError):
    """Nothing listens where the engine would be."""


@contextlib.contextmanager
def engine(seconds: int | None = None) -> Iterator[Any]:
    try:
        with contextlib.closing(docker.from_env(timeout=seconds or _ENGINE_SECONDS)) as client:
            yield client.api
    except (docker.errors.DockerException, OSError, ValueError) as error:
        problem = f"The Docker engine cannot be asked for the cluster: {error}"
        remedy = "Mend the engine or your access to it"
        for cause in with_causes(error):
            if isinstance(cause, FileNotFoundError | ConnectionRefusedError):
                raise _NoEngine(_no_engine()) from None
            if isinstance(cause, PermissionError):
                problem = "You may not use the Docker engine: Permission denied."
                remedy = "Run `sudo usermod -aG docker $USER` and log in again"
        raise ClusterError(
            f"{problem}\nA Compose cluster may be running there. {remedy}, "
            "or set OVERHAND_CLUSTER=local to give jobs a temporary cluster."
        ) from None


def _no_engine() -> str:
    host = os.environ.get("DOCKER_HOST")
    place = f" at DOCKER_HOST, {host}" if host else ""
    return (
        f"No Docker engine is running{place}. Start it with `sudo systemctl start docker` or by "
        "opening Docker Desktop, or install it: https://docs.docker.com/engine/install/"
    )


def _masters() -> dict[str, dict[str, str]]:
    """The labels of each running master, by its Compose project."""
    with engine() as api:
        masters = api.containers(filters={"label": [_MASTER, PROJECT_LABEL]})
    return {master["Labels"][PROJECT_LABEL]: master["Labels"] for master in masters}


def is_the_default(project: str) -> bool:
    """Whether `Client()` would use this running cluster."""
    chosen = os.environ.get("OVERHAND_CLUSTER")
    return chosen == f"compose:{project}" if chosen else len(_masters()) == 1


def find(project: str | None = None) -> "ComposeLocator | None":
    """The named cluster, or the only one. None if there is no engine, or no cluster on it."""
    try:
        running = _masters()
    except _NoEngine:
        if project:
            raise
        return None
    if project is None and len(running) <= 1:
        return next(map(ComposeLocator, running), None)
    if project in running:
        return ComposeLocator(project)
    choices = "".join(
        f"\n  OVERHAND_CLUSTER=compose:{name}    ({_origin(labels)})"
        for name, labels in sorted(running.items())
    )
    problem = "Several clusters are running. Choose one"
    if project:
        problem = (
            f"No Compose cluster called {project} is running. "
            f"Start it with `overhand up --cluster compose:{project}`, or choose another"
        )
    raise ClusterError(
        f"{problem} by setting this variable, or give the same value to "
        f"Client() or --cluster:{choices}\n  OVERHAND_CLUSTER=local    (a temporary one)"
    )


def _origin(labels: dict[str, str]) -> str:
    if labels.get(SETTINGS_LABEL):
        return "from `overhand up`"
    return f"in {labels.get(f'{PROJECT_LABEL}.working_dir')}"


def host_path(mount: dict[str, str], labels: dict[str, str]) -> str:
    """The user's own path for a bind mount, which Docker Desktop reports as its machine sees it."""
    # A folder inside WSL is mounted under a hash, and only the container's labels have its path.
    for bind in filter(None, map(_DESKTOP_BIND.fullmatch, labels)):
        given = labels.get(f"{bind[1]}/Source", "")
        if labels[bind[0]] == mount["Destination"] and given.startswith("/"):
            return given
    for prefix, instead in _DESKTOP_PREFIXES.items():
        if mount["Source"].startswith(prefix):
            return instead + mount["Source"].removeprefix(prefix)
    return mount["Source"]


class ComposeLocator(Locator):
    seconds_to_start = 30  # `docker compose up -d` returns before the master listens.

    def __init__(self, project: str) -> None:
        self.project = project
        self._mounts: dict[str, str] = {}
        self._ports: dict[int, int] = {}
        self.name = f"compose:{project}"
        self.description = f"the Compose cluster {project}"

    def connection(self) -> Connection:
        with engine() as api:
            labels = [_MASTER, f"{PROJECT_LABEL}={self.project}"]
            masters = api.containers(filters={"label": labels})
            if not masters:
                raise NotYet(f"The master of {self.description} is not running.")
            master = masters[0]
            try:
                archive = b"".join(api.get_archive(master, _CONNECTION_FILE)[0])
            except docker.errors.APIError:
                raise NotYet(
                    f"The master of {self.description} has not started. "
                    f"See `docker logs {master['Names'][0].lstrip('/')}`."
                ) from None
        with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
            file = tar.extractfile(tar.getmembers()[0])
            inside = connection.parse(file.read() if file else b"", self.description)
        self._mounts = {
            mount["Destination"]: host_path(mount, master["Labels"])
            for mount in master["Mounts"]
            if mount["Type"] == "bind"
        }
        ports = (mapping for mapping in master["Ports"] if "PublicPort" in mapping)
        self._ports = {mapping["PrivatePort"]: mapping["PublicPort"] for mapping in ports}
        return replace(inside, address=self._published(connection.split_address(inside.address)[1]))

    def _published(self, port: int) -> str:
        if port not in self._ports:
            raise NotYet(f"The master of {self.description} does not publish its port {port}.")
        return f"127.0.0.1:{self._ports[port]}"

    def dashboard_address(self, host: str, port: int) -> str:
        return self._published(port)

    def path_map(self, info: ClusterInfo) -> PathMap:
        mounts = self._mounts
        shared = {path: mounts[path] for path in info.shared if path in mounts}
        return PathMap(shared, is_writable=False)

    def how_to_get_python(self, version: str) -> str:
        return (
            "rebuild the cluster with this command:\n"
            f"  OVERHAND_PYTHON={version} overhand up --cluster {self.name}\n"
            "If the cluster has a BASE_IMAGE or BUILD_IMAGE, set that too: "
            f"to an image with Python {version}, or to nothing."
        )
