"""`overhand up`, `scale` and `down`, as someone who has only installed the wheel."""

import os
import subprocess
import sys
import tempfile
import urllib.request
from pathlib import Path

import pytest

import overhand
from support.compose import COMPOSE, IMAGES, REQUIREMENTS, OnEngine, not_root
from support.tools import TOOLS, command, python
from support.wheels import wheel_from_sdist

pytestmark = pytest.mark.timeout(900)

SYSTEM_PYTHON = "/usr/bin/python3"  # Any user may run it.
DATA = "my data: $HOME, 'too'"
JOB = """
import sys, inflection, numpy, overhand
from my_package import doubled

numbers = overhand.read(sys.argv[1]).map(int)
print(list(numbers.map(lambda n: (inflection.ordinalize(n), doubled(int(numpy.abs(n)))))))
"""


class User(OnEngine):
    def __init__(self, folder):
        super().__init__()
        self.venv, self.home = folder / "venv", folder / "my project"
        self.home.mkdir()
        self._who = not_root(self.engine, self.home)

    def install(self, *packages):
        subprocess.run([SYSTEM_PYTHON, "-m", "venv", "--without-pip", self.venv], check=True)
        pip = "-m", "pip", "--python", self.venv, "install", "--no-index", "--no-compile"
        installed = python(*pip, "--find-links", TOOLS / "root/wheels", *packages, PYTHONPATH="")
        assert installed.returncode == 0, installed.stdout + installed.stderr
        (self.venv / "bin/docker-compose").symlink_to(COMPOSE)

    def run(self, *words, status=0, cwd=None, **variables):
        variables |= {
            "PATH": f"{self.venv}/bin",
            "HOME": str(self.home),
            "OVERHAND_CLUSTER": self.cluster,
            **{name: value for name, value in os.environ.items() if name == "DOCKER_HOST"},
        }
        finished = subprocess.run(
            words, cwd=cwd or self.home, env=variables, capture_output=True, text=True, **self._who
        )
        assert finished.returncode == status, finished.stdout + finished.stderr
        return finished

    def census(self):
        """How many workers have joined, and how many jobs the master knows."""
        with overhand.Client(self.cluster) as client:
            return len(client.workers()), len(client.jobs())

    def starts(self):
        everyone = self.containers("master") + self.containers("worker")
        return {(one.id, one.attrs["State"]["StartedAt"]) for one in everyone}

    def mounts(self, kind):
        everyone = self.containers("master") + self.containers("worker")
        mounts = (mount for one in everyone for mount in one.attrs["Mounts"])
        return {one.get("Name") or one["Source"] for one in mounts if one["Type"] == kind}

    def images(self):
        return set(self.engine.images.list(filters={"label": f"overhand.project={self.name}"}))


@pytest.fixture
def user(tmp_path_factory):
    with tempfile.TemporaryDirectory(prefix="overhand-test-") as folder:
        os.chmod(folder, 0o755)
        user = User(Path(folder))
        try:
            if sys.version_info[:2] != (3, 11):
                pytest.skip("the wheels from .ci/prepare are for Python 3.11")
            user.install(wheel_from_sdist(tmp_path_factory), "inflection", "numpy")
            yield user
        finally:
            user.remove()


def test_a_clusters_life(user):
    files = {
        "my_job.py": JOB,
        "my_package/__init__.py": "def doubled(n):\n    return 2 * n\n",
        f"{DATA}/numbers": "1\n2\n",
        "worker-requirements.txt": REQUIREMENTS,
        ".env": "OVERHAND_WORKER_MEMORY=1g\nAWS_SECRET_ACCESS_KEY=hush\n",
    }
    for name, text in files.items():
        (user.home / name).parent.mkdir(exist_ok=True)
        (user.home / name).write_text(text)

    up = user.run("overhand", "up", "--workers", "3", **IMAGES)
    assert (user.census(), user.mounts("bind")) == ((3, 0), set())
    assert "pip install" in up.stderr  # The build shows its progress.
    browser = urllib.request.build_opener(
        urllib.request.HTTPCookieProcessor, urllib.request.ProxyHandler({})
    )
    assert b"<title>Overhand</title>" in browser.open(up.stdout.split()[-1]).read()
    assert user.run("python", "my_job.py", DATA).stdout == "[('1st', 2), ('2nd', 4)]\n"
    user.run("overhand", "scale", "8")
    assert user.census() == (8, 1)
    user.run("overhand", "scale", "1")

    # To spell the base's name differently makes a new image, and costs no compiling.
    old_images = user.images()
    user.run("overhand", "up", "--data", DATA, BASE_IMAGE="overhand-test-base:latest")
    assert (user.census(), user.mounts("bind")) == ((1, 1), {str(user.home / DATA)})
    assert user.images() and not user.images() & old_images

    starts = user.starts()
    assert "Building" not in user.run("overhand", "up", cwd="/").stderr
    assert user.starts() == starts
    (master,), (worker,) = user.containers("master"), user.containers("worker")
    assert worker.attrs["HostConfig"]["Memory"] == 1 << 30
    assert "AWS_SECRET_ACCESS_KEY=hush" in worker.attrs["Config"]["Env"]
    assert "hush" not in str(master.labels)
    volumes = {f"{user.name}_state", f"{user.name}_cluster"}
    assert user.mounts("volume") == {*volumes, f"{user.name}_scratch"}

    crashed = user.run("overhand", "up", status=1, OVERHAND_CACHE="plenty")
    assert "'plenty' is not a size" in crashed.stderr

    user.run("overhand", "down")
    assert not user.engine.containers.list(all=True, filters={"label": user.label})
    assert {one.name for one in user.engine.volumes.list(filters={"label": user.label})} == volumes
    assert "overhand up --workers 2" in user.run("overhand", "scale", "2", status=1).stderr
    user.run("overhand", "down", "--volumes")
    assert not user.engine.volumes.list(filters={"label": user.label})


@pytest.fixture
def unused():
    unused = OnEngine()
    yield unused
    unused.remove()


def test_another_programs_project_is_left_alone(unused):
    labels = {"com.docker.compose.project": unused.name, "com.docker.compose.volume": "state"}
    volume = unused.engine.volumes.create(f"{unused.name}_state", labels=labels)
    refused = command("down", "--volumes", COMPOSE_PROJECT_NAME=unused.name)
    assert "is not an Overhand cluster" in refused.stderr
    volume.reload()


def test_without_compose(unused):
    refused = command("up", "--cluster", unused.cluster, PATH="")
    assert (refused.returncode, "docker-compose-plugin" in refused.stderr) == (1, True)
