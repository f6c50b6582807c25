"""Real workers, struck with real signals."""

import os
import random
import signal
import socket
import subprocess
import time
from dataclasses import dataclass

import psutil
import pytest

import overhand
from overhand import Pairs
from support.faults import MAPS, Trial
from support.jobs import Collect, Gate, Positions, WordCount
from support.tools import is_gone, leftovers, wait_until


@pytest.fixture
def trial(tmp_path):
    return Trial(tmp_path)


@pytest.fixture(params=["neighbours", "apart"])
def pair(daemons, request):
    daemons.master()
    return daemons.worker(), daemons.worker(apart=request.param == "apart")


def maps_started(capsys):
    return capsys.readouterr().out.count("map")


def buckets(daemons):
    return sorted(daemons.folder.glob("scratch*/*/*/buckets-*"))


@pytest.mark.parametrize("phase", ["map", "reduce"])
@pytest.mark.parametrize("victims", [1, 2])
def test_killed(daemons, pair, trial, phase, victims, capsys):
    trial.start(daemons.client, phase, held=2, max_attempts=1)
    children = [
        child for worker in pair[:victims] for child in psutil.Process(worker.pid).children(True)
    ]
    before = len(buckets(daemons))
    for worker in pair[:victims]:
        worker.kill()
    wait_until(lambda: all(is_gone(child.pid) for child in children))
    lost = before - len(buckets(daemons))
    daemons.worker()
    trial.finish()
    assert maps_started(capsys) <= MAPS + lost + victims
    assert leftovers(daemons.folder) == []


def test_frozen_and_woken(daemons, pair, trial):
    trial.start(daemons.client, "reduce", held=2)
    pair[0].send_signal(signal.SIGSTOP)
    trial.release()
    wait_until(lambda: len(daemons.client.workers()) == 1)
    pair[0].send_signal(signal.SIGCONT)
    trial.finish()
    wait_until(lambda: len(daemons.client.workers()) == 2 and not leftovers(daemons.folder))


@pytest.mark.parametrize("phase", ["map", "reduce"])
def test_drained(daemons, pair, trial, phase, capsys):
    trial.start(daemons.client, phase, held=2, max_attempts=1)
    pair[0].terminate()
    assert pair[0].wait() == 0
    trial.finish()
    # Only a map that it had to give back starts twice.
    assert maps_started(capsys) <= MAPS + (phase == "map")


@pytest.mark.parametrize("damage", ["flipped", "cut", "deleted"])
def test_damaged_buckets(daemons, pair, trial, damage):
    trial.start(daemons.client, "map", held=2)
    for path in buckets(daemons):
        data = path.read_bytes()
        path.write_bytes(
            data[:30] + bytes([data[30] ^ 1]) + data[31:] if damage == "flipped" else data[:-9]
        )
        if damage == "deleted":
            path.unlink()
    trial.finish()
    assert "lost bucket" in daemons.log


def links(daemons):
    return list(daemons.scratch.glob("*/*/links-*/*"))


@pytest.fixture
def reading(daemons, trial):
    """Two neighbours, each with a reducer that has yet to read the buckets that it has found."""
    daemons.master()
    pair = daemons.worker(), daemons.worker()
    trial.start(daemons.client, "reduce", held=2, max_attempts=1)
    wait_until(lambda: len(links(daemons)) == MAPS)
    return pair


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_a_reader_outlasts_its_neighbour(daemons, reading, trial, ending):
    assert {path.stat().st_ino for path in links(daemons)} == {
        path.stat().st_ino for path in buckets(daemons)
    }
    reading[0].send_signal(ending)
    wait_until(lambda: len(list(daemons.scratch.iterdir())) == 1)
    trial.finish()
    assert "lost bucket" not in daemons.log


def test_a_neighbours_bucket_that_vanishes_under_its_reader(daemons, reading, trial, capsys):
    links(daemons)[0].unlink()
    trial.finish()
    assert "lost bucket" in daemons.log
    assert maps_started(capsys) == MAPS + 1


def test_links_go_once_their_readers_are_done(daemons, reading, trial):
    reading[0].send_signal(signal.SIGSTOP)  # Its reducer goes unreported, so the job goes on.
    before = len(links(daemons))
    trial.release()
    wait_until(lambda: len(links(daemons)) < before)
    assert len(buckets(daemons)) >= MAPS
    reading[0].send_signal(signal.SIGCONT)
    trial.finish()


@pytest.mark.parametrize("apart", [False, True])
def test_workers_that_cannot_reach_each_other(daemons, trial, apart):
    daemons.master()
    with socket.socket() as closed:  # Its port is ours, and refuses every connection.
        closed.bind(("127.0.0.2", 0))
        port = closed.getsockname()[1]
        for host in ("127.0.0.3", "127.0.0.4"):
            daemons.worker("--listen", f"{host}:{port}", "--advertise", "127.0.0.2", apart=apart)
        trial.start(daemons.client, "map", held=2)
        trial.finish()
        assert ("lost bucket" in daemons.log) == apart
        wait_until(
            lambda: daemons.log.count("other workers cannot reach this one at 127.0.0.2") == 2
        )


@dataclass
class Scattered(overhand.Job):
    gate: Gate
    reducers = 4
    split_size = 100

    def map(self, offset, line):
        yield offset, None

    def partition(self, key, value, n):
        return random.SystemRandom().randrange(n)

    def setup(self):
        if self.task.phase == "reduce" and self.task.index > 0:
            self.gate.wait("reducer")


def test_a_random_map_that_runs_again_loses_and_doubles_nothing(daemons, write, tmp_path):
    daemons.master()
    victim, gate = daemons.worker("--slots", 4), Gate(tmp_path / "gate")
    handle = daemons.client.submit(Scattered(gate), input=write("t", "x\n" * 400))
    wait_until(lambda: len(gate.arrivals()) == 3 and handle.status().stages[-1].done == 1)
    victim.kill()
    gate.open()
    daemons.worker()
    assert sorted(key for key, _ in handle.wait()) == list(range(0, 800, 2))
    assert "came out differently" in daemons.log


@dataclass
class Straggling(Positions):
    gate: Gate
    phase: str

    def setup(self):
        if (self.task.phase, self.task.index, self.task.attempt) == (self.phase, 1, 0):
            self.gate.wait("straggler")


@pytest.mark.parametrize("phase", ["map", "reduce"])
def test_a_backup_overtakes_a_straggler(client, trial, tmp_path, phase):
    gate = Gate(tmp_path / "gate")
    trial.handle = client.submit(Straggling(gate, phase), trial.input, trial.output)
    trial.finish()
    assert all(is_gone(pid) for _, pid in gate.arrivals())


class NeedsLuck(Positions):
    def setup(self):
        if os.environ.get("UNLUCKY"):
            print("failed")
            raise OSError("This machine is broken.")


def test_a_worker_that_fails_everything_is_set_aside(daemons, trial, capsys):
    daemons.master()
    daemons.worker()
    bad = daemons.worker(env={**os.environ, "UNLUCKY": "1"})
    for _ in range(3):
        daemons.client.run(NeedsLuck(), trial.input, split_size=100, max_attempts=2)
        assert capsys.readouterr().out.count("failed") <= 3
    assert {w.id: w.state for w in daemons.client.workers()}[bad.id] == "set aside"


def test_a_task_that_kills_worker_after_worker_fails_its_job(daemons):
    class Lethal(overhand.Job):
        def map(self, key, value):
            psutil.Process().parent().parent().kill()  # its own worker, which this test started
            time.sleep(1000)

    daemons.master()
    handle = daemons.client.submit(Lethal(), input=Pairs([(1, 1)]))
    for _ in range(4):
        daemons.worker(wait=False)
    with pytest.raises(overhand.JobFailed, match="4 workers were lost"):
        handle.wait()


@pytest.fixture
def small_disk(tmp_path):
    (folder := tmp_path / "small").mkdir()
    mounted = subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=256k", "none", folder], capture_output=True
    )
    if mounted.returncode:
        pytest.skip("mounting a small disk needs root")
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)


class Bulky(overhand.Job):
    def map(self, key, value):
        yield key, os.urandom(300_000).hex()


def test_a_full_scratch_disk(daemons, small_disk):
    daemons.master()
    cramped = daemons.worker("--scratch", small_disk)
    given = Pairs([(1, 1), (2, 2)])
    with pytest.raises(
        overhand.JobFailed, match=f"{cramped.id}: No space.*{small_disk}.* free of 256"
    ):
        daemons.client.run(Bulky(), input=given)
    daemons.worker()
    assert len(list(daemons.client.run(Bulky(), input=given, split_size=1))) == 2


def test_a_full_output_disk(client, small_disk):
    with pytest.raises(
        overhand.JobFailed, match=f"On worker-.*No space.*{small_disk}.* free of 256"
    ):
        client.run(Bulky(), input=Pairs([(1, 1)]), output=small_disk / "out")
    assert os.listdir(small_disk) == []


class OneKey(overhand.Job):
    def map(self, seed, count):
        rng = random.Random(seed)
        return (("key", rng.randbytes(1000)) for _ in range(count))

    def reduce(self, key, values):
        yield len(values), sum(map(len, values))


def test_a_gigabyte_for_one_key_stays_within_the_budget(daemons):
    daemons.master()
    daemons.worker("--memory", "128MB", "--slots", 2)
    daemons.worker("--memory", "128MB", "--slots", 2, apart=True)
    given = Pairs((seed, 1 << 17) for seed in range(8))
    handle = daemons.client.submit(OneKey(), input=given, split_size=1)
    peak = 0
    while not handle.status().state.is_final:
        for worker in daemons.processes[1:]:
            family = [psutil.Process(worker.pid), *psutil.Process(worker.pid).children(True)]
            sizes = (
                member.as_dict(["memory_info"])["memory_info"]
                for member in family
                if not is_gone(member.pid)
            )
            try:
                peak = max(peak, sum(size.rss for size in sizes if size))
            except psutil.NoSuchProcess:
                continue
        time.sleep(0.05)
    assert list(handle.wait()) == [(1 << 20, 1000 << 20)]
    print("peak", peak >> 20)
    assert peak < (128 + 200) << 20


def test_cancel_stops_a_tasks_subprocesses(client, tmp_path):
    class Spawning(overhand.Job):
        def map(self, folder, _):
            for detached in (False, True):
                sleeper = subprocess.Popen(["sleep", "1000"], start_new_session=detached)
                open(f"{folder}/{sleeper.pid}", "w").close()
            sleeper.wait()

    handle = client.submit(Spawning(), input=Pairs([(str(tmp_path), 0)]))
    wait_until(lambda: len(os.listdir(tmp_path)) == 2)
    handle.cancel()
    wait_until(lambda: all(is_gone(int(pid)) for pid in os.listdir(tmp_path)))


def test_a_task_that_only_counts_or_reads_is_not_timed_out(client):
    class Slow(Collect):
        task_timeout, max_attempts = 2, 1

        def map(self, key, steps):
            for _ in range(steps):
                time.sleep(0.1)
                self.count("steps")
            return [(key, 0.1)] * steps

        def reduce(self, key, pauses):
            yield key, len(list(map(time.sleep, pauses)))

    assert list(client.run(Slow(), input=Pairs([(0, 35)]))) == [(0, 35)]


def test_an_input_that_changes_under_the_job(client, write):
    class Meddling(WordCount):
        def finish_map(self):
            with open(self.task.input_path, "a") as file:
                file.write("more\n")

    with pytest.raises(overhand.JobFailed, match="changed while the job was running"):
        client.run(Meddling(), input=write("t", "a\n" * 20), split_size=2)
