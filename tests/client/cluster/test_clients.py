"""Clients that have no cluster, and the one that pipelines share."""

import os
import subprocess
import sys

import pytest

import overhand
from overhand import agg
from support.jobs import Paths, WordCount
from support.tools import is_gone, python


def test_inline_runs_jobs_and_pipelines_in_this_process(write, monkeypatch):
    monkeypatch.setenv("OVERHAND_CLUSTER", "inline")
    with overhand.Client() as client:
        assert list(client.run(WordCount(), write("t", "b a b\n"))) == [("a", 1), ("b", 2)]
        numbers = client.from_items([1, 2]).map(lambda n: (n, os.getpid()))
        assert numbers.aggregate(agg.max()) == (2, os.getpid())
        assert [job.state for job in client.jobs()] == ["succeeded"] * 2
        for needs_a_cluster in (client.dashboard, client.workers, lambda: client.job("3f")):
            with pytest.raises(overhand.ClusterError, match="this client uses this process"):
                needs_a_cluster()


def test_an_inline_handle_keeps_the_result_or_the_error(write):
    client = overhand.Client("inline")
    good, bad = (client.submit(job, write("t", "x\n")) for job in (WordCount(), Paths()))
    good.cancel()
    assert (list(good.wait(0)), good.status().state) == ([("x", 1)], "succeeded")
    assert bad.status().state == "failed"
    with pytest.raises(ValueError, match="invalid literal"):
        bad.wait()


SHARING = """
import os, sys, psutil, overhand
from concurrent.futures import ThreadPoolExecutor

numbers = overhand.from_items(range(3))
numbers._repr_html_()
assert not psutil.Process().children()
with ThreadPoolExecutor(3) as pool:
    assert list(pool.map(lambda _: numbers.count(), range(3))) == [3, 3, 3]
daemons = psutil.Process().children()
assert sum("overhand_master" in daemon.cmdline() for daemon in daemons) == 1
if not (child := os.fork()):
    sys.exit()
os.waitpid(child, 0)
assert numbers.count() == 3
print(*(daemon.pid for daemon in daemons))
"""


def test_the_shared_client_starts_once_survives_a_fork_and_ends_with_the_program():
    ended = subprocess.run(
        [sys.executable, "-c", SHARING], capture_output=True, text=True, timeout=120, check=False
    )
    assert ended.returncode == 0, ended.stderr
    assert "Traceback" not in ended.stderr
    assert all(is_gone(int(pid)) for pid in ended.stdout.split())


@pytest.mark.parametrize(
    ("options", "second"),
    [
        ({"format": overhand.Csv(), "compression": "gzip"}, {"day": "tue", "n": "2"}),
        ({"format": overhand.JsonLines()}, {"day": "tue", "n": 2}),
        ({"format": overhand.Parquet(), "partition_by": "day"}, {"day": "tue", "n": 2}),
        ({"format": overhand.Records()}, (None, {"day": "tue", "n": 2})),
    ],
)
def test_a_written_result_is_read_back(options, second, out):
    rows = [{"day": "mon", "n": 1}, {"day": "tue", "n": 2}, {"day": "wed", "n": 3}]
    result = overhand.Client("inline").from_items(rows).write(out, **options)
    assert (len(result), result.head(2)[1:]) == (3, [second])
    assert list(result.to_pandas()["day"]) == ["mon", "tue", "wed"]
    assert f"3 items in {out}>" in repr(result)


def test_the_length_of_each_kind_of_result(client, write, tmp_path):
    counts = client.run(WordCount(), write("t", "b a b\n"))
    assert (len(counts), counts.head(1)) == (2, [("a", 1)])
    assert counts.to_pandas().to_dict("list") == {"key": ["a", "b"], "value": [1, 2]}
    numbers = client.from_items(range(10)).map(abs)
    parts = {"none": numbers.filter(lambda n: n < 0), "all": numbers, "two": numbers.limit(2)}
    results = overhand.write_all(
        part.write(tmp_path / name, lazy=True) for name, part in parts.items()
    )
    assert [(len(result), result.head(1)) for result in results] == [
        (0, []),
        (10, ["0"]),
        (2, ["0"]),
    ]
    assert all(results)


def test_a_plan_shows_each_join_once():
    shops = overhand.from_items([(1, "Oslo")])
    plan = overhand.from_items([(1, 5)] * 100).join(shops, 0).map(len).distinct().explain()
    assert [line for line in plan.splitlines() if line.startswith(" ")] == [
        "    from_items()",
        "    > a table sent to every task, for join(0)",
        "    from_items()",
        "    join(0), with the table from stage 1",
        "    map(len)",
        "    > shuffle by key, for distinct()",
        "    distinct()",
        "    > the result",
    ]


FORKING = """
import subprocess, overhand
with overhand.Client() as client:
    endings = set()
    for _ in range(150):
        client.jobs()
        endings.add(subprocess.run(["true"], preexec_fn=lambda: None).returncode)
print(endings)
"""


def test_programs_that_a_client_starts_are_not_killed_by_grpc(cluster):
    finished = python("-c", FORKING, OVERHAND_CLUSTER=cluster.connection_file)
    assert finished.stdout == "{0}\n"


FORKING_CLIENTS = """
import multiprocessing, os, threading, overhand

def count(n):
    assert "GRPC_ENABLE_FORK_SUPPORT" not in os.environ
    return overhand.from_items(range(n)).count()

def keep_calling():
    while not is_done.is_set():
        client.jobs()

is_done = threading.Event()
with overhand.Client() as client:
    assert count(1) == 1
    caller = threading.Thread(target=keep_calling)
    caller.start()
    with multiprocessing.get_context("fork").Pool(2, maxtasksperchild=1) as pool:
        print(pool.map(count, range(6), chunksize=1), count(6))
    is_done.set()
    caller.join()
"""


def test_children_forked_during_calls_make_their_own_clients(cluster):
    finished = python("-c", FORKING_CLIENTS, OVERHAND_CLUSTER=cluster.connection_file)
    assert finished.stdout == "[0, 1, 2, 3, 4, 5] 6\n"


USING_AN_INHERITED_CLIENT = """
import os, sys, overhand

with overhand.Client() as client:
    held = client.from_items([1, 2]).cache()
    if not os.fork():
        print(len(client.workers()) > 0, client.from_items([b"x" * 3_000_000]).map(len).head())
        try:
            client.job("nothing")
        except overhand.UsageError as error:
            print("nothing" in str(error))
        sys.exit()
    print(os.wait()[1], list(held))
"""


def test_a_forked_child_can_use_and_close_its_parents_client_without_harming_it(cluster):
    finished = python("-c", USING_AN_INHERITED_CLIENT, OVERHAND_CLUSTER=cluster.connection_file)
    assert finished.stdout == "True [3000000]\nTrue\n0 [1, 2]\n"


LOSING_THE_RELAY = """
import os, sys, time, overhand, psutil

started, relay_is_gone = (os.path.join(sys.argv[1], name) for name in ("started", "gone"))

def wait_for(path):
    while not os.path.exists(path):
        time.sleep(0.01)

def wait_in_a_task(n):
    open(started, "w").close()
    wait_for(relay_is_gone)
    return n

with overhand.Client() as client:
    if not (child := os.fork()):
        print(list(client.from_items([7]).map(wait_in_a_task)))
        sys.exit()
    wait_for(started)
    (relay,) = psutil.Process(child).children()
    relay.kill()
    open(relay_is_gone, "w").close()
    print(os.wait()[1])
"""


def test_a_forked_child_replaces_a_relay_that_dies(cluster, tmp_path):
    finished = python("-c", LOSING_THE_RELAY, tmp_path, OVERHAND_CLUSTER=cluster.connection_file)
    assert finished.stdout == "[7]\n0\n"


CHANGING_THE_PROCESS = """
import contextlib, os, sys, overhand

def surroundings(_):
    names = "CHANGED", "REMOVED", "ADDED"
    return os.path.basename(os.getcwd()), *map(os.environ.get, names)

with contextlib.ExitStack() as stack:
    os.chdir(os.path.join(sys.argv[2], "first"))
    cluster = "local"
    if sys.argv[1] == "local":
        cluster = stack.enter_context(overhand.LocalCluster(workers=1, slots=1))
    client = stack.enter_context(overhand.Client(cluster))
    seen = client.from_items([0]).map(surroundings)
    print(*seen)
    os.chdir("../second")
    os.environ.update(CHANGED="new", ADDED="new")
    del os.environ["REMOVED"]
    print(*seen)
    os.chdir("../first")
    os.environ.update(CHANGED="old", REMOVED="old")
    del os.environ["ADDED"]
    print(*seen)
"""


@pytest.mark.parametrize("kind", ["local", "temporary"])
def test_tasks_have_the_programs_environment_and_folder_at_submit(kind, tmp_path):
    for name in ("first", "second"):
        (tmp_path / name).mkdir()
    finished = python("-c", CHANGING_THE_PROCESS, kind, tmp_path, CHANGED="old", REMOVED="old")
    at_first, changed = "('first', 'old', 'old', None)", "('second', 'new', None, 'new')"
    assert finished.stdout.splitlines() == [at_first, changed, at_first], finished.stderr


MISTAKE = """
import psutil, overhand

try:
    overhand.read("no such file").count()
except overhand.UsageError:
    assert not psutil.Process().children()
    print(overhand.from_items([0]).count(), len(psutil.Process().children()))
"""


def test_daemons_that_start_early_are_used_or_else_dismissed(monkeypatch):
    monkeypatch.setenv("OVERHAND_CLUSTER", "local")
    command = [sys.executable, "-W", "error", "-c", MISTAKE]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
    assert (ended.stdout, ended.stderr) == ("1 2\n", "")


def test_a_program_with_no_standard_error_can_start_a_cluster(monkeypatch):
    monkeypatch.setenv("OVERHAND_CLUSTER", "local")
    program = "import overhand; print(overhand.from_items([0]).count())"
    command = ["sh", "-c", 'exec "$@" 2>&-', "sh", sys.executable, "-c", program]
    assert subprocess.check_output(command, timeout=120) == b"1\n"


RECONNECTING = """
import sys, overhand

overhand.Client(sys.argv[1]).close()
sys.addaudithook(lambda event, _: event in ("os.putenv", "os.unsetenv") and print(event))
overhand.Client(sys.argv[1]).close()
"""


def test_only_the_first_connection_touches_the_environment(cluster):
    command = [sys.executable, "-c", RECONNECTING, cluster.connection_file]
    assert subprocess.run(command, capture_output=True, timeout=120, check=True).stdout == b""
