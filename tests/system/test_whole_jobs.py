"""Whole jobs against a naive sort and group, which shares no code with either kernel."""

import itertools
import random
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import overhand
from overhand._runners.inline import run_inline
from overhand._submit.submission import prepare
from overhand_core.kernel.keys import plain
from support.jobs import Collect, WordCount
from support.strategies import keys, pair_lists, plain_keys, rank
from support.tools import contents, parts


class Unpack(overhand.Job):
    """Input keys lose `descending`, so the pair travels as a value."""

    def map(self, _, pair):
        yield pair[0], [pair[1]]

    def reduce(self, key, lists):
        yield key, [value for values in lists for value in values]


class Combined(Unpack):
    combine = Unpack.reduce


class Unchecked(Combined):
    """The check forks the tests' large process many times, and is the same for any partitioner."""

    check_combiner = False


class Grouped(Combined):
    def group(self, key):
        return key[0]


def naive(pairs, reducers, group=lambda key: key):
    def place(pair):
        return overhand.stable_hash(group(pair[0])) % reducers, rank(group(pair[0]))

    ordered = sorted(pairs, key=lambda pair: (place(pair), rank(pair[0])))
    groups = [list(members) for _, members in itertools.groupby(ordered, place)]
    return [(plain(group(members[0][0])), [value for _, value in members]) for members in groups]


def run(job, pairs, memory, **options):
    return run_inline(prepare(job, overhand.Pairs(enumerate(pairs)), None, False, options), memory)


memories = st.sampled_from([1, 3000, 1 << 20])
split_sizes = st.sampled_from([40, 300, None])


@given(pair_lists(), st.sampled_from([Unpack, Combined]), st.integers(1, 4), memories, split_sizes)
def test_hashed(pairs, job, reducers, memory, split_size):
    result = run(job(), pairs, memory, reducers=reducers, split_size=split_size)
    assert repr(list(result)) == repr(naive(pairs, reducers))
    assert result.counters["map_output_records"] == len(pairs)


@given(
    pair_lists(st.tuples(st.sampled_from([0, "a", (1, "b")]) | plain_keys, keys)),
    memories,
    split_sizes,
)
def test_secondary_sort(pairs, memory, split_size):
    result = run(Grouped(), pairs, memory, reducers=2, split_size=split_size)
    expected = naive(pairs, 2, lambda key: key[0])
    assert repr([(rank(k), v) for k, v in result]) == repr([(rank(k), v) for k, v in expected])


@given(pair_lists(), st.sampled_from([None, 2, 5]), memories, split_sizes)
def test_ranges_are_sorted_throughout(pairs, reducers, memory, split_size):
    options = {"partitioner": overhand.RangePartitioner(), "split_size": split_size}
    result = run(Unchecked(), pairs, memory, reducers=reducers, **options)
    assert repr(list(result)) == repr(naive(pairs, 1))


@pytest.fixture(scope="module")
def cramped():
    cluster = overhand.LocalCluster(workers=2, slots=1, memory="8KB")
    with cluster, overhand.Client(cluster) as client:
        yield client


@settings(max_examples=12)
@given(pair_lists(max_size=100), st.sampled_from([Unpack, Combined]), st.integers(1, 3))
def test_on_a_cluster_with_tiny_memory(cramped, pairs, job, reducers):
    given = overhand.Pairs(enumerate(pairs))
    result = cramped.run(job(), input=given, reducers=reducers, split_size=500)
    assert repr(list(result)) == repr(naive(pairs, reducers))


def test_several_merge_passes_give_the_same_bytes(client, cramped, write, tmp_path):
    rng = random.Random(1)
    lines = [f"{rng.randrange(300)} {rng.randrange(300)}" for _ in range(3000)]
    text = write("text", "\n".join(lines))

    class Offsets(Collect):
        def map(self, offset, line):
            return [(word, offset) for word in line.split()]

    client.run(Offsets(), input=text, output=tmp_path / "roomy", reducers=2)
    result = cramped.run(
        Offsets(), input=text, output=tmp_path / "cramped", reducers=2, split_size=3000
    )
    assert contents(tmp_path / "cramped") == contents(tmp_path / "roomy")
    assert result.counters["spilled_records"] > 3 * result.counters["map_output_records"]


@pytest.mark.parametrize("partitioner", [None, overhand.HashPartitioner()])
def test_the_engine_picks_the_reducers(client, write, out, partitioner):
    words = [f"w{number}" for number in range(400_000)]
    client.run(WordCount(), input=write("t", "\n".join(words)), output=out, partitioner=partitioner)
    files = [[line.split("\t")[0] for line in lines] for lines in parts(out)]
    assert len(files) > 1
    assert all(found == sorted(found) for found in files)
    assert Counter(itertools.chain(*files)) == Counter(words)
    if partitioner:
        places = [{overhand.stable_hash(word) % len(files) for word in found} for found in files]
        assert places == [{number} for number in range(len(files))]
