import io
import pickle
from collections import deque, namedtuple
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from uuid import UUID
from zoneinfo import ZoneInfo

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import overhand
from overhand import Pairs, Parquet
from overhand_core.formats.base import Source
from overhand_core.formats.nanoseconds import with_nanoseconds
from overhand_core.formats.parquet import writing
from support.reading import read_in_splits, written
from support.tools import python


def read(path, input_format, **options):
    return list(
        overhand.run(
            overhand.Job(), path, input_format=input_format, reducers=0, inline=True, **options
        )
    )


@settings(max_examples=25)
@given(
    st.lists(st.tuples(st.none() | st.integers(-9, 9), st.text(max_size=3)), max_size=20),
    st.integers(1, 2000),
)
def test_parquet_reads_back_at_any_split_size(table, size):
    rows = [{"n": number, "text": text} for number, text in table]
    whole = pq.read_table(io.BytesIO(written(Parquet(), [(None, row) for row in rows])))
    pq.write_table(whole, file := io.BytesIO(), row_group_size=3)
    assert read_in_splits(file.getvalue(), Parquet(), size) == list(enumerate(rows))


def test_parquet_columns_and_damage(write):
    pq.write_table(pa.table({"a": [1], "b": [2]}), path := write("t.parquet", ""))
    assert read(path, Parquet(["b"])) == [(0, {"b": 2})]
    with pytest.raises(overhand.Error, match="no column 'c'. It has: a, b"):
        read(path, Parquet(["c"]))
    with pytest.raises(overhand.Error, match="cut.parquet is damaged"):
        read(write("cut.parquet", path.read_bytes()[:-5]), Parquet())


def test_parquet_parts_agree_on_their_columns(client, out):
    given = Pairs([(1, {"x": None}), (2, {"x": 1}), (3, {"x": 0.5, "y": ["a"]})])
    placement = overhand.RangePartitioner([0, 2, 3])
    result = client.run(overhand.Job(), given, out, output_format=Parquet(), partitioner=placement)
    assert pq.read_table(out).to_pydict() == {
        "key": [1, 2, 3],
        "x": [None, 1.0, 0.5],
        "y": [None, None, ["a"]],
    }
    assert [partition.records for partition in result.partitions] == [0, 1, 1, 1]


def rows_of(path, columns=None):
    return [row for _, row in read(path, Parquet(columns))]


def save(path, columns, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path, **options)
    return path


def write_rows(out, rows, job=None, **options):
    given = Pairs((None, row) for row in rows)
    options = {"output_format": Parquet(), "reducers": 0, "inline": True} | options
    return overhand.run(job or overhand.Job(), given, out, **options)


@pytest.fixture(params=["one row group", "row groups", "parts"])
def write_cells(request, out, monkeypatch):
    """Writes a column whose cells meet at that level, and reads it back."""
    if request.param == "row groups":
        monkeypatch.setattr(writing, "_ROW_GROUP_BYTES", 1)

    def write_cells(cells):
        cuts = list(range(1, len(cells))) if request.param == "parts" else [99]
        overhand.run(
            overhand.Job(),
            Pairs((number, {"x": cell}) for number, cell in enumerate(cells)),
            out,
            output_format=Parquet(),
            partitioner=overhand.RangePartitioner(cuts),
            inline=True,
        )
        first, *others = map(pq.read_schema, out.glob("*.parquet"))
        assert all(map(first.equals, others))
        return [row["x"] for row in rows_of(out)]

    return write_cells


NOON = datetime(2024, 7, 1, 12)
JUST_AFTER_NOON = with_nanoseconds(NOON, 7)
Point = namedtuple("Point", "x y")
WORDS = {f"w{number}": number for number in range(1500)}


@pytest.mark.parametrize(
    "cells",
    [
        (1, "two"),
        (True, 2),
        ("a", b"b"),
        (Decimal("19.99"), 0.5),
        (2**53 + 1, 0.5),
        (-1, 2**63),
        (Decimal(1), 2**64),
        ([{"a": 0.5}], [{"a": 2**60}]),
        (date.min, datetime.max),
        ([date.min], [5]),
        (datetime.min, datetime.now(UTC)),
        (datetime.max, JUST_AFTER_NOON),
        (time(9), time(9, tzinfo=UTC)),
        ({1: 2}, {"a": 2}),
        ("a", "\ud800"),
    ],
)
def test_parquet_never_bends_a_value_to_fit(write_cells, cells):
    with pytest.raises(overhand.Error, match="column 'x' has no one Parquet type"):
        write_cells(cells)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ((500, Decimal("19.99")), [Decimal("500.00"), Decimal("19.99")]),
        ((2**63, Decimal("1E+3")), [Decimal(2**63), Decimal(1000)]),
        ((7, 2**64 - 1, None), [7, 2**64 - 1, None]),
        (([], [1], [0.5, None]), [[], [1.0], [0.5, None]]),
        (({}, {"a": 1}, None, {"b": None}), [{}, {"a": 1}, None, {"b": None}]),
        (({"a": 1}, WORDS), [{"a": 1}, WORDS]),
        (({}, {3: [1]}), [{}, {3: [1]}]),
        (
            ({"n": 1}, {"x": 0.5}, {"s": "a"}),
            [
                {"n": 1, "x": None, "s": None},
                {"n": None, "x": 0.5, "s": None},
                {"n": None, "x": None, "s": "a"},
            ],
        ),
        ((NOON, JUST_AFTER_NOON), [NOON, JUST_AFTER_NOON]),
        ((pd.NaT, pd.Timestamp(NOON) + pd.Timedelta(7)), [None, JUST_AFTER_NOON]),
        ((np.arange(2), deque([np.int8(3)]), {4}), [[0, 1], [3], [4]]),
        ((Point(1, 2), {"y": 4, "x": 3}), [{"x": 1, "y": 2}, {"x": 3, "y": 4}]),
    ],
)
def test_types_widen_without_loss(write_cells, cells, expected):
    assert repr(write_cells(cells)) == repr(expected)


def test_datetimes_in_several_zones_keep_their_instants(write_cells):
    zones = ZoneInfo("Asia/Tokyo"), timezone(timedelta(hours=-3))
    moments = [NOON.replace(tzinfo=zone) for zone in zones]
    assert write_cells(moments) == moments


def test_an_object_without_data_is_refused_by_type():
    with pytest.raises(overhand.Error, match="object cannot be written"):
        written(Parquet(), [(1, [object()])])


PARIS = ZoneInfo("Europe/Paris")
EVERY_KIND = {
    "unsigned": (pa.array([2**64 - 1], pa.uint64()), 2**64 - 1),
    "half": (pa.array([1.5], pa.float16()), 1.5),
    "money": (pa.array([Decimal("0.10")], pa.decimal128(5, 2)), Decimal("0.10")),
    "id": (pa.array([UUID(int=5).bytes], pa.binary(16)).cast(pa.uuid()), UUID(int=5)),
    "label": (pa.array(["a"]).dictionary_encode(), "a"),
    "before": (
        pa.array([-1], pa.timestamp("ns")),
        with_nanoseconds(datetime(1969, 12, 31, 23, 59, 59, 999_999), 999),
    ),
    "whole": (pa.array([10**9], pa.timestamp("ns")), datetime(1970, 1, 1, 0, 0, 1)),
    "aware": (
        pa.array([5], pa.timestamp("ns", "Europe/Paris")),
        with_nanoseconds(datetime(1970, 1, 1, 1, tzinfo=PARIS), 5),
    ),
    "clock": (pa.array([2001], pa.time64("ns")), with_nanoseconds(time(microsecond=2), 1)),
    "spans": (
        pa.array([[3, None]], pa.list_(pa.duration("ns"), 2)),
        [with_nanoseconds(timedelta(), 3), None],
    ),
    "deep": (
        pa.array(
            [{"by": [[(1, 4)], [], None], "no": None}],
            pa.struct({"by": pa.list_(pa.map_(pa.int8(), pa.time64("ns"))), "no": pa.null()}),
        ),
        {"by": [{1: with_nanoseconds(time(), 4)}, {}, None], "no": None},
    ),
    "empty": (pa.array([[]], pa.map_(pa.string(), pa.int8())), {}),
    "odd keys": (
        pa.array([[([1], "a")]], pa.map_(pa.list_(pa.int8()), pa.string())),
        [{"key": [1], "value": "a"}],
    ),
}


@pytest.fixture
def every_kind(tmp_path):
    columns = {name: pa.concat_arrays([array] * 40) for name, (array, _) in EVERY_KIND.items()}
    return save(tmp_path / "kinds.parquet", columns)


def test_whatever_is_read_can_be_written_back(every_kind, out):
    expected = [{name: value for name, (_, value) in EVERY_KIND.items()}] * 40
    assert repr(rows_of(every_kind)) == repr(expected)
    expected.append(dict.fromkeys(EVERY_KIND))
    write_rows(out, expected)
    assert repr(rows_of(out)) == repr(expected)
    assert len(pd.read_parquet(out, dtype_backend="pyarrow")) == 41
    assert len(pl.read_parquet(out)) == 41
    first = duckdb.sql(f"select id, empty from read_parquet('{out}') limit 1").fetchall()
    assert first == [(UUID(int=5), {})]


def test_values_are_the_same_without_pandas(every_kind, write):
    hidden = write("pandas.py", "raise ImportError").parent
    code = (
        f"import sys; sys.path.insert(0, '{hidden}'); from overhand import Job, Parquet, run; "
        f"print(list(run(Job(), '{every_kind}', input_format=Parquet(), reducers=0, inline=True)))"
    )
    assert python("-c", code).stdout.strip() == repr(read(every_kind, Parquet()))


def test_nanoseconds_count():
    later = with_nanoseconds(NOON, 999)
    assert sorted({later, NOON, JUST_AFTER_NOON}) == [NOON, JUST_AFTER_NOON, later]
    assert str(later - JUST_AFTER_NOON) == "0:00:00.000000992"
    assert abs(NOON - later).total_seconds() == 999e-9
    assert (later + (JUST_AFTER_NOON - NOON)).isoformat() == "2024-07-01T12:00:00.000001006"
    assert str(later.replace(tzinfo=UTC).astimezone(PARIS)) == "2024-07-01 14:00:00.000000999+02:00"
    assert later.replace(microsecond=0) == NOON
    assert pickle.loads(pickle.dumps(later)).nanosecond == 999


def test_nanoseconds_tell_keys_apart():
    moments = [with_nanoseconds(NOON, 8), NOON, JUST_AFTER_NOON]
    result = overhand.run(overhand.Job(), Pairs((moment, 0) for moment in moments), inline=True)
    assert [key for key, _ in result] == [NOON, JUST_AFTER_NOON, moments[0]]


def test_a_part_that_has_the_common_schema_is_left_alone(every_kind):
    writer = Parquet()
    data = written(writer, [(None, row) for row in rows_of(every_kind)])
    assert not writer.conform(io.BytesIO(data), None, [writer.schema])


def test_int96_keeps_far_dates_and_nanoseconds(tmp_path):
    far = [datetime(1, 1, 1), None, datetime(9999, 12, 31, 23, 59, 59, 999_999)]
    columns = {"far": [far], "fine": pa.array([pd.Timestamp(NOON).value + 7], pa.timestamp("ns"))}
    path = save(tmp_path / "a", columns, use_deprecated_int96_timestamps=True, store_schema=False)
    assert repr(rows_of(path)) == repr([{"far": far, "fine": JUST_AFTER_NOON}])


def test_a_flipped_bit_is_noticed(write):
    data = written(Parquet(), [(None, 0x0102030405060708)])
    damaged = data.replace(bytes(range(8, 0, -1)), bytes([9, *range(7, 0, -1)]), 1)
    with pytest.raises(overhand.Error, match="bit.parquet is damaged.*checksum"):
        rows_of(write("bit.parquet", damaged))


def test_two_columns_with_one_name(tmp_path):
    pq.write_table(pa.table([[1], [2], [3]], names=["a", "a", "b"]), path := tmp_path / "t")
    with pytest.raises(overhand.Error, match="two columns called 'a'"):
        rows_of(path)
    assert rows_of(path, ["b"]) == [{"b": 3}]


@pytest.mark.parametrize("index", [pd.RangeIndex(10, 14, 2), pd.Index([10, 12])])
def test_a_named_pandas_index_is_a_column(tmp_path, index):
    pd.DataFrame({"n": [1, 2]}, index.rename("id")).to_parquet(tmp_path / "t", row_group_size=1)
    assert rows_of(tmp_path / "t") == [{"n": 1, "id": 10}, {"n": 2, "id": 12}]
    assert rows_of(tmp_path / "t", ["id"]) == [{"id": 10}, {"id": 12}]


@pytest.mark.parametrize("use_dictionary", [False, True])
def test_large_rows_come_a_few_at_a_time(tmp_path, use_dictionary):
    path = save(tmp_path / "t", {"blob": [bytes(400_000)] * 100}, use_dictionary=use_dictionary)
    with path.open("rb") as file:
        sizes = [len(batch.keys) for batch in Parquet().batches(Source(file, "t"))]
    assert sum(sizes) == 100
    assert max(sizes) <= 16


def test_columns_added_later(tmp_path):
    save(tmp_path / "in/1", {"n": [1], "at": [{"x": [1]}]})
    save(tmp_path / "in/2", {"né": ["a"], "n": [2], **{f"c{n}": [n] for n in range(400)}})
    (tmp_path / "in/3").write_bytes(written(Parquet(), []))
    old, new = rows_of(tmp_path / "in")
    assert list(old) == list(new) == ["n", "at", "né", *(f"c{n}" for n in range(400))]
    assert (old["né"], new["at"]) == (None, None)
    assert rows_of(tmp_path / "in", ["né"]) == [{"né": None}, {"né": "a"}]
    with pytest.raises(overhand.Error, match="no column 'x'. It has: n, at, né"):
        rows_of(tmp_path / "in", ["x"])


def test_a_client_without_pyarrow_finds_the_columns(tmp_path):
    pl.DataFrame({"a": [[1]]}).write_parquet(tmp_path / "1.parquet")
    duckdb.sql(f"copy (select map([1], [2]) b, 1.5 c) to '{tmp_path}/2.parquet'")
    code = (
        "import sys; sys.modules['pyarrow'] = None; import overhand; "
        "from overhand._submit.inputs import list_input; "
        f"listing = list_input('{tmp_path}/*.parquet', overhand.Parquet()); "
        "print(listing.formats[listing.files[0].format]._layout.columns)"
    )
    assert python("-c", code).stdout == "('a', 'b', 'c')\n"


def test_folders_are_columns(client, tmp_path):
    root = tmp_path / "run=9/in"
    first = save(root / "day=2024-01-02/zip=01234/n=-1/town=St%20Ives%2FW/a", {"x": [1]})
    save(root / "day=__HIVE_DEFAULT_PARTITION__/zip=7/n=2/a", {"x": [2]})
    result = client.run(overhand.Job(), root, input_format=Parquet(), reducers=0)
    assert [row for _, row in result] == [
        {"x": 1, "day": date(2024, 1, 2), "zip": "01234", "n": -1, "town": "St Ives/W"},
        {"x": 2, "day": None, "zip": "7", "n": 2, "town": None},
    ]
    assert rows_of(root, ["n"]) == [{"n": -1}, {"n": 2}]
    assert rows_of(f"{root}/*/zip=7/") == [{"x": 2, "day": None, "zip": 7, "n": 2}]
    assert rows_of(first.parent) == [{"x": 1, "town": "St Ives/W"}]
    assert rows_of(first) == [{"x": 1}]


def test_a_column_in_the_file_outranks_its_folder(tmp_path):
    save(tmp_path / "in/n=1/a", {"n": ["one"]})
    assert rows_of(tmp_path / "in") == [{"n": "one"}]


class ByDay(overhand.Job):
    def map(self, key, row):
        yield key, row | {"n": int(row["n"])}

    def folder(self, key, row):
        return f"day={row['day']}"


def opened_elsewhere(out):
    """The number of rows in each tool, and the rows themselves in pandas."""
    frame = pd.read_parquet(out)
    assert len(duckdb.sql(f"from read_parquet('{out}')").fetchall()) == len(frame)
    assert len(pl.read_parquet(out / "**/*.parquet", hive_partitioning=True)) == len(frame)
    return frame.to_dict("records")


@pytest.mark.parametrize("days", [("7", "8"), (7, 8), (date.min, date.max), ("a%20b", "c d")])
def test_a_folder_beside_its_column(out, days):
    rows = [{"day": days[0], "n": 1, "x": None}, {"day": days[1], "n": 2, "x": "a"}]
    result = write_rows(out, [*rows, {"n": "bad"}], ByDay(), skip_bad_records=1)
    assert [(row["n"], "day" in row) for row in opened_elsewhere(out)] == [(1, True), (2, True)]
    assert rows_of(out) == rows_of(result) == rows


def test_a_folder_that_contradicts_its_column(out):
    with pytest.raises(overhand.Error, match="'day=a/b' has 'a/b' in its column 'day'"):
        write_rows(out, [{"day": "a/b", "n": 1}], ByDay())


@pytest.mark.parametrize("job", [overhand.Job(), ByDay()])
def test_an_empty_output_opens_elsewhere(client, out, job):
    result = client.run(job, Pairs([]), out, output_format=Parquet())
    assert [file.name for file in result.parts] == ["part-r-00000.parquet"]
    assert opened_elsewhere(out) == rows_of(out) == []


@pytest.mark.parametrize(
    ("output_format", "compression", "name"),
    [
        (overhand.Csv(), "gzip", "part-m-00000.csv.gz"),
        (overhand.JsonLines(), None, "part-m-00000.jsonl"),
        (overhand.Text(), "gzip", "part-m-00000.gz"),
    ],
)
def test_parts_have_their_formats_suffix(out, output_format, compression, name):
    write_rows(out, [], ByDay(), output_format=output_format, compression=compression)
    assert [path.name for path in out.glob("part-*")] == [name]


def test_an_output_whose_parts_have_no_suffix_is_read_and_replaced(out):
    save(out / "part-r-00000", {"n": [1]})
    (out / "_SUCCESS").write_text('{"overhand": 1, "files": ["part-r-00000"]}\n')
    assert rows_of(out) == [{"n": 1}]
    write_rows(out, [{"n": 2}], overwrite=True)
    assert rows_of(out) == [{"n": 2}]
