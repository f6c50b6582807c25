"""Times the same jobs on each engine that is installed, and checks that the outputs agree.

python benchmarks/run.py [--shapes] [--runs N] [--only NAME]... [--engine NAME]... [--chart FILE]
"""

import argparse
import contextlib
import importlib.util
import shutil
import statistics
import sys
import tempfile
import time
import zlib
from pathlib import Path

import chart
import data
from engines import ENGINES
from workloads import MAIN, SHAPES, WARM_UP

SECONDS_WORTH_ONE_RUN = 15


def fingerprint(folder, is_ordered):
    """Of the lines in any order or, for a sort, of the keys' order too."""
    total = order = 0
    for part in sorted(folder.glob("part-*")):
        with part.open("rb") as file:
            for line in file:
                total += zlib.crc32(line)
                order = zlib.crc32(line[:10], order) if is_ordered else 0
    return total, order


def measure(run, workload, runs):
    source, seconds = data.folder_of(workload.data), []
    with tempfile.TemporaryDirectory() as folder:
        for _ in range(runs):
            shutil.rmtree(target := Path(folder, "out"), ignore_errors=True)
            started = time.perf_counter()
            run(workload, source, target)
            seconds.append(time.perf_counter() - started)
            if seconds[-1] > SECONDS_WORTH_ONE_RUN:
                break
        return statistics.median(seconds), fingerprint(target, workload.reduce is None)


def race(engines, workloads, runs):
    """Job by job, so that a drift in the machine's speed does not favour one engine."""
    times, expected = {engine: {} for engine in engines}, {}
    for name, workload in workloads.items():
        for engine, run in engines.items():
            with contextlib.suppress(NotImplementedError):
                times[engine][name], found = measure(run, workload, runs)
                print(f"{name}, {engine}: {times[engine][name]:.2f} s", file=sys.stderr)
                if found != expected.setdefault(name, found):
                    raise SystemExit(f"{engine}'s output for {name} differs from the others'.")
    return times


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", action="store_true", help="jobs of unusual shapes instead")
    parser.add_argument("--only", action="append", choices=[*MAIN, *SHAPES])
    parser.add_argument("--engine", action="append", choices=list(ENGINES))
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--chart", type=Path, help=chart.HELP)
    options = parser.parse_args()
    workloads = {
        name: (MAIN | SHAPES)[name] for name in options.only or (SHAPES if options.shapes else MAIN)
    }
    with contextlib.ExitStack() as running:
        engines = {}
        for engine in options.engine or ENGINES:
            package, start, *_ = ENGINES[engine]
            if importlib.util.find_spec(package):
                engines[engine] = running.enter_context(start())
                measure(engines[engine], WARM_UP, 1)
            else:
                print(f"{engine} is left out: {package} is not installed.")
        times = race(engines, workloads, options.runs)
    print(f"| Job | {' | '.join(times)} |\n|---|{'---:|' * len(times)}")
    for name in workloads:
        cells = (f"{seconds[name]:.2f}" if name in seconds else "" for seconds in times.values())
        print(f"| {name} | {' | '.join(cells)} |")
    if options.chart:
        series = [
            chart.Series(f"{engine}: {ENGINES[engine].python}", ENGINES[engine].colour, seconds)
            for engine, seconds in times.items()
        ]
        chart.save("jobs", series)
        chart.draw(options.chart)


if __name__ == "__main__":
    main()
