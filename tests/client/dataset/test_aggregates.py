"""Each aggregate on awkward values, in a pipeline and as a job's reduce."""

import math
import random
from collections import Counter
from datetime import timedelta
from decimal import Decimal

import numpy as np
import pytest

import overhand
from overhand import agg

inline = overhand.Client("inline")
DECIMALS = [Decimal("0.1"), None, Decimal("0.2")]
DAYS = [timedelta(1), None, timedelta(2)]
ARRAYS = [np.array([1, 5]), None, np.array([3, 2])]
WORDS = ["bb", None, "a", "cc", "aa", "a", "cc"]
JOINED = agg.fold(str, lambda text, item: text + repr(item), str.__add__)

CASES = [
    (agg.count(), [None, 0], 2),
    (agg.count(lambda n: n), [None, 0], 1),
    (agg.count_distinct(), [1, 1.0, True, None, "1", math.nan, float("nan")], 3),
    (agg.sum(), [10**30, None, 1], 10**30 + 1),
    (agg.sum(), [True], 1),
    (agg.sum(), DECIMALS, Decimal("0.3")),
    (agg.sum(), DAYS, timedelta(3)),
    (agg.sum(), ARRAYS, np.array([4, 7])),
    (agg.sum(), [Counter("ab"), Counter("b")], Counter("abb")),
    (agg.sum(), [1, math.nan], math.nan),
    (agg.sum(), [np.array([200], "uint8")] * 2, np.array([400])),
    (agg.sum(), [np.array([True]), None, np.array([True])], np.array([2])),
    (agg.mean(), [np.array([200], "uint8")] * 3, np.array([200.0])),
    (agg.top(3), [1.0, math.nan, -2.0], [1.0, -2.0, math.nan]),
    (agg.sum("n"), [{"n": 1}, {"n": None}, {"n": 2}], 3),
    (agg.mean(), [10**30, None, -(10**30), 1], 1 / 3),
    (agg.mean(), DECIMALS, Decimal("0.15")),
    (agg.mean(), DAYS, timedelta(1.5)),
    (agg.mean(), ARRAYS, np.array([2, 3.5])),
    (agg.min(), [math.nan, 2, None, 1], 1),
    (agg.min(), ARRAYS, np.array([1, 2])),
    (agg.max(), [1, 1.0], 1),
    (agg.max(), [[1], [2, 0]], [2, 0]),
    (agg.max(), [math.nan], math.nan),
    (agg.max(), [math.nan, "a", math.nan], "a"),
    (agg.max(), [1, Decimal("NaN"), Decimal(2)], Decimal(2)),
    (agg.max(["a", "b"]), [{"b": 3}, {"a": 1, "b": 2}], (1, 2)),
    (agg.quantile(0.5), DECIMALS, Decimal("0.15")),
    (agg.quantile(0.5), DAYS, timedelta(1.5)),
    (agg.quantile(0), [1, math.nan], math.nan),
    (agg.top(3, lambda word: word and len(word)), WORDS, ["bb", "cc", "aa"]),
    (agg.top(1), [[1], [2]], [[2]]),
    (agg.top(0), [1], []),
    (agg.most_common(3), WORDS, [("a", 2), ("cc", 2), ("aa", 1)]),
    (JOINED, [1, None, [2]], "1None[2]"),
]
OF_NOTHING = [(agg.count_distinct(), 0), (agg.sum(), 0), (agg.top(1), []), (agg.most_common(1), [])]
OF_NOTHING += [(one, None) for one in (agg.mean(), agg.min(), agg.max(), agg.quantile(0.5))]
CASES += [(one, [None], result) for one, result in OF_NOTHING]


@pytest.mark.parametrize(("one", "items", "expected"), CASES, ids=lambda given: repr(given)[:20])
def test_in_a_pipeline_and_in_a_job(one, items, expected):
    class Aggregating(overhand.Job):
        reduce = one

    pairs = overhand.Pairs((0, item) for item in items)
    for split_size in (8, "1MB"):  # a map for each item, and one for all
        dataset = inline.from_items(items).with_settings(split_size=split_size)
        result = inline.run(Aggregating(), pairs, split_size=split_size)
        among_others = dataset.aggregate(one=one, other=agg.count_distinct(repr))["one"]
        found = [dataset.aggregate(one), among_others, dict(result)[0]]
        assert list(map(repr, found)) == [repr(expected)] * 3
        assert not result.warnings


def test_of_no_items():
    nothing = inline.from_items([])
    for one, expected in [*OF_NOTHING, (agg.count(), 0), (JOINED, "")]:
        assert nothing.aggregate(one) == nothing.aggregate(one=one)["one"] == expected


@pytest.mark.parametrize("size", [1, 2, 7, 500])
def test_quantiles_are_numpys(size):
    chance = random.Random(size)
    values = [chance.choice([chance.randrange(9), chance.gauss(0, 1e3)]) for _ in range(size)]
    qs = {f"q{n}": q for n, q in enumerate([0, 1, 0.5, 0.95, 1 / 3, 0.07, 0.999])}
    dataset = inline.from_items(values).with_settings(split_size=500)
    found = dataset.aggregate(**{name: agg.quantile(q) for name, q in qs.items()})
    assert found == {name: np.quantile(values, q) for name, q in qs.items()}


@pytest.mark.parametrize(("merge", "is_sound"), [(int.__add__, True), (max, False)])
def test_a_fold_is_checked_as_a_combiner_is(merge, is_sound, out):
    groups = inline.from_items(range(1000)).with_settings(split_size=500).group_by(lambda n: n % 2)
    result = groups.aggregate(agg.fold(int, int.__add__, merge)).write(out, overhand.Records())
    assert dict(result) == {0: 249_500, 1: 250_000}
    assert ["without its combiner" in one for one in result.warnings] == [True] * (not is_sound)
    assert (result.counters["reduce_input_records"] < 200) == is_sound


def test_the_commonest_values_make_a_table():
    words = overhand.Client("inline").from_items(["a", "b", "a"])
    table = words.group_by(len).aggregate(usual=agg.most_common(2)).to_arrow()
    assert table["usual"].to_pylist() == [[{"_1": "a", "_2": 2}, {"_1": "b", "_2": 1}]]
