"""What hooks are given, and what becomes of what they give, on a cluster and inline."""

import functools
import os
from collections import Counter
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path

import numpy as np
import pytest

import overhand
from overhand import HashPartitioner, Pairs, RangePartitioner, descending
from support.jobs import Collect, WordCount
from support.strategies import Box, Suit
from support.tools import parts


@pytest.fixture(params=["cluster", "inline"])
def run(request, client):
    return (
        client.run if request.param == "cluster" else functools.partial(overhand.run, inline=True)
    )


class Tally(overhand.Job):
    reducers = 1
    seen = Counter()  # Even state on the class is fresh for each task.

    def setup(self):
        self.count(f"{self.task.phase} tasks")

    def map(self, offset, line):
        self.seen[line] += 1

    def finish_map(self):
        return self.seen.items()

    def reduce(self, line, counts):
        self.seen[line] = sum(counts)

    def finish_reduce(self):
        yield from self.seen.most_common(1)


def test_setup_and_finish_hooks_start_afresh(run, write):
    result = run(Tally(), input=write("t", "a\nb\na\na\n"), split_size=2)
    assert list(result) == [("a", 3)]
    assert (result.counters["map tasks"], result.counters["reduce tasks"]) == (4, 1)


def test_a_keyword_overrides_a_slot_or_a_property(run):
    @dataclass(slots=True)
    class Slotted(overhand.Job):
        reducers: int = 2

    class Computed(overhand.Job):
        reducers = property(lambda self: 2)

    for job in (Slotted(), Computed()):
        assert len(run(job, input=Pairs([]), reducers=3).partitions) == 3


def test_counters(run, write):
    class Counting(WordCount):
        def reduce(self, word, counts):
            self.count("calls")
            yield word, sum(counts)

        combine = reduce

    result = run(Counting(), input=write("t", "a b a\nb c\n"), reducers=2)
    assert result.counters.pop("shuffle_bytes") == sum(part.bytes for part in result.partitions)
    assert +result.counters == {
        "calls": 3,
        "map_input_records": 2,
        "map_output_records": 5,
        "combine_input_records": 5,
        "combine_output_records": 3,
        "reduce_input_groups": 3,
        "reduce_input_records": 3,
        "reduce_output_records": 3,
    }


@dataclass(frozen=True)
class WithoutStopWords(overhand.Job):
    stop: set = field(default_factory=set)

    def setup(self):
        self.stop.update(self.file("stop words.txt").read_text().split())

    def map(self, offset, line):
        self.count("lines")
        return [(word, None) for word in line.split() if word not in self.stop]


def test_side_files(run, write):
    stop = write("stop words.txt", "a the")
    result = run(WithoutStopWords(), input=write("t", "the cat\n"), files=[stop])
    assert list(result) == [("cat", None)]


def test_hooks_can_be_called_from_a_unit_test():
    assert WithoutStopWords({"the"}).map(0, "the cat") == [("cat", None)]


class Where(overhand.Job):
    reducers = 0

    def map(self, offset, line):
        yield self.task.input_path, line


def test_inputs_keep_their_order_and_their_names(run, write, tmp_path, monkeypatch):
    for name in (
        "d/b",
        "d/a/z",
        "d/a.txt",
        "d/_SUCCESS",
        "d/.skip/x",
        "e[1]/2.log",
        "e[1]/1.log",
        "e[1]/.0.log",
    ):
        write(name, name)
    monkeypatch.chdir(tmp_path / "in")
    found = list(run(Where(), input=["e[1]/*.log", Path("d"), "d/_SUCCESS"]))
    assert found == [
        (name, name)
        for name in ("e[1]/1.log", "e[1]/2.log", "d/a/z", "d/a.txt", "d/b", "d/_SUCCESS")
    ]
    assert [name for name, _ in run(Where(), input="d/**")] == ["d/a/z", "d/a.txt", "d/b"]


def test_hashing_on_a_part_and_isolating(run, out):
    pairs = Pairs(((letter, number), None) for letter in "abcdef" for number in range(3))
    placement = HashPartitioner(on=lambda key: key[0], isolate=["c"])
    run(overhand.Job(), input=pairs, output=out, reducers=3, partitioner=placement)
    places = {line[0]: number for number, lines in enumerate(parts(out)) for line in lines}
    assert places == {x: 0 if x == "c" else 1 + overhand.stable_hash(x) % 2 for x in "abcdef"}


def test_given_cuts(run, out):
    pairs = Pairs((number, None) for number in (30, 20, 19, 10, 9))
    run(overhand.Job(), input=pairs, output=out, partitioner=RangePartitioner([10, 20]))
    assert parts(out) == [["9"], ["10", "19"], ["20", "30"]]


def test_pythons_own_hash_agrees_across_workers(client, write):
    class Hashed(WordCount):
        reducers = 5

        def partition(self, word, count, n):
            return hash(word) % n

    result = client.run(Hashed(), input=write("t", "a b c d e f\n" * 8), split_size=12)
    assert sorted(result) == [(word, 8) for word in "abcdef"]


def test_descending_within_a_group(run):
    class Latest(Collect):
        def map(self, user, time):
            yield (user, descending(time)), time

        def group(self, key):
            assert type(key[1]) is int
            return key[0]

    pairs = Pairs([("b", 1), ("a", 2), ("a", 9), ("b", 5)])
    assert list(run(Latest(), input=pairs, reducers=1)) == [("a", [9, 2]), ("b", [5, 1])]


def test_values_beyond_memory_are_still_a_sequence(run):
    class Many(overhand.Job):
        def map(self, key, count):
            return ((key, f"{number:0100}") for number in range(count))

        def reduce(self, key, values):
            yield len(values), (sum(map(int, values)), sum(map(int, values)), int(values[-2]))

    total = sum(range(50_000))
    assert list(run(Many(), input=Pairs([("k", 50_000)]))) == [(50_000, (total, total, 49_998))]


def test_text_fields(run, out):
    rows = [
        (None, "only\ta value"),
        (("a", None, 1.5), None),
        (date(2024, 2, 29), [1, "é", None]),
        (Suit.CLUBS, {"k": (1, 2)}),
        (b"raw", ({2, 1}, True)),
        (np.int64(3), np.array([1, 2])),
    ]
    run(overhand.Job(), input=Pairs(rows), output=out, reducers=0)
    assert parts(out)[0] == [
        "only\ta value",
        "a\t\t1.5",
        '2024-02-29\t[1, "é", null]',
        'c\t{"k": [1, 2]}',
        "raw\t[1, 2]\tTrue",
        "3\t[1, 2]",
    ]


def test_records_and_results_feed_other_jobs(run, out):
    pairs = [(Box(number), {number: (1.0, b"x")}) for number in range(3)]
    stored = run(
        overhand.Job(), input=Pairs(iter(pairs)), output=out, output_format=overhand.Records()
    )
    in_memory = run(overhand.Job(), input=out, input_format=overhand.Records())
    assert list(stored) == list(in_memory) == pairs
    both = run(Collect(), input=[stored, in_memory], reducers=1)
    assert list(both) == [(key, [value, value]) for key, value in pairs]


def test_empty_input_gives_empty_parts(run, write, out):
    run(WordCount(), input=[write("empty", ""), Pairs([])], output=out, reducers=2)
    assert sorted(os.listdir(out)) == ["_SUCCESS", "part-r-00000", "part-r-00001"]


def test_prints_reach_the_user(run, capsys):
    class Talkative(overhand.Job):
        def map(self, key, value):
            print("saw", key)

    run(Talkative(), input=Pairs([("é", 1)]))
    assert capsys.readouterr().out == "saw é\n"
