"""Missing values, fields that rows lack, numerals, wide sums and distinct rows, on drawn data."""

import dataclasses
import json
import random
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import overhand
from overhand import agg, descending

inline = overhand.Client("inline")
LACKING = object()
GAPS = [None, pd.NA, pd.NaT, np.datetime64("NaT"), np.timedelta64("NaT"), LACKING]
SIZES = [100, "1MB"]  # of a split: a map for every few items, and one for all


def as_a_job(one, items, **settings):
    class Aggregating(overhand.Job):
        reduce = one

    pairs = overhand.Pairs((0, item) for item in items)
    return dict(inline.run(Aggregating(), pairs, **settings))[0]


def rows_with_gaps(chance):
    """The same rows twice: with any kind of gap, and with None for each."""
    clean = [
        {"id": n, "k": chance.choice([None, "a", "b"]), "v": chance.choice([None, 1, 2, 3.5])}
        for n in range(chance.randrange(1, 30))
    ]
    clean.insert(chance.randrange(len(clean)), {"id": -1, "k": "a", "v": 2})
    drawn = [{k: chance.choice(GAPS) if v is None else v for k, v in row.items()} for row in clean]
    return [{k: v for k, v in row.items() if v is not LACKING} for row in drawn], clean


OF_V = {
    "count": agg.count("v"),
    "distinct": agg.count_distinct("v"),
    "sum": agg.sum("v"),
    "mean": agg.mean("v"),
    "min": agg.min("v"),
    "max": agg.max("v"),
    "median": agg.quantile(0.5, "v"),
    "usual": agg.most_common(2, "v"),
}


@pytest.mark.parametrize("seed", range(6))
def test_every_gap_is_none(seed):
    def results(rows):
        items = inline.from_items(rows).with_settings(split_size=SIZES[seed % 2])
        ordered = items.group_by("k", value="id", order_by=descending("v"))
        return [
            list(items.group_by("k").aggregate(**OF_V).sort("k")),
            list(items.group_by(["k", "v"]).aggregate(agg.count()).sort()),
            list(ordered.reduce(lambda key, ids: [(key, list(ids))]).sort()),
            [row["id"] for row in items.sort(["v", descending("k")])],
            [row["id"] for row in items.aggregate(agg.top(50, by="v"))],
            sorted(row["id"] for row in items.distinct(["k", "v"])),
            [as_a_job(one, rows, split_size=SIZES[seed % 2]) for one in OF_V.values()],
        ]

    drawn, clean = rows_with_gaps(random.Random(seed))
    assert results(drawn) == results(clean)


@pytest.mark.parametrize("gap", GAPS[:-1], ids=repr)
def test_a_gap_among_bare_values(gap):
    for one, expected in (agg.sum(), 4), (agg.min(), 1), (agg.max(), 3), (agg.mean(), 2):
        for items in [gap, 1, 3], [1, gap, 3]:
            assert inline.from_items(items).aggregate(one) == as_a_job(one, items) == expected


@pytest.mark.parametrize(
    "run",
    [
        lambda rows: rows.aggregate(agg.count("fe")),
        lambda rows: rows.aggregate(a=agg.sum("fee"), b=agg.count_distinct("fe")),
        lambda rows: rows.sort(["fee", descending("fe")]).count(),
        lambda rows: rows.distinct("fe").count(),
        lambda rows: rows.group_by("fee", value="fe").reduce(lambda key, values: []).count(),
        lambda rows: as_a_job(agg.sum("fe"), list(rows), split_size=100),
    ],
)
def test_a_name_that_every_row_lacks_is_refused(run):
    rows = inline.from_items([{"fee": n} for n in range(20)]).with_settings(split_size=100)
    with pytest.raises(overhand.JobFailed, match=r"no field 'fe'. It has \['fee'\]"):
        run(rows)
    run(rows.union(inline.from_items([{"fee": 0, "fe": None}])))


ORDERINGS = [
    lambda rows: rows.sort(descending("n")).head(1)[0]["n"],
    lambda rows: rows.aggregate(agg.max("n")),
    lambda rows: rows.aggregate(a=agg.top(1, by="n"), b=agg.count_distinct("k"))["a"][0]["n"],
    lambda rows: rows.group_by("k", value="n").aggregate(agg.max()).head(1)[0][1],
    lambda rows: rows.group_by("k", order_by="n").reduce(lambda _, of: [of[-1]["n"]]).head(1)[0],
    lambda rows: as_a_job(agg.max("n"), list(rows), split_size=100),
]


@pytest.mark.parametrize("seed", range(12))
def test_only_all_the_data_shows_that_a_field_is_numerals(seed, tmp_path):
    chance, largest = random.Random(seed), ORDERINGS[seed % len(ORDERINGS)]
    spellings = [str, "{:.2f}".format, "-{}".format, " {}".format, "{:e}".format, lambda n: ""]
    cells = ["9", *(chance.choice(spellings)(chance.randrange(999)) for _ in range(40))]

    def read():
        if seed < len(ORDERINGS):
            (path := tmp_path / "n.csv").write_text("k,n\n" + "".join(f"a,{n}\n" for n in cells))
        else:
            lines = [json.dumps({"k": "a", "n": n} if n else {"k": "a"}) + "\n" for n in cells]
            (path := tmp_path / "n.jsonl").write_text("".join(lines))
        return inline.read(path).with_settings(split_size=chance.choice(SIZES))

    with pytest.raises(overhand.JobFailed, match=r'Csv\(types={"n": float}\)'):
        largest(read())
    cells.insert(chance.randrange(len(cells)), "0 or so")
    assert largest(read()) == max(cells)


@pytest.mark.parametrize("largest", ORDERINGS)
@pytest.mark.parametrize("size", SIZES)
def test_digits_of_one_width_are_in_order_as_they_are(largest, size, tmp_path):
    def read(*others):
        cells = [*(f"{n * 37 % 2000:04}" for n in range(90)), *others]
        (tmp_path / "n.csv").write_text("k,n\n" + "".join(f"a,{n}\n" for n in cells))
        return inline.read(tmp_path / "n.csv").with_settings(split_size=size)

    assert largest(read()) == "1998"
    for other in "999", "-999", "9.99", " 999":
        with pytest.raises(overhand.JobFailed, match="only numerals"):
            largest(read(*[other] * 40))


def test_an_empty_cell_is_sorted_first_but_is_not_the_least_year():
    rows = inline.from_items({"year": year} for year in ["2024", "", "1999"])
    assert [row["year"] for row in rows.sort("year")] == ["", "1999", "2024"]
    with pytest.raises(overhand.JobFailed, match="only numerals"):
        rows.aggregate(agg.min("year"))


def test_codes_with_underscores_are_text():
    assert inline.from_items([{"n": "9_1"}, {"n": "10_1"}]).aggregate(agg.max("n")) == "9_1"


@pytest.mark.parametrize("kind", [pa.string(), pa.large_string(), "category", "csv"], ids=str)
def test_numerals_that_their_source_calls_text(kind, tmp_path, client):
    cells = ["9", "120", "35"]
    if kind == "csv":
        (tmp_path / "n.csv").write_text("\n".join(["n", *cells]))
        rows = client.read(tmp_path / "n.csv", overhand.Csv(types={"n": str}))
    else:
        array = pa.array(cells).dictionary_encode() if kind == "category" else pa.array(cells, kind)
        pq.write_table(pa.table({"n": array}), tmp_path / "n.parquet")
        rows = client.read(tmp_path / "n.parquet")
    assert [row["n"] for row in rows.sort("n")] == sorted(cells)
    assert rows.map(dict).distinct().aggregate(agg.max("n")) == "9"


def test_a_batch_declares_nothing(tmp_path):
    (tmp_path / "n.csv").write_text("n\n9\n120\n")
    rows = inline.read(tmp_path / "n.csv").map_batches(lambda table: table, format="arrow")
    with pytest.raises(overhand.JobFailed, match="only numerals"):
        rows.aggregate(agg.max("n"))
    assert rows.aggregate(agg.max(lambda row: row["n"])) == "9"


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("dtype", ["?", "i1", "u1", "i4", "i8", "u8", "f2", "f4"])
def test_sums_are_wide_enough(dtype):
    kind = np.dtype(dtype).kind
    largest = np.iinfo(dtype).max if kind in "iu" else {"b": True, "f": 2047}[kind]
    vectors = np.array([[largest, 1]] * 70, dtype)
    total = 70 * int(largest)
    for size in SIZES:
        for items, expected in (list(vectors), [total, 70]), (list(vectors[:, 0]), total):
            found = inline.from_items(items).with_settings(split_size=size).aggregate(agg.sum())
            assert np.array(found).tolist() == expected
            assert np.array(as_a_job(agg.sum(), items, split_size=size)).tolist() == expected
    column = inline.from_items([0]).map_batches(lambda _: {"n": vectors[:, 0]})
    assert column.aggregate(s=agg.sum("n"), m=agg.mean("n")) == {"s": total, "m": total / 70}


@pytest.mark.parametrize("size", SIZES)
def test_sums_of_frames_and_series_are_wide_enough(size):
    cells = {"bool": True, "int8": -128, "Int8": 127, "int64": 2**60, "UInt64": 2**64 - 1}
    cells |= {"boolean": True, "int8[pyarrow]": 127, "float16": 2047.0}
    frame = pd.DataFrame({kind: pd.Series([cell], dtype=kind) for kind, cell in cells.items()})

    def total(item):
        return inline.from_items([0] * 40).map(lambda _: item.copy()).with_settings(split_size=size)

    summed = total(frame).aggregate(agg.sum())
    for kind, cell in cells.items():
        series = total(frame[kind]).aggregate(agg.sum())
        assert summed[kind].tolist() == series.tolist() == [40 * cell]
    assert total(pd.Series([None], dtype="Int8")).aggregate(agg.sum()).tolist() == [pd.NA]


def test_a_sum_of_lists_says_how_to_add_vectors():
    with pytest.raises(overhand.Error, match=r'numpy.array\(row\["v"\]\)'):
        inline.from_items([{"v": [1, 2]}]).aggregate(agg.sum("v"))


def test_decimals_are_not_rounded():
    chance = random.Random(1)
    cells = [Decimal(f"{chance.randrange(10**50)}e-18") for _ in range(4)]
    items, exact = inline.from_items([1, *cells]), [1, *map(Fraction, cells)]
    assert items.aggregate(agg.sum()) == as_a_job(agg.sum(), [1, *cells]) == sum(exact)
    assert items.aggregate(agg.mean()) == sum(exact) / 5
    assert items.aggregate(agg.quantile(0.375)) == sum(sorted(exact)[1:3]) / 2


def test_a_sum_of_nanoseconds_does_not_wrap_around():
    with pytest.raises(overhand.Error, match=r"m8\[us\]"):
        inline.from_items([np.timedelta64(3 * 2**61, "ns")] * 2).aggregate(agg.sum())


@dataclasses.dataclass(frozen=True)
class Box:
    parts: list


def drawn_value(chance, depth=0):
    kind = chance.randrange(4 if depth < 2 else 1)
    if kind == 0:
        return chance.choice([None, 1, "1", "", b"", 2**70, "a"])
    parts = [drawn_value(chance, depth + 1) for _ in range(chance.randrange(3))]
    if kind == 1:
        return chance.choice([list, tuple, Box])(parts)
    return dict(zip(chance.sample("ab", 2), parts, strict=False))


@pytest.mark.parametrize("seed", range(4))
def test_distinct_keeps_the_first_of_equal_items(seed):
    chance = random.Random(seed)
    items = [drawn_value(chance) for _ in range(400)]
    firsts = [item for at, item in enumerate(items) if item not in items[:at]]
    dataset = inline.from_items(items).with_settings(split_size=[2000, "1MB"][seed % 2])
    assert sorted(map(repr, dataset.distinct())) == sorted(map(repr, firsts))
    assert dataset.aggregate(agg.count_distinct()) == len(firsts) - 1  # It passes over None.


def test_an_aggregate_has_its_columns_with_no_rows(tmp_path, client):
    table = pa.table({"port": pa.array([1], pa.int16()), "tons": pa.array([2], pa.float32())})
    pq.write_table(table, tmp_path / "t.parquet")
    for keeps in True, False:
        rows = client.read(tmp_path / "t.parquet").filter(lambda _: keeps)  # noqa: B023
        found = rows.group_by("port").aggregate(n=agg.count(), most=agg.max("tons")).to_arrow()
        expected = {"port": pa.int16(), "n": pa.int64(), "most": pa.float32()}
        assert found.schema == pa.schema(expected)
        of_values = rows.group_by("port", value="tons").aggregate(most=agg.max())
        assert of_values.to_arrow().schema.field("most").type == pa.float32()
        counts = rows.group_by("port").aggregate(n=agg.count())
        totals = counts.group_by("port").aggregate(all=agg.sum("n"), usual=agg.mean("n"))
        assert totals.to_arrow().schema.types == [pa.int16(), pa.int64(), pa.float64()]
        pairs = rows.group_by(["port", "tons"]).aggregate(agg.count())
        assert list(pairs.to_pandas()) == ["key_1", "key_2", "value"]
        assert list(rows.group_by(len).aggregate(n=agg.count()).to_pandas()) == ["key", "n"]
