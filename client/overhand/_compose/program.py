"""Running Docker Compose."""

import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from overhand_core.errors import ClusterError

from . import settings, sources

# Compose reads the .env of the folder that it is run in, and this one has none.
_NEUTRAL_FOLDER = Path(__file__).parent


class Compose:
    def __init__(self, project: str) -> None:
        self._project = project
        self._program = _installed()

    def run(
        self,
        arguments: Sequence[str],
        variables: dict[str, str],
        folder: Path = _NEUTRAL_FOLDER,
        files: Sequence[str] = ("-",),
    ) -> None:
        """Unless `files` are named, Compose gets the installed docker-compose.yml on its stdin."""
        text = sources.top_file("docker-compose.yml").read_text()
        if settings.DATA not in variables:
            text = text.replace("- *data", "")  # Compose has no way to make a mount optional.
        options = ["--project-name", self._project]
        for file in files:
            options += ["--file", file]
        # The cluster's own variables come from `variables` alone, and not from this shell.
        shell = {name: value for name, value in os.environ.items() if not settings.is_kept(name)}
        own = {"COMPOSE_PROJECT_NAME": self._project, "COMPOSE_REMOVE_ORPHANS": "false"}
        finished = subprocess.run(
            [*self._program, *options, *arguments],
            cwd=folder,
            env=shell | own | variables,
            input=text.encode(),
            stdout=sys.stderr,
        )
        if finished.returncode:
            raise ClusterError("Docker Compose failed, for the reason that it gives above.")


def _installed() -> list[str]:
    docker = shutil.which("docker")
    if (
        docker
        and not subprocess.run([docker, "compose", "version"], capture_output=True).returncode
    ):
        return [docker, "compose"]
    if standalone := shutil.which("docker-compose"):
        return [standalone]
    raise ClusterError(
        "Docker Compose is not installed: there is neither `docker compose` nor `docker-compose`. "
        "Install the package docker-compose-plugin (from Docker), docker-compose-v2 (Ubuntu) or "
        "docker-compose (Debian, Homebrew). See https://docs.docker.com/compose/install/"
    )
