import contextlib

import pytest

import overhand
from support.ledger import Ledger
from support.rerunning import Rerunner


@pytest.fixture
def ledger(tmp_path):
    return Ledger(tmp_path / "calls")


@pytest.fixture(scope="session")
def solo_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("solo-cache")


@pytest.fixture(scope="session")
def solo_cluster(solo_cache):
    """One slot, so tasks run one by one and none is cut for another's sake. It keeps 7 MB."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(solo_cache))
        patch.setenv("OVERHAND_KEEP", "7MB")
        cluster = overhand.LocalCluster(workers=1, slots=1)
    with cluster:
        yield cluster


@pytest.fixture(scope="session")
def solo(solo_cluster):
    with overhand.Client(solo_cluster) as client:
        yield client


@pytest.fixture(scope="session")
def rerunner(solo_cluster):
    with contextlib.closing(Rerunner(solo_cluster)) as rerunner:
        yield rerunner
