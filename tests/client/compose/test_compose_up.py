"""`overhand up`, `scale` and `down`, as someone who has only installed the wheel."""

import os
import subprocess
import sys
import tempfile
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import overhand
from overhand._compose import project, settings
from support.compose import COMPOSE, IMAGES, REQUIREMENTS, OnEngine, not_root
from support.tools import ROOT, TOOLS, command, python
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
        return {(daemon.id, daemon.attrs["State"]["StartedAt"]) for daemon in everyone}

    def mounts(self, kind):
        everyone = self.containers("master") + self.containers("worker")
        mounts = (mount for daemon in everyone for mount in daemon.attrs["Mounts"])
        return {mount.get("Name") or mount["Source"] for mount in mounts if mount["Type"] == kind}

    def images(self):
        return set(self.engine.images.list(filters={"label": f"overhand.project={self.name}"}))

    def remove_failed_build(self):
        """Without BuildKit, Compose 2 leaves the step that failed, in spite of --force-rm."""
        empty = {"label": f"empty={self.name}"}
        for container in self.engine.containers.list(all=True, filters=empty):
            container.remove()
        for image in self.engine.images.list(filters=empty):
            image.remove()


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
            user.remove_failed_build()
            user.remove()


def test_a_clusters_life(user, monkeypatch):
    files = {
        "my_job.py": JOB,
        "my_package/__init__.py": "def doubled(n):\n    return 2 * n\n",
        f"{DATA}/numbers": "1\n2\n",
        "worker-requirements.txt": REQUIREMENTS,
        ".env": "OVERHAND_WORKER_MEMORY=1g\nOVERHAND_CACHE=1 GB\nAWS_SECRET_ACCESS_KEY=hush\n",
    }
    for name, text in files.items():
        (user.home / name).parent.mkdir(exist_ok=True)
        (user.home / name).write_text(text)

    user.engine.images.get(IMAGES["BUILD_IMAGE"]).tag(build_image := f"{user.name}-build")
    words, images = ("overhand", "up", "--workers", "3"), IMAGES | {"BUILD_IMAGE": build_image}
    with ThreadPoolExecutor() as pool:
        both = [pool.submit(user.run, *words, **images) for _ in range(2)]
    up, later = sorted((run.result() for run in both), key=lambda run: "Building" not in run.stderr)
    assert "Waiting for another" in later.stderr and "Building" not in later.stderr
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

    # Another image under the same name is noticed, although this one cannot build anything.
    user.build(f"FROM scratch\nLABEL empty={user.name}", "build")
    assert "the cluster is as it was" in user.run("overhand", "up", status=1).stderr
    monkeypatch.setenv("PATH", str(user.venv / "bin"))
    with pytest.raises(overhand.UsageError, match=f"down --volumes --cluster {user.cluster}"):
        project.Project(user.name, is_asked_for=False).down(with_volumes=True)
    assert user.starts() == starts

    master.exec_run(["sh", "-c", "echo damaged > /cluster/cluster.json"])
    crashed = user.run("overhand", "scale", "2", status=1).stderr
    assert "stopped. Its log ends" in crashed and f"up --cluster {user.cluster}" in crashed

    user.run("overhand", "down")
    assert not user.engine.containers.list(all=True, filters={"label": user.label})
    left = user.engine.volumes.list(filters={"label": user.label})
    assert {volume.name for volume in left} == volumes
    assert "overhand up --workers 2" in user.run("overhand", "scale", "2", status=1).stderr
    user.run("overhand", "down", "--volumes")
    assert not user.engine.volumes.list(filters={"label": user.label})


@pytest.fixture
def unused():
    unused = OnEngine()
    yield unused
    unused.remove()


@pytest.mark.parametrize("theirs", ["state", "scratch", "worker"])
def test_another_programs_project_is_left_alone(unused, theirs):
    def labels(kind, name):
        given = {"project": unused.name, "oneoff": "False", kind: name}
        return {f"com.docker.compose.{key}": value for key, value in given.items()}

    if theirs == "worker":  # in a project that has Overhand's master too
        create = unused.engine.containers.create
        master = labels("service", "master") | {"overhand.role": "master"}
        create(IMAGES["BASE_IMAGE"], "true", labels=master)
        made = create(IMAGES["BASE_IMAGE"], "true", labels=labels("service", theirs))
    else:
        name = f"{unused.name}_{theirs}"
        made = unused.engine.volumes.create(name, labels=labels("volume", theirs))
    refused = command("down", "--volumes", COMPOSE_PROJECT_NAME=unused.name)
    assert "is not an Overhand cluster" in refused.stderr
    made.reload()


def test_a_name_in_the_env_file_is_another_programs(tmp_path, monkeypatch):
    (tmp_path / ".env").write_text("COMPOSE_PROJECT_NAME=shop\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "environ", {})
    assert project._name_asked_for(None) is None


@pytest.mark.parametrize(
    "name", ["CACHE", "KEEP", "WORKER_CPUS", "WORKER_MEMORY", "DASHBOARD_PORT"]
)
def test_a_mistaken_variable_is_refused_before_any_change(name, monkeypatch):
    monkeypatch.setenv(f"OVERHAND_{name}", "plenty")
    with pytest.raises(overhand.UsageError, match=f"OVERHAND_{name}"):
        settings.updated(settings.ClusterSettings(), None)


def test_empty_image_arguments_mean_the_defaults(unused):
    """Compose 1 passes them for variables that are not set."""
    base = unused.engine.images.get(IMAGES["BASE_IMAGE"])
    base.tag(f"{unused.name}-python:3.13-slim")
    first_stages = (ROOT / "Dockerfile").read_text().partition("USER root")[0]
    first_stages = first_stages.replace("python:", f"{unused.name}-python:")
    assert unused.build(first_stages, "daemon", BASE_IMAGE="", BUILD_IMAGE="") == base


def test_without_compose(unused):
    refused = command("up", "--cluster", unused.cluster, PATH="")
    assert (refused.returncode, "docker-compose-plugin" in refused.stderr) == (1, True)
