import random
from collections import Counter

import pytest

import overhand
from overhand import BalancedPartitioner, Pairs, RangePartitioner
from overhand._runners.inline import run_inline
from overhand._submit.submission import prepare
from support.jobs import WordCount
from support.tools import contents, parts


class Uncombined(WordCount):
    combine = None


def zipf(count, seed=0):
    weights = [1 / rank for rank in range(1, 5001)]
    return random.Random(seed).choices([f"w{rank}" for rank in range(5000)], weights, k=count)


def sizes(result):
    return [partition.records for partition in result.partitions]


@pytest.mark.parametrize("reducers", [2, 5, 16, 64])
def test_the_largest_reducer_is_near_the_best_possible(client, write, reducers):
    words = zipf(100_000)
    options = {"reducers": reducers, "partitioner": BalancedPartitioner(), "split_size": 50_000}
    result = client.run(Uncombined(), input=write("t", "\n".join(words)), **options)
    assert sorted(result) == sorted(Counter(words).items())
    assert max(sizes(result)) <= 1.1 * max(len(words) / reducers, *Counter(words).values())
    assert sum(part.bytes for part in result.partitions) == result.counters["shuffle_bytes"]


@pytest.mark.parametrize("where", [0, 10_000, 20_000])
def test_a_hot_key_has_a_reducer_to_itself_wherever_it_lies(client, write, out, where):
    words = [f"w{number}" for number in range(20_000)]
    words[where:where] = ["hot"] * 9000
    options = {"reducers": 4, "partitioner": BalancedPartitioner(), "split_size": 20_000}
    client.run(Uncombined(), input=write("t", "\n".join(words)), output=out, **options)
    assert ["hot\t9000"] in parts(out)
    assert sum(map(len, parts(out))) == 20_001


def test_large_values_count_and_groups_stay_together(client):
    class Sized(overhand.Job):
        def map(self, number, size):
            yield (number % 400, number), "x" * size

        def group(self, key):
            return key[0]

        def reduce(self, group, values):
            yield group, len(values)

    given = Pairs((number, 100_000 if number % 400 < 8 else 1) for number in range(4000))
    result = client.run(Sized(), input=given, reducers=4, partitioner=BalancedPartitioner())
    assert sorted(result) == [(group, 10) for group in range(400)]
    loads = [partition.bytes for partition in result.partitions]
    assert max(loads) <= 1.1 * sum(loads) / 4


@pytest.mark.parametrize("job", [WordCount, Uncombined])
def test_balanced_output_does_not_depend_on_memory(write, tmp_path, job):
    text = write("t", "\n".join(zipf(30_000)))
    options = {"reducers": 6, "partitioner": BalancedPartitioner()}
    for memory in (100_000, 100_000_000):
        run_inline(prepare(job(), text, tmp_path / str(memory), False, options), memory)
    assert contents(tmp_path / "100000") == contents(tmp_path / "100000000")


class Lines(overhand.Job):
    reducers = 8
    partitioner = RangePartitioner()

    def map(self, offset, line):
        yield line[:8], None


@pytest.mark.parametrize("layout", ["sorted", "clustered", "one frequent key"])
def test_ranges_stay_even(client, write, layout):
    keys = [f"{number:08}{' ' * 50}\n" for number in range(200_000)]
    if layout == "one frequent key":
        keys[50_000:100_000] = keys[50_000:50_001] * 50_000
    files = [keys] if layout == "sorted" else [keys[150_000:], keys[:1000], keys[1000:150_000]]
    given = [write(str(number), "".join(lines)) for number, lines in enumerate(files)]
    *others, largest = sorted(sizes(client.run(Lines(), input=given)))
    if layout == "one frequent key":
        assert (largest, max(others) < 1.25 * 150_000 / 7) == (50_000, True)
    else:
        assert largest < 1.15 * 200_000 / 8


def test_skew_is_explained(client, write):
    text = write("t", "".join(f"ATL ATL ATL w{number}\n" for number in range(50_000)))
    (warning,) = client.run(Uncombined(), input=text, reducers=8).warnings
    for fact in ("'ATL' (75.0%)", "BalancedPartitioner", "combiner", "finer key"):
        assert fact in warning
    assert client.run(WordCount(), input=text, reducers=8).warnings == []
