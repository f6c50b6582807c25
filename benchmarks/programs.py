"""Times whole programs, from starting Python to its exit, and checks that their outputs agree.

python benchmarks/programs.py [--scale X] [--runs N] [--programs A,B] [--engines A,B] [--chart FILE]

The programs are in `whole/`, with a file for each engine. A figure is the median of the runs.
"""

import argparse
import importlib.util
import os
import platform
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import polars
from polars.testing import assert_frame_equal

import chart
import program_data as inputs
from environment import LOCAL, path_with

WHOLE = Path(__file__).resolve().parent / "whole"


class Program(NamedTuple):
    input: Callable
    columns: tuple = ()  # that are compared, those that tell rows apart first; none for a text
    is_in_mean: bool = True


PROGRAMS = {
    "clean": Program(
        inputs.reviews, ("review", "stars", "domain", "is_happy", polars.col("body").hash())
    ),
    # Daft does not promise which of equal reviews it keeps.
    "dedup": Program(inputs.reviews, (polars.col("body").str.to_lowercase().hash(),)),
    "report": Program(inputs.trips, ("depot", "day", "takings", "bikes", "p90")),
    "join": Program(inputs.shipments, ("shipment", "weekday", "aisle", "pence")),
    "rank": Program(inputs.follows, ("user", "score"), is_in_mean=False),  # The pool has none.
    "files": Program(inputs.subtitles, ("title", "cues", "ms")),
    "items": Program(inputs.numbers),
    "hello": Program(inputs.numbers, is_in_mean=False),  # It times only starting and stopping.
}


class Engine(NamedTuple):
    title: str
    colour: str
    programs: tuple = tuple(PROGRAMS)
    package: str = "overhand"


ENGINES = {
    "overhand": Engine("Overhand", "#084c94"),
    "loop": Engine("Loop on one core", "#d5dae0"),
    "pool": Engine("Pool and Polars", "#434b54", tuple(PROGRAMS.keys() - {"rank"})),
    "daft": Engine("Daft", "#7d8894", ("dedup", "report", "join"), "daft"),
}


def run_python(*arguments):
    """What it prints is shown only if it fails."""
    with tempfile.TemporaryDirectory() as elsewhere:
        ended = subprocess.run(
            [sys.executable, *arguments],
            env=os.environ | LOCAL | {"PYTHONPATH": path_with(WHOLE)},
            cwd=elsewhere,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
    if ended.returncode:
        raise SystemExit(f"{ended.stdout}\nA program ended with status {ended.returncode}.")


def run_program(engine, name, data, out):
    call = f"{name}(Path({str(data)!r}), Path({str(out)!r}))"
    run_python("-c", f"from pathlib import Path; from with_{engine} import {name}; {call}")


def contents(out, columns):
    if not columns:
        return polars.DataFrame({"text": [out.read_text()]})
    if lines := list(out.glob("*.gz")):
        rows = polars.concat(polars.read_ndjson(path) for path in lines)
    else:
        rows = polars.read_parquet(out / "**" / "*.parquet", hive_partitioning=True)
    return rows.select(columns).sort(polars.all())


def check_agreement(found, expected, who):
    """Floats may differ by the order in which they were added."""
    try:
        assert_frame_equal(found, expected, check_dtypes=False, rel_tol=1e-9)
    except AssertionError as error:
        raise SystemExit(f"The output of {who} differs from the first one: {error}") from None


def race(name, engines, scale, runs):
    """The engines take turns, so that a drift in the machine's speed does not favour one."""
    program, expected = PROGRAMS[name], None
    data = inputs.folder_with(program.input, scale)
    times = {engine: [] for engine in engines if name in ENGINES[engine].programs}
    for engine in list(times) * runs:
        with tempfile.TemporaryDirectory() as scratch:
            started = time.perf_counter()
            run_program(engine, name, data, out := Path(scratch, "out"))
            times[engine].append(time.perf_counter() - started)
            found = contents(out, program.columns)
        print(f"{name}, {engine}: {times[engine][-1]:.2f} s", file=sys.stderr)
        expected = found if expected is None else expected
        check_agreement(found, expected, f"{name} on {engine}")
    return {engine: statistics.median(seconds) for engine, seconds in times.items()}


def table(times, engines):
    """`times` is by program, and then by engine."""
    rivals = [engine for engine in engines if engine != "overhand" and "overhand" in engines]
    ratios = {
        rival: {name: row[rival] / row["overhand"] for name, row in times.items() if rival in row}
        for rival in rivals
    }

    def line(title, figures):
        return " | ".join([f"| {title}", *(f"{f:.2f}" if f else "" for f in figures)]) + " |"

    def mean(by_program):
        counted = [ratio for name, ratio in by_program.items() if PROGRAMS[name].is_in_mean]
        return statistics.geometric_mean(counted) if counted else None

    titles = [ENGINES[engine].title for engine in engines]
    titles += [f"{ENGINES[rival].title} / Overhand" for rival in rivals]
    lines = [f"| Program | {' | '.join(titles)} |", f"|---|{'---:|' * len(titles)}"]
    for name, row in times.items():
        lines.append(line(name, [*map(row.get, engines), *(ratios[r].get(name) for r in rivals)]))
    if rivals:
        means = [None] * len(engines) + [mean(ratios[rival]) for rival in rivals]
        lines.append(line("Geometric mean, without rank and hello", means))
    return "\n".join(lines)


def some_of(known):
    def names(text):
        if unknown := [name for name in text.split(",") if name not in known]:
            raise argparse.ArgumentTypeError(f"{unknown[0]!r} is not among {', '.join(known)}")
        return list(dict.fromkeys(text.split(",")))

    return names


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--scale", type=float, default=1, help="a factor for the inputs' sizes")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--programs", type=some_of(PROGRAMS), default=list(PROGRAMS))
    parser.add_argument("--engines", type=some_of(ENGINES), default=list(ENGINES))
    parser.add_argument("--chart", type=Path, help=chart.HELP)
    options = parser.parse_args()
    engines = []
    for engine in options.engines:
        if importlib.util.find_spec(package := ENGINES[engine].package):
            engines.append(engine)
        else:
            print(f"{engine} is left out: {package} is not installed.")
    times = {name: race(name, engines, options.scale, options.runs) for name in options.programs}
    print(
        f"Seconds at scale {options.scale:g}, on {os.cpu_count()} cores and Python "
        f"{platform.python_version()}. A ratio over 1 means that Overhand is faster.\n"
    )
    print(table(times, engines))
    if options.chart:
        series = [
            chart.Series(
                ENGINES[engine].title,
                ENGINES[engine].colour,
                {name: row[engine] for name, row in times.items() if engine in row},
            )
            for engine in engines
        ]
        chart.save("programs", series)
        chart.draw(options.chart)


if __name__ == "__main__":
    main()
