"""Generated columns come through batches and tables as they went in, wherever they are cut."""

import random
import uuid
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import overhand
from overhand_core.formats.nanoseconds import with_nanoseconds

inline = overhand.Client("inline")
TABLES = ["arrow", "pandas", "numpy"]
NOON = datetime(2024, 3, 30, 12)
ZONES = [UTC, timezone(timedelta(hours=9)), ZoneInfo("Europe/Oslo")]
KINDS = {
    "int": lambda n: n - 3,
    "id": lambda n: 2**60 + n,
    "huge": lambda n: 2**63 * n,
    "float": lambda n: [0.5, 1.0, -0.0, float("nan"), float("inf")][n % 5],
    "number": lambda n: [1, 2.5, 3, 3.0, float("nan"), 2**53 + 1][n % 6],
    "bool": lambda n: n % 2 == 0,
    "flag": lambda n: [True, 1, 0][n % 3],
    "text": lambda n: ["", "é", "a\0", "nan", "\ud800"][n % 5],
    "bytes": lambda n: bytes(n),
    "date": lambda n: date(1 + 1000 * n, 1, 1),
    "naive": lambda n: NOON.replace(year=1 + 1000 * n),
    "zoned": lambda n: NOON.replace(tzinfo=ZONES[2]) + timedelta(n),
    "zones": lambda n: NOON.replace(tzinfo=ZONES[n % 3]),
    "nanos": lambda n: with_nanoseconds(NOON, n),
    "stamp": lambda n: pd.Timestamp(10**18 + n),
    "time": lambda n: time(n),
    "span": lambda n: with_nanoseconds(timedelta(n), n % 2),
    "decimal": lambda n: Decimal(["1.50", "1.5", "2", "NaN"][n % 4]),
    "uuid": lambda n: uuid.UUID(int=n),
    "fraction": lambda n: Fraction(n, 3),
    "tuple": lambda n: [(n, "a"), (n, n), ()][n % 3],
    "list": lambda n: [n, None, 2**60 + 1][: n % 4],
    "nested": lambda n: {"id": 2**60 + n if n else None, "at": [NOON]},
    "dict": lambda n: {"abc"[n % 3]: n, "z": "text"},
    "set": lambda n: {n},
    "scalar": lambda n: np.float32(n / 3),
    "vector": lambda n: np.full(3, n / 3, "float32"),
    "ragged": lambda n: np.zeros((n % 3, 2), "uint8"),
    "mixed": lambda n: ["a", 1905, float("nan"), [1], np.int8(1), NOON][n % 6],
}


def generated(chance):
    names, gaps = chance.sample(sorted(KINDS), 4), chance.choice([0, 0.3, 0.8])
    spread = chance.choice([2, 9])

    def cell(name):
        return None if chance.random() < gaps else KINDS[name](chance.randrange(spread))

    return [{"row": n} | {name: cell(name) for name in names} for n in range(12)]


def spelt(value):
    """Tells 1 from 1.0 and one zone from another, but not the classes that hold one time."""
    if isinstance(value, dict):
        return {name: spelt(cell) for name, cell in value.items()}
    if isinstance(value, list):
        return list(map(spelt, value))
    return value.isoformat() if isinstance(value, datetime) else repr(value)


def unchanged(batch):
    return batch


ODD_ROWS = {
    "list": lambda rows: [row for row in rows if row["row"] % 2],
    "arrow": lambda table: table.filter(table["row"].to_numpy() % 2 == 1),
    "pandas": lambda frame: frame[frame["row"] % 2 == 1],
    "numpy": lambda arrays: {name: cells[arrays["row"] % 2 == 1] for name, cells in arrays.items()},
}


@pytest.mark.parametrize("seed", range(60))
def test_batches_change_nothing_that_they_pass_on(seed):
    chance = random.Random(seed)
    rows = generated(chance)
    for form, odd_rows in ODD_ROWS.items():
        passed = inline.from_items(rows).map_batches(unchanged, chance.choice([1, 3, 20]), form)
        if chance.random() < 0.3:
            passed = passed.sort("row")
        kept = passed.map_batches(odd_rows, chance.choice([2, 5, 20]), form)
        assert spelt(list(kept)) == spelt(rows[1::2]), form


@pytest.mark.parametrize("name", sorted(KINDS.keys() - {"scalar", "mixed", "decimal", "number"}))
def test_a_frame_of_a_dataset_gives_its_rows_back(name):
    rows = [{name: cell} for cell in [*map(KINDS[name], range(7)), None]]
    assert spelt(list(inline.from_items(inline.from_items(rows).to_pandas()))) == spelt(rows)


TYPED = pa.table(
    {
        "row": pa.array(range(4), pa.int16()),
        "small": pa.array([1, 2, None, None], pa.int8()),
        "single": pa.array([0.1, float("nan"), None, None], pa.float32()),
        "flag": pa.array([True, None, None, None]),
        "price": pa.array([Decimal("1.50"), None, None, None], pa.decimal128(5, 2)),
        "at": pa.array([1, 2, None, None], pa.timestamp("ms", "Asia/Tokyo")),
        "vector": pa.array([[1, 2], [3, 4], None, [5, 6]], pa.list_(pa.float32())),
        "risk": pa.DictionaryArray.from_arrays(
            pa.array([1, 0, None, None], pa.int8()), ["low", "high"], ordered=True
        ),
    }
)


@pytest.mark.parametrize("form", ["list", *TABLES])
@pytest.mark.parametrize("source", ["table", "file"])
def test_a_type_is_carried_from_the_source_to_the_end(form, source, tmp_path):
    pq.write_table(TYPED, path := tmp_path / "typed.parquet")
    rows = inline.read(path) if source == "file" else inline.from_items(TYPED)
    rows = rows.map_batches(unchanged, 2, form).sort("row").cache().map_batches(unchanged, 1, form)
    table = rows.to_arrow()
    assert spelt(table.to_pylist()) == spelt(TYPED.to_pylist())
    assert table.drop_columns("risk").schema == TYPED.drop_columns("risk").schema
    assert rows.to_pandas()["risk"].dtype == pd.CategoricalDtype(["low", "high"], ordered=True)
    assert rows.filter(lambda row: False).to_arrow().schema == table.schema


@pytest.mark.parametrize("form", ["pandas", "numpy"])
@pytest.mark.parametrize("cells", [[1, 2, None, None], [1, 2.5, 3, None], [1.5, None, None, None]])
def test_numbers_can_be_computed_with_in_every_batch(form, cells):
    halves = inline.from_items(cells).map_batches(lambda b: np.sqrt(b["value"] ** 2) / 2, 2, form)
    assert list(halves) == [cell and cell / 2 for cell in cells]


@pytest.mark.parametrize(
    "prices", [[1, 2.5], [1, 1.0, 2.5], [Decimal("1.5"), Decimal("1.50"), Decimal(2)]]
)
def test_arrow_can_add_up_numbers_that_no_type_holds_exactly(prices):
    totals = inline.from_items(prices).map_batches(
        lambda table: [pa.compute.sum(table["value"]).as_py()], format="arrow"
    )
    assert list(totals) == [sum(prices)]


@pytest.mark.parametrize("form", TABLES)
def test_equal_values_keep_their_own_types_in_a_large_batch(form):
    prices = random.Random(0).choices([1, 1.0, 2.5], k=10_100)
    passed = inline.from_items(prices).map_batches(unchanged, format=form)
    assert spelt([row["value"] for row in passed]) == spelt(prices)


@pytest.mark.parametrize("form", TABLES)
@pytest.mark.parametrize(
    "cells", [[0, 1, None, 2.5, 4, 3], [0, 1, 2, None, 4, 3], [1, 1.0, 1.0, 1]]
)
def test_a_column_may_be_filtered_and_renamed_at_once(form, cells):
    def renamed(batch):
        kept = ODD_ROWS[form](batch)
        return {"row": kept["row"], "new": kept["old"]}

    rows = inline.from_items({"row": n, "old": cell} for n, cell in enumerate(cells))
    kept = rows.map_batches(renamed, format=form)
    assert spelt([row["new"] for row in kept]) == spelt(cells[1::2])


@pytest.mark.parametrize("size", [1, 2, 4])
@pytest.mark.parametrize(
    ("form", "cells", "dtype"),
    [
        ("numpy", pa.array([1, None, 3, None], pa.int8()), "float64"),
        ("pandas", pa.array([1, None, 3, None], pa.int8()), "float64"),
        ("numpy", pa.array([1.5, None]), "float32"),
        ("pandas", pa.array([1.5, None]), "float32"),
        ("numpy", pa.array([[1, 2], [3, 4]], pa.list_(pa.float32())), "float64"),
    ],
)
def test_a_cast_is_not_undone(form, cells, dtype, size):
    rows = inline.from_items(pa.table({"n": cells}))
    table = rows.map_batches(lambda batch: {"n": batch["n"].astype(dtype)}, size, form).to_arrow()
    assert table["n"].to_pylist() == cells.to_pylist()
    assert getattr(table["n"].type, "value_type", table["n"].type) == pa.from_numpy_dtype(dtype)


def test_a_category_that_is_cast_to_objects_is_text():
    rows = inline.from_items(TYPED.select(["risk"]))
    cast = rows.map_batches(lambda frame: frame.astype(object), format="pandas")
    assert cast.to_arrow()["risk"].type == pa.string()


def test_a_column_that_is_computed_beside_its_source_stays_floats():
    orders = inline.from_items([{"price": 1, "n": 1}, {"price": 2.5, "n": 1}])
    totals = orders.map_batches(lambda f: f.assign(total=f["price"] * f["n"]), format="pandas")
    assert spelt(next(iter(totals))) == spelt({"price": 1, "n": 1, "total": 1.0})


@pytest.mark.parametrize("form", TABLES)
def test_names_need_not_be_text(form):
    rows = [{"city": "Oslo", 2023: 1, date(2024, 1, 1): 2}]
    rows.append(rows[0] | {2023: 1.5})
    passed = inline.from_items(rows).map_batches(unchanged, format=form)
    assert list(passed.map_batches(unchanged, format=form)) == rows


def test_arrow_can_join_a_table_that_has_an_opaque_column():
    books = inline.from_items([{"id": 1, "title": "Tides"}, {"id": 2, "title": 1905}])
    sold = books.map_batches(
        lambda table: table.join(pa.table({"id": [2]}), "id", join_type="inner"), format="arrow"
    )
    assert list(sold) == [{"id": 2, "title": 1905}]


def test_a_structured_array_is_a_table():
    table = np.array([(1, 2.5)], [("n", "int8"), ("x", "float32")])
    assert list(inline.from_items(table)) == [{"n": 1, "x": 2.5}]


def test_the_key_is_the_first_column_even_if_the_first_key_is_missing():
    assert list(inline.from_items([(None, 2), ("a", 1)]).to_pandas()) == ["key", "value"]


@pytest.mark.parametrize("form", TABLES)
@pytest.mark.parametrize("cells", [[1, None, 3], [1, 2.5, None, float("nan")], [(1, 2), (3, 4)]])
def test_a_column_may_be_passed_on_under_another_name(form, cells):
    rows = inline.from_items(cells).map_batches(lambda b: {"other": b["value"]}, format=form)
    assert spelt([row["other"] for row in rows]) == spelt(cells)


@pytest.mark.parametrize(
    "taken_out", [lambda f: f.to_dict("records"), lambda f: {name: f[name].tolist() for name in f}]
)
def test_gaps_that_are_taken_out_of_a_frame_are_none(taken_out):
    rows = [{"x": float("nan"), "n": 1, "text": "a"}, {"x": None, "n": None, "text": None}]
    assert spelt(list(inline.from_items(rows).map_batches(taken_out, 2, "pandas"))) == spelt(rows)


def test_arrays_stack_and_keep_their_dtype():
    images = inline.from_items(np.zeros((3, 2, 4), "uint8"))
    forms = images.map_batches(lambda b: [(b["value"].shape, b["value"].dtype)], format="numpy")
    assert list(forms) == [((3, 2, 4), np.uint8)]


SALES = pd.DataFrame({"city": ["Oslo", "Rome", "Oslo"], "n": [1, 5, 2]})
TOTALS = [{"city": "Oslo", "n": 3}, {"city": "Rome", "n": 5}]


@pytest.mark.parametrize(
    ("make", "rows"),
    [
        (lambda f: f.groupby("city")["n"].sum(), TOTALS),
        (lambda f: f.groupby("city").sum(), TOTALS),
        (lambda f: f[:1].groupby(f["n"].rename("value")).size(), [{"value": 1, "result": 1}]),
        (lambda f: f[["n"]].sum(), [{"index": "n", "value": 8}]),
        (lambda f: f[["n"]].agg(["max"]), [{"index": "max", "n": 5}]),
        (lambda f: f.set_index("city", drop=False), SALES.to_dict("records")),
        (lambda f: f[f["n"] > 1], SALES.to_dict("records")[1:]),
        (lambda f: f[f["n"] > 1]["n"], [5, 2]),
    ],
)
def test_labels_are_data_and_row_numbers_are_not(make, rows):
    assert list(inline.from_items(SALES).map_batches(make, format="pandas")) == rows
    assert list(inline.from_items(make(SALES))) == rows
    assert list(inline.from_items([0]).flat_map(lambda _: make(SALES))) == rows


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table])
def test_a_table_is_its_rows_and_keeps_its_columns_without_any(make):
    table = make({"a": [1], "b": ["x"]})
    assert list(inline.from_items([0]).flat_map(lambda _: table)) == [{"a": 1, "b": "x"}]
    assert inline.from_items(table[:0]).to_arrow().column_names == ["a", "b"]


def test_the_sides_of_a_pair_share_a_column_only_if_they_always_agree():
    pairs = [({"id": n, "role": "mate"}, {"id": n, "role": "mate"}) for n in range(10_001)]
    pairs.append(({"id": -1, "role": "mate"}, {"id": -1, "role": "cook"}))
    frame = inline.from_items(pairs).to_pandas()
    assert list(frame.columns) == ["id", "role", "role_right"]
    assert frame["role_right"].tolist() == ["mate"] * 10_001 + ["cook"]


async def doubled(number):
    return 2 * number


@pytest.mark.parametrize("calls", [None, 2])
def test_a_coroutine_from_a_lambda_is_awaited(calls):
    numbers = inline.from_items([0, 1])
    assert list(numbers.filter(lambda n: doubled(n), concurrency=calls)) == [1]
    assert list(numbers.map(lambda n: doubled(n), concurrency=calls)) == [0, 2]
    assert list(numbers.flat_map(lambda n: [doubled(n)], concurrency=calls)) == [0, 2]
    assert list(numbers.map_batches(lambda ns: map(doubled, ns))) == [0, 2]
    assert list(numbers.map_batches(lambda ns: doubled(ns))) == [0, 1, 0, 1]
