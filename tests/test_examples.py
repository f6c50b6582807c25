"""Each example, run by the command in its own docstring."""

import re
from collections import Counter

import pytest

from support.tools import ROOT, parts, python


@pytest.fixture
def example(cluster, tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")

    def example(name):
        source = (ROOT / "examples" / f"{name}.py").read_text()
        arguments = re.search(r"^python (.*)", source, re.MULTILINE)[1].split()
        finished = python(*arguments, cwd=tmp_path, OVERHAND_CLUSTER=cluster.connection_file)
        assert (finished.returncode, finished.stderr) == (0, "")
        files = parts(tmp_path / arguments[-1])
        return finished.stdout or [[line.replace("\t", " ") for line in lines] for lines in files]

    return example


def test_wordcount(example):
    counts = Counter((ROOT / "examples/data/harbour.txt").read_text().split())
    assert example("wordcount") == [[f"{word} {count}" for word, count in sorted(counts.items())]]


def test_top_salary(example):
    assert example("top_salary") == [
        ["female 58000 S102"],
        ["male 55500 S104"],
        ["nonbinary 49000 S105"],
    ]


def test_oldest_passenger(example):
    files = example("oldest_passenger")
    assert len(files) == 4
    assert sorted(line for lines in files for line in lines) == [
        "OH101 68 14F", "OH205 71 3C", "OH330 41 9C", "OH418 62 30F", "OH552 83 17E",
    ]  # fmt: skip


def test_best_score(example):
    assert example("best_score") == [
        ["female 88 17 E01", "male 81 12 E08"],
        ["female 91 20 E03", "male 95 49 E05"],
        ["female 83 64 E07", "male 58 72 E10"],
    ]


def test_departures(example):
    assert example("departures") == [["FNC 1 1", "LIS 4 3", "OPO 2 2"]]


def test_stock_rows(example):
    counts = "{'EAST': 2, 'NORTH': 6, 'SOUTH': 4}"
    assert example("stock_rows").splitlines() == [
        f"RowsPerExchange: {counts}, from 12 shuffled records",
        f"CombinedRowsPerExchange: {counts}, from 3 shuffled records",
    ]


def test_total_sort(example):
    assert [[line.split()[0] for line in lines] for lines in example("total_sort")] == [
        ["230.50", "101.05", "100.00", "99.70"],
        ["55.00", "54.25", "13.00", "12.85"],
        ["12.40", "8.10", "8.05", "7.95"],
    ]


def test_sessions(example):
    assert example("sessions") == [
        [
            "v1 2024-03-04T09:00:00 2024-03-04T09:30:00 3",
            "v1 2024-03-04T14:00:00 2024-03-04T14:25:00 2",
            "v2 2024-03-04T10:00:00 2024-03-04T10:20:00 2",
        ]
    ]
