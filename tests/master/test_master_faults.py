"""A real master that is killed, cut off from its workers, or kept waiting by its files."""

import asyncio
import os
import re
import socket
import sys
import threading
from dataclasses import dataclass

import pytest

import overhand
from overhand import Pairs
from overhand_core.files.descriptions import Output
from overhand_core.messages.status import JobReport, State
from overhand_core.messages.workers import Hello, Printed
from overhand_core.plan.graph import KeptWorkConfig
from overhand_core.plan.outcome import Outcome
from overhand_core.plan.tasks import AttemptId
from overhand_master.journal import journal
from overhand_master.scheduler.effects import Effects, Ended
from overhand_master.server.master import Master
from overhand_master.server.store import Store
from support.faults import MAPS, Trial
from support.jobs import Collect, Gate, Gated, Positions
from support.relay import relayed
from support.tools import contents, leftovers, python, wait_until


@pytest.mark.parametrize(
    ("phase", "address"), [("map", []), ("reduce", ["--listen", "127.0.0.2:0"])]
)
def test_a_job_carries_on(daemons, tmp_path, capsys, phase, address):
    master, trial = daemons.master(), Trial(tmp_path)
    daemons.worker()
    daemons.worker()
    trial.start(daemons.client, phase, held=2)
    waiting = threading.Thread(target=trial.handle.wait)
    waiting.start()
    master.kill()
    master.wait()
    daemons.master(*address)
    wait_until(lambda: len(daemons.client.workers()) == 2)
    trial.release()
    waiting.join()
    trial.finish()
    started = capsys.readouterr().out.splitlines()
    assert len(started) == len(set(started)) <= MAPS + Positions.reducers
    assert leftovers(daemons.folder) == []


@pytest.mark.parametrize("phase", ["map", "reduce"])
def test_dropped_connections_cost_no_work(daemons, tmp_path, phase):
    daemons.master()
    trial = Trial(tmp_path)
    with relayed(daemons.connection_file, tmp_path / "relayed.json") as cut:
        daemons.worker("--cluster", tmp_path / "relayed.json")
        trial.start(daemons.client, phase, held=1, max_attempts=1)
        for joinings in range(1, 9):
            cut()
            wait_until(lambda before=joinings: daemons.log.count("joined from") > before)
        trial.finish()
    endings = re.findall(r"attempt=\d+ (?:map|reduce): (.*)", daemons.log)
    assert endings == ["succeeded"] * (MAPS + Positions.reducers)
    assert "is gone" not in daemons.log


def test_a_killed_worker_is_not_waited_for(daemons):
    daemons.master()
    daemons.worker().kill()
    wait_until(lambda: "is gone" in daemons.log)
    assert "is gone: its process has ended" in daemons.log


def test_a_stream_that_was_replaced_does_not_disconnect_its_worker(tmp_path):
    async def replace_a_stream():
        store, keeping = Store(str(tmp_path), "id", 0), KeptWorkConfig(str(tmp_path / "kept"), 0)
        master = Master(journal.Journal(":memory:"), store, keeping)
        hello = Hello("worker", "127.0.0.1:0", slots=1, memory=1)
        older, newer = master.attach(hello), master.attach(hello)
        assert older.get_nowait() is None
        master.detach("worker", older)
        assert newer.empty()
        assert master.scheduler.workers.by_id["worker"].is_connected

    asyncio.run(replace_a_stream())


# Runs the master with one function held, for outputs named "stuck", until the file "go" exists.
STUCK_MASTER = """
import os, sys, time
from overhand_core.files import commit
from overhand_master.cli import main
name, go = sys.argv[1:3]
real = getattr(commit, name)
def stuck(first, *others):
    output = first[0] if isinstance(first, tuple) else first
    if "stuck" in os.path.basename(getattr(output, "path", output)):
        print("held up", flush=True)
        while not os.path.exists(go):
            time.sleep(0.05)
    return real(first, *others)
setattr(commit, name, stuck)
del sys.argv[1:3]
main()
"""


@pytest.mark.parametrize("call", ["staging_for", "prepare", "publish", "clean_up"])
def test_outputs_that_do_not_answer_hold_up_no_other_job(daemons, tmp_path, call):
    jobs = min(32, os.cpu_count() + 4) + 1  # more than asyncio's usual pool has threads
    daemons.master(program=[sys.executable, "-c", STUCK_MASTER, call, tmp_path / "go"])
    daemons.worker()

    def run(name):
        daemons.client.run(overhand.Job(), Pairs([(1, 1)]), tmp_path / name, reducers=0)

    threads = [threading.Thread(target=run, args=[f"stuck{n}"]) for n in range(jobs)]
    try:
        for thread in threads:
            thread.start()
        wait_until(lambda: daemons.log.count("held up") == jobs)
        run("free")
    finally:
        (tmp_path / "go").touch()
        for thread in threads:
            thread.join()
    assert len(list(tmp_path.glob("*/_SUCCESS"))) == jobs + 1


def test_two_machines_may_fetch_to_the_same_path(daemons, out, monkeypatch):
    daemons.master("--share", daemons.folder / "nothing")
    for host in ("one", "other"):
        monkeypatch.setattr(socket, "gethostname", lambda host=host: host)
        daemons.client.submit(Collect(), Pairs([(1, 1)]), out)
    with pytest.raises(overhand.UsageError, match="is in use by job"):
        daemons.client.submit(Collect(), Pairs([(1, 1)]), out)


@dataclass
class Apart(Gated):
    """Its `setup` keeps it out of the stage before, so its input is written to files."""

    def map(self, word, count):
        yield word, count


def test_a_chains_files_go_once_they_are_spent(daemons, write, tmp_path):
    daemons.master()
    daemons.worker()
    gates = [Gate(tmp_path / name) for name in ("first", "second", "third")]
    gates[0].open()
    chain = overhand.chain(Gated(gates[0]), Apart(gates[1]), Apart(gates[2]))
    handle = daemons.client.submit(chain, write("t", "a b a\n"))

    def files():
        return set(daemons.folder.glob("store/jobs/*/[0-9]*"))

    wait_until(gates[1].arrivals)
    of_the_first = files()
    assert of_the_first
    gates[1].open()
    wait_until(gates[2].arrivals)
    wait_until(lambda: not files() & of_the_first)
    gates[2].open()
    assert dict(handle.wait()) == {"a": 2, "b": 1}


# Runs the master, which dies just before its nth change to the output or its staging folder.
DYING_MASTER = """
import itertools, os, sys
from overhand_master.cli import main
changes, fatal, folder = itertools.count(), int(sys.argv[1]), sys.argv[2]
def audit(event, arguments):
    is_change = event in ("os.rename", "shutil.rmtree") and folder in str(arguments[:2])
    if is_change and next(changes) == fatal:
        os.kill(os.getpid(), 9)
sys.addaudithook(audit)
del sys.argv[1:3]
main()
"""


@pytest.mark.parametrize("change", range(5))
def test_killed_at_each_point_of_an_overwrite(daemons, tmp_path, change):
    out = tmp_path / "place" / "out"
    overhand.run(Collect(), Pairs([("new", 1)]), tmp_path / "expected", reducers=2, inline=True)
    overhand.run(Collect(), Pairs([("old", 1)]), out, reducers=3, inline=True)
    old, new = contents(out), contents(tmp_path / "expected")
    script = [sys.executable, "-c", DYING_MASTER, str(change), str(out.parent)]
    master = daemons.master(program=script)
    daemons.worker()
    handle = daemons.client.submit(Collect(), Pairs([("new", 1)]), out, reducers=2, overwrite=True)
    assert master.wait() == -9
    assert contents(out) in (old, {}, new)
    daemons.master()
    handle.wait()
    assert contents(out) == new
    assert os.listdir(out.parent) == ["out"]


def test_a_repeated_submit_makes_one_job(daemons, monkeypatch, out):
    daemons.master()
    link = daemons.client.link
    submit, specs = link.submit, []
    monkeypatch.setattr(
        link, "submit", lambda spec: (specs.append(spec), submit(spec), submit(spec))
    )
    handle = daemons.client.submit(Collect(), Pairs([(1, 1)]), out)
    daemons.worker()
    handle.wait()
    submit(specs[0])
    assert [job.state for job in daemons.client.jobs()] == ["succeeded"]


def test_a_job_goes_on_without_its_client(cluster, client, out):
    code = f"import overhand as o; print(o.Client().submit(o.Job(), o.Pairs([(1, 2)]), '{out}').id)"
    job_id = python("-c", code, OVERHAND_CLUSTER=cluster.connection_file).stdout.strip()
    wait_until((out / "_SUCCESS").exists)
    assert client.job(job_id).wait().counters["map_input_records"] == 1


def test_a_second_master_is_refused(cluster):
    second = python("-m", "overhand_master", "--state", cluster.folder)
    assert second.returncode == 1
    assert "Another master is already running" in second.stderr


def test_history_and_its_logs_are_bounded(monkeypatch):
    monkeypatch.setattr(journal, "HISTORY_JOBS", 3)
    monkeypatch.setattr(journal, "DETAILED_JOBS", 2)
    book = journal.Journal(":memory:")
    for job in "abcde":
        printed = [Printed(AttemptId(job, 0, 0, 0, 0), "text")]
        book.write(Effects(ended=[Ended(JobReport(job, job, State.FAILED, 0), None)]), printed)
    assert [status.id for status in book.statuses()] == list("cde")
    assert [len(book.read_log(job, 0)[0]) for job in "abcde"] == [0, 0, 0, 1, 1]


def test_history_remembers_a_result_that_awaits_its_client(monkeypatch):
    monkeypatch.setattr(journal, "HISTORY_JOBS", 1)
    book = journal.Journal(":memory:")

    def end(job, outcome=None):
        book.write(Effects(ended=[Ended(JobReport(job, job, State.SUCCEEDED, 0), outcome)]))

    end("a", Outcome((), (), Output(is_in_store=True)))
    end("b")
    end("c")
    assert sorted(book.ids()) == ["a", "c"]
    book.mark_collected("a", is_synced=False)
    end("d")
    assert book.ids() == ["d"]


def test_the_cache_drops_what_was_used_longest_ago(tmp_path):
    store = Store(str(tmp_path), "id", cache_bytes=25)
    leased, in_use, old, *_ = names = [f"cache/{number:08}" for number in range(5)]
    for name in names:
        with store.receiving(name, name, 10, received := {}) as file:
            file.write(bytes(10))
        store.keep(received)
        if name != leased:
            store.end_lease(name)
    store.sweep(store.entries(), {store.path(in_use)})
    assert [name for name in names if not (tmp_path / name).exists()] == [old]


@pytest.mark.parametrize("folder", ["cache", "jobs"])
def test_the_store_never_takes_a_users_files(tmp_path, folder):
    store = Store(str(tmp_path), "id", cache_bytes=0)
    (mine := tmp_path / folder / "model.bin").write_text("mine")
    os.utime(mine, (0, 0))
    store.sweep(store.entries(), set())
    assert mine.exists()
    (tmp_path / "cluster-id").unlink()
    with pytest.raises(overhand.ClusterError, match="a folder of its own"):
        Store(str(tmp_path), "id", cache_bytes=0)


def test_an_entry_stays_until_its_last_lease_ends(tmp_path):
    store = Store(str(tmp_path), "id", cache_bytes=0)
    (entry := tmp_path / "cache/00000000").write_bytes(bytes(10))
    assert all(store.lease(job, "cache/00000000", 10) for job in ("one", "other"))
    for job in ("one", "other"):
        store.sweep(store.entries(), set())
        assert entry.exists()
        store.end_lease(job)
    store.sweep(store.entries(), set())
    assert not entry.exists()


def test_a_pipe_in_the_store_is_passed_over(tmp_path):
    store = Store(str(tmp_path), "id", cache_bytes=0)
    os.mkfifo(tmp_path / "cache/00000000")
    (tmp_path / "jobs/loop").symlink_to("loop")
    (spare := tmp_path / "cache/11111111").write_bytes(bytes(10))
    store.sweep(store.entries(), set())
    assert not spare.exists()
    assert not store.lease("job", "cache/00000000", 0)
