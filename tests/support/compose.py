import io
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
BUILD_FILES = ("Dockerfile", ".dockerignore", "docker-compose.yml", "pyproject.toml", "setup.py")
IMAGES = {"BASE_IMAGE": "overhand-test-base", "BUILD_IMAGE": "overhand-test-build"}
REQUIREMENTS = "inflection\n"  # Images that have the same ones share their layers.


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


def not_root(engine, home):
    """Keywords for subprocess.run, for a user who owns `home` and may use the engine."""
    if os.getuid() != 0:
        return {}
    os.chown(home, 4321, 4321)
    engine_group = os.stat(engine.api._custom_adapter.socket_path).st_gid
    return {"user": 4321, "group": 4321, "extra_groups": [engine_group]}


class OnEngine:
    """A Compose project with a name of its own."""

    def __init__(self):
        self.engine = engine_or_skip()
        self.name = f"overhand-test-{secrets.token_hex(3)}"
        self.cluster = f"compose:{self.name}"
        self.label = f"com.docker.compose.project={self.name}"

    def containers(self, role):
        labels = [self.label, f"overhand.role={role}"]
        found = self.engine.containers.list(filters={"label": labels})
        return sorted(found, key=lambda container: container.name)

    def build(self, dockerfile, name, **arguments):
        file, tag = io.BytesIO(dockerfile.encode()), f"{self.name}-{name}"
        return self.engine.images.build(fileobj=file, tag=tag, buildargs=arguments, rm=True)[0]

    def remove(self):
        for container in self.engine.containers.list(all=True, filters={"label": self.label}):
            container.remove(force=True)
        for kind in (self.engine.volumes, self.engine.networks):
            for one in kind.list(filters={"label": self.label}):
                one.remove()
        for image in self.engine.images.list(f"{self.name}-*"):
            for tag in (tag for tag in image.tags if tag.startswith(self.name)):
                self.engine.images.remove(tag, noprune=True)  # Keep the cache.
        self.engine.close()


class Project(OnEngine):
    """A copy of this repository, with a Compose cluster of its own."""

    def __init__(self, folder):
        super().__init__()
        self.folder = folder
        self.data = folder / "data"
        self.data.mkdir()
        left_out = shutil.ignore_patterns("*.so", "__pycache__", "*.egg-info")
        for name in SOURCES:
            shutil.copytree(ROOT / name, folder / name, ignore=left_out)
        for name in BUILD_FILES:
            shutil.copy(ROOT / name, folder)
        (folder / "worker-requirements.txt").write_text(REQUIREMENTS)

    def compose(self, *arguments):
        finished = subprocess.run(
            [COMPOSE, "--project-name", self.name, *arguments],
            cwd=self.folder,
            env={**os.environ, **IMAGES},
            capture_output=True,
            text=True,
        )
        assert finished.returncode == 0, finished.stdout + finished.stderr
        return finished.stdout

    def scale(self, workers):
        self.compose("up", "-d", "--scale", f"worker={workers}")
        with overhand.Client(self.cluster) as client:
            wait_until(lambda: len(client.workers()) == workers)
