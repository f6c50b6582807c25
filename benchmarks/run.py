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


def draw(times, path):
    import matplotlib.pyplot as plt

    names = list(dict.fromkeys(name for seconds in times.values() for name in seconds))
    figure, axes = plt.subplots(figsize=(7, 0.9 + 0.14 * len(names) * (len(times) + 1)))
    height = 0.85 / len(times)
    # Without a limit, one slow bar would flatten the rest.
    longest = 6 * statistics.median(taken for row in times.values() for taken in row.values())
    for row, (engine, seconds) in enumerate(times.items()):
        places = [names.index(name) + row * height for name in seconds]
        lengths = [min(taken, longest) for taken in seconds.values()]
        labels = [f"{taken:.2f}{' (cut off)' * (taken > longest)}" for taken in seconds.values()]
        legend = f"{engine}: {ENGINES[engine].python}"
        bars = axes.barh(places, lengths, height, label=legend, color=ENGINES[engine].colour)
        axes.bar_label(bars, labels, padding=2, fontsize=7)
    axes.set_yticks([number + (0.85 - height) / 2 for number in range(len(names))], names)
    axes.invert_yaxis()
    axes.margins(y=0.01)
    axes.set_xlabel("Seconds on two cores; shorter is better")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, fontsize=9, loc="lower left", bbox_to_anchor=(0, 1))
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, bbox_inches="tight", facecolor="white", dpi=130)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", action="store_true", help="jobs of unusual shapes instead")
    parser.add_argument("--only", action="append", choices=[*MAIN, *SHAPES])
    parser.add_argument("--engine", action="append", choices=list(ENGINES))
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--chart", type=Path)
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
        draw(times, options.chart)


if __name__ == "__main__":
    main()
