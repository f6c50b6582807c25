"""Clients, handles and the lives of clusters."""

import socket
import subprocess
import sys

import psutil
import pytest

import overhand
from overhand import Pairs
from support.jobs import Collect, Gate, Gated, WordCount
from support.tools import is_gone, leftovers, parts, python, wait_until


def test_a_handle(client, write, tmp_path):
    gate = Gate(tmp_path / "gate")
    handle = client.submit(Gated(gate), input=write("t", "a\n"))
    wait_until(gate.arrivals)
    assert handle.status().state == "running"
    with pytest.raises(TimeoutError):
        handle.wait(timeout=0.01)
    gate.open()
    assert list(client.job(handle.id).wait()) == list(handle.wait(timeout=0)) == [("a", 1)]
    assert (client.jobs()[-1].id, client.jobs()[-1].state) == (handle.id, "succeeded")
    with pytest.raises(overhand.Error, match="no job 'nonsense'"):
        client.job("nonsense")


def test_cancel_leaves_nothing(client, cluster, write, tmp_path, out):
    gate = Gate(tmp_path / "gate")
    handle = client.submit(Gated(gate, "reduce"), input=write("t", "a\n"), output=out)
    ((_, pid),) = wait_until(gate.arrivals)
    with pytest.raises(overhand.UsageError, match=f"in use by job {handle.id}"):
        client.submit(WordCount(), input=Pairs([]), output=out)
    handle.cancel()
    with pytest.raises(overhand.JobCancelled):
        handle.wait()
    assert is_gone(pid)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["gate", "in"]
    assert leftovers(cluster.folder) == []


def test_jobs_run_side_by_side(client, write, tmp_path):
    gate = Gate(tmp_path / "gate")
    held = client.submit(Gated(gate), input=write("t", "a\n"))
    wait_until(gate.arrivals)
    assert list(client.run(Collect(), input=Pairs([(1, 2)]))) == [(1, [2])]
    gate.open()
    assert list(held.wait()) == [("a", 1)]


def test_a_job_waits_for_a_worker_and_its_result_outlives_the_cluster():
    with overhand.LocalCluster(workers=0) as cluster, overhand.Client(cluster) as client:
        handle = client.submit(Collect(), input=Pairs([(1, 2)]))
        assert handle.status().state == "pending"
        assert "worker" in handle.status().waiting_for
        cluster.add_workers(1)
        result = handle.wait()
        processes = psutil.Process(cluster.workers[0].pid).children(recursive=True)
    assert list(result) == list(result) == [(1, [2])]
    assert not cluster.folder.exists()
    assert all(is_gone(process.pid) for process in [cluster.master, *cluster.workers, *processes])
    with pytest.raises(overhand.ClusterError, match="closed"):
        client.jobs()


def test_a_local_cluster_ends_with_a_killed_owner(write, tmp_path, out):
    script = write(
        "owner.py",
        "import sys, time, overhand\n"
        "class Stuck(overhand.Job):\n"
        "    def map(self, offset, line):\n"
        "        print('started'); time.sleep(1000)\n"
        "overhand.run(Stuck(), input=__file__, output=sys.argv[1])\n",
    )
    (temporary := tmp_path / "tmp").mkdir()
    variables = {"TMPDIR": str(temporary), "OVERHAND_CLUSTER": "local"}
    with subprocess.Popen(
        [sys.executable, script, out], stdout=subprocess.PIPE, env=variables
    ) as owner:
        assert owner.stdout.readline() == b"started\n"
        descendants = psutil.Process(owner.pid).children(recursive=True)
        owner.kill()
    wait_until(lambda: all(is_gone(process.pid) for process in descendants))
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["in", "owner.py", "tmp"]


def test_a_cluster_that_shares_no_folder(daemons, write, out):
    daemons.master("--share", daemons.folder / "nothing")
    daemons.worker()
    text = write("t", "a b\n" * 300_000)
    for _ in range(2):
        daemons.client.run(WordCount(), input=text, output=out, overwrite=True)
        assert parts(out) == [["a\t300000", "b\t300000"]]
    assert len(list((daemons.folder / "store/cache").iterdir())) == 1


def test_a_port_in_use(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        master = python("-m", "overhand_master", "--state", tmp_path, "--listen", address)
    assert master.returncode == 1
    assert (
        master.stderr == f"overhand-master: Cannot listen on {address}: Address already in use.\n"
    )


def test_no_master(daemons, tmp_path):
    with pytest.raises(overhand.ClusterError, match="cannot be read"):
        overhand.Client(tmp_path / "cluster.json")
    master = daemons.master()
    master.terminate()
    assert master.wait() == 0
    with pytest.raises(overhand.ClusterError, match="No master answers at 127.0.0.1"):
        overhand.Client(daemons.connection_file)
    daemons.worker(wait=False)
    wait_until(lambda: "no master answers" in daemons.log)
    assert "Traceback" not in daemons.log
