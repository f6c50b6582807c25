"""The Compose cluster, on a real Docker engine."""

import hashlib
import json
import os
import subprocess
import sys
import tarfile
import urllib.request

import pytest

import overhand
from overhand import Pairs
from support import streaming
from support.compose import not_root
from support.faults import Paused
from support.jobs import Hosts, Imports, Paths, WordCount
from support.other_python import OTHER_PYTHON, copy_for_other_python
from support.tools import ROOT, command, contents, parts, python, wait_until

pytestmark = pytest.mark.timeout(900)

WORDCOUNT = ROOT / "examples/wordcount.py"


@pytest.fixture
def client(project):
    with overhand.Client(project.cluster) as client:
        yield client


@pytest.fixture
def alone(project):
    if len(project.engine.containers.list(filters={"label": "overhand.role=master"})) > 1:
        pytest.skip("another Overhand cluster is running on this engine")


def uploads(project):
    """The input files in the cache, each with its inode, which changes if it is sent again."""
    listing = project.containers("master")[0].exec_run("ls -i /cluster/store/cache").output
    files = map(str.split, listing.decode().splitlines())
    return {(inode, name) for inode, name in files if not name.startswith(("result-", "package-"))}


def jobs_run(client):
    return len(client.jobs())


def test_a_new_users_first_jobs(project, client, alone, write, tmp_path):
    write("books/one.txt", "b a b\n")
    before = jobs_run(client)
    script = python(WORDCOUNT, "in/books", "counts", cwd=tmp_path, OVERHAND_CLUSTER="")
    cli = command("run", WORDCOUNT, "in/books", "-o", "again", cwd=tmp_path, OVERHAND_CLUSTER="")
    assert (script.returncode, cli.returncode) == (0, 0), script.stderr + cli.stderr
    assert parts(tmp_path / "counts") == parts(tmp_path / "again") == [["a\t1", "b\t2"]]
    assert sorted(os.listdir(tmp_path)) == ["again", "counts", "in"]
    assert jobs_run(client) == before + 2


def test_the_containers(project, client):
    (master,), workers = project.containers("master"), project.containers("worker")
    assert [binding["HostIp"] for binding in master.ports["7737/tcp"]] == ["127.0.0.1"]
    assert not any(worker.ports for worker in workers)
    assert {(worker.slots, worker.memory) for worker in client.workers()} == {(1, 512 << 20)}
    assert not any(worker.attrs["HostConfig"]["NanoCpus"] for worker in workers)
    check = "id -u; command -v gcc cc; overhand --version; ls /state"
    assert workers[0].exec_run(["sh", "-c", check]).output.decode().splitlines() == [
        "10001",
        f"overhand {overhand.__version__}",
    ]
    everyone = ("master", "worker")
    wait_until(lambda: all(c.health == "healthy" for r in everyone for c in project.containers(r)))


def test_the_image_has_old_time_zones_and_a_kernel_without_assertions(project):
    code = """
import pathlib, zoneinfo, overhand_core.kernel.compiled as kernel
library = pathlib.Path(kernel.__file__).read_bytes()
print(zoneinfo.ZoneInfo("US/Eastern"), b"__assert_fail" in library)
"""
    output = project.containers("worker")[0].exec_run(["python", "-c", code]).output
    assert output == b"US/Eastern False\n"


def test_a_cpu_limit_is_set_when_it_is_asked_for(project, monkeypatch):
    monkeypatch.setenv("OVERHAND_WORKER_CPUS", "1.5")
    worker = json.loads(project.compose("config", "--format", "json"))["services"]["worker"]
    assert (float(worker["cpus"]), worker["environment"]["OVERHAND_CPUS"]) == (1.5, "1.5")


@pytest.mark.parametrize(
    ("options", "health"),
    [
        ("--cluster /cluster/cluster.json", "healthy"),
        ("--cluster /cluster/cluster.json --health-file /tmp/healthy", "healthy"),
        ("--cluster /cluster/cluster.json --health-file /tmp/elsewhere", "unhealthy"),
    ],
)
def test_the_health_of_a_worker_that_is_started_by_hand(project, client, options, health):
    worker = project.engine.containers.run(
        f"{project.name}-daemon",
        f"overhand-worker {options}",
        network=f"{project.name}_default",
        volumes=[f"{project.name}_cluster:/cluster"],
        labels={"com.docker.compose.project": ""},  # The image's own would make it Compose's.
        healthcheck={"interval": 10**8, "start_period": 10**6},
        detach=True,
    )
    try:
        wait_until(lambda: len(client.workers()) == 4)
        wait_until(lambda: worker.reload() or worker.health == health)
    finally:
        worker.remove(force=True)
        wait_until(lambda: len(client.workers()) == 3)


def test_the_dashboard_is_reached_through_its_published_port(project):
    address = command("dashboard", "--cluster", project.cluster).stdout.strip()
    browser = urllib.request.build_opener(
        urllib.request.HTTPCookieProcessor, urllib.request.ProxyHandler({})
    )
    assert address.startswith("http://127.0.0.1:")
    assert b"<title>Overhand</title>" in browser.open(address).read()


@pytest.mark.parametrize("language", streaming.WORD_COUNTS)
def test_hadoop_streaming(project, write, out, language):
    write("mapper.py", streaming.MAPPER)
    write("reducer.py", streaming.REDUCER)
    text = write("text", streaming.TEXT)
    options = [
        *streaming.WORD_COUNTS[language],
        "-input",
        text,
        "-output",
        out,
        "-numReduceTasks",
        2,
    ]
    finished = command("streaming", *options, cwd=text.parent, OVERHAND_CLUSTER=project.cluster)
    assert finished.returncode == 0, finished.stderr
    assert contents(out).items() > streaming.IN_TWO_PARTS.items()


def test_an_archive_is_unpacked_by_debians_python(project, write, out):
    text = write("text", "tarred\n")
    with tarfile.open(text.with_name("a.tar"), "w") as archive:
        archive.add(text, "inner")
    options = "-archives", "a.tar", "-mapper", "cat a.tar/inner", "-input", text, "-output", out
    finished = command("streaming", *options, cwd=text.parent, OVERHAND_CLUSTER=project.cluster)
    assert finished.returncode == 0, finished.stderr
    assert parts(out) == [["tarred\t"]]


def test_the_shuffle_crosses_between_containers(client, write):
    routes = set(client.run(Hosts(), input=write("t", "x\n" * 300), split_size=50, reducers=6))
    assert len({mapper for mapper, _ in routes}) == 3
    assert any(mapper != reducer for mapper, reducer in routes)


def test_shared_input_is_read_in_place_and_other_input_is_sent_once(project, client, write):
    (shared := project.data / "shared.txt").write_text("1\n")
    (private := project.data / "private.txt").write_text("2\n")
    private.chmod(0o600)
    outside = write("outside.txt", "3\n")
    before = uploads(project)
    assert list(client.run(Paths(), input=shared)) == [(str(shared), 1)]
    assert uploads(project) == before

    expected = {str(private): 2, str(outside): 3}
    assert dict(client.run(Paths(), input=[private, outside])) == expected
    sent = uploads(project)
    assert len(sent - before) == 2
    assert dict(client.run(Paths(), input=[private, outside])) == expected
    assert uploads(project) == sent

    outside.write_text("?\n")
    with pytest.raises(overhand.JobFailed, match=f"{outside}:1"):
        client.run(Paths(), input=outside)


def test_a_later_client_fetches_the_output(project, client, write, out):
    job_id = client.submit(WordCount(), input=write("t", "a\n"), output=out).id
    with overhand.Client(project.cluster) as later:
        wait_until(lambda: later.job(job_id).status().state == "succeeded")
        assert not out.exists()
        later.job(job_id).wait()
    assert parts(out) == [["a\t1"]]
    assert client.job(job_id).wait().output == str(out)


def test_third_party_packages(client):
    assert dict(client.run(Imports(), input=Pairs([("inflection", 0)]))) == {"inflection": None}
    with pytest.raises(overhand.JobFailed, match="(?s)numba.*worker-requirements.txt") as caught:
        client.run(Imports(), input=Pairs([("numba", 0)]))
    assert str(caught.value).count(": setup") == len(client.workers())  # Each is asked once.


@pytest.fixture(scope="module")
def strangers_path(project):
    return copy_for_other_python(project.folder / "stranger")


@pytest.fixture
def stranger(project, strangers_path):
    """Runs a client on another Python than the image's, as a user who is not root."""
    home = project.folder / "home"
    home.mkdir(exist_ok=True)
    who = not_root(project.engine, home)
    variables = {
        "PYTHONPATH": strangers_path,
        "OVERHAND_CLUSTER": project.cluster,
        "HOME": str(home),
        **{name: value for name, value in os.environ.items() if name == "DOCKER_HOST"},
    }

    def stranger(*arguments):
        program = [OTHER_PYTHON, *arguments]
        return subprocess.run(
            program, cwd=home, env=variables, capture_output=True, text=True, **who
        )

    stranger.home = home
    return stranger


def test_another_python_and_another_user(stranger):
    placed = "    partitioner = overhand.HashPartitioner(on=lambda word: word[0])\n    combine"
    (stranger.home / "job.py").write_text(WORDCOUNT.read_text().replace("    combine", placed))
    (stranger.home / "words").write_text("b a b\n")
    finished = stranger("job.py", "words", "counts")
    assert finished.returncode == 0, finished.stderr
    counts = stranger.home / "counts"
    assert parts(counts) == [["a\t1", "b\t2"]]
    owners = {path.stat().st_uid for path in (stranger.home, counts, *counts.iterdir())}
    assert len(owners) == 1 and 0 not in owners


def test_a_pipelines_lambdas_and_closures_run_on_the_images_python(stranger):
    (stranger.home / "pipeline.py").write_text("""
import sys, typing, overhand

class Word(typing.NamedTuple):
    text: str
    python: int

def longer_than(n):
    return lambda word: len(word.text) > n

words = overhand.from_items(["a bb", "bb ccc"]).flat_map(lambda line: [w for w in line.split()])
words = words.map(lambda w: w.upper()).map(lambda w: Word(w, sys.version_info.minor))
counts = words.filter(longer_than(1)).group_by().aggregate(overhand.agg.count())
print(sys.version_info.minor, sorted(counts))
""")
    finished = stranger("pipeline.py")
    counts = "[(Word(text='BB', python=11), 2), (Word(text='CCC', python=11), 1)]"
    assert (finished.stdout, finished.stderr) == (f"12 {counts}\n", "")


def test_code_without_source_on_another_python_is_refused_at_once(project, client, stranger):
    before = jobs_run(client)
    cell = "import overhand; overhand.from_items([1]).map(lambda n: n).count()"
    message = stranger("-c", cell).stderr
    assert "Python 3.12 and the workers have 3.11" in message
    assert f"OVERHAND_PYTHON=3.12 overhand up --cluster {project.cluster}" in message
    assert jobs_run(client) == before


def test_the_engine_is_found_by_docker_host_or_context(project, alone, tmp_path):
    def description(**variables):
        code = "import overhand; print(overhand.Client().description)"
        variables = {"HOME": str(tmp_path), **variables}
        return subprocess.check_output(
            [sys.executable, "-c", code], env=variables, text=True
        ).strip()

    (tmp_path / "engine.sock").symlink_to(project.engine.api._custom_adapter.socket_path)
    for name in ("engine", "stopped"):
        folder = tmp_path / ".docker/contexts/meta" / hashlib.sha256(name.encode()).hexdigest()
        folder.mkdir(parents=True)
        endpoints = {"docker": {"Host": f"unix://{tmp_path}/{name}.sock", "SkipTLSVerify": False}}
        (folder / "meta.json").write_text(
            json.dumps({"Name": name, "Metadata": {}, "Endpoints": endpoints})
        )
    (tmp_path / ".docker/config.json").write_text('{"currentContext": "stopped"}')
    found = f"the Compose cluster {project.name}"
    assert description() == "a temporary local cluster"
    assert description(DOCKER_CONTEXT="engine") == found
    assert description(DOCKER_HOST=f"unix://{tmp_path}/engine.sock") == found


def test_several_clusters_are_listed(project, monkeypatch):
    labels = {"overhand.role": "master", "com.docker.compose.project": "overhand-test-other"}
    other = project.engine.containers.run(
        "overhand-test-base", "sleep 600", labels=labels, detach=True
    )
    monkeypatch.delenv("OVERHAND_CLUSTER")
    try:
        with pytest.raises(overhand.ClusterError, match="Several") as caught:
            overhand.Client()
    finally:
        other.remove(force=True)
    assert f"OVERHAND_CLUSTER={project.cluster}" in str(caught.value)
    assert "OVERHAND_CLUSTER=compose:overhand-test-other" in str(caught.value)


HELD_OUTPUT = [[f"{word}\t{list(range(0, 32, 4))}" for word in "ab"]]


def held_job(client, write, out, name):
    text = write("t", "a b\n" * 8)
    return client.submit(Paused(f"/data/{name}", first=2), text, out, split_size=4, reducers=1)


def test_a_job_waits_for_workers_and_takes_new_ones(project, client, write, out):
    project.scale(0)
    handle = held_job(client, write, out, "scaled")
    assert "worker" in handle.status().waiting_for
    for workers in (1, 3):
        project.scale(workers)
        wait_until(lambda: handle.status().stages[0].running == workers)  # noqa: B023
    (project.data / "scaled").touch()
    handle.wait()
    assert parts(out) == HELD_OUTPUT


@pytest.mark.parametrize("commands", [["restart"], ["down", "up"]], ids="-".join)
def test_a_job_and_kept_work_outlive_their_containers(project, client, write, out, commands):
    days = [write(f"{day}-{commands[0]}", f"{day} {commands[0]}\n") for day in ("mon", "tue")]
    before = list(client.run(WordCount(), days, reuse=True))
    handle = held_job(client, write, out, commands[0])
    wait_until(lambda: handle.status().stages[0].done == 2)
    for name in commands:
        project.scale(3) if name == "up" else project.compose(name, "--timeout", "1")
    (project.data / commands[0]).touch()
    assert handle.wait().counters["map_input_records"] == 8
    assert parts(out) == HELD_OUTPUT
    again = client.run(WordCount(), days, reuse=True)
    assert (list(again), again.counters["reused_tasks"]) == (before, 3), again.outcome.reuse
