import functools
import heapq
import math
import operator
import random
import statistics
from collections import Counter
from dataclasses import dataclass
from decimal import Decimal

import numpy as np
import pytest

import overhand
from overhand import Pairs
from support.jobs import WordCount
from support.tools import command, leftovers


@dataclass
class Folding(overhand.Job):
    fold: object
    reducers = 1
    split_size = 300

    def reduce(self, key, values):
        yield key, self.fold(values)

    combine = reduce


class Opaque:
    def __init__(self, total):
        self.total, self.merges = total, 0


def merge_opaque(values):
    first = values[0]
    first.total += sum(value.total for value in values[1:])
    first.merges += 1
    return first


def extend_first(values):
    for value in values[1:]:
        values[0].extend(value)
    return values[0]


def top_heap(lists):
    heap = []
    for item in (item for items in lists for item in items):
        (heapq.heappush if len(heap) < 5 else heapq.heappushpop)(heap, item)
    return heap


def tangled():
    knot = Opaque(0.5)
    knot.left = knot.right = knot.up = knot
    return knot


def union(values):
    return functools.reduce(operator.or_, values)


SOUND = {
    "float sums": (sum, lambda r: r.uniform(-1, 1) * 10 ** r.randrange(12)),
    "sums that cancel": (sum, lambda r: r.choice([1e16, -1e16, 0.1])),
    "NaN": (sum, lambda r: r.choice([math.nan, 1.0, math.inf])),
    "decimals": (sum, lambda r: Decimal(r.randrange(99)) / 7),
    "ties": (
        functools.partial(max, key=operator.itemgetter(0)),
        lambda r: (r.randrange(2), r.random()),
    ),
    "top k": (lambda v: heapq.nlargest(3, (x for xs in v for x in xs)), lambda r: [r.randrange(9)]),
    "top k as a heap": (top_heap, lambda r: [r.randrange(99)]),
    "first": (operator.itemgetter(0), lambda r: r.random()),
    "last": (operator.itemgetter(-1), lambda r: r.random()),
    "concatenation that mutates": (extend_first, lambda r: [r.random()]),
    "set union": (union, lambda r: {str(r.randrange(50))}),
    "Counter": (lambda v: sum(v, Counter()), lambda r: Counter({r.randrange(4): r.random()})),
    "arrays": (sum, lambda r: np.array([r.uniform(-9, 9), math.nan], dtype=np.float32)),
    "sum and count": (lambda v: tuple(map(sum, zip(*v, strict=True))), lambda r: (r.random(), 1)),
    "values that refer to themselves": (operator.itemgetter(0), lambda r: tangled()),
    "no equality": (merge_opaque, lambda r: Opaque(r.random())),
}
UNSOUND = {
    "mean": (statistics.fmean, lambda r: r.random()),
    "mean of timestamps": (statistics.fmean, lambda r: 1.7e12 + r.randrange(999)),
    "mean beside a large element": (
        lambda v: np.mean(v, axis=0),
        lambda r: np.array([5e4, r.random()], "f4"),
    ),
    "count": (len, lambda r: 1),
    "median": (statistics.median, lambda r: r.randrange(1000)),
    "sum of squares": (lambda v: sum(x * x for x in v), lambda r: r.randrange(2, 9)),
    "distinct count": (lambda v: len(set(v)), lambda r: r.randrange(9)),
    "mean of arrays": (lambda v: np.mean(v, axis=0), lambda r: np.array([r.random()])),
    "mean in a dict": (
        lambda v: {"m": sum(x["m"] for x in v) / len(v)},
        lambda r: {"m": r.random()},
    ),
    "cannot take its own result": (lambda v: str(sum(v)), lambda r: 1),
}


def pairs_from(make):
    rng = random.Random(0)
    return [(rng.randrange(5), make(rng)) for _ in range(200)]


@pytest.mark.parametrize("name", SOUND)
def test_a_sound_combiner_is_kept(name):
    fold, make = SOUND[name]
    result = overhand.run(Folding(fold), input=Pairs(pairs_from(make)), inline=True)
    assert result.warnings == []
    assert result.counters["combine_input_records"] == 200


@pytest.mark.parametrize("name", UNSOUND)
def test_an_unsound_combiner_is_dropped(name):
    fold, make = UNSOUND[name]
    pairs = pairs_from(make)
    result = overhand.run(Folding(fold), input=Pairs(pairs), inline=True)
    expected = [(key, fold([value for k, value in pairs if k == key])) for key in range(5)]
    assert repr(list(result)) == repr(expected)
    assert "combine makes" in result.warnings[0]
    assert result.counters["combine_input_records"] == 0


class Mean(overhand.Job):
    def map(self, offset, line):
        self.count("lines")
        key, number = line.split()
        yield key, int(number)

    def reduce(self, key, numbers):
        yield key, sum(numbers) / len(numbers)

    combine = reduce


class GroupedMean(Mean):
    def group(self, key):
        return key[0]


@pytest.mark.parametrize("job", [Mean, GroupedMean])
def test_a_flaw_that_shows_only_in_the_last_reduce(client, cluster, write, job):
    dull = "".join(f"{chr(0x4E00 + number)} 1\n" * 2 for number in range(3000))
    files = [write("a", dull + "\U0001f600 0\n" * 3), write("b", "\U0001f600 8\n" + dull)]
    result = client.run(job(), input=files, reducers=3, split_size=len(dull.encode()) + 21)
    assert dict(result)["\U0001f600"] == 2
    assert (result.counters["lines"], len(result.warnings)) == (12_004, 1)
    assert leftovers(cluster.folder) == []


def test_the_check_thins_out(write):
    class Calls(Mean):
        def reduce(self, key, numbers):
            calls.append(key)
            yield key, sum(numbers)

        combine = reduce

    calls = []
    text = write("t", "".join(f"k{number % 20_000} {number}\n" for number in range(60_000)))
    overhand.run(Calls(), text, split_size="1GB", inline=True)
    assert len(calls) < 1.02 * 40_000


def test_the_check_can_be_turned_off(client, write):
    result = client.run(
        Mean(), input=write("t", "a 0\na 0\na 0\na 8\n"), split_size=12, check_combiner=False
    )
    assert (list(result), result.warnings) == ([("a", 4)], [])


class PassesOn(WordCount):
    def combine(self, word, counts):
        return [(word, count) for count in counts]


@pytest.mark.parametrize(("job", "copies"), [(WordCount, 1), (PassesOn, 3)])
def test_a_combiner_that_shrinks_nothing_is_stopped(write, job, copies):
    text = write("t", "".join(f"w{number}\n" * copies for number in range(100_000)) + "hot\n" * 999)
    result = overhand.run(job(), input=text, split_size="1GB", inline=True)
    assert result.counters["combine_input_records"] < 20_000
    assert sum(count for _, count in result) == 100_000 * copies + 999
    if job is WordCount:
        assert result.counters["reduce_input_records"] == 100_001


class Wraps(overhand.Job):
    def map(self, offset, line):
        yield line, 1

    def combine(self, word, counts):
        yield word, [sum(sum(count) if isinstance(count, list) else count for count in counts)]


@pytest.mark.parametrize(("job", "is_spared"), [(WordCount, True), (Wraps, False)])
def test_a_combiner_is_spared_lone_values_only_if_it_leaves_them_alone(write, job, is_spared):
    text = write("t", "".join(f"w{n}\n" * (1 + n % 2 * 3) for n in range(40_000)))
    result = overhand.run(job(), input=text, split_size="1GB", inline=True)
    assert (result.counters["combine_input_records"] < 100_000) == is_spared
    assert result.counters["reduce_input_records"] == 40_000


CHECKED = """
import random, overhand
class Good(overhand.Job):
    def map(self, offset, line):
        yield line.split()[0], int(line.split()[1]) / 7
    def reduce(self, key, values):
        yield key, sum(values)
    combine = reduce
class Counts(Good):
    def reduce(self, key, values):
        yield key, len(values)
class Scatters(Good):
    reducers = 2
    def partition(self, key, value, n):
        return int(value) % n
class SplitsGroups(Good):
    reducers = 3
    def map(self, offset, line):
        yield tuple(line.split()), 1
    def group(self, key):
        return key[0]
    def partition(self, key, value, n):
        return overhand.stable_hash(key) % n
class Numbers(Good):
    seen = 0
    def map(self, offset, line):
        self.seen += 1
        yield line.split()[0], self.seen
class Running(Good):
    total, combine = 0, None
    def reduce(self, key, values):
        self.total += sum(values)
        yield key, self.total
class Dice(Good):
    def map(self, offset, line):
        yield "all", random.random()
class Breaks(Good):
    def map(self, offset, line):
        yield line, 1 / (int(line.split()[1]) - 30)
twice = overhand.chain(Good(), overhand.Job())
"""


@pytest.mark.parametrize(
    ("job", "fact"),
    [
        ("Good", ""),
        ("twice", ""),
        ("Counts", "len(values)"),
        ("Scatters", "The key 'k0' goes to reducers 0 and 1"),
        ("SplitsGroups", "partition by the group alone"),
        ("Numbers", "map keeps state"),
        ("Running", "reduce keeps state"),
        ("Dice", "chance"),
        ("Breaks", "rows:31"),
    ],
)
def test_overhand_check(write, job, fact):
    rows = write("rows", "".join(f"k{number % 9} {number}\n" for number in range(200)))
    finished = command("check", f"{write('jobs.py', CHECKED)}:{job}", rows)
    assert finished.returncode == bool(fact), finished.stdout + finished.stderr
    assert fact in finished.stdout + finished.stderr
    assert finished.stdout.count("PROBLEM") == (fact != "" and job != "Breaks")
