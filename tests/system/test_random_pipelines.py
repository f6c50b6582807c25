"""Random graphs of steps, with tiny memory and tiny splits, against plain Python.

Every step takes rows and gives rows: a key `k`, a number `n` and some text `t`. So any step can
follow any other. For a longer run, set OVERHAND_PIPELINES to a number of seeds.
"""

import json
import os
import random
from collections import Counter, defaultdict
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
import pytest

import overhand
from overhand import agg, descending
from overhand_core.plan import joins, placement
from support.cramped import Cramped

SEEDS = int(os.environ.get("OVERHAND_PIPELINES", 60))
MOST_ROWS = 1500
HOWS = ("inner", "left", "right", "outer", "semi", "anti")


@dataclass
class Both:
    dataset: overhand.Dataset
    rows: list
    is_ordered: bool = True  # whether the dataset promises the order of `rows`

    def in_order(self):
        if self.is_ordered:
            return self
        return Both(self.dataset.sort(["k", "n", "t"]), sorted(self.rows, key=rank))


def row(k, n, t=""):
    return {"k": k, "n": n, "t": t}


def none_first(value):
    return value is not None, value or 0


def rank(one):
    return none_first(one["k"]), none_first(one["n"]), one["t"]


def groups(rows, name="k"):
    found = defaultdict(list)
    for one in rows:
        found[one[name]].append(one)
    return found


def digest(value):
    """A number that stands for any result."""
    return overhand.stable_hash(repr(value)) % 1000


# What the steps call


def bump_in_place(one):
    one["n"] = (one["n"] or 0) + 1
    return one


def repeats(one):
    for number in range((one["n"] or 0) % 3):
        yield row(one["k"], number, one["t"])


def rekeyed(batch):
    return [row(one["n"] and one["n"] % 7, one["k"], one["t"]) for one in batch]


def merged(pair):
    """It changes both sides, which must spoil no other pair."""
    left, right = (side and bump_in_place(side) for side in pair)
    return row((left or right)["k"], digest((left, right)))


def summary(key, values):
    yield row(key, digest(list(values)))


def from_result(pair):
    return row(pair[0], digest(pair[1]))


def from_results(named):
    return row(named.pop("k"), digest(named))


class Totals(overhand.Job):
    def map(self, _, one):
        yield one["k"], one["n"] or 0

    def reduce(self, key, numbers):
        yield key, sum(numbers)


class CombinedTotals(Totals):
    combine = Totals.reduce


class AggregatedTotals(Totals):
    reduce = agg.sum()


class RangedTotals(CombinedTotals):
    partitioner = overhand.RangePartitioner()
    reducers = 3


class PlacedTotals(Totals):
    reducers = 2

    def partition(self, key, value, n):
        return (key or 0) % n


class OnlyMaps(Totals):
    reducers = 0


# The aggregates, each with what it should give for some rows


def numbers(rows):
    return [one["n"] for one in rows if one["n"] is not None]


def mean_of(rows):
    return float(Fraction(sum(ns), len(ns))) if (ns := numbers(rows)) else None


def top_of(rows):
    present = [one for one in rows if one["n"] is not None]
    return sorted(present, key=lambda one: -one["n"])[:2]


def commonest_of(rows):
    return sorted(Counter(numbers(rows)).items(), key=lambda pair: (-pair[1], pair[0]))[:3]


AGGREGATES = {
    "count": (agg.count(), len),
    "present": (agg.count("n"), lambda rows: len(numbers(rows))),
    "distinct": (agg.count_distinct("n"), lambda rows: len(set(numbers(rows)))),
    "sum": (agg.sum("n"), lambda rows: sum(numbers(rows))),
    "mean": (agg.mean("n"), mean_of),
    "min": (agg.min("n"), lambda rows: min(numbers(rows), default=None)),
    "max": (agg.max("n"), lambda rows: max(numbers(rows), default=None)),
    "p90": (
        agg.quantile(0.9, "n"),
        lambda rows: float(np.quantile(ns, 0.9)) if (ns := numbers(rows)) else None,
    ),
    "top": (agg.top(2, "n"), top_of),
    "commonest": (agg.most_common(3, "n"), commonest_of),
    "fold": (
        agg.fold(list, lambda state, one: [*state, one["n"]], lambda one, other: one + other),
        lambda rows: [one["n"] for one in rows],
    ),
}
NEED_ORDER = {"top", "fold"}


# The steps. Each takes the source of chance, a dataset, and another for those that need two.


def narrow(chance, one, _):
    dataset, rows = one.dataset, [dict(each) for each in one.rows]
    dataset, rows = chance.choice(
        [
            lambda: (dataset.map(bump_in_place), map(bump_in_place, rows)),
            lambda: (dataset.flat_map(repeats), (new for old in rows for new in repeats(old))),
            lambda: (dataset.filter(lambda r: r["k"] != 1), (r for r in rows if r["k"] != 1)),
            lambda: (dataset.filter(lambda r: r["n"]), (r for r in rows if r["n"])),
            lambda: (dataset.map_batches(rekeyed, chance.choice([1, 7, None])), rekeyed(rows)),
        ]
    )()
    return Both(dataset, list(rows), one.is_ordered)


def nothing(chance, one, _):
    return Both(one.dataset.filter(lambda _: False), [])


def placing(chance):
    partitioners = overhand.HashPartitioner, overhand.RangePartitioner, overhand.BalancedPartitioner
    if chance.random() < 0.6:
        return {}
    return {"reducers": chance.choice([None, 1, 3]), "partitioner": chance.choice(partitioners)()}


def ordering(chance, one):
    """The rows in the order in which groups should get them, and how to ask for that."""
    if chance.random() < 0.7:
        return one.rows, {}
    rows = sorted(one.rows, key=lambda each: none_first(each["n"]), reverse=True)
    return rows, {"order_by": descending("n")}


def reduce(chance, one, _):
    rows, order = ordering(chance, one := one.in_order())
    dataset = one.dataset.group_by("k", **order, **placing(chance)).reduce(summary)
    return Both(dataset, [next(summary(*group)) for group in groups(rows).items()], False)


def aggregate(chance, one, _):
    names = chance.sample(sorted(AGGREGATES), chance.choice([1, 1, 2, 5]))
    rows, order = ordering(chance, one := one.in_order() if NEED_ORDER & {*names} else one)
    grouped = one.dataset.group_by("k", **order, **placing(chance))
    results = {
        key: {name: AGGREGATES[name][1](group) for name in names}
        for key, group in groups(rows).items()
    }
    if len(names) == 1 and chance.random() < 0.7:
        dataset = grouped.aggregate(AGGREGATES[names[0]][0]).map(from_result)
        results = {key: named[names[0]] for key, named in results.items()}
    else:
        dataset = grouped.aggregate(**{n: AGGREGATES[n][0] for n in names}).map(from_results)
    return Both(dataset, list(map(from_result, results.items())), False)


def aggregate_and_stay_placed(chance, one, _):
    names = chance.choice([["k"], ["k", "t"]])
    named = {"n": agg.sum("n")} | ({} if "t" in names else {"t": agg.max("t")})
    found = defaultdict(list)
    for each in one.rows:
        found[tuple(each[name] for name in names)].append(each)
    rows = [
        row(key[0], sum(numbers(group)), max(each["t"] for each in group))
        for key, group in found.items()
    ]
    dataset = one.dataset.group_by(names).aggregate(**named)
    if "t" in names:  # `digest` sees the order of a row's fields.
        dataset = dataset.map(lambda each: row(**each))
    return Both(dataset, rows, False)


def distinct(chance, one, _):
    one, name = one.in_order(), chance.choice("kkn")
    rows = [group[0] for group in groups(one.rows, name).values()]
    return Both(one.dataset.distinct(name), rows, False)


def sort(chance, one, _):
    one, name, is_reversed = one.in_order(), chance.choice("kkn"), chance.random() < 0.4
    rows = sorted(one.rows, key=lambda each: none_first(each[name]), reverse=is_reversed)
    return Both(one.dataset.sort(descending(name) if is_reversed else name), rows)


def limit(chance, one, _):
    one, n = one.in_order(), chance.choice([0, 1, 9, 40, 10**6])
    return Both(one.dataset.limit(n), one.rows[:n])


def union(chance, one, other):
    is_ordered = one.is_ordered and other.is_ordered
    return Both(one.dataset.union(other.dataset), one.rows + other.rows, is_ordered)


def join(chance, one, other):
    how, other_on = chance.choice(HOWS), chance.choice("kkkn")
    dataset = one.dataset.join(other.dataset, "k", other_on=other_on, how=how)
    lefts, rights = groups(one.rows), groups(other.rows, other_on)
    matched = (lefts.keys() & rights.keys()) - {None}
    if how in ("semi", "anti"):
        return Both(dataset, [r for r in one.rows if (r["k"] in matched) == (how == "semi")], False)
    if sum(len(lefts[key]) * len(rights[key]) for key in matched) > MOST_ROWS:
        return one
    pairs = [(left, right) for key in matched for left in lefts[key] for right in rights[key]]
    if how in ("left", "outer"):
        pairs += [(left, None) for left in one.rows if left["k"] not in matched]
    if how in ("right", "outer"):
        pairs += [(None, right) for right in other.rows if right[other_on] not in matched]
    rows = [merged([side and dict(side) for side in pair]) for pair in pairs]
    return Both(dataset.map(merged), rows, False)


def apply(chance, one, _):
    kinds = Totals, CombinedTotals, AggregatedTotals, RangedTotals, PlacedTotals, OnlyMaps
    kind = chance.choice(kinds)
    dataset = one.dataset.apply(kind()).map(lambda pair: row(*pair))
    if kind is OnlyMaps:
        return Both(dataset, [row(each["k"], each["n"] or 0) for each in one.rows], one.is_ordered)
    return Both(dataset, [row(k, sum(numbers(rs))) for k, rs in groups(one.rows).items()], False)


STEPS = [nothing, reduce, aggregate_and_stay_placed, distinct, sort, limit, union, apply]
STEPS += [narrow, aggregate, join] * 3


def source(chance, start, path):
    size, hot_share = chance.choice([0, 1, 12, 40, 40, 90]), chance.choice([0, 0.7])
    keys, amounts = [None, *range(chance.choice([3, 30]))], [None, *range(12)]
    rows = [
        row(
            1 if chance.random() < hot_share else chance.choice(keys),
            chance.choice(amounts),
            chance.choice(["", "a", "b" * 40]),
        )
        for _ in range(size)
    ]
    if chance.random() < 0.2:
        return Both(start.from_items(rows), rows)
    path.write_text("".join(f"{json.dumps(one)}\n" for one in rows))
    return Both(start.read(path), rows)


def check_a_graph(chance, start, folder):
    made = [source(chance, start, folder / f"{number}.jsonl") for number in range(2)]
    for _ in range(chance.randint(1, 6)):
        one = made[-1] if chance.random() < 0.8 else chance.choice(made)
        made.append(chance.choice(STEPS)(chance, one, chance.choice(made)))
    action = chance.choice(["iterate"] * 4 + ["head", "aggregate"])
    last = made[-1] if action == "iterate" else made[-1].in_order()
    settings = {
        "split_size": chance.choice([400, 1500]),
        "reducers": chance.choice([None] * 3 + [3]),
    }
    dataset = last.dataset.with_settings(**settings, skip_bad_records=chance.choice([0, 0, 1]))
    if action == "head":
        assert dataset.head(n := chance.choice([0, 1, 20])) == last.rows[:n]
    elif action == "aggregate":
        found = dataset.aggregate(**{name: one for name, (one, _) in AGGREGATES.items()})
        assert found == {name: answer(last.rows) for name, (_, answer) in AGGREGATES.items()}
    elif last.is_ordered:
        assert list(dataset) == last.rows
    else:
        assert sorted(dataset, key=rank) == sorted(last.rows, key=rank)


@pytest.mark.parametrize("seed", range(SEEDS))
def test_inline(seed, tmp_path, monkeypatch):
    chance = random.Random(seed)
    monkeypatch.setattr(joins, "LARGEST_TABLE", chance.choice([-1, 3000, 1 << 20]))
    monkeypatch.setattr(placement, "_SMALL_REDUCER", chance.choice([1000, 1 << 20]))
    check_a_graph(chance, Cramped(chance.choice([4000, 1 << 20])), tmp_path)


@pytest.mark.parametrize("seed", range(1000, 1000 + SEEDS // 10))
def test_on_a_cluster(seed, client, tmp_path):
    check_a_graph(random.Random(seed), client, tmp_path)


@pytest.mark.parametrize("how", HOWS)
@pytest.mark.parametrize("hot_side", [0, 1])
def test_a_hot_key_whose_values_do_not_fit_in_memory(how, hot_side, tmp_path, monkeypatch):
    monkeypatch.setattr(joins, "LARGEST_TABLE", -1)
    monkeypatch.setattr(placement, "_SMALL_REDUCER", 2 << 20)
    hot = [row(k, n, "x" * 30_000) for n in range(130) for k in ([1] if n % 13 else [None, n])]
    few = [row(k, n, "y" * 400_000) for n, k in enumerate([1, 1, 1, 1, None, 2, 13])]
    sides = [hot, few][:: -1 if hot_side else 1]
    for name, rows in zip("lr", sides, strict=True):
        (tmp_path / f"{name}.jsonl").write_text("".join(f"{json.dumps(r)}\n" for r in rows))
    left, right = (Cramped(1 << 20).read(tmp_path / f"{name}.jsonl") for name in "lr")
    joined = left.join(right, "k", how=how).with_settings(split_size="200KB")

    pairs = [(a["n"], b["n"]) for a in sides[0] for b in sides[1] if a["k"] == b["k"] is not None]
    keys = [{one["k"] for one in side} - {None} for side in sides]
    lone = [[one["n"] for one in sides[at] if one["k"] not in keys[1 - at]] for at in (0, 1)]
    pairs += [(n, None) for n in lone[0]] * (how in ("left", "outer"))
    pairs += [(None, n) for n in lone[1]] * (how in ("right", "outer"))
    if how in ("semi", "anti"):
        expected = [one["n"] for one in sides[0] if (one["k"] in keys[1]) == (how == "semi")]
        assert Counter(joined.map(lambda one: one["n"])) == Counter(expected)
    else:
        found = joined.map(lambda pair: tuple(side and side["n"] for side in pair))
        assert Counter(found) == Counter(pairs)
