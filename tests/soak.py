"""Runs jobs and pipelines on real processes, strikes at random, and compares with quiet runs.

python tests/soak.py FIRST_SEED COUNT

A seed fixes the job and the order of the strikes. Where they land is up to the machine. Odd seeds
take the pipelines in turn, and every other even one a job whose tasks shed work. After each job of
either kind, the same is run with reuse on input that grows, while what is kept is struck too.
"""

import contextlib
import random
import signal
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import psutil

import overhand
from overhand_core.plan import joins
from support.daemons import Daemons
from support.pipelines import PIPELINES, numbers_in, pausing
from support.soaked_jobs import Costly, job_of
from support.tools import contents, leftovers, wait_until

STRIKES = (
    "kill_worker",
    "kill_task",
    "drain_worker",
    "freeze_worker",
    "kill_master",
    "damage_bucket",
)
STRIKES_WHILE_REUSING = (*STRIKES, "damage_entry", "damage_entry", "clear_entries")


class Soak:
    def __init__(self, daemons):
        self.daemons = daemons
        self.master = daemons.master()
        self.workers = [self.new_worker() for _ in range(3)]
        self.struck = Counter()
        self.reused_tasks = 0

    def new_worker(self):
        apart = len(self.daemons.processes) % 3 == 0
        return self.daemons.worker("--memory", "64KB", wait=False, apart=apart)

    def run(self, seed):
        self.rng = random.Random(seed)
        wait_until(lambda: len(self.daemons.client.workers()) >= 2)
        if seed % 2:
            self.run_pipeline(PIPELINES[seed // 2 % len(PIPELINES)])
        elif seed % 4:
            self.run_costly_job()
        else:
            self.run_job()
        if seed % 2 == 0:
            self.run_reusing(is_costly=bool(seed % 4))
        wait_until(lambda: not leftovers(self.daemons.folder))

    def run_pipeline(self, pipeline):
        client = self.daemons.client
        with tempfile.TemporaryDirectory() as name, overhand.Client("inline") as inline:
            folder = Path(name)
            with mock.patch.object(joins, "LARGEST_TABLE", joins.SMALL_TABLE):  # as on the workers
                pipeline(numbers_in(inline, folder), pausing(0), folder / "quiet")
            earlier = {job.id for job in client.jobs()}
            with ThreadPoolExecutor() as pool:
                numbers = numbers_in(client, folder)
                future = pool.submit(pipeline, numbers, pausing(0.1), folder / "out")
                wait_until(lambda: future.done() or {job.id for job in client.jobs()} - earlier)
                self.strike(within=0.5)
                future.result(timeout=120)
            assert contents(folder / "out") == contents(folder / "quiet")
            assert sorted(path.name for path in folder.iterdir()) == ["numbers", "out", "quiet"]

    def run_job(self):
        rng = self.rng
        settings = rng.choice(
            [{"reducers": 0}, {"reducers": 5}, {"partitioner": overhand.RangePartitioner()}]
        )
        steps = rng.choice([1, 1, 2, 3])
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            lines = (f"{rng.randrange(500)} {rng.randrange(50)}\n" for _ in range(1500))
            (text := folder / "text").write_text("".join(lines))
            quiet = overhand.run(job_of(steps, 0), text, folder / "quiet", inline=True, **settings)
            overhand.run(overhand.Job(), text, folder / "out", inline=True)
            job = job_of(steps, 0.06)
            handle = self.daemons.client.submit(
                job, text, folder / "out", overwrite=True, **settings
            )
            self.strike(within=0.25 * steps)
            result = handle.wait(timeout=120)
            assert contents(folder / "out") == contents(folder / "quiet")
            for counter in ("lines", "words", "map_output_records", "reduce_input_records"):
                assert result.counters[counter] == quiet.counters[counter]
            assert sorted(path.name for path in folder.iterdir()) == ["out", "quiet", "text"]

    def run_costly_job(self):
        settings = self.rng.choice([{}, {}, {"reducers": 0}, {"reducers": 3}])
        with tempfile.TemporaryDirectory() as name:
            text, out = Path(name, "text"), Path(name, "out")
            text.write_text("".join(f"{self.rng.randrange(400)} {n % 7}\n" for n in range(300)))
            quiet = overhand.run(Costly(0), text, Path(name, "quiet"), inline=True, **settings)
            handle = self.daemons.client.submit(Costly(0.01), text, out, **settings)
            self.strike(within=1.5)
            result = handle.wait(timeout=120)
            assert _joined_parts(out) == _joined_parts(Path(name, "quiet"))
            for counter in ("lines", "words", "map_input_records", "reduce_input_records"):
                assert result.counters[counter] == quiet.counters[counter]

    def run_reusing(self, is_costly):
        rng = self.rng
        settings = rng.choice([{}, {"reducers": 0}, {"partitioner": overhand.RangePartitioner()}])
        job, quiet_job = (Costly(0.01), Costly(0)) if is_costly else (job_of(1, 0.06), job_of(1, 0))
        with tempfile.TemporaryDirectory() as name:
            days, out, quiet_out = (Path(name, folder) for folder in ("days", "out", "quiet"))
            days.mkdir()
            for written in (3, 1):
                for day in rng.sample(range(5), written):  # New ones, or old ones at the same size.
                    lines = (f"{rng.randrange(40):02} {rng.randrange(7)}\n" for _ in range(100))
                    (days / str(day)).write_text("".join(lines))
                quiet = overhand.run(
                    quiet_job, days, quiet_out, overwrite=True, inline=True, **settings
                )
                handle = self.daemons.client.submit(
                    job, days, out, overwrite=True, reuse=True, **settings
                )
                self.strike(within=0.4, strikes=STRIKES_WHILE_REUSING)
                result = handle.wait(timeout=120)
                assert _joined_parts(out) == _joined_parts(quiet_out)
                for counter in ("lines", "words", "map_input_records", "reduce_input_records"):
                    assert result.counters[counter] == quiet.counters[counter]
                self.reused_tasks += result.counters["reused_tasks"]

    def strike(self, within, strikes=STRIKES):
        """Up to three times, each `within` so many seconds of the last."""
        for strike in self.rng.choices(strikes, k=self.rng.randint(1, 3)):
            time.sleep(self.rng.random() * within)
            self.struck[strike] += 1
            getattr(self, strike)(self.rng.randrange(len(self.workers)))

    def kill_worker(self, number):
        self.workers[number].kill()
        self.workers[number] = self.new_worker()

    def drain_worker(self, number):
        self.workers[number].terminate()
        self.workers[number] = self.new_worker()

    def kill_task(self, number):
        with contextlib.suppress(psutil.NoSuchProcess):
            for process in psutil.Process(self.workers[number].pid).children(recursive=True)[-1:]:
                process.kill()

    def freeze_worker(self, number):
        self.workers[number].send_signal(signal.SIGSTOP)
        time.sleep(12 if self.rng.random() < 0.04 else 0.3)  # Now and then, long enough to be lost.
        self.workers[number].send_signal(signal.SIGCONT)

    def kill_master(self, _):
        self.master.kill()
        self.master.wait()
        self.master = self.daemons.master()

    def damage_bucket(self, _):
        self.damage_one_of(self.daemons.folder.glob("scratch*/*/*/buckets-*"))

    def damage_entry(self, _):
        self.damage_one_of(self.daemons.folder.glob("store/kept/*/tasks/*/*"))

    def clear_entries(self, _):
        self.daemons.client.link.kept(is_clearing=True)

    def damage_one_of(self, paths):
        with contextlib.suppress(FileNotFoundError, IndexError):
            path = self.rng.choice(sorted(paths))
            with path.open("r+b") as file:
                file.seek(self.rng.randrange(path.stat().st_size))
                file.write(b"\xa5\x5a")


def _joined_parts(folder):
    return b"".join(path.read_bytes() for path in sorted(folder.glob("part-*")))


def soak(first, count, folder):
    with Daemons(folder) as daemons:
        runner = Soak(daemons)
        for seed in range(first, first + count):
            try:
                runner.run(seed)
            except Exception as error:
                error.add_note(f"To try it again: python tests/soak.py {seed} 1")
                raise
        _, found, rest = daemons.log.partition("Traceback")
        assert not found, found + rest[:5000]
    print(f"{runner.reused_tasks} tasks were reused.")
    return runner.struck


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        struck = soak(*map(int, sys.argv[1:]), Path(scratch, "cluster"))
    print(f"{sys.argv[2]} jobs matched their quiet runs, through these strikes: {dict(struck)}")
