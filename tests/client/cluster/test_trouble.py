"""Ctrl-C, a lost master, a full disk and a damaged journal, and what a person is told."""

import asyncio
import contextlib
import gc
import os
import signal
import sqlite3
import subprocess
import sys
import threading
import time
from dataclasses import dataclass
from pathlib import Path

import grpc
import psutil
import pytest

import overhand
from overhand import Pairs
from overhand_core.files.descriptions import InputFile, Output
from overhand_core.plan.graph import (
    InputFiles,
    JobSpec,
    KeptWorkConfig,
    PartsOf,
    Phase,
    Stage,
    StepSpec,
    ToParts,
)
from overhand_master.journal import Journal
from overhand_master.server.master import Master
from overhand_master.server.store import Store
from support.tools import command, is_gone, parts, python, wait_until

WAITS = """
import os, sys, time, overhand
class Waits(overhand.Job):
    def map(self, key, value):
        print("started")
        while not os.path.exists(value):
            time.sleep(0.01)
        yield key, 1
if __name__ == "__main__":
    overhand.run(Waits(), overhand.Pairs([("a", sys.argv[1])]), sys.argv[2])
"""


@pytest.fixture
def waiting(write, tmp_path, out):
    """Start a script whose job waits for the file `go`. Its output is in `.log`."""
    processes = []

    def start(cluster):
        (temporary := tmp_path / "tmp").mkdir()
        with (log := tmp_path / "client.log").open("wb") as file:
            process = subprocess.Popen(
                [sys.executable, write("waits.py", WAITS), tmp_path / "go", out],
                stdout=file,
                stderr=file,
                env=os.environ | {"OVERHAND_CLUSTER": str(cluster), "TMPDIR": str(temporary)},
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            )
        processes.append(process)
        process.log = log
        wait_until(lambda: "started" in log.read_text())
        return process

    yield start
    for process in processes:
        process.kill()
        process.wait()


def children(process, package):
    return [child for child in psutil.Process(process.pid).children() if package in child.cmdline()]


def test_a_lost_master_and_its_return_are_said(daemons, waiting, tmp_path):
    master = daemons.master()
    daemons.worker()
    process = waiting(daemons.connection_file)
    master.kill()
    wait_until(lambda: "does not answer" in process.log.read_text())
    daemons.master()
    (tmp_path / "go").touch()
    assert process.wait(60) == 0
    log = process.log.read_text()
    assert (log.count("does not answer"), log.count("The master is back.")) == (1, 1)


def test_ctrl_c_while_the_master_is_frozen(daemons, waiting):
    master = daemons.master()
    daemons.worker()
    process = waiting(daemons.connection_file)
    master.send_signal(signal.SIGSTOP)
    process.send_signal(signal.SIGINT)
    assert process.wait(25) == -signal.SIGINT
    assert "run: overhand cancel" in process.log.read_text()


def test_ctrl_c_again_and_again_leaves_no_temporary_cluster(waiting, tmp_path):
    process = waiting("local")
    descendants = psutil.Process(process.pid).children(recursive=True)
    (master,) = children(process, "overhand_master")
    master.suspend()
    workers = children(process, "overhand_worker")
    process.send_signal(signal.SIGINT)
    wait_until(lambda: all(is_gone(worker.pid) for worker in workers))  # It is closing.
    process.send_signal(signal.SIGINT)
    process.wait(60)
    wait_until(lambda: all(is_gone(other.pid) for other in descendants))
    assert not list((tmp_path / "tmp").glob("overhand-cluster-*"))


def test_no_call_runs_on_the_thread_that_gets_ctrl_c(client):
    """There, an interrupt can leave one of gRPC's locks held."""
    seen = []

    def watch(frame, event, argument):
        is_grpc = frame.f_globals["__name__"] == grpc._channel.__name__
        if is_grpc and event == "call":
            seen.append(frame.f_code.co_name)

    assert threading.current_thread() is threading.main_thread()
    gc.collect()
    sys.setprofile(watch)
    try:
        client.run(overhand.Job(), Pairs([(1, 2)]))
    finally:
        sys.setprofile(None)
    assert set(seen) <= {"__del__"}


def test_a_temporary_cluster_replaces_its_last_worker(waiting, tmp_path, out):
    process = waiting("local")
    for worker in children(process, "overhand_worker"):
        worker.kill()
    wait_until(lambda: "has no workers left" in process.log.read_text())
    (tmp_path / "go").touch()
    assert process.wait(60) == 0
    assert parts(out) == [["a\t1"]]


def damage(daemons, statement):
    with contextlib.closing(sqlite3.connect(daemons.folder / "journal.sqlite")) as db:
        db.execute(statement)
        db.commit()
        db.execute("PRAGMA wal_checkpoint(TRUNCATE)")


def test_a_journal_that_is_damaged_at_the_start(daemons):
    master = daemons.master()
    daemons.client.submit(overhand.Job(), Pairs([(1, 1)]))
    master.kill()
    master.wait()
    damage(daemons, "SELECT 1")
    journal = daemons.folder / "journal.sqlite"
    whole = journal.read_bytes()
    for harm in (
        "UPDATE live SET row = substr(row, 1, 20)",
        "DELETE FROM live WHERE stage = -1",
        bytes(100) + whole[100:],
        whole[:-4096] + bytes(4096),
    ):
        journal.write_bytes(harm if isinstance(harm, bytes) else whole)
        if isinstance(harm, str):
            damage(daemons, harm)
        refused = python("-m", "overhand_master", "--state", daemons.folder)
        assert refused.stderr.startswith(f"overhand-master: The journal {journal} is damaged")
        assert refused.returncode == 1
    for file in daemons.folder.glob("journal.sqlite*"):  # as the message says
        file.unlink()
    daemons.master()
    assert daemons.client.jobs() == []


def test_a_journal_that_is_damaged_later(daemons):
    master = daemons.master()
    daemons.client.submit(overhand.Job(), Pairs([(1, 1)])).cancel()
    damage(daemons, "UPDATE history SET status = 'text'")
    with pytest.raises(overhand.ClusterError, match="journal .* is damaged"):
        daemons.client.jobs()
    damage(daemons, "DROP TABLE live")
    daemons.client.link.persist = lambda attempt, patience=0: attempt()  # No master comes back.
    with pytest.raises(grpc.RpcError):
        daemons.client.submit(overhand.Job(), Pairs([(1, 1)]))
    assert master.wait(60) == 1
    assert "is damaged (no such table: live)" in daemons.log
    assert "Traceback" not in daemons.log


@dataclass
class Noise(overhand.Job):
    megabytes: int
    reducers = 0
    max_attempts = 1

    def map(self, key, value):
        for _ in range(self.megabytes):
            yield key, os.urandom(1 << 20)


class Length(overhand.Job):
    input_format = overhand.WholeFiles()

    def map(self, name, contents):
        yield "length", len(contents)


@pytest.fixture
def disk(tmp_path):
    """A folder with room for 32 MB."""
    (folder := tmp_path / "disk").mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=32m", "none", folder]).returncode:
        pytest.skip("mounting a small disk needs root")
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)


@pytest.fixture
def cramped(daemons, disk):
    daemons.master("--store", disk, "--share", daemons.folder / "nothing")
    daemons.worker()
    return daemons.client


def test_the_cache_gives_way_to_the_journal(disk):
    async def cancel_on_a_full_disk():
        store = Store(str(disk / "store"), "id", cache_bytes=1 << 30)
        master = Master(
            Journal(str(disk / "journal.sqlite")), store, KeptWorkConfig(store.path("kept"), 0)
        )
        steps, files = (StepSpec("job"),), (InputFile("in", "in", 1),)
        stages = (Stage(Phase.MAP, (0,), (InputFiles(0, 1),), (ToParts(is_output=True),)),)
        await master.submit(
            JobSpec("abcd1234", "job", steps, stages, files, (PartsOf(0),), Output())
        )
        (spare := disk / "store/cache/00000000").write_bytes(bytes(1 << 20))
        store.count_as_spare(1 << 20)
        with pytest.raises(OSError, match="No space"):
            (disk / "filler").write_bytes(bytes(32 << 20))
        master.cancel("abcd1234")
        assert not spare.exists()
        await master.wait_for_end("abcd1234")
        assert master.update("abcd1234").status.state == "cancelled"

    asyncio.run(cancel_on_a_full_disk())


def test_the_cache_gives_way_on_a_small_disk(cramped, write):
    def upload(number, megabytes):
        path = write(f"upload{number}", "x" * (megabytes << 20))
        assert dict(cramped.run(Length(), path)) == {"length": megabytes << 20}

    for number in range(6):
        upload(number, 7)
    upload(6, 28)
    for _ in range(6):
        assert len(list(cramped.run(Noise(7), Pairs([(0, 0)])))) == 7
    gc.collect()
    wait_until(lambda: cramped.link.outcome(cramped.jobs()[-1].id).is_collected)
    assert len(list(cramped.run(Noise(28), Pairs([(0, 0)])))) == 28


@dataclass
class Crowded(overhand.Job):
    """Fills the disk, and lets its failure be known only once the cache has gone."""

    disk: Path
    reducers = 0
    max_attempts = 1

    def map(self, key, value):
        filler = self.disk / "filler"
        try:
            filler.write_bytes(bytes(28 << 20))
        except OSError:
            while any(self.disk.glob("cache/*/part-*")):
                time.sleep(0.01)
            raise
        finally:
            filler.unlink()
        yield "had room", True


def test_a_task_is_not_blamed_when_the_cache_gave_way_before_its_report(cramped, disk):
    assert len(list(cramped.run(Noise(7), Pairs([(0, 0)])))) == 7
    gc.collect()
    wait_until(lambda: cramped.link.outcome(cramped.jobs()[-1].id).is_collected)
    assert dict(cramped.run(Crowded(disk), Pairs([(0, 0)]))) == {"had room": True}


ESCAPES = """
import sys, overhand
class Escapes(overhand.Job):
    max_attempts = 1
    def map(self, offset, line):
        print(line, file=sys.stderr)
        self.count(line)
        if line.startswith("bad"):
            raise ValueError(line)
        yield line, 1
if __name__ == "__main__":
    overhand.run(Escapes(), sys.argv[1], skip_bad_records=int(sys.argv[2]))
"""
CODES = "\x1b]0;title\x07\x9b2J"


@pytest.mark.parametrize("skips", [0, 1])
def test_escape_codes_are_spelled_out(cluster, client, write, out, skips):
    script, text = write("escapes.py", ESCAPES), write(CODES, f"good{CODES}\nbad{CODES}\n")
    where = {"OVERHAND_CLUSTER": cluster.connection_file}
    runs = [
        python(script, text, skips, **where),
        command("run", script, text, "-o", out, "-p", f"skip_bad_records={skips}", **where),
    ]
    job = client.jobs()[-1].id
    for arguments in (["status"], ["status", "--json"], ["logs"], ["wait"]):
        runs.append(command(*arguments, job, **where))
    for finished in runs:
        shown = finished.stdout + finished.stderr
        assert "]0;title" in shown
        assert not {"\x1b", "\x07", "\x9b"} & set(shown), finished.args


class Numbers(overhand.Job):
    skip_bad_records = 1

    def map(self, offset, line):
        yield int(line), None


def test_each_warning_reaches_stderr_once(client, write, out, capsys):
    text = write("t", "two\n")
    handle = client.submit(Numbers(), text)
    for run in (
        lambda: client.run(Numbers(), text),
        lambda: (handle.wait(), handle.wait()),
        lambda: overhand.run(Numbers(), text, inline=True),
    ):
        run()
        assert capsys.readouterr().err.count("Warning: Skipped") == 1
    script = write(
        "job.py", "import overhand\nclass Fails(overhand.Job):\n  def map(s, k, v): 1/0\n"
    )
    finished = command("run", script, text, "-o", out, "--inline", "-p", "skip_bad_records=1")
    assert finished.stderr.count("Warning: Skipped") == 1
