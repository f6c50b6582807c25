import random
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest

import overhand
from overhand import Csv, agg
from overhand_core.formats.base import Source
from support.reading import read_in_splits

inline = overhand.Client("inline")
SPELLINGS = {
    int: {"7": 7, "-012": -12, "+3.0": 3, " 4 ": 4, '"5"': 5, str(10**30): 10**30},
    float: {"1.5": 1.5, "-2e3": -2000.0, "7": 7.0, ".5": 0.5, "inf": float("inf"), " 1 ": 1.0},
    bool: {"true": True, "FALSE": False, "1": True, "no": False},
    Decimal: {"1.10": Decimal("1.10"), "-3": Decimal(-3)},
    date: {"2026-02-01": date(2026, 2, 1)},
    datetime: {
        "2026-02-01 03:04:05.5": datetime(2026, 2, 1, 3, 4, 5, 500_000),
        "2026-02-01T03:04Z": datetime(2026, 2, 1, 3, 4, tzinfo=UTC),
    },
    str: {"007": "007", " a ": " a ", "'=1": "=1"},
}


@pytest.mark.parametrize("seed", range(30))
def test_cells_have_their_types_however_the_file_is_cut(seed):
    chance = random.Random(seed)
    types = {f"c{number}": chance.choice([*SPELLINGS, int, float]) for number in range(3)}
    choices = []
    for kind in types.values():
        spellings = [*SPELLINGS[kind].items(), ("", "" if kind is str else None)]
        choices.append(chance.sample(spellings, 2))
    table = [list(map(chance.choice, choices)) for _ in range(chance.choice([1, 9, 300]))]
    lines = [["id", *types], *(["01", *(text for text, _ in row)] for row in table)]
    encoding = chance.choice(["utf-8", "utf-8", "cp1252", "utf-16"])
    data = "\n".join(map(",".join, lines)).encode(encoding)
    found = read_in_splits(data, Csv(encoding=encoding, types=types), chance.choice([90, 10**6]))
    wanted = [{"id": "01"} | dict(zip(types, (c for _, c in row), strict=True)) for row in table]
    assert repr([row for _, row in found]) == repr(wanted)


def test_numbers_are_not_made_objects(write):
    with write("in.csv", "a,b\n1,\n2,2.5\n").open("rb") as file:
        (batch,) = Csv(types={"a": int, "b": float}).batches(Source(file, "in.csv"))
    assert [kind for kind, _ in batch.values.arrays()] == ["int64", "double"]


def test_nanoseconds_are_kept(write):
    path = write("in.csv", "at\n2026-02-01 00:00:00.123456789\n")
    (row,) = inline.read(path, Csv(types={"at": datetime}))
    assert row["at"].isoformat().endswith(".123456789")


@pytest.mark.parametrize(
    ("kind", "good", "bad"),
    [
        *((int, "1", bad) for bad in ["1.000", "1,000", "1_000", "-", "1e3"]),
        *((float, "1", bad) for bad in ["1,5", "1.234,5", "1_0", "1e", "NA"]),
        (Decimal, "1", "1,50"),
        (bool, "1", "2"),
        (date, "2026-01-02", "01/02/2026"),
        (datetime, "2026-01-02", "2026-02-30 00:00"),
    ],
)
def test_no_spelling_is_guessed(write, kind, good, bad):
    path = write("in.csv", "id;x\n" + f"a;{good}\n" * 3 + f"b;{bad}\nc;{good}\n")
    rows = inline.read(path, Csv(types={"x": kind}))
    with pytest.raises(overhand.Error, match=f"(?s)in.csv:5.*'{bad}'.*types="):
        rows.count()
    assert rows.with_settings(skip_bad_records=1).count() == 4


@pytest.mark.parametrize(
    "options",
    [{"types": {"a": "int"}}, {"types": [int]}, {"types": {"a": int}, "header": False}],
)
def test_types_that_are_refused(options):
    with pytest.raises(overhand.UsageError, match="types"):
        Csv(**options)


def test_a_name_has_to_be_in_some_header_or_folder(write):
    write("in/day=1/a.csv", "boat\nTern\n")
    folder = write("in/day=2/b.csv", "boat,tons\nSkua,3\n").parents[1]
    assert inline.read(folder, Csv(types={"tons": int, "day": int})).aggregate(agg.sum("day")) == 3
    with pytest.raises(overhand.UsageError, match=r"\['ton'\].*'tons'"):
        inline.read(folder, Csv(types={"ton": int})).count()


def test_a_file_with_no_rows_has_its_columns(write, out):
    inline.read(write("in.csv", "boat,tons\n"), Csv(types={"tons": int})).write(out, Csv())
    assert [part.read_text() for part in out.glob("part-*")] == ["boat,tons\n"]
