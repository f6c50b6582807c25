"""Where the kernel does the work of some Python, it gives just what that Python gives."""

import functools
import io
import itertools
import math
import random
import struct
from collections import namedtuple
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from zoneinfo import ZoneInfo

import numpy as np
import pytest

import overhand
from overhand import Csv, Pairs, Records, Text, agg, descending
from overhand_core import kernel
from overhand_core.combine import bytecode
from overhand_core.formats.base import Source
from overhand_core.formats.csv.writing import RowWriter
from overhand_core.formats.fields import utf8
from overhand_core.formats.text import _line_of

Point = namedtuple("Point", "x y")


def outcome(action, *arguments):
    try:
        return repr(action(*arguments))
    except Exception as error:
        return f"{type(error).__name__}: {error}"


# Lines

CELLS = [
    *["", " ", "a", "é", "한", "a,b", "a;b", "a|b", "a\tb", "a\nb", "a\r", '"', "'", "\\", "\0"],
    *["=1", "-1", "@a", "'=1", "sep=", "sep", "\ufeffa", "\ufffd", "a" * 70 + ","],
    *[None, True, 0, -7, 2**63 - 1, -(2**63), 2**64, 0.1, -0.0, -1e-7, 1e22, -math.inf, math.nan],
    *[b"a", b"a\tb", Decimal("-1.50"), date(2024, 2, 29), datetime(2024, 2, 29, 1), [1], (1, "a")],
]
REFUSED = ["\ud800", b"\xff"]


def pairs_of_one_shape(chance):
    width = chance.randint(1, 3)
    shapes = [
        lambda cells: (None, dict(zip("abc", cells, strict=False))),
        lambda cells: (None, tuple(cells)),
        lambda cells: (cells[0], tuple(cells[1:])),
        lambda cells: (tuple(cells[:-1]), cells[-1]),
        lambda cells: (cells[0], None),
        lambda cells: ({"a": cells[0]}, dict(zip("bc", cells[1:], strict=False))),
        lambda cells: ({"a": "same"}, dict(zip("abc", ["same", *cells], strict=False))),
        lambda cells: (None, dict(zip("cba", cells, strict=False))),
    ]
    usual, pool = chance.choice(shapes), [*chance.sample(CELLS + REFUSED, 4), "plain"]
    return [
        (usual if chance.random() < 0.95 else chance.choice(shapes))(chance.choices(pool, k=width))
        for _ in range(12)
    ]


def written(format, pairs):
    with format.sink(file := io.BytesIO()) as sink:
        sink.extend("map", pairs)
        sink.flush()
    return file.getvalue()


@pytest.mark.parametrize("header", [True, False, ["a"], ["a", "b"], ["c", "a", "b"]], ids=str)
@pytest.mark.parametrize("delimiter", [",", "\t", ";", " ", "=", "-", "1", "é"])
def test_csv_rows(delimiter, header):
    chance = random.Random(f"{delimiter}{header}")
    for quote, escape, guards in itertools.product(['"', "'", None], [None, "\\"], [True, False]):
        format = Csv(delimiter, header, quote=quote, escape=escape, escape_formulas=guards)
        format = chance.choice([format, format.for_items()])

        def by_python(pairs, format=format):
            writer = RowWriter(
                format._dialect, header, format.escape_formulas, format._names_fields, len
            )
            return b"".join(utf8(writer.lines_for(*pair)) for pair in pairs)

        for _ in range(12):
            pairs = pairs_of_one_shape(chance)
            assert outcome(written, format, pairs) == outcome(by_python, pairs), pairs


def test_a_csv_row_that_the_encoding_cannot_hold_is_named(out):
    rows = overhand.Client("inline").from_items([{"a": "x"}, {"a": "한"}, {"a": "z"}])
    with pytest.raises(overhand.Error, match=r"(?s)cannot hold.*from_items, record 2"):
        rows.write(out, Csv(encoding="latin-1"))


def test_text_lines():
    chance = random.Random(0)
    for _ in range(1000):
        pairs = pairs_of_one_shape(chance)
        expected = outcome(lambda pairs: b"".join(itertools.starmap(_line_of, pairs)), pairs)
        assert outcome(written, Text(), pairs) == expected


# Folding, and groups


def shuffled(pairs, folder, reduce, combine=None, limit=1 << 20, group=None):
    """What `reduce` gives, through as many spills as the limit makes."""
    runs, given = [], []

    def spill():
        run = [block for _, block, _ in buffer.drain()]
        if combine:
            run = [block for block, _ in kernel.Merger([run], str(folder)).combine(combine)]
        runs.append(run)

    folding = combine if isinstance(combine, kernel.Folding) else None
    buffer = kernel.Buffer(1, limit, spill, group, folding=folding)
    buffer.extend("map", pairs)
    spill()
    kernel.Merger(runs, str(folder)).reduce(reduce, kernel.CallSink(lambda *x: given.append(x)))
    return given


NUMBERS = [  # Sums within each of these are exact.
    [0, 1, 127, 128, -1, True, False, None],
    [2**63 - 1, -(2**63), 2**53 + 1, 1, -1, 2**64, None],
    [0.0, -0.0, 0.5, 1, 1.0, -3, math.nan, math.inf, -math.inf, None],
    [-0.0, None],
    [1, 2**63 - 1, Decimal("1"), Decimal("0.5"), None],
]


@pytest.mark.parametrize("kind", ["sum", "mean", "min", "max"])
def test_folding_gives_what_the_aggregate_gives(kind, tmp_path):
    chance, aggregate = random.Random(kind), getattr(agg, kind)()
    combine = kernel.Folding(lambda key, values: [(key, aggregate.merge(values))], [kind])
    reduce = kernel.Folding(lambda key, values: [(key, aggregate.result(values))], [kind])
    for _ in range(400):
        pool = chance.choices(chance.choice(NUMBERS), k=3)
        pairs = [(chance.randrange(5), chance.choice(pool)) for _ in range(chance.randint(1, 30))]
        limit = chance.choice([1, 8500, 1 << 20])
        found = shuffled(pairs, tmp_path, reduce, chance.choice([combine, None]), limit)
        assert repr(found) == repr(shuffled(pairs, tmp_path, aggregate)), pairs


class Sums(overhand.Job):
    def reduce(self, key, values):
        yield key, sum(values)

    combine = reduce


@pytest.mark.parametrize(
    "values", [[True], [2**63 - 1, 1, -5], [1, 0.5, 2], [1, Decimal(2)], [1, None], [1, "2"]]
)
def test_a_jobs_plain_sum_is_pythons(values):
    def total():
        ((_, found),) = overhand.run(Sums(), Pairs(("k", value) for value in values), inline=True)
        return found

    assert outcome(total) == outcome(sum, values)


@dataclass(frozen=True)
class Tag:
    name: str


ODD_KEYS = [
    *[(1,), (1, 2), (1.0, 3), (True, "a"), (1, descending(2)), (1, descending(1)), (1, 2, 3)],
    *[(descending(1), 5), (descending("a"), 1), descending((1, 2)), Point(1, 2), Point("a", 0)],
    *[(np.int64(1), 2), (np.str_("a"), 0), (np.float32(0.5), 1), ("a", None), ((1, 2), 3)],
    *["a", "ab", "b\0", b"\1b", [1, 2], ["a"], ([1], 2), (Tag("a"), 1), (Tag("a"), descending(1))],
    *[(None, 1), (math.nan, 1), (date.min, 1), (1, date.min), (1, Tag("a")), (2**70, 1)],
]


def test_first_part_groups_as_a_hook_does(tmp_path):
    chance = random.Random(0)
    for _ in range(300):
        pairs = [(key, n) for n, key in enumerate(chance.choices(ODD_KEYS, k=20))]
        reduce = chance.choice([None, lambda key, values: [(key, list(values))]])
        run = functools.partial(shuffled, pairs, tmp_path, reduce, None, chance.choice([1, 9999]))
        assert repr(run(kernel.first_part)) == repr(run(lambda key: key[0]))


@pytest.mark.parametrize("cuts", [None, [kernel.encode_key(2), kernel.encode_key("b")]])
def test_first_part_places_as_a_hook_does(cuts):
    def bucket(key, group):
        buffer = kernel.Buffer(97, 1 << 20, None, group, cuts=cuts)
        buffer.extend("map", [(key, None)])
        return next(buffer.drain())[0]

    for key in ODD_KEYS:
        assert bucket(key, kernel.first_part) == bucket(key, lambda key: key[0]), key


@pytest.mark.parametrize("key", [7, (), []])
def test_a_key_without_a_first_part_is_traced_to_the_hook(key):
    class Grouped(overhand.Job):
        def group(self, key):
            return key[0]

    with pytest.raises((TypeError, IndexError), match=r"group returns key\[0\], and the key is"):
        overhand.run(Grouped(), Pairs([(key, 1)]), inline=True)


# Idioms


def method(source, **names):
    exec(f"class Job:\n {source}", names)
    return names["Job"]().hook


def test_the_idioms_are_known_by_any_names():
    assert bytecode.adds_up(method("def hook(me, word, ones):\n  'Doc.'\n  yield word, sum(ones)"))
    assert bytecode.adds_up(lambda key, values: [(key, sum(values))])
    assert bytecode.takes_first_part(method("def hook(self, pair): return pair[0]"))


@pytest.mark.parametrize(
    "source",
    [
        "def hook(self, key, values): yield values, sum(key)",
        "def hook(self, key, values): yield self, sum(values)",
        "def hook(self, key, values): yield key, len(values)",
        "def hook(self, key, values): yield key, sum(values, 1)",
        "def hook(self, key, values): yield key, sum(set(values))",
        "def hook(self, key, values): yield [key, sum(values)]",
        "def hook(self, key, values): return key, sum(values)",
        "def hook(self, key, values): print(key); yield key, sum(values)",
        "def hook(self, key, values, sum=max): yield key, sum(values)",
        "def hook(self, key, *values): yield key, sum(values)",
        "async def hook(self, key, values): yield key, sum(values)",
        "def hook(self, key): return key[1]",
        "def hook(self, key): return key[0.0]",
        "def hook(self, key): return key[:1]",
        "def hook(self, key): return key[0][0]",
        "def hook(self, key): return self[0]",
        "def hook(self, key): yield key[0]",
    ],
)
def test_what_only_resembles_an_idiom(source):
    assert not bytecode.adds_up(method(source))
    assert not bytecode.takes_first_part(method(source))


def test_another_sum_is_no_idiom():
    def closure(sum):
        return lambda key, values: [(key, sum(values))]

    assert not bytecode.adds_up(closure(max))
    assert not bytecode.adds_up(method("def hook(s, key, values): yield key, sum(values)", sum=max))


# The tags that versions 2 and 3 of Records added. These bytes can never change.

TAGGED = [
    (date(2024, 2, 29), b"\x0b\x04\x07\xe8\x02\x1d"),
    (datetime(2024, 2, 29, 1, 2, 3, 65540), b"\x0c\x0a\x07\xe8\x02\x1d\x01\x02\x03\x01\x00\x04"),
    (datetime(2024, 2, 29, tzinfo=UTC), b"\x0f\x0d\x07\xe8\x02\x1d" + bytes(7) + b"+0"),
    (
        datetime(2024, 10, 27, 2, fold=1, tzinfo=ZoneInfo("Europe/Oslo")),
        b"\x0f\x16\x07\xe8\x0a\x1b\x02" + bytes(5) + b"\x01Europe/Oslo",
    ),
    (Decimal("-1.50"), b"\x0d\x05-1.50"),
    (np.array([[1, 2]], "<i2"), b"\x0e\x0c\x07<i2 1 2\x01\x00\x02\x00"),
    (np.array(0.5, ">f4"), b"\x0e\x08\x03>f4" + struct.pack(">f", 0.5)),
    (np.zeros((0, 3), bool), b"\x0e\x08\x07|b1 0 3"),
]


@pytest.mark.parametrize(("value", "encoded"), TAGGED, ids=lambda value: type(value).__name__)
def test_the_bytes_of_a_tagged_value(value, encoded):
    assert kernel.encode_values([value]) == encoded
    assert repr(kernel.decode_values(encoded)) == repr([value])
    assert written(Records(), [(None, value)]).startswith(b"\x89OVHREC\x03")


def test_values_beside_the_tagged_ones_come_back_as_they_were():
    values = [
        datetime(2024, 1, 1, fold=1),
        datetime(2024, 1, 1, tzinfo=timezone(-timedelta(hours=3, microseconds=1))),
        datetime(2024, 1, 1, tzinfo=timezone(timedelta(hours=1), "CET")),
        datetime(2024, 1, 1, tzinfo=timezone(timedelta(0), "GMT")),
        datetime(2024, 1, 1, tzinfo=ZoneInfo.no_cache("Asia/Tokyo")),
        *map(Decimal, ["-0", "1E+400", "sNaN12", "-Infinity", "0." + "1" * 99]),
        np.arange(6)[::2],
        np.asfortranarray(np.eye(2, 3)),
        np.ma.array([1, 2], mask=[0, 1]),
        np.array(["a"]),
        np.array([1], "datetime64[D]"),
    ]
    data = written(Records(), [(None, value) for value in values])
    batches = Records().batches(Source(io.BytesIO(data), "records"))
    assert repr([value for batch in batches for value in batch.values]) == repr(values)
    assert kernel.decode_values(kernel.encode_values([np.ones(2)]))[0].flags.writeable
