"""docker-compose.yml's variables: what the user says now, over what was said before."""

import itertools
import math
import os
import re
from collections.abc import Mapping
from pathlib import Path

import dotenv
import msgspec
from msgspec.structs import replace

from overhand._cluster.compose import SETTINGS_LABEL, host_path
from overhand_core.errors import UsageError
from overhand_core.sizes import parse_size
from overhand_core.structs import FrozenStruct

from . import sources
from .containers import Container, Containers

DATA, PYTHON_VARIABLE = "OVERHAND_DATA", "OVERHAND_PYTHON"
IMAGES = "BASE_IMAGE", "BUILD_IMAGE"
_CPUS, _MEMORY = "OVERHAND_WORKER_CPUS", "OVERHAND_WORKER_MEMORY"
_CACHE, _KEEP, _PORT = "OVERHAND_CACHE", "OVERHAND_KEEP", "OVERHAND_DASHBOARD_PORT"
_REMEMBERED = {DATA, *IMAGES, _CPUS, _MEMORY, _CACHE, _KEEP, _PORT}
_KEYS = {"AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"}
_MASTERS_MEMORY = 512 << 20

Variables = dict[str, str]  # values by name


class ClusterSettings(FrozenStruct):
    """A cluster's settings. They are kept in a label of its master, so they hold no secret."""

    variables: Variables = {}
    env_file: str = ""
    in_env_file: Variables = {}  # what that file held when it was last read
    requirements: str = ""  # the file's path
    version: int = 1

    def label(self) -> str:
        return msgspec.json.encode(self, order="sorted").decode()


def is_kept(name: str) -> bool:
    """Whether the cluster keeps this variable from one command to the next."""
    return name in _REMEMBERED or name.startswith("AWS_")


def _in_file(path: Path) -> Variables:
    try:
        values = dotenv.dotenv_values(path) if path.is_file() else {}  # .env may be a virtualenv.
    except UnicodeError:
        raise UsageError(f"{path} is not UTF-8 text. Save it as that.") from None
    return {name: value for name, value in values.items() if value is not None}


def given() -> Variables:
    """Every variable that the user sets here and now."""
    return _in_file(Path.cwd() / ".env") | dict(os.environ)


def of(containers: Containers) -> ClusterSettings:
    if not containers.master:
        return ClusterSettings()
    if containers.were_started_in_a_clone:
        return _of_a_clone(containers.master, containers.workers, containers.folder)
    return msgspec.json.decode(containers.masters_labels[SETTINGS_LABEL], type=ClusterSettings)


def _of_a_clone(master: Container, workers: list[Container], folder: Path) -> ClusterSettings:
    """The settings of a cluster that Compose started by itself, as its containers show them."""
    filed = _remembered(_in_file(folder / ".env"), folder)
    options = dict(itertools.pairwise(master["Config"]["Cmd"]))
    seen = {_CACHE: options.get("--cache"), _KEEP: options.get("--keep")}
    for binding in (master["HostConfig"]["PortBindings"] or {}).get("7738/tcp", ()):
        seen[_PORT] = binding["HostPort"]
    for mount in master["Mounts"]:
        if (mount["Type"], mount["Destination"]) == ("bind", "/data"):
            seen[DATA] = host_path(mount, master["Config"]["Labels"])
    if workers:
        limits = workers[0]["HostConfig"]
        seen[_MEMORY] = str(limits["Memory"])
        if limits["NanoCpus"]:
            seen[_CPUS] = f"{limits['NanoCpus'] / 1e9:g}"
    variables = filed | {name: value for name, value in seen.items() if value}
    return ClusterSettings(
        variables, str(folder / ".env"), filed, str(folder / sources.REQUIREMENTS)
    )


def updated(earlier: ClusterSettings, data: str | None) -> ClusterSettings:
    """Apply this folder's files, the environment and --data. An empty value means the default."""
    here = Path.cwd()
    env_file = here / ".env"
    filed = _remembered(_in_file(env_file), here)
    is_same_file = earlier.env_file == str(env_file)
    filed_before = earlier.in_env_file if is_same_file else {}
    removed = {name: "" for name in filed_before if name not in filed}
    # A line that was there last time does not undo what has been said since.
    edited = {name: value for name, value in filed.items() if value != filed_before.get(name)}
    typed = _remembered(os.environ, here)
    if data is not None:
        typed |= _remembered({DATA: data}, here)
    variables = earlier.variables | removed | edited | typed

    settings = replace(
        earlier, variables={name: value for name, value in variables.items() if value}
    )
    if filed or is_same_file:
        settings = replace(settings, env_file=str(env_file), in_env_file=filed)
    if (here / sources.REQUIREMENTS).is_file():
        settings = replace(settings, requirements=str(here / sources.REQUIREMENTS))
    _check(settings.variables)
    return settings


def _check(variables: Variables) -> None:
    """Refuse a bad value before it can replace containers that work."""
    if DATA in variables and not os.path.isdir(variables[DATA]):
        raise UsageError(
            f"There is no folder {variables[DATA]}. "
            "Make it, name another with --data, or share none with --data ''."
        )
    for name, value in variables.items():
        if name == _CPUS and not re.fullmatch(r"\d*\.?\d+", value):
            raise UsageError(f"{name} must be a number, such as 2 or 0.5.")
        if name == _PORT and not (value.isdecimal() and int(value) < 1 << 16):
            raise UsageError(f"{name} must be a port's number, such as 7738.")
        if name == _CACHE or (name in (_KEEP, _MEMORY) and value != "0"):
            try:
                parse_size(value)
            except UsageError as error:
                raise UsageError(f"{name}: {error}") from None


def _remembered(variables: Mapping[str, str], folder: Path) -> Variables:
    chosen = {name: value for name, value in variables.items() if name in _REMEMBERED}
    if chosen.get(DATA):
        chosen[DATA] = os.path.abspath(folder / os.path.expanduser(chosen[DATA]))
    return chosen


def aws(containers: Containers, now: Mapping[str, str]) -> Variables:
    """The AWS variables, which are kept only where they are used: in the containers."""
    lines = containers.master["Config"]["Env"] if containers.master else []
    earlier = dict(line.partition("=")[::2] for line in lines)
    if _KEYS & now.keys():  # A new key does not go with an old token.
        earlier |= dict.fromkeys(_KEYS, "")
    both = {**earlier, **now}
    return {name: value for name, value in both.items() if name.startswith("AWS_") and value}


def workers_that_fit(variables: Variables, cores: int, memory: int) -> int:
    text = sources.top_file("docker-compose.yml").read_text()
    limit = variables.get(_MEMORY) or re.findall(rf"{_MEMORY}:-(\w+)", text)[0]
    by_cores = cores // max(math.ceil(float(variables.get(_CPUS, 1))), 1)
    by_memory = by_cores if limit == "0" else (memory - _MASTERS_MEMORY) // parse_size(limit)
    return max(min(by_cores, by_memory), 1)
