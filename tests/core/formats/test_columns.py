"""Items give the same results and messages whether they travel as columns or as rows.

A `map` that does nothing turns columns into rows. For a longer run, set OVERHAND_COLUMNS to a
number of seeds.
"""

import csv
import math
import os
import random
import tracemalloc
from collections import Counter
from datetime import date, datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from overhand import Csv, JsonLines, Parquet, Records, Text, agg, descending
from overhand_core.plan import joins
from support.cramped import Cramped
from support.tools import contents

SEEDS = int(os.environ.get("OVERHAND_COLUMNS", 150))
HOWS = ("inner", "left", "right", "outer", "semi", "anti")
NAMES = ("a", "b", "c")
WORDS = ["", "a", "b", "é", "한", "x,y", 'say "hi"', "=1+1", " pad", "\1", "long " * 9]
CELLS = {  # Sums of these floats are exact, so the order of adding them cannot matter.
    pa.string(): WORDS,
    pa.large_string(): ["a", "b", "\0", "t\tab", "new\nline"],
    pa.dictionary(pa.int32(), pa.string()): WORDS,
    pa.binary(): [b"", b"a", b"\0\1", b"\xff"],
    pa.int8(): [0, 1, 2, 127, -128],
    pa.int64(): [0, 1, -1, 128, 2**53 + 1, 2**62, 2**63 - 1, -(2**63)],
    pa.uint64(): [0, 1, 2**63, 2**64 - 1],
    pa.float32(): [0.0, -0.0, 0.5, 1.0, -2.25],
    pa.float64(): [0.0, -0.0, 1.0, 2.5, math.nan, math.inf],
    pa.bool_(): [False, True],
    pa.decimal128(9, 2): [Decimal("0.00"), Decimal("1.00"), Decimal("-2.50")],
    pa.date32(): [date(2024, 2, 29), date(1, 1, 1)],
    pa.timestamp("us"): [datetime(2024, 2, 29, 1, 2, 3, 4), datetime(2000, 1, 1)],
    pa.list_(pa.int64()): [[], [1], [1, 2]],
}
MIXED = [None, 0, 1, 1.0, -0.0, 2.5, True, 2**63, -(2**70)]
DECIMALS = [None, 1, 2**63 - 1, Decimal("1.5")]

inline = Cramped(1 << 26)


def unchanged(item):
    return item


# Sources. Each gives a dataset, and the items that plain Python sees in it.


def table_of(chance):
    """It is a slice, so its buffers start elsewhere than its rows."""
    length, skipped, columns = chance.choice([1, 9, 200]), chance.choice([0, 3, 11]), {}
    for name in NAMES:
        kind = chance.choice(list(CELLS))
        choices = CELLS[kind] + [None] * chance.choice([0, 0, 1, 30])
        columns[name] = pa.array(chance.choices(choices, k=length + skipped), kind)
    return pa.table(columns).slice(skipped)


def from_csv(chance, client, path):
    rows = [[*chance.choices(WORDS, k=2), str(n % 7)] for n in range(chance.choice([1, 300]))]
    with open(path, "w", newline="", encoding="utf-8") as file:
        csv.writer(file, lineterminator=chance.choice(["\n", "\r\n"])).writerows([NAMES, *rows])
    return client.read(path, Csv()), [dict(zip(NAMES, row, strict=True)) for row in rows]


def from_parquet(chance, client, path):
    table = table_of(chance)
    pq.write_table(table, path, row_group_size=chance.choice([50, 1000]))
    return client.read(path, Parquet()), table.to_pylist()


def returned(client, table):
    return client.from_items([0]).map_batches(lambda _: table)


def from_arrow(chance, client, path):
    table = pa.concat_tables([table_of(chance)] * 2)
    return returned(client, table), table.to_pylist()


def from_polars(chance, client, path):
    table = table_of(chance)
    return returned(client, pl.from_arrow(table)), table.to_pylist()


def arrays_of(chance):
    choices = [
        np.array([0, 1, 200], "uint8"),
        np.array([1, -1, 2**63 - 1]),
        np.array([1, 2**64 - 1], "uint64"),
        np.array([0.5, -0.0, math.nan], "float32"),
        np.array([True, False]),
        np.array(WORDS),
        np.array(MIXED, object),
        np.array(DECIMALS, object),
    ]
    pools = {name: chance.choice(choices) for name in NAMES}
    return {
        name: pool[chance.choices(range(len(pool)), k=120)][::2] for name, pool in pools.items()
    }


def rows_in(arrays):
    cells = zip(*(array.tolist() for array in arrays.values()), strict=True)
    return [dict(zip(NAMES, row, strict=True)) for row in cells]


def from_numpy(chance, client, path):
    arrays = arrays_of(chance)
    return returned(client, arrays), rows_in(arrays)


def from_pandas(chance, client, path):
    arrays = arrays_of(chance)
    rows = [{name: None if x != x else x for name, x in row.items()} for row in rows_in(arrays)]
    return returned(client, pd.DataFrame(arrays)), rows


SOURCES = [from_csv, from_parquet, from_parquet, from_arrow, from_polars, from_numpy, from_pandas]


# What is done with them


def field(chance):
    return chance.choice([*NAMES, *NAMES, *NAMES, ["a", "b"], ["c"], "lacking", 0])


def order(chance):
    name = chance.choice(NAMES)
    return chance.choice([field(chance), descending(name), [descending(name), "c"]])


def aggregate(chance):
    kind = chance.choice(
        [agg.count, agg.sum, agg.mean, agg.min, agg.max] * 3 + [agg.count_distinct]
    )
    return kind(chance.choice(NAMES))


def listed(key, values):
    return [(key, list(values))]


def any_row(row):
    """A filter turns columns into rows. Unlike a map, it leaves their types known."""
    return True


def described(table):
    return [(str(table.schema.types), table.to_pylist())]


def step(chance, dataset, other):
    key, value = field(chance), chance.choice([None, field(chance)])
    several = {name: aggregate(chance) for name in "xyz"[: chance.randint(1, 3)]}
    return chance.choice(
        [
            lambda: dataset,
            lambda: dataset.sort(order(chance)),
            lambda: dataset.distinct(key),
            lambda: dataset.group_by(key, value=value, order_by=order(chance)).reduce(listed),
            lambda: dataset.group_by(key).aggregate(aggregate(chance)),
            lambda: dataset.group_by(key).aggregate(**several, n=agg.count()),
            lambda: dataset.group_by(key, order_by=order(chance)).aggregate(**several),
            lambda: dataset.group_by(key, value=chance.choice(NAMES)).aggregate(agg.sum()),
            lambda: dataset.join(other.distinct(key), key, how=chance.choice(HOWS)),
            lambda: dataset.join(other, ["a", "b", "c"], how=chance.choice(HOWS)),
            lambda: dataset.join(other, key, how="semi").sort(order(chance)),
            lambda: dataset.map_batches(described, chance.choice([7, None]), "arrow"),
            lambda: dataset.map_batches(unchanged, 64, chance.choice(["pandas", "numpy", "list"])),
        ]
    )()


def outcome(action):
    try:
        return action()
    except Exception as error:
        lines = [f"{type(error).__name__}: {error}", *getattr(error, "__notes__", ())]
        # The first of these names the `filter`, and the second the job.
        return [line for line in lines if not line.startswith(("From:", "Its finished tasks"))]


def run_seed(seed, folder, as_rows, monkeypatch):
    chance = random.Random(seed)
    monkeypatch.setattr(joins, "LARGEST_TABLE", chance.choice([-1, 1 << 20]))
    client = Cramped(chance.choice([30_000, 1 << 24]))
    source = chance.choice(SOURCES)
    dataset, rows = source(random.Random(seed), client, folder / "in")
    assert repr(list(dataset)) == repr(rows)
    other, _ = source(random.Random(seed + chance.randrange(2)), client, folder / "other")
    sides = [side.filter(any_row) if as_rows else side for side in (dataset, other)]
    made = step(chance, *sides).with_settings(skip_bad_records=chance.choice([0, 0, 0, 1000]))
    format = chance.choice([Text(), Csv(), Csv("\t", False), JsonLines(), Parquet(), Records()])

    def written():
        result = made.filter(any_row) if as_rows else made
        result = result.write(folder / "out", format, overwrite=True)
        if isinstance(format, Parquet):
            return repr(described(pq.read_table(sorted(folder.glob("out/part-*")))))
        if isinstance(format, Records):
            return repr(list(result))
        return [data for name, data in sorted(contents(folder / "out").items()) if "part" in name]

    return outcome(lambda: repr(list(made))), outcome(written)


@pytest.mark.parametrize("seed", range(SEEDS))
def test_columns_give_what_rows_give(seed, tmp_path, monkeypatch):
    columns, rows = (run_seed(seed, tmp_path, as_rows, monkeypatch) for as_rows in (False, True))
    assert columns == rows


@pytest.mark.parametrize("memory", [20_000, 1 << 24])
def test_against_plain_python(memory, tmp_path):
    chance = random.Random(memory)
    pools = {"k": [*range(300), None], "n": [*CELLS[pa.int64()], None], "x": [0.5, -0.0, None]}
    table = pa.table({name: chance.choices(pool, k=2000) for name, pool in pools.items()})
    pq.write_table(table, tmp_path / "in.parquet", row_group_size=700)
    dataset, rows = Cramped(memory).read(tmp_path / "in.parquet"), table.to_pylist()
    kinds = {"count": len, "sum": sum, "min": min, "max": max, "mean": lambda x: sum(x) / len(x)}
    wanted = {f"{kind} {name}": getattr(agg, kind)(name) for kind in kinds for name in "nx"}

    def expected(key):
        row = {"k": key}
        for kind, name in map(str.split, wanted):
            cells = [row[name] for row in rows if row["k"] == key and row[name] is not None]
            has_result = cells or kind in ("count", "sum")
            row[f"{kind} {name}"] = kinds[kind](cells) if has_result else None
        return row

    found = dataset.group_by("k").aggregate(**wanted)
    assert sorted(map(repr, found)) == sorted(map(repr, map(expected, set(table["k"].to_pylist()))))
    by_key = sorted(rows, key=lambda row: -1 if row["k"] is None else row["k"], reverse=True)
    assert repr(list(dataset.sort(descending("k")))) == repr(by_key)


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_lines_of_text(ending, write, out):
    lines = random.Random(0).choices(WORDS, k=500)
    dataset = Cramped(20_000).read(write("in.txt", "\ufeff" + ending.join([*lines, ""])))
    assert dict(dataset.group_by().aggregate(agg.count())) == Counter(lines)
    assert sorted(dataset.distinct()) == sorted(WORDS)
    assert list(dataset.map_batches(unchanged, 99, "arrow")) == [{"value": line} for line in lines]
    dataset.sort(descending(None)).write(out)
    written = b"".join(part.read_bytes() for part in sorted(out.glob("part-*")))
    assert written.decode().split("\n")[:-1] == sorted(lines, reverse=True)


@pytest.mark.parametrize("skips", [0, 5])
@pytest.mark.parametrize(
    "bad", [b"1", b"1,2,3", b'"1"x,2', b"\xff,2", b'"open,2'], ids=lambda bad: repr(bad)
)
def test_a_bad_row_among_good_ones_is_named(bad, skips, write):
    path = write("in.csv", b"a,b\n" + b"x,y\n" * 5000 + bad + b"\n" + b"x,z\n" * 5000)
    dataset = inline.read(path).with_settings(skip_bad_records=skips)
    columns, rows = (
        outcome(lambda variant=variant: sorted(variant.group_by("b").aggregate(agg.count())))
        for variant in (dataset, dataset.map(unchanged))
    )
    assert columns == rows
    if skips and b"open" not in bad:
        assert columns == [("y", 5000), ("z", 5000)]
    else:
        assert "in.csv:5002" in "".join(columns)


def test_a_failure_shows_the_columns_that_had_not_been_read(tmp_path):
    table = pa.table({"n": [None] * 99 + ["text"], "other": range(100)})
    pq.write_table(table, tmp_path / "in.parquet")
    found = outcome(lambda: inline.read(tmp_path / "in.parquet").aggregate(agg.sum("n")))
    assert "{'n': 'text', 'other': 99}" in "".join(found)


@pytest.fixture
def damaged(tmp_path):
    """A Parquet file whose column `bad` cannot be read."""
    path = tmp_path / "in.parquet"
    table = pa.table({"k": [1, 2] * 50, "t": ["x"] * 100, "bad": range(100)})
    pq.write_table(table, path, write_page_checksum=True, use_dictionary=False)
    chunk = pq.read_metadata(path).row_group(0).column(2)
    data = bytearray(path.read_bytes())
    data[chunk.data_page_offset + chunk.total_compressed_size - 5] ^= 0xFF
    path.write_bytes(data)
    return inline.read(path)


def test_only_the_columns_in_use_are_read(damaged):
    assert dict(damaged.group_by("k").aggregate(agg.max("t"))) == {1: "x", 2: "x"}
    assert damaged.count() == 100


@pytest.mark.parametrize("skips", [0, 1000])
@pytest.mark.parametrize(
    "use",
    [
        list,
        lambda rows: rows.aggregate(agg.sum("bad")),
        lambda rows: list(rows.map_batches(unchanged, format="arrow")),
    ],
)
def test_damage_to_a_column_in_use_is_no_records_fault(use, skips, damaged):
    found = outcome(lambda: use(damaged.with_settings(skip_bad_records=skips)))
    assert "in.parquet is damaged" in found[0]
    assert not [note for note in found[1:] if note.startswith(("Input:", "Item:"))]


def test_damage_that_is_met_while_an_item_is_shown_is_reported(damaged):
    assert "in.parquet is damaged" in outcome(lambda: damaged.aggregate(agg.sum("t")))[0]


def test_no_object_is_made_for_a_cell_on_its_way_to_an_aggregate(write):
    """A str with one emoji takes four bytes a character, so even one of these would show."""
    size = 1 << 21
    table = pa.table({"k": [1, 1], "text": ["😀" + "x" * size] * 2})

    def peak(dataset):
        tracemalloc.start()
        try:
            assert list(dataset.group_by("k").aggregate(agg.count("text"))) == [(1, 2)]
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    pq.write_table(table, path := write("in.parquet", ""))
    dataset = inline.read(path)
    assert peak(dataset.map(unchanged)) > 4 * size
    assert peak(dataset) < 4 * size


@pytest.mark.parametrize("wrap", [dict, pa.table, pl.DataFrame])
def test_a_function_may_fill_one_array_again_for_each_batch(wrap):
    numbers = np.zeros(2, "int64")

    def doubled(batch):
        return wrap({"n": np.multiply(batch["value"], 2, out=numbers)})

    dataset = inline.from_items(range(6)).map_batches(doubled, 2, "numpy").map_batches(list)
    assert [row["n"] for row in dataset] == [0, 2, 4, 6, 8, 10]


def test_tasks_that_fork_with_numpy_imported_draw_their_own_numbers(client, write):
    def draws(batch):
        return {"n": np.random.random(len(batch["value"]))}

    lines = client.read([write(f"{n}.txt", "line\n" * 50) for n in range(4)])
    first, second = (
        lines.map_batches(draws, format="numpy").with_settings(split_size=100) for _ in range(2)
    )
    drawn = list(first)
    assert len({row["n"] for row in [*drawn, *second]}) == 400
    assert list(first) == drawn
