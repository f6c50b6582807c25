"""The kernel against a naive sort-and-group, and against bytes that may never change."""

import csv
import itertools
import random
from operator import itemgetter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import overhand
from overhand_core import kernel
from overhand_core.formats.csv.dialect import Dialect
from overhand_core.formats.text import _line_of
from overhand_core.kernel.keys import plain
from overhand_core.kernel.values import dump
from support.strategies import keys, pair_lists, plain_keys, rank, values


def first_part(key):
    return key[0] if isinstance(key, tuple) and key else key


def whole(key):
    return key


def drained(pairs, buckets=3, **placement):
    buffer = kernel.Buffer(buckets, 1 << 30, None, **placement)
    buffer.map(None, [key for key, _ in pairs], [value for _, value in pairs])
    assert buffer.records == len(pairs)
    return list(buffer.drain())


def merger(pairs, runs, folder, tripwire=None, **placement):
    """Over the pairs, cut into this many runs."""
    edges = [len(pairs) * number // runs for number in range(runs + 1)]
    parts = (pairs[start:end] for start, end in itertools.pairwise(edges))
    blocks = [list(map(itemgetter(1), drained(part, 1, **placement))) for part in parts]
    return kernel.Merger(blocks, str(folder), tripwire)


def reduced(merged, hook=lambda key, values: [(key, list(values))]):
    seen = []
    merged.reduce(hook, kernel.CallSink(lambda *pair: seen.append(pair)))
    return seen


def reread(run, folder):
    return reduced(kernel.Merger([[block for block, _ in run]], str(folder)))


def naive(pairs, group=whole):
    in_order = sorted(pairs, key=lambda pair: (rank(group(pair[0])), rank(pair[0])))
    groups = (
        list(members) for _, members in itertools.groupby(in_order, lambda p: rank(group(p[0])))
    )
    return [(plain(group(members[0][0])), [value for _, value in members]) for members in groups]


PLACEMENTS = {
    "hash": ({}, lambda key, value: overhand.stable_hash(key) % 3),
    "group": ({"group": first_part}, lambda key, value: overhand.stable_hash(first_part(key)) % 3),
    "partition": (
        {"partition": lambda key, value, n: len(repr(value)) % n},
        lambda key, value: len(repr(value)) % 3,
    ),
    "place": ({"place": lambda key: rank(key)[0] % 3}, lambda key, value: rank(key)[0] % 3),
    "cuts": (
        {"cuts": [kernel.encode_key(0), kernel.encode_key("a")]},
        lambda key, value: (rank(key) >= rank(0)) + (rank(key) >= rank("a")),
    ),
}


@given(pair_lists(plain_keys), st.sampled_from(list(PLACEMENTS)))
def test_each_pair_lands_in_its_bucket_in_order(tmp_path, pairs, name):
    placement, bucket_of = PLACEMENTS[name]
    blocks = drained(pairs, **placement)
    for bucket in range(3):
        run = [(block, records) for number, block, records in blocks if number == bucket]
        own = [pair for pair in pairs if bucket_of(*pair) == bucket]
        assert repr(reread(run, tmp_path)) == repr(naive(own, placement.get("group", whole)))
        assert sum(records for _, records in run) == len(own)


@given(pair_lists(), st.integers(1, 5))
def test_merging_and_combining(tmp_path, pairs, runs):
    expected = naive(pairs)
    assert repr(reread(merger(pairs, runs, tmp_path).blocks(), tmp_path)) == repr(expected)
    ends = merger(pairs, runs, tmp_path).combine(lambda key, vs: [(key, vs[0]), (key, vs[-1])])
    assert repr(reread(ends, tmp_path)) == repr([(k, [vs[0], vs[-1]]) for k, vs in expected])


@given(pair_lists(plain_keys), st.integers(1, 5), st.sampled_from([None, first_part]))
def test_reducing(tmp_path, pairs, runs, group):
    expected = naive(pairs, group or whole)
    hooked, passing = (merger(pairs, runs, tmp_path, group=group) for _ in range(2))
    assert repr(reduced(hooked)) == repr(expected)
    in_order = [value for _, values in expected for value in values]
    assert repr([value for _, value in reduced(passing, None)]) == repr(in_order)
    for merged in (hooked, passing):
        assert (merged.groups, merged.records) == (len(expected), len(pairs))
    sizes = sorted((len(values) for _, values in expected), reverse=True)
    assert [size for size, _ in hooked.largest] == sizes[:4]


@pytest.mark.parametrize(
    ("limit", "shown"), [("keys", "cdef"), ("varied_keys", "ef"), ("records", "ce")]
)
def test_a_tripwire_shows_the_keys_past_its_limit(tmp_path, limit, shown):
    lists = {"a": [1], "b": [1, 2], "c": [3, 3, 3], "d": [1, 2], "e": [1, 2, 3], "f": [1]}
    seen = {}
    tripwire = kernel.Tripwire(seen.__setitem__)
    tripwire.keys = tripwire.varied_keys = tripwire.records = 99
    setattr(tripwire, limit, 2)
    pairs = [(key, value) for key, items in lists.items() for value in items]
    reduced(merger(pairs, 2, tmp_path, tripwire))
    assert seen == {key: lists[key] for key in shown}


@pytest.mark.parametrize("spares", [False, True])
def test_lone_values_and_emptied_keys_are_counted(tmp_path, spares):
    merged = merger([("a", 0), ("b", 1), ("c", 1), ("c", 2), ("d", 9), ("d", 9)], 2, tmp_path)
    merged.spares_lone_values = spares
    run = merged.combine(lambda key, values: [(key, 2 * sum(values))] if key != "d" else None)
    assert reread(run, tmp_path) == [("a", [0]), ("b", [1 if spares else 2]), ("c", [6])]
    counts = merged.lone_spared, merged.lone_kept, merged.lone_changed
    assert (counts, merged.emptied) == ((2, 0, 0) if spares else (0, 1, 1), ["d"])


@given(pair_lists(plain_keys), st.sampled_from([None, first_part]))
def test_a_census_does_not_depend_on_spills(tmp_path, pairs, group):
    def census_of(runs):
        census = kernel.Census()
        for block, _ in merger(pairs, runs, tmp_path, group=group).blocks():
            census.add(block)
        return census.finish()

    assert census_of(1) == census_of(4)


def test_sifting_takes_out_the_heaviest_groups(tmp_path):
    pairs = [(number, 1) for number in range(9) for _ in range(number)]
    ((_, block, _),) = drained(pairs, 1)
    (census := kernel.Census()).add(block)
    hashes = {hashed for _, hashed in census.finish()[1][:2]}
    for keep, expected in ((True, [7, 8]), (False, [1, 2, 3, 4, 5, 6])):
        sifted = reread([(kernel.sift(block, hashes, keep), 0)], tmp_path)
        assert sifted == [(number, [1] * number) for number in expected]


@given(st.lists(values, max_size=8))
def test_values_come_back_as_they_went(items):
    blocks = []
    sink = kernel.PairSink(blocks.append, 16, dump, dump)
    sink.extend("map", list(enumerate(items)))
    sink.flush()
    assert repr(kernel.decode_values(b"".join(blocks))[1::2]) == repr(items)
    assert repr(kernel.decode_values(kernel.encode_values(items))) == repr(items)


def test_the_bytes_of_values_are_frozen():
    items = [None, False, True, 5, -300, 0.5, "é", b"x", (1, [2]), {"a": None}]
    assert kernel.encode_values(items).hex() == (
        "0001028503d70404000000000000e03f0502c3a9060178070281080182090105016100"
    )


@given(keys, values)
def test_compiled_text_lines_are_those_of_the_format(key, value):
    blocks = []
    sink = kernel.TextSink(blocks.append, _line_of)
    try:
        expected = _line_of(key, value)
    except (overhand.Error, UnicodeError) as error:
        with pytest.raises(type(error)):
            sink.extend("reduce", [(key, value)])
    else:
        sink.extend("reduce", [(key, value)])
        sink.flush()
        assert blocks == [expected]


@given(
    st.lists(st.sampled_from([b"\n", b"\r", b"a", b"\x0c", b"\xc3\xa9"])).map(b"".join),
    st.sampled_from([None, "utf-8", "latin-1"]),
)
def test_splitting_lines(block, encoding):
    raw = block.splitlines(keepends=True)
    lines = [line.rstrip(b"\r\n") for line in raw]
    assert tuple(map(list, kernel.split_lines(block, 7, encoding))) == (
        list(itertools.accumulate(map(len, raw), initial=7))[:-1],
        [line.decode(encoding) for line in lines] if encoding else lines,
    )


@settings(max_examples=1500)
@given(
    st.lists(st.sampled_from([*'\n\r,," aé', '""', "x" * 30])).map("".join),
    st.sampled_from(['"', None]),
    st.booleans(),
    st.sampled_from(["utf-8", "latin-1"]),
)
def test_cells_are_split_as_the_csv_module_splits_them(text, quote, is_spaced, encoding):
    raw = text.encode(encoding).splitlines(keepends=True)
    lines = [line.decode(encoding).rstrip("\r\n") for line in raw]
    try:
        rows = list(Dialect(",", quote, None, is_spaced).rows(lines))
    except csv.Error:
        rows = []
    width = len(rows[0]) if rows and rows[0] else 1
    splitter = kernel.CellSplitter(",", quote, is_spaced, width, encoding)
    found = splitter.split(b"".join(raw), 7, None)
    is_usual = len(rows) == len(lines) and set(map(len, rows)) == {width}
    if is_usual and all(line.strip(", ") for line in lines):
        offsets = list(itertools.accumulate(map(len, raw), initial=7))[:-1]
        assert tuple(map(list, found)) == (offsets, rows)
    else:
        assert found is None


@pytest.mark.parametrize("result", [(1, 2), [1], [(1, 2, 3)], [[1, 2]], "ab", {"a": 1}, 5])
def test_results_that_are_not_pairs(result):
    with pytest.raises(overhand.Error, match="pair"):
        kernel.Buffer(1, 100, None).extend("map", result)


@pytest.mark.parametrize("seed", range(3))
def test_many_keys_and_long_runs_of_values(tmp_path, seed):
    rng = random.Random(seed)
    prefix = "p" * rng.choice([0, 7, 40])
    pairs = [
        (rng.choice(["hot", f"{prefix}{rng.randrange(9000)}", rng.randrange(-99, 99)]), "v" * size)
        for size in rng.choices([0, 3, 700], k=30_000)
    ]
    assert reduced(merger(pairs, 2, tmp_path)) == naive(pairs)


@pytest.mark.parametrize("odd", ["\0", "\1", "\2", "é", "λ", "\ud800", "\U0001f600"])
def test_an_odd_character_at_every_place_in_a_text(tmp_path, odd):
    texts = ["a" * before + odd + "b" * after for before in range(26) for after in range(26)]
    texts += [odd * length for length in range(70)]
    texts += [text.encode(errors="surrogatepass") for text in texts]
    found = reduced(merger([(text, text) for text in texts], 2, tmp_path))
    assert found == [(text, [text] * texts.count(text)) for text in sorted(set(texts), key=rank)]


@pytest.mark.parametrize("first", [1, None, 300])
@pytest.mark.parametrize("repeats", [0, 1, 40, 70_000])
def test_repeats_of_a_first_value_keep_their_places(tmp_path, first, repeats):
    same = [first] * (repeats + 1)
    expected = {"changes": [*same, 2, first, "x", first], "stays": same}
    pairs = [(key, value) for key, items in expected.items() for value in items]
    assert dict(reduced(merger(pairs, 1, tmp_path))) == expected
