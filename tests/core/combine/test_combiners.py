import contextlib
import functools
import heapq
import math
import mmap
import operator
import random
import socket
import sqlite3
import statistics
import subprocess
import time
import uuid
from collections import Counter
from dataclasses import dataclass
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import overhand
from overhand import Pairs
from overhand_core.combine.trials import CombinerTrials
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
        self.total = total

    def __repr__(self):
        return f"Opaque({self.total})"


def merge_opaque(values):
    first = values[0]
    first.total += sum(value.total for value in values[1:])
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
    "frames": (sum, lambda r: pd.DataFrame({"a": [r.random()], "b": [1]})),
    "rounded prices": (lambda v: round(sum(v), 2), lambda r: r.randrange(999) / 100),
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
    "mean without equality": (
        lambda v: Opaque(statistics.fmean(x.total for x in v)),
        lambda r: Opaque(r.random()),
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
    assert "reduce makes" in result.warnings[0]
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


def test_the_check_thins_out(write, monkeypatch):
    tried = []
    monkeypatch.setattr(
        CombinerTrials, "counterexample", lambda self, cases: tried.extend(cases) or ""
    )
    text = write("t", "".join(f"k{number % 20_000} {number}\n" for number in range(60_000)))
    overhand.run(Mean(), text, split_size="1GB", inline=True)
    assert 0 < len({case.key for case in tried}) < 100


@dataclass
class Hooks(overhand.Job):
    """Its hooks make one value, or none if that is None."""

    shrink: object
    conclude: object
    reducers = 2

    def combine(self, key, values):
        if (value := self.shrink(key, values)) is not None:
            yield key, value

    def reduce(self, key, values):
        if (value := self.conclude(key, values)) is not None:
            yield key, value


def total(key, values):
    return sum(values)


def total_from(least):
    return lambda key, values: sum(values) if sum(values) >= least else None


def odd_one_out(key, values):
    return statistics.fmean(values) if key == 5 else sum(values)


MISLEADING = {
    "a sum under len": (total, lambda key, values: len(values), 9),
    "a sum under len, one value to a key and task": (total, lambda key, values: len(values), 3000),
    "a sum under a mean": (total, lambda key, values: statistics.fmean(values), 9),
    "a threshold in both": (total_from(5000), total_from(5000), 3),
    "a threshold on len": (total, lambda key, values: len(values) >= 5000 or None, 3),
    "a label by len": (total, lambda key, values: "hot" if len(values) > 5000 else "cold", 3),
    "a band of len": (total, lambda key, values: 20 <= len(values) <= 30 or None, 700),
    "a cap": (lambda key, values: min(sum(values), 5000), total, 3),
    "only long lists are cut": (lambda key, values: sum(values[:500]), total, 3),
    "one key among few": (odd_one_out, odd_one_out, 9),
    "the order of a list": (lambda key, values: max(values), lambda key, values: values[0], 7),
}


@pytest.mark.parametrize("name", MISLEADING)
def test_reduce_concludes_what_it_would_without_the_combiner(client, name):
    shrink, conclude, keys = MISLEADING[name]
    pairs = [(number % keys, 1 + number % 5) for number in range(18_000)]
    result = client.run(Hooks(shrink, conclude), Pairs(pairs), split_size=8000)
    expected = {key: conclude(key, [v for _, v in pairs[key::keys]]) for key in range(keys)}
    assert dict(result) == expected
    assert "without its combiner" in result.warnings[0]


class Popular(overhand.Job):
    def combine(self, key, values):
        yield key, sum(values)

    def reduce(self, key, values):
        yield key, sum(1 for _ in values) >= 200


def test_a_reducer_too_slow_for_every_sample_is_still_tried_on_the_largest_key(monkeypatch):
    monkeypatch.setattr("overhand_core.combine.trials._SECONDS_FOR_A_PASS", 0)
    pairs = [(key, 1) for key in range(15) for _ in range(300)]
    result = overhand.run(Popular(), Pairs(pairs), inline=True)
    assert list(result) == [(key, True) for key in range(15)]


class FirstVisits(overhand.Job):
    def combine(self, key, pages):
        return [(key, page) for page in set(pages)]

    def reduce(self, key, pages):
        seen = set()
        for page in pages:
            if page not in seen:
                seen.add(page)
                yield key, page


class VisitsAndPages(overhand.Job):
    def combine(self, key, pages):
        return [(key, page) for page in sorted(pages)]

    def reduce(self, key, pages):
        yield key, (list(pages), len(set(pages)))


class VisitsAndListedPages(VisitsAndPages):
    def reduce(self, key, pages):
        yield key, (list(pages), list(set(pages)))


class NamesItsSet(VisitsAndPages):
    def combine(self, key, pages):
        return [(key, page) for page in reversed(pages)]

    def reduce(self, key, pages):
        distinct = set(pages)
        yield key, (tuple(pages), len(distinct))


@pytest.mark.parametrize("job", [FirstVisits, VisitsAndPages, VisitsAndListedPages, NamesItsSet])
def test_a_set_whose_order_does_not_show_is_no_excuse_for_another_order(job):
    pages = [3, 1, 3, 2, 1, 0]
    result = overhand.run(job(), Pairs((0, page) for page in pages), inline=True)
    assert list(result) == list(job().reduce(0, pages))


class TopThree(WordCount):
    reducers = 1

    def setup(self):
        self.best = []

    def reduce(self, word, counts):
        self.best = heapq.nlargest(3, [*self.best, (self.weigh(counts), word)])

    def weigh(self, counts):
        return sum(counts)

    def finish_reduce(self):
        return [(word, count) for count, word in self.best]


class Swallows(TopThree):
    combine = TopThree.reduce


class TopThreeByLen(TopThree):
    weigh = staticmethod(len)


@pytest.mark.parametrize("job", [TopThree, Swallows, TopThreeByLen])
def test_a_reducer_that_concludes_only_at_the_end(client, write, job):
    text = write("t", "".join(f"w{number}\n" * number for number in range(40)))
    result = client.run(job(), text, split_size=500)
    assert list(result) == [("w39", 39), ("w38", 38), ("w37", 37)]
    assert len(result.warnings) == (job is not TopThree)


class MeanPrice(overhand.Job):
    def combine(self, key, parts):
        yield key, (sum(price for price, _ in parts), sum(count for _, count in parts))

    def reduce(self, key, parts):
        for _, (prices, count) in self.combine(key, parts):
            yield key, (round(prices / count, 2), f"{prices / count:.2f}")


class Stamped(MeanPrice):
    def reduce(self, key, parts):
        yield key, (sum(n for _, n in parts), time.time(), uuid.uuid4().hex, random.random())


class Distinct(overhand.Job):
    def combine(self, key, parts):
        return [(key, part) for part in set(parts)]

    def reduce(self, key, parts):
        return [(key, part) for part in set(parts)]


def distinct(parts):
    return list(set().union(parts))


class DistinctInAHelper(Distinct):
    def reduce(self, key, parts):
        yield key, distinct(parts)


@pytest.mark.parametrize("job", [MeanPrice, Stamped, Distinct, DistinctInAHelper])
def test_rounding_chance_and_the_order_of_a_set_are_no_counterexamples(client, job):
    rng = random.Random(2)
    pairs = [(rng.randrange(300), (rng.randrange(40) / 100, 1)) for _ in range(9000)]
    result = client.run(job(), Pairs(pairs), split_size=20_000)
    assert result.warnings == []
    assert result.counters["reduce_input_records"] < 9000


@dataclass
class Records(WordCount):
    """Its reducer tells the world each total, in some way."""

    way: str
    place: object
    port: int = 0
    reducers = 1

    def setup(self):
        self.log = open(self.place / "open", "a", buffering=1)  # noqa: SIM115
        with open(self.place / "mapped", "r+b") as file:
            self.mapped = mmap.mmap(file.fileno(), 0)

    def reduce(self, word, counts):
        total = sum(counts)
        match self.way:
            case "new file":
                (self.place / f"seen-{total}").write_text("")
            case "open file":
                print(total, file=self.log)
            case "mapping":
                self.mapped[total] = 1
            case "process":
                subprocess.run(["touch", self.place / f"seen-{total}"], check=True)
            case "database":
                sqlite3.connect(self.place / f"seen-{total}").execute("CREATE TABLE t (a)")
            case "library in C":
                pq.write_table(pa.table({"a": [1]}), str(self.place / f"seen-{total}"))
            case "socket":
                with socket.socket(type=socket.SOCK_DGRAM) as sender:
                    sender.sendto(b"%d" % total, ("127.0.0.1", self.port))
        yield word, total


class RecordsTwice(Records):
    combine = Records.reduce


@pytest.mark.parametrize(
    ("job", "way"),
    [
        *((Records, way) for way in ("new file", "open file", "mapping", "process")),
        *((Records, way) for way in ("database", "library in C", "socket")),
        (RecordsTwice, "new file"),
    ],
)
def test_side_effects_see_only_whole_values(client, write, tmp_path, job, way):
    (tmp_path / "mapped").write_bytes(bytes(10_000))
    with socket.socket(type=socket.SOCK_DGRAM) as server:
        server.bind(("127.0.0.1", 0))
        server.setblocking(False)
        job = job(way, tmp_path, server.getsockname()[1])
        result = client.run(job, write("t", "a\n" * 90), split_size=60, backup_attempts=False)
        seen = [int(path.name[5:]) for path in tmp_path.glob("seen-*")]
        with contextlib.suppress(BlockingIOError):
            while True:
                seen.append(int(server.recv(99)))
    seen += map(int, (tmp_path / "open").read_text().split())
    seen += [at for at, byte in enumerate((tmp_path / "mapped").read_bytes()) if byte]
    assert (list(result), seen) == ([("a", 90)], [90])
    assert len(result.warnings) == isinstance(job, RecordsTwice)


@pytest.mark.parametrize("way", ["file", "process"])
def test_a_reducer_with_side_effects_is_still_checked(client, write, tmp_path, way):
    class Counts(WordCount):
        def reduce(self, word, counts):
            if way == "file":
                (tmp_path / "log").write_text(word)
            else:
                subprocess.run(["true"], check=True)
            yield word, len(counts)

    assert list(client.run(Counts(), write("t", "a\n" * 90), split_size=60)) == [("a", 90)]


def test_the_check_can_be_turned_off(client, write):
    result = client.run(
        Mean(), input=write("t", "a 0\na 0\na 0\na 8\n"), split_size=12, check_combiner=False
    )
    assert (list(result), result.warnings) == ([("a", 4)], [])


class AddsInPython(WordCount):
    def combine(self, word, counts):
        yield word, sum(list(counts))


class PassesOn(WordCount):
    def combine(self, word, counts):
        return [(word, count) for count in counts]


@pytest.mark.parametrize(("job", "copies"), [(AddsInPython, 1), (PassesOn, 3)])
def test_a_combiner_that_shrinks_nothing_is_stopped(write, job, copies):
    text = write("t", "".join(f"w{number}\n" * copies for number in range(100_000)) + "hot\n" * 999)
    result = overhand.run(job(), input=text, split_size="1GB", inline=True)
    assert result.counters["combine_input_records"] < 20_000
    assert sum(count for _, count in result) == 100_000 * copies + 999
    if job is AddsInPython:
        assert result.counters["reduce_input_records"] == 100_001


class Wraps(overhand.Job):
    def map(self, offset, line):
        yield line, 1

    def combine(self, word, counts):
        yield word, [sum(sum(count) if isinstance(count, list) else count for count in counts)]


@pytest.mark.parametrize(("job", "is_spared"), [(AddsInPython, True), (Wraps, False)])
def test_a_combiner_is_spared_lone_values_only_if_it_leaves_them_alone(write, job, is_spared):
    text = write("t", "".join(f"w{n}\n" * (1 + n % 2 * 3) for n in range(40_000)))
    result = overhand.run(job(), input=text, split_size="1GB", check_combiner=False, inline=True)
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
