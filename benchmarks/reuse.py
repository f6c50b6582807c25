"""What reuse costs the first time, and what it saves when one more day of input comes.

python benchmarks/reuse.py [WORKLOAD...]
"""

import json
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import data
import overhand

DAYS, LINES_A_DAY, TRIALS = 40, 160_000, 3


class Takings(overhand.Job):
    """Few keys, so nearly all the work is in the maps."""

    def map(self, offset, line):
        sale = json.loads(line)
        yield sale["shop"], sale["pence"]

    reduce = overhand.agg.sum()


class Words(overhand.Job):
    """200,000 keys, so every day leaves much for the reducers to merge again."""

    def map(self, offset, line):
        for word in line.split():
            yield word, 1

    reduce = overhand.agg.sum()


WORKLOADS = {
    "takings": (Takings, lambda rng, count: map(json.dumps, data.sales(rng, count))),
    "words": (Words, data.zipf_lines),
}


def days_of(name):
    """Each is a different draw from one stock of lines."""
    folder = data.FOLDER / f"days-of-{name}"
    paths = [folder / f"{day:02}" for day in range(DAYS + 1)]
    if not paths[-1].exists():
        folder.mkdir(parents=True, exist_ok=True)
        rng = np.random.default_rng(0)
        stock = np.array(list(WORKLOADS[name][1](rng, 3 * LINES_A_DAY)), dtype=object)
        for path in paths:
            path.write_text("\n".join(rng.choice(stock, LINES_A_DAY)) + "\n")
    return paths


def measure(client, name):
    job, days = WORKLOADS[name][0](), days_of(name)

    def timed(paths, **settings):
        with tempfile.TemporaryDirectory() as folder:
            began = time.perf_counter()
            client.run(job, paths, out := Path(folder, "out"), **settings)
            seconds = time.perf_counter() - began
            parts = (part.read_text().splitlines() for part in out.glob("part-*"))
            return seconds, sorted(line for lines in parts for line in lines)

    _, expected = timed(days)
    trials = []
    for _ in range(TRIALS):
        client.link.kept(is_clearing=True)
        runs = timed(days[:-1]), timed(days[:-1], reuse=True), timed(days, reuse=True)
        assert (runs[1][1], runs[2][1]) == (runs[0][1], expected)
        trials.append([seconds for seconds, _ in runs])
    plain, first, later = map(statistics.median, zip(*trials, strict=True))
    megabytes = sum(path.stat().st_size for path in days[:-1]) >> 20
    print(
        f"{name}, {DAYS} files and {megabytes} MB: {plain:.2f} s plain; {first:.2f} s with reuse "
        f"({first / plain:.2f} times); {later:.2f} s with one more file ({later / plain:.3f} times)"
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache:
        os.environ["XDG_CACHE_HOME"] = cache
        with overhand.LocalCluster(2, 1) as cluster, overhand.Client(cluster) as connected:
            for workload in sys.argv[1:] or WORKLOADS:
                measure(connected, workload)
