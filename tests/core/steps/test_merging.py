"""`merge` and `select`."""

import json
import random
from collections import namedtuple
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import overhand
from overhand import Csv, agg
from overhand_core.plan import joins

HOWS = "inner", "left", "right", "outer"
inline = overhand.Client("inline")
from_items, read = inline.from_items, inline.read


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=["table", "shuffle"])
def strategy(request, monkeypatch):
    if request.param == "shuffle":
        monkeypatch.setattr(joins, "LARGEST_TABLE", -1)


def parquet(name, **columns):
    pq.write_table(pa.table(columns), f"{name}.parquet")
    return read(f"{name}.parquet")


def stored(chance, folder, rows):
    """The rows in two files of some format. Each file has only the columns that its rows fill."""
    Path(folder).mkdir()
    suffix = chance.choice(["jsonl", "parquet"])
    for number, part in enumerate([rows[: len(rows) // 2], rows[len(rows) // 2 :]]):
        names = dict.fromkeys(name for row in part for name in row)
        path = Path(folder, f"{number}.{suffix}")
        if suffix == "jsonl":
            path.write_text("".join(f"{json.dumps(row)}\n" for row in part))
        elif part:
            pq.write_table(
                pa.table({name: [row.get(name) for row in part] for name in names}), path
            )
    return read(folder)


def rows_of(chance, other):
    cells = {"name": str, other: lambda n: [n], f"{other}_size": lambda n: n / 2}
    return [
        {"a": chance.choice([None, 1, 2, 2**60]), "b": chance.choice("xé")}
        | {name: make(n) for name, make in cells.items() if n == 0 or chance.random() < 0.8}
        for n in range(chance.choice([1, 5, 60]))
    ]


def expected(lefts, rights, on, how):
    def matches(left, right):
        return all(left[name] is not None and left[name] == right[name] for name in on)

    pairs = [(left, right) for left in lefts for right in rights if matches(left, right)]
    if how in ("left", "outer"):
        pairs += [(left, {}) for left in lefts if not any(matches(left, row) for row in rights)]
    if how in ("right", "outer"):
        pairs += [({}, right) for right in rights if not any(matches(row, right) for row in lefts)]
    return [
        {name: left.get(name) for name in lefts[0]}
        | {name: (left or right)[name] for name in on}
        | {
            f"{name}_right" if name in lefts[0] else name: right.get(name)
            for name in rights[0]
            if name not in on
        }
        for left, right in pairs
    ]


@pytest.mark.parametrize("how", HOWS)
@pytest.mark.parametrize("seed", range(8))
def test_merged_rows_are_those_of_a_nested_loop(seed, how, strategy):
    chance = random.Random(f"{seed} {how}")
    lefts, rights = rows_of(chance, "boat"), rows_of(chance, "port")
    on = chance.choice([["a"], ["b", "a"]])
    left, right = stored(chance, "left", lefts), stored(chance, "right", rights)
    wanted = expected(lefts, rights, on, how)
    merged = left.merge(right, on, how=how)
    if chance.random() < 0.5:
        names = chance.sample(["a", "b", "name", "name_right", "boat", "port_size"], 3)
        merged = merged.select(*names)
        wanted = [{name: row[name] for name in names} for row in wanted]
    merged = chance.choice(
        [merged, merged.map(dict), merged.map_batches(list, 7), merged.sort(lambda row: 0)]
    )
    assert sorted(map(str, merged)) == sorted(map(str, wanted))


def test_the_key_has_the_name_that_the_left_gives_it():
    trips, boats = from_items([{"id": 7, "boat": 1}]), from_items([{"id": 2, "name": "Tern"}])
    assert list(trips.merge(boats, "boat", "id", "outer").sort("boat")) == [
        {"id": 7, "boat": 1, "name": None},
        {"id": None, "boat": 2, "name": "Tern"},
    ]


def test_a_suffix_never_takes_another_columns_name():
    left, right = {"k": 1, "v": 2, "v_r": 3}, {"k": 1, "v": 4, "v_r_r": 5}
    (row,) = from_items([left]).merge(from_items([right]), "k", suffix="_r")
    assert row == {"k": 1, "v": 2, "v_r": 3, "v_r_r_r": 4, "v_r_r": 5}


def test_a_side_with_no_rows_still_gives_its_columns(strategy):
    Path("none.csv").write_text("k,v,w\n")
    nothing = pa.array([], pa.string())
    some = from_items([{"k": "a", "v": 1}])
    for empty in [
        read("none.csv"),
        parquet("none", k=nothing, v=nothing, w=nothing),
        parquet("all", k=["a"], v=[1], w=[1]).filter(lambda row: False),
        from_items([]).select("k", "v", "w"),
    ]:
        assert list(some.merge(empty, "k", how="left")) == [
            {"k": "a", "v": 1, "v_right": None, "w": None}
        ]
        assert list(empty.merge(some, "k", how="right")) == [
            {"k": "a", "v": None, "w": None, "v_right": 1}
        ]


def test_csv_files_with_different_headers(strategy):
    Path("1.csv").write_text("k\na\n")
    Path("2.csv").write_text("k,v\nb,1\n")
    rows = read("*.csv").merge(from_items([{"k": "a", "v": 2}]), "k", how="left").sort("k")
    assert list(rows) == [
        {"k": "a", "v": None, "v_right": 2},
        {"k": "b", "v": "1", "v_right": None},
    ]


@pytest.mark.parametrize("how", HOWS)
def test_types_reach_the_output(how, strategy):
    left = parquet("left", k=pa.array([1, 2], pa.int16()), v=pa.array([1, 2], pa.float32()))
    right = parquet("right", k=pa.array([2, 3], pa.int16()), v=pa.array([None, None], pa.uint8()))
    left.merge(right, "k", how=how).select("v_right", "v", "k").write("out.parquet")
    assert pq.read_table("out.parquet").schema.types == [pa.uint8(), pa.float32(), pa.int16()]


def test_a_key_from_the_right_is_not_cut_to_the_lefts_type():
    left = parquet("left", k=pa.array([1], pa.int8()))
    for right in parquet("right", k=[1000]), from_items([{"k": 1000}]):
        assert left.merge(right, "k", how="outer").sort("k").to_arrow()["k"].to_pylist() == [
            1,
            1000,
        ]


def test_a_column_that_is_not_selected_is_not_read():
    table = pa.table({"k": [1, 2], "damaged": ["a", "b"], "v": [3, 4]})
    pq.write_table(table, "left.parquet", use_dictionary=False)
    start = pq.read_metadata("left.parquet").row_group(0).column(1).data_page_offset
    with Path("left.parquet").open("r+b") as file:
        file.seek(start)
        file.write(b"\xff" * 16)
    left, right = read("left.parquet"), from_items([{"k": 2, "w": 5}])
    assert list(left.select("v")) == [{"v": 3}, {"v": 4}]
    assert list(left.merge(right, "k").select("w", "v")) == [{"w": 5, "v": 4}]
    with pytest.raises(overhand.Error):
        list(left)


def test_merges_follow_one_another_on_a_cluster(client):
    Path("trips.csv").write_text("boat,miles\n" + "1,2\n2,3\n3,4\n" * 3000)
    trips = client.read("trips.csv", Csv(types={"boat": int, "miles": int}))
    boats = client.from_items([{"boat": 1, "port": "a"}, {"boat": 2, "port": "b"}])
    ports = client.from_items([{"port": "a", "miles": 10}, {"port": "c", "miles": 5}])
    rows = trips.merge(boats, "boat", how="left").merge(ports, "port", how="outer")
    totals = rows.with_settings(split_size=5000).group_by("port").aggregate(agg.sum("miles_right"))
    assert dict(totals) == {"a": 30_000, "b": 0, "c": 5, None: 0}


def test_each_row_has_cells_of_its_own(strategy):
    left, right = parquet("left", k=[1, 1], v=[[], []]), parquet("right", k=[1] * 50, w=[[]] * 50)

    def fill(rows):
        for row in rows:
            row["v"].append(1)
            row["w"].append(1)
        return rows

    filled = left.merge(right, "k", how="left").map_batches(fill, 7)
    assert list(filled) == [{"k": 1, "v": [1], "w": [1]}] * 100


@dataclass
class Boat:
    k: int
    name: str


def test_dataclasses_and_named_tuples_are_rows(strategy):
    ports = from_items([namedtuple("Port", "k name")(1, "Oban")])
    rows = from_items([Boat(1, "Tern")]).merge(ports, "k")
    assert list(rows) == [{"k": 1, "name": "Tern", "name_right": "Oban"}]
    assert list(ports.select("name")) == [{"name": "Oban"}]
    with pytest.raises(overhand.Error, match="use join"):
        list(from_items([(1, 2)]).merge(ports, 0, "k"))


def test_a_name_that_some_rows_lack_is_none_and_one_that_all_lack_is_refused():
    rows = from_items([{"a": 1}] * 20 + [{"b": 2}])
    assert rows.select("b", "a").head(1) == [{"b": None, "a": 1}]
    for source in rows, parquet("rows", a=[1]):
        with pytest.raises(overhand.Error, match="no field 'c'"):
            source.select("a", "c").head(1)


@pytest.mark.parametrize(
    "mistake",
    [
        lambda rows: rows.select(),
        lambda rows: rows.select(["a", "b"]),
        lambda rows: rows.select("a", "a"),
        lambda rows: rows.merge(rows, "a", how="anti"),
        lambda rows: rows.merge(rows, "a", suffix=""),
        lambda rows: rows.merge(rows, ["a", "b"], ["a"]),
        lambda rows: rows.merge([], "a"),
    ],
)
def test_a_mistaken_call_is_refused_at_once(mistake):
    with pytest.raises(overhand.UsageError):
        mistake(from_items([]))


def test_a_plan_shows_a_merge_of_tables_in_the_stage_that_reads():
    left, right = parquet("left", k=[1], v=[2]), parquet("right", k=[1])
    plan = left.merge(right, "k", how="left").select("v").explain()
    assert plan.count("Stage") == 2
    assert "merge('k'), with the table from stage 1\n    select('v')" in plan


def test_a_column_that_was_declared_text_stays_so_under_its_suffix():
    Path("codes.csv").write_text("k,code\na,9\na,10\n")
    left = from_items([{"k": "a", "code": 0}])
    rows = left.merge(read("codes.csv", Csv(types={"code": str})), "k").sort("code_right")
    assert [row["code_right"] for row in rows] == ["10", "9"]
    with pytest.raises(overhand.Error, match="numerals"):
        list(left.merge(read("codes.csv"), "k").sort("code_right"))
