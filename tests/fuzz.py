"""Feeds damaged bytes to the kernel and the Records reader. `make fuzz` adds a sanitizer.

python tests/fuzz.py SEED SECONDS

Damage may give an error, and must never give a crash. A Records file, which has checksums, must
also never give other pairs than it was written with.
"""

import contextlib
import io
import pickle
import random
import struct
import sys
import tempfile
import time
from datetime import UTC, date, datetime
from decimal import Decimal
from unittest import mock

import numpy as np

import overhand
from overhand_core import kernel
from overhand_core.formats.base import Source
from overhand_core.formats.text import _line_of
from overhand_core.kernel import fields
from overhand_core.steps.joins import JoinRules

SCALARS = [
    None,
    True,
    0,
    -1,
    300,
    2**63,
    -(2**70),
    0.5,
    -1e300,
    "",
    "a\0\1é",
    "x" * 300,
    b"\0b",
    date.min,
    datetime.max,
    Decimal("1.5"),
]
NUMBERS = [None, True, 1, 300, 2**63 - 1, 0.5, float("nan"), Decimal(1)]
KINDS = ["count", "sum", "mean", "min", "max"]


def thing(rng, depth=0):
    if depth > 3 or rng.random() < 0.6:
        return rng.choice(SCALARS)
    return rng.choice([tuple, list])(thing(rng, depth + 1) for _ in range(rng.randrange(4)))


def damaged(rng, data):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 8])):
        at, length = rng.randrange(len(data) + 1), rng.choice([0, 1, 1, 2, 9, 1000])
        elsewhere = rng.randrange(len(data) + 1)
        extreme = bytes([rng.choice([0, 1, 7, 0x50, 0x60, 0x7F, 0x80, 0xFF])]) * rng.choice(
            [1, 9, 200]
        )
        data[at : at + length] = rng.choice([b"", rng.randbytes(1), extreme, data[elsewhere:][:20]])
    return bytes(data)


def read_records(data):
    batches = overhand.Records().batches(Source(io.BytesIO(data), "fuzzed"))
    return [pair for batch in batches for pair in zip(batch.keys, batch.values, strict=True)]


def run_of(pairs, group=None, folding=None):
    buffer = kernel.Buffer(1, 1 << 30, None, group, folding=folding)
    buffer.extend("map", pairs)
    ((_, block, _),) = buffer.drain()
    return block


def line_sink(rng):
    if rng.random() < 0.3:
        return kernel.JsonSink(len, lambda key, value: b"")
    if rng.random() < 0.5:
        return kernel.TextSink(len, _line_of)
    sink = kernel.CsvSink(len, lambda key, value: b"")
    sink.expect(",", 2, ["a", "b"], None, b"a,b,", ',"\n', "= ", lambda cell, is_first: b"")
    return sink


def use_columns(rng, columns):
    """Each way that the kernel has of reading them."""
    if columns is None:
        return
    columns = columns[rng.randrange(3) :]
    columns.arrays()
    name = None if columns.is_bare else rng.choice(columns.names or [0])
    key = rng.choice([name, [name, overhand.descending(name)], fields.Known(name)])
    value = rng.choice([None, [None], fields.Encoded(None), fields.Present(name)])
    buffer = kernel.Buffer(3, 1 << 30, None, rng.choice([None, kernel.first_part]))
    entries = kernel.Buffer(2, 1 << 30, None)
    entries.extend("map", [(one, b"\x81") for one in SCALARS for _ in range(rng.randint(1, 2))])
    table = kernel.JoinTable([block for _, block, _ in entries.drain()] * rng.randint(1, 2))
    rules = JoinRules(True, wants_match=rng.choice([None, False]))
    kernel.Pairing(line_sink(rng), slice).map(None, None, columns)
    kernel.Probing(kernel.Pairing(line_sink(rng), slice), slice, name, rules, table).map(
        None, None, columns
    )
    kernel.Keying(buffer, slice, key, value).map(None, None, columns)
    list(buffer.drain())
    list(columns)


def column_trials(rng):
    width = rng.randint(1, 3)
    cells = ["", "a", '"a,""b"', ' "é"', "x" * 61, '""']
    rows = [",".join(rng.choices(cells, k=width)) + rng.choice(["\n", "\r\n"]) for _ in range(5)]
    pools = [rng.sample(SCALARS, 1) * 3 + [None] for _ in "ab"]
    dicts = [dict(zip("ab", map(rng.choice, pools), strict=True)) for _ in range(9)]
    key = rng.choice([None, 1, {"c": 1, "d": "x"}])
    pairs = kernel.encode_values(x for row in dicts for x in (key, 5 if key == 1 else row))
    tagged = [np.ones((2, 3)), np.array(1, "u1"), date.max, datetime.min, Decimal("1e9")]

    def split():
        quote, encoding = rng.choice(['"', None]), rng.choice(["utf-8", "latin-1"])
        splitter = kernel.CellSplitter(",", quote, rng.random() < 0.5, width, encoding)
        names = rng.choice([None, "abc"[:width]])
        found = splitter.split(damaged(rng, "".join(rows).encode()), 0, names)
        use_columns(rng, found and found[1])

    def from_buffers():
        kind = rng.choice(["string", "binary", "int64", "double", "bool"])
        ends = np.cumsum([rng.choice([0, 1, 9]) for _ in range(12)], dtype="u4").tobytes()
        buffers = [rng.randbytes(2), ends, b"x" * 99][: 3 if kind in ("string", "binary") else 2]
        at = rng.randrange(len(buffers))
        buffers[at] = rng.choice([None, damaged(rng, buffers[at])])
        length, offset = (rng.choice([0, 1, 3, 5, 6, 11, 2**32 - 1]) for _ in range(2))
        column = kernel.Column.from_buffers(kind, length, offset, buffers)
        use_columns(rng, kernel.Columns(length, [column], ["a"]))

    return [
        split,
        from_buffers,
        lambda: use_columns(rng, kernel.split_lines(damaged(rng, pairs), 0, None, 3)[1]),
        lambda: use_columns(rng, kernel.columns_in(damaged(rng, pairs), True)),
        lambda: use_columns(rng, kernel.columns_in(damaged(rng, kernel.encode_values(dicts)), 0)),
        lambda: repr(kernel.decode_values(damaged(rng, kernel.encode_values(tagged)))),
    ]


def reduce_trials(rng, folder):
    """Of the hooks that the kernel stands in for, and of the sinks that take encoded values."""
    keys = ["a", "b\1", (1, "x"), (1, 2.0), None]
    kinds = rng.choices(KINDS, k=rng.randint(1, 3))
    folding = kernel.Folding(
        lambda key, values: [(key, values[0])],
        kinds,
        in_tuples=len(kinds) > 1,
        gives_items=rng.random() < 0.5,
        names=rng.choice([(), "xyz"[: len(kinds)]]),
        key_names=rng.choice(["key", ["k", "l"]]),
    )
    numbers = [tuple(rng.choices(NUMBERS, k=len(kinds))) for _ in range(12)]
    folded = run_of(
        [(rng.choice(keys), some if len(kinds) > 1 else some[0]) for some in numbers],
        folding=rng.choice([None, folding]),
    )
    items = [{"a": thing(rng), "b": "x"} for _ in range(4)]
    entries = [(rng.choice(keys), kernel.encode_values([item])) for item in items]
    joined = run_of(entries + [(rng.choice(keys), (item,)) for item in items])
    rules = JoinRules(
        *(rng.random() < 0.5 for _ in range(3)), rng.choice([None, None, True, False])
    )
    grouped = run_of([((rng.choice(keys), thing(rng)), item) for item in items], kernel.first_part)

    def merger(block):
        return kernel.Merger([[block], [damaged(rng, block)]], folder)

    def sink():
        return rng.choice([line_sink(rng), kernel.Pairing(line_sink(rng), slice)])

    return [
        lambda: list(merger(folded).combine(folding)),
        lambda: merger(folded).reduce(folding, sink()),
        lambda: merger(joined).reduce(kernel.Joiner(rules), sink()),
        lambda: merger(grouped).reduce(None, sink()),
    ]


def one_round(rng, folder):
    """Return the number of damaged inputs that it tried."""
    keys = [rng.choice([overhand.descending, lambda key: key])(thing(rng)) for _ in range(6)]
    pairs = [(rng.choice(keys), rng.choice([thing(rng), {1: thing(rng)}])) for _ in range(12)]
    block = run_of(pairs, rng.choice([None, repr]))
    with overhand.Records().sink(file := io.BytesIO()) as sink:
        sink.extend("map", pairs)
    written = read_records(file.getvalue())

    def merger():
        runs = [[damaged(rng, block)], [block, damaged(rng, block)]]
        made = kernel.Merger(runs, folder, kernel.Tripwire(lambda key, values: None))
        made.spares_lone_values = rng.random() < 0.5
        return made

    def probing(table):
        rules = JoinRules(True)
        return kernel.Probing(line_sink(rng), slice, kernel.JoinKey(None), rules, table)

    def times(are_days, zone):
        counts = struct.pack("q", rng.getrandbits(64) - 2**63 >> rng.randrange(64))
        with contextlib.suppress(OverflowError):
            kernel.times_of(
                kernel.Column.from_buffers("int64", 1, 0, [None, counts]), are_days, zone
            )

    census = kernel.Census()
    encoded = kernel.encode_values([None, pairs[0][1], 1, datetime.now(UTC), None, thing(rng)])
    trials = [
        lambda: kernel.decode_values(damaged(rng, kernel.encode_values([pairs[0][1]] * 3))),
        lambda: kernel.split_lines(damaged(rng, block), 0, rng.choice([None, "utf-8"])),
        lambda: list(merger().blocks()),
        lambda: (census.add(damaged(rng, block)), kernel.sift(damaged(rng, block), {0}, False)),
        lambda: list(merger().combine(lambda key, values: [(key, len(values))])),
        lambda: merger().reduce(None, kernel.TextSink(len, _line_of)),
        lambda: merger().reduce(lambda key, values: [(key, len(values))], kernel.CallSink(max)),
        lambda: merger().reduce(None, line_sink(rng)),
        lambda: list(merger().combine(kernel.ForManyValues(lambda key, values: []))),
        lambda: probing(kernel.JoinTable([damaged(rng, block), block])).map(None, None, keys),
        lambda: use_columns(rng, (kernel.pairs_in(damaged(rng, encoded)) or (None, None))[1]),
        lambda: times(rng.choice([True, False]), rng.choice([None, UTC])),
        *column_trials(rng),
        *reduce_trials(rng, folder),
    ]
    # Only checksummed bytes ever reach pickle, which makes no promise about damaged ones.
    with mock.patch.object(pickle, "loads", lambda data: (0, 0)):
        for trial in trials * 10:
            with contextlib.suppress(overhand.Error, ValueError, TypeError, LookupError):
                trial()
    for _ in range(10):
        with contextlib.suppress(overhand.Error):
            assert read_records(damaged(rng, file.getvalue())) == written
    return 10 * len(trials) + 10


if __name__ == "__main__":
    generator, deadline, tried = random.Random(int(sys.argv[1])), time.time() + int(sys.argv[2]), 0
    with tempfile.TemporaryDirectory() as spool:
        while time.time() < deadline:
            tried += one_round(generator, spool)
    where = sys.modules[kernel.Merger.__module__].__file__
    print(f"{tried:,} damaged inputs and no crash, in {where}")
