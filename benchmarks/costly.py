"""How well slow functions spread over the slots, and what models and services cost.

python benchmarks/costly.py [MEASURE...]
"""

import asyncio
import gzip
import hashlib
import itertools
import random
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import overhand


@dataclass
class Sleep(overhand.Job):
    seconds: float
    reducers = 0

    def map(self, offset, line):
        time.sleep(self.seconds)
        yield line, None


@dataclass
class Digest(overhand.Job):
    rounds: int

    def map(self, offset, line):
        data = line.encode()
        for _ in range(self.rounds):
            data = hashlib.sha256(data).digest()
        yield data[0], 1

    reduce = overhand.agg.sum()


def scale_out(folder):
    """The ideal has one slot, and then eight: from when they are asked for, or have all joined."""
    records, seconds, workers = 2000, 0.05, 8
    (path := folder / "numbers").write_text("".join(f"{n}\n" for n in range(records)))
    with overhand.LocalCluster(1, 1) as cluster, overhand.Client(cluster) as client:
        began = time.perf_counter()
        handle = client.submit(Sleep(seconds), path)
        while handle.status().state == "pending":
            time.sleep(0.01)
        alone = time.perf_counter() - began
        cluster.add_workers(workers - 1)
        joined = time.perf_counter() - began
        assert [int(line) for line, _ in handle.wait()] == list(range(records))
        taken = time.perf_counter() - began
        tasks = handle.status().stages[0].tasks
    at_once, once_joined = (at + (records * seconds - at) / workers for at in (alone, joined))
    print(
        f"{records:,} records of {seconds} s, from 1 worker to {workers}: {taken:.1f} s in {tasks} "
        f"tasks. The workers joined after {joined:.1f} s: {taken / once_joined:.2f} times the "
        f"ideal, or {taken / at_once:.2f} times that of workers which take no time to start"
    )


def one_gzip(folder):
    """An explicit `split_size` keeps the file in one task, for comparison."""
    rng, path = random.Random(0), folder / "lines.gz"
    with gzip.open(path, "wt", compresslevel=1) as file:
        file.writelines(f"{rng.randbytes(50).hex()}\n" for _ in range(1_500_000))
    with overhand.LocalCluster(2, 1) as cluster, overhand.Client(cluster) as client:
        for rounds, name in (
            (10, "a map slower than inflating"),
            (0, "a map that does almost nothing"),
        ):
            trials = []
            for settings in ({"split_size": "1GB"}, {}):
                began = time.perf_counter()
                handle = client.submit(Digest(rounds), path, **settings)
                trials.append((list(handle.wait()), time.perf_counter() - began))
            (expected, whole), (found, shed) = trials
            assert found == expected
            print(
                f"one gzip file of 150 MB of text on 2 slots, {name}: {shed:.1f} s in "
                f"{handle.status().stages[0].tasks} tasks, and {whole:.1f} s when kept in one"
            )


async def call_service(number):
    began = time.monotonic()
    await asyncio.sleep(0.2)
    return began, time.monotonic()


def service(folder):
    with overhand.LocalCluster(2, 1) as cluster, overhand.Client(cluster) as client:
        began = time.perf_counter()
        calls = list(client.from_items(range(4000)).map(call_service, concurrency=50))
        taken = time.perf_counter() - began
    changes = sorted(change for start, end in calls for change in ((start, 1), (end, -1)))
    most = max(itertools.accumulate(change for _, change in changes))
    print(f"{len(calls):,} calls of 0.2 s at concurrency=50: {taken:.1f} s, at most {most} at once")


@dataclass
class Model:
    log: Path

    def __enter__(self):
        time.sleep(3)
        with self.log.open("a") as file:
            file.write("loaded\n")

    def __exit__(self, *error):
        pass

    def __call__(self, lines):
        time.sleep(len(lines) / 10_000)
        return map(len, lines)


def model(folder):
    (path := folder / "lines").write_text(("x" * 99 + "\n") * 40_000)
    with overhand.LocalCluster(2, 1) as cluster, overhand.Client(cluster) as client:
        began = time.perf_counter()
        assert client.read(path).map_batches(Model(folder / "log"), size=64).count() == 40_000
        taken = time.perf_counter() - began
    loads = len((folder / "log").read_text().split())
    print(f"a model that loads in 3 s, and 4 s of work, on 2 slots: {taken:.1f} s, {loads} loads")


MEASURES = {measure.__name__: measure for measure in (scale_out, one_gzip, service, model)}

if __name__ == "__main__":
    for name in sys.argv[1:] or MEASURES:
        with tempfile.TemporaryDirectory() as scratch:
            MEASURES[name](Path(scratch))
