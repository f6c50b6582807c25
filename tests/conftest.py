import atexit
import os
import shutil
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import overhand
from support.compose import Project
from support.daemons import Daemons
from support.s3 import Place, Server

os.environ.update(
    OVERHAND_CLUSTER="local", AWS_EC2_METADATA_DISABLED="true", SPARK_LOCAL_IP="127.0.0.1"
)

# Jobs keep their work in a folder of the tests' own, and models stay where they were downloaded.
users_cache = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
os.environ.setdefault("HF_HOME", f"{users_cache}/huggingface")
os.environ["XDG_CACHE_HOME"] = tempfile.mkdtemp(prefix="cache-of-tests-")
atexit.register(shutil.rmtree, os.environ["XDG_CACHE_HOME"], ignore_errors=True)

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.register_profile(
    "long", settings.get_profile("seeded"), derandomize=False, max_examples=5000
)
settings.load_profile("seeded")

# These start first, so that no process is left with one of them at the end.
LONG_GROUPS = """
    compose install every_runner master_faults packages randomised s3 spark whole_jobs worker_faults
""".split()  # noqa: SIM905


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """When processes share the tests, a file stays in one, and so does the Compose cluster."""
    for item in items:
        item.add_marker(pytest.mark.xdist_group(group_of(item)))
    items.sort(key=lambda item: group_of(item) not in LONG_GROUPS)


def group_of(item):
    name = item.path.stem.removeprefix("test_")
    return "compose" if "compose" in name else name


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.skipped and os.environ.get("OVERHAND_NO_SKIPS"):
        report.outcome = "failed"
        report.longrepr = f"CI allows no skips: {report.longrepr}"
    return report


@pytest.fixture(scope="session")
def cluster():
    with overhand.LocalCluster(workers=2, slots=1) as cluster:
        yield cluster


@pytest.fixture(scope="session")
def client(cluster):
    with overhand.Client(cluster) as client:
        yield client


@pytest.fixture(params=["inline", "local"])
def either(request):
    return (
        overhand.Client("inline")
        if request.param == "inline"
        else request.getfixturevalue("client")
    )


@pytest.fixture(scope="session")
def project():
    """A Compose cluster of three workers."""
    with tempfile.TemporaryDirectory(prefix="overhand-test-") as folder:
        os.chmod(folder, 0o755)  # One test is another user.
        project = Project(Path(folder))
        try:
            project.scale(3)
            yield project
        finally:
            project.remove()


@pytest.fixture(scope="session")
def java():
    if not shutil.which("java"):
        pytest.skip("Spark needs Java: run .ci/prepare")


@pytest.fixture(scope="module")
def spark(java):
    """Two cores, and two attempts at each task."""
    from pyspark.sql import SparkSession

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYSPARK_PYTHON", sys.executable)
        builder = SparkSession.builder.master("local[2,2]").config("spark.ui.enabled", "false")
        with builder.config("spark.ui.showConsoleProgress", "false").getOrCreate() as session:
            yield session


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """An S3 server, which AWS's variables point to."""
    with Server(tmp_path_factory.mktemp("s3")) as server, pytest.MonkeyPatch.context() as patch:
        for name, value in server.variables().items():
            patch.setenv(name, value)
        yield server


@pytest.fixture
def place(server):
    return Place(server)


@pytest.fixture
def daemons(tmp_path):
    with Daemons(tmp_path / "daemons") as daemons:
        yield daemons


@pytest.fixture
def write(tmp_path):
    """Make an input file from text or bytes, and return its path."""

    def write(name, content):
        path = tmp_path / "in" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"
