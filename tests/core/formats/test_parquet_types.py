"""A type is carried, not inferred again, and a declared type cuts nothing."""

import random
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from uuid import UUID

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import overhand
from overhand import Parquet, agg
from overhand_core.formats import column_types
from overhand_core.formats.nanoseconds import with_nanoseconds
from overhand_core.formats.parquet import schemas, writing
from overhand_core.formats.parquet.arrays import to_python
from overhand_core.plan import joins

inline = overhand.Client("inline")
RISKS = pa.array(["low", "unused", "medium", "high"])
NOON = datetime(2024, 7, 1, 12)


def numbers(kind, low, high):
    return lambda chance, size: pa.array([chance.randint(low, high) for _ in range(size)], kind)


def converted(kind, convert):
    return lambda chance, size: pa.array(
        [convert(chance.randint(-999, 999)) for _ in range(size)]
    ).cast(kind)


def categories(is_ordered):
    return lambda chance, size: pa.DictionaryArray.from_arrays(
        pa.array(chance.choices([0, 2, 3], k=size), pa.int8()), RISKS, ordered=is_ordered
    )


SCALARS = [
    numbers(pa.int8(), -128, 127),
    numbers(pa.uint16(), 0, 65535),
    numbers(pa.int32(), -(2**31), 9),
    numbers(pa.int64(), -(2**63), 2**63 - 1),
    numbers(pa.uint64(), 0, 9),
    numbers(pa.timestamp("ms", "Asia/Tokyo"), 0, 10**12),
    numbers(pa.timestamp("us", "+05:30"), 0, 10**15),
    numbers(pa.timestamp("ns"), -(10**18), 10**18),
    numbers(pa.timestamp("ns", "UTC"), 0, 0),
    numbers(pa.time32("ms"), 0, 10**7),
    numbers(pa.time64("ns"), 0, 10**13),
    numbers(pa.duration("s"), -99, 99),
    numbers(pa.date32(), 0, 9999),
    converted(pa.float16(), lambda n: n / 8),
    converted(pa.float32(), lambda n: n / 7),
    converted(pa.float64(), float),
    converted(pa.decimal128(9, 3), Decimal),
    converted(pa.decimal256(50, 20), lambda n: Decimal(n) / 8),
    converted(pa.large_string(), str),
    converted(pa.binary(2), lambda n: bytes([n % 256, 0])),
    converted(pa.bool_(), lambda n: n > 0),
    lambda chance, size: pa.array([UUID(int=n).bytes for n in range(size)], pa.uuid()),
    categories(True),
    categories(False),
]


def generated(chance, size, depth=0):
    """An array of any type, with none, some or all of its cells missing."""
    share = chance.choice([0, 0, 0.3, 1])
    shape = chance.choice(["list", "fixed", "map", "struct", "", "", ""]) if depth < 2 else ""
    mask = pa.array([chance.random() < share for _ in range(size)], pa.bool_())
    lengths = [0 if is_gap else chance.randrange(3) for is_gap in mask.to_pylist()]
    offsets = pa.array(np.cumsum([0, *lengths]), pa.int32())
    rows = pa.array(range(size), pa.int32(), mask=np.array(mask, bool))
    if shape == "struct" and chance.random() < 0.5:
        parts = [generated(chance, size, depth + 1) for _ in "ba"]
        return pa.StructArray.from_arrays(parts, ["b", "a"]).take(rows)
    if shape == "struct":
        part = chance.choice(SCALARS)(chance, size + 1)[:size]
        required = pa.field("a", part.type, nullable=False)
        return pa.StructArray.from_arrays([part], fields=[required], mask=mask)
    if shape == "fixed":
        items = generated(chance, 2 * size, depth + 1)
        return pa.FixedSizeListArray.from_arrays(items, 2, mask=mask)
    if shape == "list":
        return pa.ListArray.from_arrays(
            offsets, generated(chance, sum(lengths), depth + 1), mask=mask
        )
    if shape == "map":
        keys = pa.array([f"k{n}" for length in lengths for n in range(length)], pa.string())
        items = generated(chance, len(keys), depth + 1)
        return pa.MapArray.from_arrays(offsets, keys, items, mask=mask)
    return chance.choice(SCALARS)(chance, size + 1).take(rows)


def whole(path):
    """Each part's table. They all have one schema."""
    parts = [pq.ParquetFile(part, arrow_extensions_enabled=True) for part in sorted(path)]
    assert all(part.schema_arrow.equals(parts[0].schema_arrow) for part in parts)
    groups = [part.read_row_group(n) for part in parts for n in range(part.num_row_groups)]
    return pa.concat_tables(groups) if groups else parts[0].read()


def table_in(folder):
    return whole(folder.rglob("*.parquet"))


def cells(table):
    names = table.column_names
    rows = zip(
        *([cell for chunk in table[name].chunks for cell in to_python(chunk)] for name in names),
        strict=True,
    )
    return sorted((dict(zip(names, row, strict=True)) for row in rows), key=lambda row: row["id"])


JOURNEYS = {
    "copy": lambda rows: rows,
    "filter": lambda rows: rows.filter(lambda row: row["id"] >= 0),
    "map": lambda rows: rows.map(lambda row: dict(row)),
    "sort": lambda rows: rows.sort(overhand.descending("id")).with_settings(reducers=3),
    "distinct": lambda rows: rows.union(rows).distinct("id"),
    "select": lambda rows: rows.select("id", "a", "b", "c"),
    "cache": lambda rows: rows.cache(),
    "semi": lambda rows: rows.join(rows, "id", how="semi"),
    "merge": lambda rows: rows.select("id", "a").merge(rows.select("id", "b", "c"), "id"),
    "groups": lambda rows: rows.group_by("id").reduce(lambda key, group: list(group)),
}


@pytest.mark.parametrize("seed", range(80))
def test_types_are_carried(seed, tmp_path, out, monkeypatch):
    chance = random.Random(seed)
    monkeypatch.setattr(writing, "_ROW_GROUP_BYTES", chance.choice([1, 200, 1 << 20]))
    monkeypatch.setattr(joins, "LARGEST_TABLE", chance.choice([-1, 1 << 20]))
    size = chance.choice([1, 5, 20])
    columns = {name: generated(chance, size) for name in "abc"}
    table = pa.table({"id": pa.array(range(size), pa.int16())} | columns)
    for name, column in columns.items():
        if not schemas.can_read_gaps(column.type) and schemas.has_gaps(column):
            table = table.drop_columns(name).append_column(name, pa.nulls(size))
    table = table.select(["id", *columns])
    pq.write_table(table, path := tmp_path / "in.parquet", row_group_size=chance.choice([3, 99]))
    rows = inline.read(path).with_settings(split_size=chance.choice([300, 1 << 20]))
    for name in sorted(chance.sample(list(JOURNEYS), 2), key="cache".__ne__):
        rows = JOURNEYS[name](rows)
    rows.write(out, Parquet())
    assert table_in(out).schema == whole([path]).schema
    assert repr(cells(table_in(out))) == repr(cells(whole([path])))


@pytest.mark.parametrize("seed", range(100))
def test_cells_are_exact_in_their_own_type_and_never_bent_to_another(seed):
    chance = random.Random(seed)
    array, other = generated(chance, 6), generated(chance, 1)
    own = to_python(array)
    assert column_types.exact_array(own, [column_types.type_of(array)]).type == array.type
    for types in [], [column_types.type_of(other)]:
        made = column_types.exact_array(own, types)
        assert made is None or repr(to_python(made)) == repr(own)


@pytest.mark.parametrize(
    "mixed",
    [[1, 0.5], [True, 1], [(1, 2)], [2**64], [Decimal("1.1"), Decimal("1.10")], [np.ones(2)]],
)
def test_cells_that_would_change_have_no_exact_array(mixed):
    assert column_types.exact_array(mixed, [column_types.FLOAT]) is None


def saved(folder, *tables):
    folder.mkdir()
    for number, columns in enumerate(tables):
        pq.write_table(pa.table(columns), folder / f"{number}.parquet")
    return folder


@pytest.mark.parametrize("split_size", [400, 1 << 20])
@pytest.mark.parametrize(
    ("first", "second", "both"),
    [
        (pa.array([1], pa.int8()), pa.array([70_000], pa.int32()), pa.int32()),
        (pa.array([1], pa.int8()), pa.array([0.5], pa.float32()), pa.float64()),
        (pa.nulls(1), pa.array([0.5], pa.float32()), pa.float32()),
        (pa.array([[]]), pa.array([[1, 2]], pa.list_(pa.int8(), 2)), pa.list_(pa.int8())),
        (pa.array(["a"]).dictionary_encode(), pa.array(["b"]), pa.string()),
    ],
)
def test_files_with_different_types(tmp_path, out, first, second, both, split_size):
    rows = inline.read(saved(tmp_path / "in", {"x": first}, {"x": second}))
    rows.with_settings(split_size=split_size).write(out, Parquet())
    assert table_in(out)["x"].type == both
    assert table_in(out)["x"].to_pylist() == first.to_pylist() + second.to_pylist()


@pytest.mark.parametrize("split_size", [400, 1 << 20])
def test_one_value_that_outgrows_a_type_widens_every_part(tmp_path, out, split_size):
    tables = ({"n": pa.array([n], pa.int8()), "x": pa.array([n], pa.float32())} for n in (0, 99))
    rows = inline.read(saved(tmp_path / "in", *tables)).with_settings(split_size=split_size)
    rows.map(lambda row: {"n": row["n"] * 2, "x": row["x"] / 7}).write(out, Parquet())
    assert table_in(out).equals(pa.table({"n": [0, 198], "x": [0, 99 / 7]}))


def test_categories_keep_their_order_on_a_cluster(client, tmp_path, out):
    risk = pd.Categorical(["high", "low", "medium"], RISKS.to_pylist(), ordered=True)
    (frame := pd.DataFrame({"id": [0, 1, 2], "risk": risk})).to_parquet(tmp_path / "in.parquet")
    client.read(tmp_path / "in.parquet").sort("id").with_settings(reducers=3).write(out, Parquet())
    pd.testing.assert_frame_equal(pd.read_parquet(out), frame)


def test_an_output_without_rows_has_only_the_columns_that_are_known(tmp_path, out):
    table = pa.table({"day": [1], "n": pa.array([1], pa.int8())})
    none = inline.read(saved(tmp_path / "in", table)).filter(lambda row: False)
    none.write(out, Parquet())
    inline.read(out).write(tmp_path / "again", Parquet())
    assert table_in(tmp_path / "again").equals(table[:0])
    none.map(str).write(out, Parquet(), partition_by="value", overwrite=True)
    assert table_in(out).column_names == ["value"]
    for rows in none, inline.read(tmp_path / "in"):
        rows.write(tmp_path / "daily", Parquet(), partition_by="day", overwrite="partitions")
    assert list(inline.read(tmp_path / "daily")) == [{"n": 1, "day": 1}]


@pytest.mark.parametrize("group_bytes", [1, 1 << 20])
@pytest.mark.parametrize(
    ("values", "kind"),
    [
        ([np.float32(0.1), None], pa.float32()),
        ([np.uint8(1), np.int8(-1)], pa.int64()),
        ([np.float32(0.1), 0.1], pa.float64()),
        ([np.eye(2, dtype=bool)], pa.list_(pa.list_(pa.bool_(), 2), 2)),
        ([np.ones(3, "float16")] * 2, pa.list_(pa.float16(), 3)),
        ([np.ones((2, 3), "uint8")[:, ::2]] * 2, pa.list_(pa.list_(pa.uint8(), 2), 2)),
        ([np.ones(2, "uint16"), np.ones(0, "uint16"), None, []], pa.list_(pa.uint16())),
        ([{"v": np.ones(1, "float32")}], pa.struct({"v": pa.list_(pa.float32())})),
    ],
)
def test_numpy_keeps_its_dtype_and_shape(out, monkeypatch, values, kind, group_bytes):
    monkeypatch.setattr(writing, "_ROW_GROUP_BYTES", group_bytes)
    inline.from_items([{"x": value} for value in values]).write(out, Parquet())
    column = table_in(out)["x"]
    assert column.type == kind
    np.testing.assert_equal(column.to_pylist(), values)


def declared(out, kind, values):
    schema = pa.schema([kind if isinstance(kind, pa.Field) else ("x", kind)])
    inline.from_items([{"x": value} for value in values]).write(out, Parquet(schema=schema))
    return table_in(out)["x"]


@pytest.mark.parametrize(
    ("kind", "values", "expected"),
    [
        (pa.uint8(), [255, 2.0, np.int64(3), None], [255, 2, 3, None]),
        (pa.float32(), [0.1, 7], [float(np.float32(0.1)), 7.0]),
        (pa.decimal128(30, 2), [2**70, 0.1], [Decimal(f"{2**70}.00"), Decimal("0.10")]),
        (pa.timestamp("ms"), [NOON], [NOON]),
        (pa.list_(pa.int8(), 2), [np.arange(2), (3, 4)], [[0, 1], [3, 4]]),
        (pa.map_(pa.string(), pa.int8()), [{"a": 1}], [[("a", 1)]]),
        (pa.struct({"a": pa.int8(), "b": pa.string()}), [{"a": 1}], [{"a": 1, "b": None}]),
        (pa.dictionary(pa.int8(), pa.string()), ["b", "a"], ["b", "a"]),
    ],
)
def test_a_schema_gives_the_type(out, kind, values, expected):
    column = declared(out, kind, values)
    assert (column.type, repr(column.to_pylist())) == (kind, repr(expected))


@pytest.mark.parametrize(
    ("kind", "misfit", "shown"),
    [
        (pa.uint8(), -1, "-1"),
        (pa.int32(), 1.5, "1.5"),
        (pa.int32(), float("nan"), "nan"),
        (pa.int32(), "12", "'12'"),
        (pa.int32(), True, "True"),
        (pa.string(), b"a", "b'a'"),
        (pa.float32(), 1e300, "1e+300"),
        (pa.float32(), 2**24 + 1, "16777217"),
        (pa.decimal128(5, 2), Decimal("1.234"), "1.234"),
        (pa.decimal128(5, 2), 1000, "1000"),
        (pa.date32(), NOON, "2024"),
        (pa.timestamp("us"), date(2024, 7, 1), "2024"),
        (pa.timestamp("us"), NOON.replace(tzinfo=UTC), "2024"),
        (pa.timestamp("us"), with_nanoseconds(NOON, 7), "007"),
        (pa.time32("ms"), time(0, 0, 0, 123456), "123456"),
        (pa.duration("s"), timedelta(milliseconds=5), "5000"),
        (pa.list_(pa.uint8()), [0] * 500 + [300] + [0] * 500, "has 300"),
        (pa.list_(pa.string()), "ab", "'ab'"),
        (pa.list_(pa.int8(), 2), [1, 2, 3], "[1, 2, 3]"),
        (pa.struct({"a": pa.int8()}), {"a": 1, "b": 2}, "'b'"),
        (pa.field("x", pa.int8(), nullable=False), None, "None"),
    ],
)
def test_a_value_that_does_not_fit_is_named(out, kind, misfit, shown):
    with pytest.raises(overhand.Error, match=r"column 'x' has .* does not fit") as raised:
        declared(out, kind, [misfit])
    assert shown in str(raised.value)
    assert not out.exists()


def test_a_whole_schema_gives_the_order_and_the_columns_that_no_row_has(out):
    schema = pa.schema({"day": pa.int8(), "b": pa.string(), "a": pa.int8()})
    rows = inline.from_items([{"a": 1, "day": 1}, {"a": 2, "day": 2}])
    rows.write(out, Parquet(schema=schema), partition_by="day")
    assert table_in(out).schema == schema.remove(0)
    assert inline.read(out).aggregate(agg.sum("day")) == 3
    with pytest.raises(overhand.Error, match="'day' has 300"):
        inline.from_items([{"day": 300}]).write(
            out, Parquet(schema=schema), partition_by="day", overwrite=True
        )
    with pytest.raises(overhand.UsageError, match="pyarrow.schema"):
        Parquet(schema="int8")


def daily(out, *days):
    for day, row in enumerate(days):
        rows = inline.from_items([row | {"day": day}])
        rows.write(out, Parquet(), partition_by="day", overwrite="partitions")
    return [pq.read_schema(part) for part in sorted(out.rglob("*.parquet"))]


def test_a_daily_table_grows(out):
    days = [
        {"n": 1, "note": None, "tags": [], "fee": Decimal("1.00")},
        {"n": 2.5, "note": "gale", "tags": ["late"], "fee": Decimal("0.25"), "new": True},
        {"n": 3},
    ]
    _, second, third = daily(out, *days)
    assert second == third
    rows = [dict.fromkeys(days[1]) | row | {"day": day} for day, row in enumerate(days)]
    assert list(inline.read(out)) == rows
    found = duckdb.sql(f"from read_parquet('{out}/*/*', union_by_name=true) order by day")
    assert found.to_arrow_table().to_pylist() == rows
    assert pq.read_table(out, schema=third.append(pa.field("day", "int32"))).to_pylist() == rows
    with pytest.raises(overhand.Error, match="'note' is int64 in the new partitions and string"):
        daily(out, {"note": 7})


def test_days_of_like_arrays_have_one_schema(out):
    first, second = daily(out, *[{"v": np.ones(2, "float32")}] * 2)
    assert first == second == pa.schema({"v": pa.list_(pa.float32(), 2)})
    assert pl.read_parquet(out).height == 2


def test_a_table_of_nothing_but_its_partitions(out):
    daily(out, {}, {})
    assert list(inline.read(out)) == pq.read_table(out).to_pylist() == [{"day": 0}, {"day": 1}]


def test_a_column_in_folders_keeps_its_type(tmp_path, out):
    table = pa.table({"n": [1, 2], "day": pa.array([1, 2], pa.int8())})
    rows = inline.read(saved(tmp_path / "in", table))
    rows.write(tmp_path / "days", Parquet(), partition_by="day")
    inline.read(tmp_path / "days").write(out, Parquet())
    assert table_in(out).equals(table)


def test_nested_categories_keep_their_order_when_parts_are_made_to_agree(tmp_path, out):
    risks = pa.DictionaryArray.from_arrays([3], RISKS, ordered=True)
    nested = pa.StructArray.from_arrays([risks], ["risk"])
    folder = saved(tmp_path / "in", {"x": nested, "n": [1]}, {"x": nested, "n": [0.5]})
    inline.read(folder).with_settings(split_size=700).write(out, Parquet())
    assert table_in(out)["x"].chunks == [nested, nested]


def test_a_struct_stays_one_as_days_add_and_lack_fields(out):
    days = [{"a": 1}, {"a": 2, "b": 3}, {"c": "gale"}]
    schemas = daily(out, *({"x": members} for members in days))
    assert [schema.types[0].names for schema in schemas] == [["a"], ["a", "b"], ["a", "b", "c"]]
    query = f"select x.a, x.b, x.c from read_parquet('{out}/*/*', union_by_name=true) order by day"
    assert duckdb.sql(query).fetchall() == [(1, None, None), (2, 3, None), (None, None, "gale")]


def test_dicts_that_were_empty_may_be_filled_with_anything(out):
    daily(out, {"x": {}}, {"x": {"a": 1, "b": "gale"}})
    assert [row["x"] for row in inline.read(out)] == [{}, {"a": 1, "b": "gale"}]


def test_categories_stay_categories_from_day_to_day(out):
    for day, name in enumerate("ab"):
        names = pa.array([name], pa.large_string()).dictionary_encode()
        rows = inline.from_items(pa.table({"day": [day], "x": names}))
        rows.write(out, Parquet(), partition_by="day", overwrite="partitions")
    assert list(pd.read_parquet(out)["x"].cat.categories) == ["a", "b"]
    assert all(pa.types.is_dictionary(pq.read_schema(part).types[0]) for part in out.glob("*/*"))


def test_a_float32_names_the_folder_that_it_is_read_back_from(out):
    for rows in (
        lambda: inline.from_items([{"rate": np.float32(0.1), "n": 1}]),
        lambda: inline.read(out),
    ):
        rows().write(out, Parquet(), partition_by="rate", overwrite="partitions")
    assert list(inline.read(out)) == [{"rate": float(np.float32(0.1)), "n": 1}]


def test_a_declared_column_in_folders_is_read_back_in_its_type(out):
    schema = pa.schema({"fee": pa.decimal128(5, 2)})
    inline.from_items([{"fee": 1, "n": 1}]).write(out, Parquet(schema=schema), partition_by="fee")
    assert repr(list(inline.read(out))) == repr([{"n": 1, "fee": Decimal("1.00")}])
