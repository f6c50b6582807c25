"""Joins mean what they mean in SQL, whichever way they run, or are refused."""

import math
import random
import re
from collections import Counter
from datetime import UTC, date, datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import overhand
from overhand_core.plan import joins

HOWS = "inner", "left", "right", "outer", "semi", "anti"
GAPS = None, math.nan, pd.NA, pd.NaT, np.datetime64("NaT"), np.float32("nan"), Decimal("NaN")
SPELLINGS = [
    (int, float, Decimal, np.int8, np.float32),
    (str, lambda n: np.str_(n)),
    (lambda n: date(2024, 1, 1 + n),),
    (lambda n: datetime(2024, 1, 1 + n), lambda n: pd.Timestamp(2024, 1, 1 + n)),
]
inline = overhand.Client("inline")
from_items, read = inline.from_items, inline.read


@pytest.fixture(params=["table", "shuffle"])
def strategy(request, monkeypatch):
    if request.param == "shuffle":
        monkeypatch.setattr(joins, "LARGEST_TABLE", -1)


def keyed(*keys):
    return from_items([{"k": key} for key in keys])


def side(chance, spellings):
    """Rows, and what the key of each means: None if a part of it is missing."""
    rows, meanings = [], []
    for number in range(chance.choice([0, 1, 6, 40])):
        row, meaning = {"n": number}, []
        for name, spelling in spellings.items():
            meaning.append(chance.choice([None, 0, 1, 2, 3]))
            if meaning[-1] is not None:
                row[name] = chance.choice(spelling)(meaning[-1])
            elif number == 0 or chance.random() < 0.7:
                row[name] = chance.choice(GAPS)
        rows.append(row)
        meanings.append(None if None in meaning else meaning)
    cut = chance.randint(0, len(rows))
    return from_items(rows[:cut]).union(from_items(rows[cut:])), meanings


def expected(lefts, rights, how):
    pairs = [
        (left, right)
        for left, key in enumerate(lefts)
        for right, other in enumerate(rights)
        if key is not None and key == other
    ]
    lone_lefts = set(range(len(lefts))) - {left for left, _ in pairs}
    lone_rights = set(range(len(rights))) - {right for _, right in pairs}
    if how in ("semi", "anti"):
        return lone_lefts if how == "anti" else {left for left, _ in pairs}
    pairs += [(left, None) for left in lone_lefts if how in ("left", "outer")]
    return pairs + [(None, right) for right in lone_rights if how in ("right", "outer")]


@pytest.mark.parametrize("how", HOWS)
@pytest.mark.parametrize("seed", range(6))
def test_equal_keys_match_and_missing_ones_do_not(seed, how, strategy):
    chance = random.Random(f"{seed} {how}")
    spellings = {name: chance.choice(SPELLINGS) for name in "ab"[: chance.randint(1, 2)]}
    (left, lefts), (right, rights) = side(chance, spellings), side(chance, spellings)
    on = list(spellings)
    other_on = chance.choice([on, "a"]) if len(on) == 1 else lambda row: tuple(map(row.get, on))
    found = [
        item["n"] if how in ("semi", "anti") else tuple(row and row["n"] for row in item)
        for item in left.join(right, on, other_on=other_on, how=how)
    ]
    assert Counter(found) == Counter(expected(lefts, rights, how))


@pytest.mark.parametrize("how", HOWS)
def test_kinds_that_never_meet_are_refused_and_nothing_is_published(how, strategy, write, out):
    orders = read(write("orders.jsonl", '{"id": null}\n{"id": 1}\n'))
    people = read(write("people.csv", "id\n1\n"))
    with pytest.raises(overhand.Error, match=r"on='id', other_on=lambda row: int\(row\['id'\]\)"):
        orders.join(people, "id", how=how).write(out)
    assert not out.exists()
    assert orders.join(people, "id", other_on=lambda row: int(row["id"]), how=how).count()


@pytest.mark.parametrize(
    ("left", "right", "words"),
    [
        (b"a", "a", "left has bytes, the right has a str"),
        ("2024-01-01", date(2024, 1, 1), "date.fromisoformat"),
        (date(2024, 1, 1), datetime(2024, 1, 1), r"\.date\(\)"),
        (datetime(2024, 1, 1), datetime(2024, 1, 1, tzinfo=UTC), "tzinfo"),
        (("a", 1), ("a", "1"), "left has a number, the right has a str"),
        ((1, 2), (1, 2, 3), "no further part"),
        ((1, 2), 1, "left has a tuple"),
        ((1, 2), [1, 2], r"other_on=lambda row: tuple\("),
        ("", "", "empty text"),
        ((1, ""), (1, ""), "empty text"),
    ],
)
def test_a_refusal_names_its_cause(left, right, words, strategy):
    with pytest.raises(overhand.Error, match=words):
        keyed(left).join(keyed(right), "k").count()


def test_kinds_may_meet_in_any_task(strategy):
    assert keyed("a").union(keyed(1)).join(keyed(1.0, 2, 3), "k", how="left").count() == 2


def test_empty_texts_on_one_side_match_nothing(strategy):
    assert keyed("", "", "a").join(keyed("a"), "k", how="anti").count() == 2


def test_a_key_that_every_row_lacks_is_refused(strategy):
    for keys in {"on": "key", "other_on": "k"}, {"on": "k", "other_on": "key"}:
        with pytest.raises(overhand.Error, match="no field 'key'"):
            keyed(1).join(keyed(1), how="left", **keys).count()


def test_head_reads_on_while_the_keys_are_in_doubt(strategy):
    def first(lefts, rights):
        return keyed(*lefts).join(keyed(*rights), "k", how="left").head(1)

    assert len(first(["a"] * 50 + [1], [1])) == 1
    with pytest.raises(overhand.Error, match="No keys can match"):
        first(["1"] * 50, [1])


@pytest.mark.parametrize("how", HOWS)
@pytest.mark.parametrize(
    ("mixed", "other"),
    [
        ([1, "2"], [1, 2]),
        ([1, "2"], ["1", "2"]),
        ([("a", 1), ("a", "-2.5")], [("a", 1)]),
        ([date(2024, 1, 1), "2024-01-02"], [date(2024, 1, 1)]),
        ([date(2024, 1, 1), datetime(2024, 1, 2)], [date(2024, 1, 1)]),
    ],
)
def test_a_side_that_is_only_partly_converted_is_refused(mixed, other, how, strategy):
    sides = keyed(mixed[0]).union(keyed(mixed[1])), keyed(*other)
    for left, right in sides, sides[::-1]:
        with pytest.raises(overhand.Error, match="Some keys can never match"):
            left.join(right, "k", how=how).count()


def test_kinds_may_be_mixed_if_both_sides_have_them_or_they_are_unlike(strategy):
    assert keyed(1).union(keyed("2")).join(keyed("2", 1, "1"), "k").count() == 2
    assert keyed(1, "guest", "", "3M", b"1", (1, 2)).join(keyed(1), "k").count() == 1


@pytest.mark.parametrize("how", ["left", "outer"])
def test_a_cluster_refuses_too(client, how):
    with pytest.raises(overhand.Error, match="No keys can match"):
        client.from_items([1]).join(client.from_items(["1"]), None, how=how).count()


@pytest.mark.parametrize(
    ("left", "right", "matches"),
    [("1", 1, 1), (b"a", "a", 1), (date(2024, 1, 1), "2024-01-01", 1), ("", "", 0)],
)
def test_the_line_to_type_mends_the_join(left, right, matches):
    left, right = from_items([{"a": 0, "b": left}]), from_items([{"a": 0, "b": right}])
    for on in "b", ["a", "b"]:
        with pytest.raises(overhand.Error) as refusal:
            left.join(right, on).count()
        line = re.search(r"[Ww]rite (on=.*?)\.( |$)", str(refusal.value))[1]
        assert left.join(right, **eval(f"dict({line})")).count() == matches


def test_a_pair_has_the_types_of_both_sides(strategy, tmp_path):
    key = pa.array([1], pa.int16())
    pq.write_table(pa.table({"k": key, "a": pa.array([2], pa.float32())}), tmp_path / "l.parquet")
    pq.write_table(pa.table({"k": key, "b": pa.array([None], pa.uint8())}), tmp_path / "r.parquet")
    pairs = read(tmp_path / "l.parquet").join(read(tmp_path / "r.parquet"), "k")
    assert pairs.to_arrow().schema.types == [pa.int16(), pa.float32(), pa.uint8()]
