"""Sources, steps, actions and settings of a pipeline, one promise at a time."""

import gzip
import json
import re
import time
from datetime import date, datetime
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as pq
import pytest

import overhand
from overhand import Csv, JsonLines, Parquet, Records, agg

ROWS = [{"k": "a", "n": "1"}, {"k": "b", "n": "2"}]
inline = overhand.Client("inline")
from_items, read = inline.from_items, inline.read


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_each_files_name_decides_its_format():
    lines = "".join(f"{json.dumps(row)}\n" for row in ROWS)
    texts = {"csv": "k,n\na,1\nb,2\n", "TSV": "k\tn\na\t1\nb\t2\n", "json": json.dumps(ROWS)}
    Path("in").mkdir()
    for suffix, text in (texts | {"jsonl": lines, "ndjson": lines}).items():
        Path(f"in/x.{suffix}").write_text(text)
        Path(f"in/x.{suffix}.gz").write_bytes(gzip.compress(text.encode()))
    pq.write_table(pa.Table.from_pylist(ROWS), "in/x.parquet")
    expected = [(str(path), row) for path in sorted(Path("in").iterdir()) for row in ROWS]
    Path("in/z.csv.txt").write_text("k,n\n")
    files = sorted(Path("in").iterdir())
    assert list(read(files, with_path=True)) == [*expected, ("in/z.csv.txt", "k,n")]


def test_inputs_whose_keys_matter_give_pairs():
    Path("a.txt").write_text("text")
    result = inline.run(overhand.Job(), pairs := overhand.Pairs([("a", 1)]))
    from_items([("a", 1), 2]).write("stored", Records())
    assert list(read("a.txt", overhand.WholeFiles())) == [("a.txt", "text")]
    assert list(read([pairs, result, "a.txt"])) == [("a", 1), ("a", 1), "text"]
    assert list(read("stored", Records())) == [("a", 1), (None, 2)]


@pytest.mark.parametrize(
    "make", [pd.DataFrame, pl.DataFrame, pa.table, lambda columns: pa.table(columns).to_reader()]
)
def test_a_table_gives_its_rows(make):
    table = make({"name": ["a", None], "at": [datetime(2020, 1, 2), None]})
    expected = [{"name": "a", "at": datetime(2020, 1, 2)}, {"name": None, "at": None}]
    assert list(from_items(table)) == expected
    assert from_items(expected).to_arrow().to_pylist() == expected


@pytest.mark.parametrize("make", [np.array, pd.Series, pa.array, pl.Series])
def test_a_column_gives_plain_values(make):
    assert [(type(n), n) for n in from_items(make([1, 2]))] == [(int, 1), (int, 2)]


@pytest.mark.parametrize("form", ["arrow", "pandas", "numpy"])
def test_batches_as_tables(form):
    rows = [{"id": 2**60 + 1, "at": datetime(2020, 1, 2)}, {"id": None, "at": None}]
    assert list(from_items(rows).map_batches(lambda table: table, format=form)) == rows
    columns = from_items([1, 2, 3]).map_batches(lambda table: table["value"], 2, format=form)
    assert [(type(n), n) for n in columns] == [(int, 1), (int, 2), (int, 3)]


def test_to_pandas_rounds_no_int():
    assert from_items([2**60 + 1, None]).to_pandas()["value"].tolist() == [2**60 + 1, None]


def test_a_batch_has_at_most_its_size():
    assert list(from_items(range(7)).map_batches(lambda batch: [len(batch)], 3)) == [3, 3, 1]


def refilled(_):
    row = {"list": [0]}
    for row["list"][0] in range(3):
        yield row


@pytest.mark.parametrize("skips", [0, 1])
def test_a_generator_may_fill_one_object_again(skips):
    rows = from_items([None]).flat_map(refilled).with_settings(skip_bad_records=skips)
    assert list(rows) == list(rows.map_batches(list)) == [{"list": [n]} for n in range(3)]


@pytest.mark.parametrize("skips", [0, 1])
def test_an_item_that_stays_in_its_task_need_not_pickle(skips):
    matches = from_items(["a1 b2"]).flat_map(re.compile(r"\d").finditer).map(lambda m: m[0])
    assert list(matches.with_settings(skip_bad_records=skips)) == ["1", "2"]


ODD = ["a/b", "a b", "é=%20", "a+b", "..", "007", None]


@pytest.mark.parametrize(("kind", "format"), [("parquet", Parquet()), ("json", JsonLines())])
def test_others_read_the_partitions(kind, format):
    rows = [{"n": n, "day": day} for n, day in enumerate(ODD)]
    from_items(rows).write("out", format, partition_by="day")
    table = pyarrow.dataset.dataset("out", format=kind, partitioning="hive").to_table()
    query = f"select day from read_{kind}('out/*/part*', hive_partitioning = true) order by n"
    assert table.sort_by("n").to_pylist() == list(read("out").sort("n")) == rows
    assert duckdb.sql(query).fetchall() == [(day,) for day in ODD]


def test_partitions_by_any_column():
    rows = [{"on": date(2020, 1, 2), "ok": True, "n": 1}]
    from_items(rows).write("rows", Parquet(), partition_by=["on", "ok"])
    from_items([("a", 1)]).write("pairs", Csv(), partition_by="key")
    from_items(["x"]).write("values", Csv(), partition_by="value")
    folders = sorted(str(path.parent) for path in Path().rglob("part-*"))
    assert folders == ["pairs/key=a", "rows/on=2020-01-02/ok=true", "values/value=x"]
    assert list(read("rows")) == rows


def test_settings_apply_to_what_is_made_from_a_dataset():
    Path("in").write_text("".join(f"{n};x\n" for n in range(100)))
    rows = read("in").with_settings(
        name="mine",
        input_format=Csv(";", header=False),
        output_format=JsonLines(),
        compression="gzip",
        split_size=100,
        reducers=2,
        partitioner=overhand.HashPartitioner(),
    )
    counted = rows.group_by(0).aggregate(agg.count()).write("counts")
    rows.write("rows")
    assert counted.name == "mine"
    assert sorted(path.name for path in Path("counts").glob("part*")) == [
        f"part-r-0000{n}.jsonl.gz" for n in range(2)
    ]
    assert len(list(Path("rows").glob("part*"))) == 5
    assert list(read("rows")) == [[str(n), "x"] for n in range(100)]


def test_each_side_keeps_its_side_files():
    def content(name):
        Path(name).write_text(name.upper())
        names = from_items([name]).with_settings(files=[name])
        return names.map(lambda name: overhand.file(name).read_text())

    assert list(content("a").union(content("b"), content("a"))) == ["A", "B", "A"]


def test_every_function_counts_once_for_each_call():
    def counting(name):
        return lambda item: overhand.count(name) or item

    shared = from_items([2, 1]).map(counting("map")).sort(counting("sort"))
    joined = shared.join(shared, counting("join"))
    groups = joined.group_by(counting("key")).reduce(lambda *_: overhand.count("reduce", 5))
    counters = groups.write("out").counters
    names = ["map", "sort", "join", "key", "reduce"]
    assert [counters[name] for name in names] == [2, 2, 4, 2, 10]


def test_a_slow_pipeline_that_moves_does_not_time_out(client):
    def slowly(item):
        time.sleep(0.2)
        return item

    numbers = client.from_items([range(7)]).with_settings(
        task_timeout=1, max_attempts=1, skip_bad_records=1, check_combiner=False
    )
    total = agg.fold(int, lambda total, n: total + slowly(n), int.__add__)
    found = numbers.flat_map(lambda ns: map(slowly, ns)).aggregate(total=total, n=agg.count())
    assert found == {"total": 21, "n": 7}


@pytest.mark.parametrize("name", ["keep", "pairs", "items"])
def test_a_job_may_have_the_name_of_a_step_that_the_compiler_adds(name, out):
    job = type(name, (overhand.Job,), {"reduce": agg.sum()})()
    totals = from_items([("a", 1), ("a", 2)]).apply(job)
    assert f"    {name}" in totals.explain().splitlines()
    steps = [(node.name, node.records) for node in totals.write(out).outcome.flow]
    assert steps[1:-1] == [(name, 1)]
