"""Running Docker Compose."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from overhand_core.errors import ClusterError

from . import settings, sources

# Compose reads the .env of the folder that it is run in, and this one has none.
_NEUTRAL_FOLDER = Path(__file__).parent


class Compose:
    def __init__(self, project: str) -> None:
        self._project = project
        self._program = _installed()

    def run(self, *arguments: str, variables: dict[str, str], folder: Path | None = None) -> None:
        """With the installed docker-compose.yml."""
        text = sources.top_file("docker-compose.yml").read_text()
        if settings.DATA not in variables:
            text = text.replace("- *data", "")  # Compose has no way to make a mount optional.
        self._run(["--file", "-", *arguments], variables, folder or _NEUTRAL_FOLDER, text)

    def run_in_clone(
        self, *arguments: str, variables: dict[str, str], folder: Path, files: list[str]
    ) -> None:
        self._run([*(f"--file={file}" for file in files), *arguments], variables, folder, "")

    def _run(
        self, arguments: list[str], variables: dict[str, str], folder: Path, stdin: str
    ) -> None:
        # The cluster's own variables come from `variables` alone, and not from this shell.
        shell = {name: one for name, one in os.environ.items() if not settings.is_kept(name)}
        own = {"COMPOSE_PROJECT_NAME": self._project, "COMPOSE_REMOVE_ORPHANS": "false"}
        finished = subprocess.run(
            [*self._program, "--project-name", self._project, *arguments],
            cwd=folder,
            env=shell | own | variables,
            input=stdin.encode(),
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
