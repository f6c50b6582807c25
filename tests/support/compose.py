import contextlib
import os
import secrets
import shutil
import subprocess

import docker
import pytest

import overhand

from .tools import ROOT, TOOLS, wait_until

COMPOSE = TOOLS / "conda/bin/docker-compose"
SOURCES = ("client", "core", "master", "proto", "worker")
BUILD_FILES = (
    "Dockerfile",
    ".dockerignore",
    "docker-compose.yml",
    "pyproject.toml",
    "setup.py",
    "README.md",
)


def engine_or_skip():
    try:
        engine = docker.from_env()
        engine.images.get("overhand-test-build")
    except docker.errors.ImageNotFound:
        pytest.skip("the base images are missing: run .ci/prepare")
    except docker.errors.DockerException as error:
        pytest.skip(f"there is no Docker engine: {error}")
    if not COMPOSE.exists():
        pytest.skip("Compose v2 is missing: run .ci/prepare")
    return engine


class Project:
    """A copy of this repository, with a Compose cluster of its own."""

    def __init__(self, folder):
        self.engine = engine_or_skip()
        self.folder = folder
        self.name = f"overhand-test-{secrets.token_hex(3)}"
        self.cluster = f"compose:{self.name}"
        self.data = folder / "data"
        self.data.mkdir()
        left_out = shutil.ignore_patterns("*.so", "__pycache__", "*.egg-info")
        for name in SOURCES:
            shutil.copytree(ROOT / name, folder / name, ignore=left_out)
        for name in BUILD_FILES:
            shutil.copy(ROOT / name, folder)
        (folder / "worker-requirements.txt").write_text("inflection\n")

    def compose(self, *arguments):
        variables = {"BASE_IMAGE": "overhand-test-base", "BUILD_IMAGE": "overhand-test-build"}
        finished = subprocess.run(
            [COMPOSE, "--project-name", self.name, *arguments],
            cwd=self.folder,
            env={**os.environ, **variables, "DOCKER_BUILDKIT": "0"},
            capture_output=True,
            text=True,
        )
        assert finished.returncode == 0, finished.stdout + finished.stderr
        return finished.stdout

    def scale(self, workers):
        self.compose("up", "-d", "--scale", f"worker={workers}")
        with overhand.Client(self.cluster) as client:
            wait_until(lambda: len(client.workers()) == workers)

    def containers(self, role):
        labels = [f"com.docker.compose.project={self.name}", f"overhand.role={role}"]
        found = self.engine.containers.list(filters={"label": labels})
        return sorted(found, key=lambda container: container.name)

    def remove(self):
        self.compose("down", "--volumes", "--timeout", "1")
        for role in ("master", "worker"):
            with contextlib.suppress(docker.errors.ImageNotFound):
                self.engine.images.remove(f"{self.name}-{role}", noprune=True)  # Keep the cache.
        self.engine.close()
