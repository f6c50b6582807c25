"""The compiled kernel against its twin: the same calls must give the same bytes."""

import itertools
import random
from operator import itemgetter

import pytest
from hypothesis import given
from hypothesis import strategies as st

import overhand
from overhand_core.formats.text import _line_of
from overhand_core.kernel import twin
from overhand_core.kernel.values import dump
from support.strategies import keys, pair_lists, values

compiled = pytest.importorskip("overhand_core.kernel.compiled", reason="it was not built")


def alike(scenario):
    def outcome(kernel):
        try:
            return scenario(kernel)
        except (overhand.Error, UnicodeError) as error:
            return type(error), str(error)

    expected = outcome(twin)
    assert outcome(compiled) == expected
    return expected


def first_part(key):
    return key[0] if isinstance(key, tuple) and key else key


PLACEMENTS = [
    {},
    {"group": first_part},
    {"partition": lambda key, value, n: len(repr(value)) % n},
    {"place": lambda key: len(type(key).__name__) % 3, "group": first_part},
    {"cuts": [twin.encode_key(0), twin.encode_key("a")]},
]


def drained(kernel, pairs, buckets=3, **placement):
    buffer = kernel.Buffer(buckets, 1 << 30, None, **placement)
    buffer.map(None, [key for key, _ in pairs], [value for _, value in pairs])
    assert buffer.records == len(pairs)
    return list(buffer.drain())


def merger(kernel, pair_runs, folder, watch=None, **placement):
    runs = [list(map(itemgetter(1), drained(kernel, run, 1, **placement))) for run in pair_runs]
    return kernel.Merger(runs, str(folder), watch)


def dealt(pairs, runs):
    return [pairs[start::runs] for start in range(runs)]


@given(keys)
def test_keys(key):
    alike(lambda kernel: (kernel.encode_key(key), kernel.stable_hash(key)))


@given(pair_lists(), st.sampled_from(PLACEMENTS))
def test_buffer(pairs, placement):
    alike(lambda kernel: drained(kernel, pairs, **placement))


@given(pair_lists(), st.integers(1, 5))
def test_merging_and_combining(tmp_path, pairs, runs):
    def ends(key, values):
        return [(key, values[0]), (key, values[-1])]

    alike(lambda kernel: list(merger(kernel, dealt(pairs, runs), tmp_path).blocks()))
    alike(lambda kernel: list(merger(kernel, dealt(pairs, runs), tmp_path).combine(ends)))


@given(pair_lists(), st.integers(1, 5), st.sampled_from(PLACEMENTS[:2]), st.booleans())
def test_reducing(tmp_path, pairs, runs, placement, has_hook):
    def scenario(kernel):
        seen = []
        merged = merger(kernel, dealt(pairs, runs), tmp_path, **placement)
        hook = (lambda key, values: [(key, list(values))]) if has_hook else None
        merged.reduce(hook, kernel.CallSink(lambda *pair: seen.append(repr(pair))))
        return seen, merged.groups, merged.records

    assert alike(scenario)[2] == len(pairs)


@given(pair_lists(), st.integers(1, 3), st.sampled_from(PLACEMENTS[:2]), st.integers(-1, 3))
def test_watching_and_lone_values(tmp_path, pairs, runs, placement, trials):
    def scenario(kernel):
        shown = []

        def watch(key, values):
            shown.append(repr((key, values)))
            return len(shown) % 3

        combining, reducing = (
            merger(kernel, dealt(pairs, runs), tmp_path, watch, **placement) for _ in range(2)
        )
        combining.lone_trials = trials
        blocks = list(combining.combine(lambda key, values: [(key, values[0] or len(values))]))
        reducing.reduce(lambda key, values: None, kernel.CallSink(max))
        counts = combining.lone_values, combining.lone_trials, combining.records
        return blocks, shown, counts, repr(reducing.largest)

    alike(scenario)


@given(pair_lists(), st.sampled_from(PLACEMENTS[:2]))
def test_a_census_does_not_depend_on_spills(tmp_path, pairs, placement):
    def scenario(kernel, runs):
        census, merged = kernel.Census(), merger(kernel, dealt(pairs, runs), tmp_path, **placement)
        blocks = [block for block, _ in merged.blocks()]
        for block in blocks:
            census.add(block)
        load, heaviest = census.finish()
        hashes = {hashed for _, hashed in heaviest[:2]}
        sifted = [kernel.sift(block, hashes, keep) for block in blocks for keep in (True, False)]
        assert sum(map(len, sifted)) == sum(map(len, blocks))
        return load, heaviest, sifted

    assert alike(lambda k: scenario(k, 1))[:2] == alike(lambda k: scenario(k, 4))[:2]


@given(st.lists(values, max_size=8))
def test_values_come_back_as_they_went(items):
    def scenario(kernel):
        blocks = []
        sink = kernel.PairSink(blocks.append, 16, dump, dump)
        sink.extend("map", list(enumerate(items)))
        sink.flush()
        return blocks, repr(kernel.decode_values(b"".join(blocks))[1::2])

    assert alike(scenario)[1] == repr(items)


@given(keys, values)
def test_text_lines(key, value):
    def scenario(kernel):
        blocks = []
        sink = kernel.TextSink(blocks.append, _line_of)
        sink.extend("reduce", [(key, value)])
        sink.flush()
        return blocks

    alike(scenario)


@given(
    st.lists(st.sampled_from([b"\n", b"\r", b"a", b"\x0c", b"\xc3\xa9", b"\xff"])).map(b"".join),
    st.sampled_from([None, "utf-8", "latin-1"]),
)
def test_splitting_lines(block, encoding):
    alike(lambda kernel: kernel.split_lines(block, 7, encoding))


@given(st.lists(st.lists(st.text(), min_size=2, max_size=2)))
def test_naming_rows(rows):
    alike(lambda kernel: repr(kernel.named_rows(["b", "a"], rows)))


@pytest.mark.parametrize("result", [(1, 2), [1], [(1, 2, 3)], [[1, 2]], "ab", {"a": 1}, 5])
def test_results_that_are_not_pairs(result):
    kind, _ = alike(lambda kernel: kernel.Buffer(1, 100, None).extend("map", result))
    assert kind is overhand.Error


@pytest.mark.parametrize("seed", range(3))
def test_many_keys_and_long_runs_of_values(tmp_path, seed):
    rng = random.Random(seed)
    prefix = "p" * rng.choice([0, 7, 40])
    pairs = [
        (rng.choice(["hot", f"{prefix}{rng.randrange(9000)}", rng.randrange(-99, 99)]), "v" * size)
        for size in rng.choices([0, 3, 700], k=30_000)
    ]

    def scenario(kernel):
        seen = []
        merger(kernel, [pairs[:9000], pairs[9000:]], tmp_path).reduce(
            lambda key, values: [(key, (type(values), list(values), values[-1]))],
            kernel.CallSink(lambda *pair: seen.append(pair)),
        )
        return drained(kernel, pairs), seen

    by_key = itertools.groupby(sorted(pairs, key=lambda p: twin.encode_key(p[0])), itemgetter(0))
    expected = [(key, [value for _, value in group]) for key, group in by_key]
    assert [(key, found[1]) for key, found in alike(scenario)[1]] == expected


@pytest.mark.parametrize("odd", ["\0", "\1", "\2", "é", "λ", "\ud800", "\U0001f600"])
def test_an_odd_character_at_every_place_in_a_text(odd):
    texts = ["a" * before + odd + "b" * after for before in range(26) for after in range(26)]
    texts += [odd * length for length in range(70)]
    encoded = [text.encode(errors="surrogatepass") for text in texts]
    alike(lambda kernel: drained(kernel, [(key, key) for key in texts + encoded]))


@pytest.mark.parametrize("first", [1, None, 300])
@pytest.mark.parametrize("repeats", [0, 1, 40, 70_000])
def test_repeats_of_a_first_value_keep_their_places(tmp_path, first, repeats):
    same = [first] * (repeats + 1)
    expected = {"changes": [*same, 2, first, "x", first], "stays": same}
    pairs = [(key, value) for key, items in expected.items() for value in items]
    found = {}
    merger(compiled, [pairs], tmp_path).reduce(found.__setitem__, compiled.CallSink(max))
    assert found == expected
