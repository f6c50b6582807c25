"""A group that is on disk behaves as a list of the same objects does."""

import random
import threading
import tracemalloc
from types import SimpleNamespace
from uuid import UUID

import numpy as np
import pytest

import overhand
from overhand_core.kernel import decode_values, encode_values, sharing_of
from overhand_core.kernel.sequences import SpooledValues


def spooled(values, folder, per_chunk):
    chunks = [values[start : start + per_chunk] for start in range(0, len(values), per_chunk)]
    head = decode_values(encode_values(chunks[0]))
    result = SpooledValues(head, folder, decode_values, encode_values, sharing_of)
    for chunk in chunks[1:]:
        result.add_chunk(encode_values(chunk), len(chunk))
    return result


# How to make a value, and how to get at a part of it that can change.
SHAPES = {
    "row": (lambda n: {0: n}, lambda value: value),
    "nested": (lambda n: {"of": [[n]]}, lambda value: value["of"][0]),
    "pair": (lambda n: ("k", [n]), lambda value: value[1]),
    "object": (lambda n: SimpleNamespace(of=[n]), lambda value: value.of),
    "with shared parts": (lambda n: {0: n, 1: UUID(int=n), 2: [[]] * 2}, lambda value: value),
    "with them nested": (lambda n: [{0: n, 1: [[]] * 3}], lambda value: value[0]),
    "array": (lambda n: np.array([n]), lambda value: value[:]),
}


def meddle(values, part_of, seed):
    """Read, keep and change values at random, and return all that was seen."""
    chance, kept, seen, loops = random.Random(seed), [], [], []
    for _ in range(300):
        move = chance.randrange(7)
        if move == 0:
            part_of(chance.choice(values))[0] += 10**9
        elif move == 1:
            kept.append(part_of(chance.choice(values)))
        elif move == 2 and kept:
            chance.choice(kept)[0] += 1
        elif move == 3 and kept:
            kept.pop(chance.randrange(len(kept)))
        elif move == 4:
            loops = [*loops[-2:], chance.choice([iter, reversed])(values)]
        elif move == 5 and loops:
            for _, value in zip(range(9), chance.choice(loops), strict=False):
                part_of(value)[0] += 100
        else:
            seen.append(part_of(chance.choice(values))[0])
    return seen, [part_of(value)[0] for value in values]


@pytest.mark.parametrize("shape", SHAPES)
def test_changes_last_as_in_a_list(shape, tmp_path):
    make, part_of = SHAPES[shape]
    for seed in range(10):
        values = [make(n) for n in range(60)]
        on_disk = spooled(values, tmp_path, 1 + seed)
        assert meddle(on_disk, part_of, seed) == meddle(values, part_of, seed)


def test_a_change_that_cannot_be_written_lasts_too(tmp_path):
    rows = spooled([{"n": n} for n in range(30)], tmp_path, 3)
    for row in rows:
        row["lock"] = threading.Lock()
    assert [(row["n"], row["lock"].locked()) for row in rows] == [(n, False) for n in range(30)]


def test_rows_that_are_let_go_leave_memory(tmp_path):
    rows = spooled([{"n": n, "note": "x" * 1000} for n in range(10_000)], tmp_path, 50)
    key, batch, rare = ("a", 1), [], []
    tracemalloc.start()
    try:
        for row in rows:
            row["key"], row["id"] = key, UUID(int=row["n"])
            batch = [*batch[-200:], row]
            if row["n"] % 50 == 0:
                rare.append(row)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 3_000_000
    assert all(row["key"] == key for row in rows)


def marked(key, rows):
    for row in rows:
        row["n"] += 1
    max(rows, key=lambda row: row["n"] % 20_000)["is_best"] = True
    return [(key, (sum(row["n"] for row in rows), sum("is_best" in row for row in rows)))]


class Marking(overhand.Job):
    reduce = staticmethod(marked)


@pytest.mark.parametrize("size", [2, 30_000])
def test_in_a_pipeline_and_in_a_job(size):
    inline = overhand.Client("inline")
    pairs = inline.from_items((0, {"n": n, "note": "x" * 80}) for n in range(size))
    expected = [(0, (size * (size + 1) // 2, 1))]
    assert list(pairs.group_by(0, value=1).reduce(marked)) == expected
    assert list(pairs.apply(Marking())) == expected
