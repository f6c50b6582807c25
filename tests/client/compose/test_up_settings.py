"""What `overhand up` decides before it asks anything of Docker."""

import os
from types import SimpleNamespace

import pytest

from overhand._compose import settings, sources
from overhand_core.digests import digest_of
from support.tools import command

KEEP = "OVERHAND_KEEP"


@pytest.mark.parametrize(
    "runs",  # the folder, what its .env says, what the environment says, and the outcome
    [
        [("a", "1GB", None, "1GB"), ("b", None, None, "1GB"), ("a", "2GB", None, "2GB")],
        [("a", "1GB", None, "1GB"), ("a", None, None, None)],
        [("a", "1GB", "2GB", "2GB"), ("a", "1GB", None, "2GB"), ("a", "3GB", None, "3GB")],
        [("a", None, "1GB", "1GB"), ("a", None, None, "1GB"), ("a", None, "", None)],
        [("a", "1GB", "2GB", "2GB"), ("b", "1GB", None, "1GB")],
    ],
)
def test_the_latest_word_holds(runs, tmp_path, monkeypatch):
    chosen = settings.ClusterSettings()
    for name, filed, exported, expected in runs:
        (folder := tmp_path / name).mkdir(exist_ok=True)
        (folder / ".env").write_text("OTHER=1\n" + (f"{KEEP}={filed}\n" if filed else ""))
        monkeypatch.chdir(folder)
        monkeypatch.setattr(os, "environ", {} if exported is None else {KEEP: exported})
        chosen = settings.updated(chosen, None)
        assert chosen.variables == ({KEEP: expected} if expected else {})


def test_a_new_key_does_not_keep_an_old_token():
    lines = ["AWS_ACCESS_KEY_ID=old", "AWS_SESSION_TOKEN=old", "AWS_REGION=here", "AWS_RETRY_MODE"]
    running = SimpleNamespace(master={"Config": {"Env": lines}})
    expected = {"AWS_ACCESS_KEY_ID": "new", "AWS_REGION": "here"}
    assert settings.aws(running, {"AWS_ACCESS_KEY_ID": "new", "HOME": "/"}) == expected


@pytest.mark.parametrize(
    ("variables", "gigabytes", "workers"),
    [
        ({}, 64, 8),
        ({}, 8, 3),
        ({}, 1, 1),
        ({"OVERHAND_WORKER_MEMORY": "512m"}, 8, 8),
        ({"OVERHAND_WORKER_CPUS": "4"}, 64, 2),
    ],
)
def test_workers_for_eight_cores(variables, gigabytes, workers):
    assert settings.workers_that_fit(variables, 8, gigabytes << 30) == workers


def test_other_code_or_another_python_is_another_image():
    files = sources.build_context(b"")
    edited = files | {"core/overhand_core/sizes.py": files["core/overhand_core/sizes.py"] + b"\n"}
    builds = [(files, ["3.11"]), (edited, ["3.11"]), (files, ["3.12"])]
    assert len({digest_of(*build) for build in builds}) == 3


@pytest.mark.parametrize(
    ("words", "cluster", "status", "message"),
    [
        ("up", "", 1, "systemctl start docker"),
        ("down", "compose:mine", 1, "systemctl start docker"),
        ("down", "state/cluster.json", 2, "not a Compose cluster"),
        ("up", "compose:My Own", 2, "cannot name a cluster"),
        ("scale -1", "", 2, "not a number of workers"),
    ],
)
def test_refusals(words, cluster, status, message, tmp_path):
    engine = f"unix://{tmp_path}/none"
    refused = command(*words.split(), cwd=tmp_path, OVERHAND_CLUSTER=cluster, DOCKER_HOST=engine)
    assert (refused.returncode, message in refused.stderr) == (status, True), refused.stderr
