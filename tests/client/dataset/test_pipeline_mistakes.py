"""What a pipeline says about bad use and bad records, and how it skips the latter."""

import json
import re
import threading
from pathlib import Path

import pytest

import overhand
from overhand import JsonLines, agg

inline = overhand.Client("inline")
GOOD = 150  # rows in each file


@pytest.fixture(autouse=True)
def two_files(tmp_path, monkeypatch):
    """The one bad price is on line 101 of the second."""
    monkeypatch.chdir(tmp_path)
    lines = [f"s{n % 3},{n}\n" for n in range(GOOD)]
    Path("a.csv").write_text("".join(["shop,price\n", *lines]))
    Path("b.csv").write_text("".join(["shop,price\n", *lines[:99], "s0,free\n", *lines[99:]]))


def price(row):
    return int(row["price"])


def after_sharing(rows, times):
    for _ in range(times):
        rows = rows.filter(lambda row: row["price"] != "x")
        rows = rows.union(rows.filter(lambda _: False))
    return rows


def beside_items_from_memory(rows):
    few = inline.from_items([{"price": "1"}])
    return after_sharing(few.union(rows, few), 2).map(price)


EVERY_FUNCTION = {
    "map": lambda rows: rows.map(price),
    "flat_map": lambda rows: rows.flat_map(lambda row: (f(row) for f in (len, price))),
    "filter": lambda rows: rows.filter(price),
    "key": lambda rows: rows.group_by(price).aggregate(agg.count()),
    "value": lambda rows: rows.group_by("shop", value=price).reduce(lambda _, prices: prices),
    "order_by": lambda rows: rows.group_by("shop", order_by=price).reduce(lambda _, rows: rows),
    "of": lambda rows: rows.group_by("shop").aggregate(a=agg.sum(price), b=agg.quantile(1, price)),
    "by": lambda rows: rows.group_by("shop").aggregate(agg.top(2, price)),
    "distinct": lambda rows: rows.distinct(price),
    "sort": lambda rows: rows.sort(price),
    "sort, later": lambda rows: rows.map(dict).sort(price),
    "on": lambda rows: rows.join(inline.from_items([1]), price, other_on=int),
    "other_on": lambda rows: inline.from_items([1]).join(rows, int, other_on=price, how="outer"),
    "batch": lambda rows: rows.map_batches(lambda batch: list(map(price, batch)), 1),
    "shared": lambda rows: after_sharing(rows, 1).map(price),
    "shared again": lambda rows: after_sharing(rows, 2).map(price),
    "shared, of two kinds": beside_items_from_memory,
}


@pytest.mark.parametrize("split_size", [900, "1MB"])
@pytest.mark.parametrize("name", EVERY_FUNCTION)
def test_a_bad_record_is_named_or_skipped(name, split_size):
    build = EVERY_FUNCTION[name]
    dataset = build(inline.read("*.csv")).with_settings(split_size=split_size)
    with pytest.raises(ValueError, match=r"(?s)added at .*mistakes.py:\d+.*'free'.*b.csv:101"):
        list(dataset)

    result = dataset.with_settings(skip_bad_records=1).write("out", overhand.Records())
    assert result.counters["skipped_records"] == 1
    skipped = json.loads(Path("out/_skipped/records.jsonl").read_text())
    assert (skipped["input"], skipped["record"]["price"]) == ("b.csv:101", "free")
    clean = build(inline.read(["a.csv", "a.csv"])).write("clean", overhand.Records())
    assert sorted(map(repr, result)) == sorted(map(repr, clean))


def test_a_batch_is_halved_after_its_file_has_been_closed():
    Path("b.jsonl").write_text('{oops\n{"price": "free"}\n{"price": "1"}\n')
    rows = inline.read(["b.jsonl", "a.csv"]).with_settings(skip_bad_records=2)
    result = rows.map_batches(lambda batch: [int(row.pop("price")) for row in batch]).write("out")
    assert [warning.split(": ")[0] for warning in result.warnings] == [
        "Skipped b.jsonl:1",
        "Skipped b.jsonl:2",
    ]
    assert list(inline.read("out").map(int)) == [1, *range(GOOD)]


@pytest.mark.parametrize("one", [agg.sum(), agg.top(1), agg.count_distinct(), agg.max()])
def test_what_a_shuffle_would_refuse_is_skipped(one):
    bad = threading.Lock if repr(one) in ("max()", "count_distinct()") else dict
    items = inline.from_items([0, 1]).map(lambda n: n or bad()).with_settings(skip_bad_records=1)
    assert items.aggregate(one) in (1, [1])


IN_A_TASK = {
    "group_by('city')": (
        lambda rows: rows.group_by("city").aggregate(agg.count()),
        "no field 'city'. It has ['shop', 'price']",
    ),
    "flat_map(str)": (lambda rows: rows.flat_map(str), "use map"),
    "aggregate(sum('price'))": (lambda rows: rows.aggregate(agg.sum("price")), "Convert it"),
    "aggregate(mean())": (lambda rows: rows.aggregate(agg.mean()), "Name the field"),
    "sort()": (lambda rows: rows.sort(), "as in ['shop', 'price']"),
    "map(lambda)": (lambda rows: rows.map(lambda _: threading.Lock()), "cannot be pickled"),
    "sort('shop')": (lambda rows: rows.join(rows, "price").sort("shop"), "pair[0]['shop']"),
    "map_batches(len)": (lambda rows: rows.map_batches(len), "a list of items, or a table"),
}


@pytest.mark.parametrize("step", IN_A_TASK)
def test_a_failure_says_where_and_what_to_write(step, client):
    build, advice = IN_A_TASK[step]
    with pytest.raises(overhand.JobFailed) as caught:
        list(build(client.read("a.csv")))
    line = build.__code__.co_firstlineno
    assert re.search(rf"{re.escape(step)}.*, added at .*mistakes.py:{line}\n", str(caught.value))
    assert advice in str(caught.value)
    assert "a.csv:2" in str(caught.value) or "city" in step  # No one row is at fault for that.


def test_a_reduce_that_returns_a_bare_value():
    with pytest.raises(overhand.Error, match=r"(?s)`yield item`.*reduce\(lambda\).*Key: +'s0'"):
        list(inline.read("a.csv").group_by("shop").reduce(lambda key, rows: (key, len(rows))))


def test_an_unreadable_file_is_the_fault_of_read():
    with pytest.raises(overhand.Error, match=r"(?s)a.csv:1.*Step: +read\('a.csv'\)"):
        inline.read("a.csv", JsonLines()).count()


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        (lambda rows: rows.map("shop"), "item['shop']"),
        (lambda rows: rows.map(lambda left, right: left), "item[0] and item[1]"),
        (lambda rows: rows.group_by().reduce(lambda values: values), "(key, values)"),
        (lambda rows: rows.aggregate(agg.count), "agg.count()"),
        (lambda rows: rows.group_by("shop").aggregate(shop=agg.count()), "another name"),
        (lambda rows: list(rows.group_by("shop")), ".aggregate() or .reduce()"),
        (lambda rows: rows.join([1], "shop"), "from_items"),
        (lambda rows: rows.join(rows, "shop", how="full"), "outer"),
        (lambda rows: rows.write("out", partition_by=["shop", "shop"]), "twice"),
        (lambda rows: rows.with_settings(reducer=1), "Did you mean reducers?"),
        (lambda rows: inline.from_items("a.csv"), "use read"),
    ],
)
def test_refused_at_once(mistake, advice):
    with pytest.raises(overhand.UsageError, match=re.escape(advice)):
        mistake(inline.read("a.csv"))
