"""A cluster that lacks the client's packages, and a user who has an index."""

import pytest

from support.daemons import Daemons
from support.packages import (
    Index,
    Python,
    User,
    add_worker,
)


@pytest.fixture(scope="module")
def workers_python(tmp_path_factory):
    python = Python(tmp_path_factory.mktemp("workers") / "venv")
    python.install("baked", "1.0", ["beneath"])
    python.install("beneath", "1.0")
    return python


@pytest.fixture(scope="module")
def bare(tmp_path_factory, workers_python):
    """A cluster whose one worker has Overhand, `baked` and `beneath`."""
    with Daemons(tmp_path_factory.mktemp("bare") / "daemons") as daemons:
        daemons.master()
        daemons.first_worker = add_worker(daemons, workers_python, "--slots", 2)
        yield daemons


@pytest.fixture
def index(tmp_path):
    (tmp_path / "index").mkdir()
    with Index(tmp_path / "index") as index:
        yield index


@pytest.fixture
def user(tmp_path, bare, index):
    return User(tmp_path, bare, index)
