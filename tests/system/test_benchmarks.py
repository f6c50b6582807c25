"""The benchmarks still run. Each checks for itself that its engines' outputs agree."""

import runpy
import subprocess
import sys
from pathlib import Path

import pytest

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"


def rows_of(script, arguments):
    """The cells of the table that it prints, below the titles."""
    command = [sys.executable, BENCHMARKS / script, *arguments.split()]
    printed = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    rows = [line.split("|")[1:-1] for line in printed.splitlines() if line.startswith("|")]
    return [[cell.strip() for cell in row] for row in rows[2:]]


def test_whole_programs_agree():
    *programs, mean = rows_of("programs.py", "--scale 0.001 --runs 1 --engines overhand,loop,pool")
    assert len(programs) == 8
    assert [row[0] for row in programs if not all(row)] == ["rank"]
    assert float(mean[-1]) > 0


def test_the_model_meters_tasks():
    rows = rows_of("many_cores.py", "--scale 0.001 --slots 3 --programs report")
    assert [row[:2] for row in rows] == [["report", "1"], ["report", "3"]]
    assert all(float(row[3]) > 0 for row in rows)


def test_features_are_picked_by_name():
    rows = rows_of("features.py", "--rows 500 --only map --only zoned")
    assert [row[0] for row in rows] == ["map", "zoned datetimes out", "zoned datetime values"]


@pytest.mark.parametrize(
    ("stages", "slots", "queues", "seconds"),
    [
        ([([], [1, 1, 1])], 2, [], 2),
        ([([], [1, 3]), ([0], []), ([1], [1])], 8, [], 4),
        ([([], [2]), ([], [3]), ([0, 1], [1])], 2, [], 4),
        ([([], [5]), ([0], [1]), ([], [5])], 2, [], 6),
        ([([], [1, 1])], 1, [2, 3], 12),
        ([([], [1] * 4)], 4, [2], 9),
    ],
)
def test_replay(stages, slots, queues, seconds):
    module = runpy.run_path(str(BENCHMARKS / "replay.py"))
    by_number = {number: module["Stage"](*stage) for number, stage in enumerate(stages)}
    assert module["replay"](by_number, slots, queues) == seconds
