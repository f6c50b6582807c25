"""Costs grow no faster than the job. These count calls and bytes, and never seconds."""

import cProfile
import io
import os
import pstats
import tracemalloc

import numpy
import pandas
import pytest

import overhand
from overhand_core.formats.base import Source
from overhand_core.formats.lines import line_blocks
from overhand_core.shuffle.blocks import BlockFileWriter

LARGE = 16 << 20


def peak_bytes(action):
    tracemalloc.start()
    try:
        action()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_each_step_of_a_long_chain_costs_the_same():
    def calls_for(steps):
        items = overhand.Client("inline").from_items([0])
        for _ in range(steps):
            items = items.map(lambda n: n + 1)
        with cProfile.Profile() as profile:
            assert list(items) == [steps]
        return pstats.Stats(profile).total_calls

    calls_for(1)  # Modules are imported.
    assert calls_for(600) < 3.1 * calls_for(200)


@pytest.mark.parametrize(
    "make",
    [
        lambda array: array,
        lambda array: array.view([("x", "S8")]),
        lambda array: array.reshape(-1, 4),
        pandas.Series,
    ],
    ids=["flat", "structured", "matrix", "series"],
)
def test_an_array_becomes_objects_a_piece_at_a_time(make):
    client, array = overhand.Client("inline"), numpy.arange(400_000, dtype=float)
    given = make(array)
    assert client.from_items(given[:25_000]).count() == 25_000
    assert peak_bytes(lambda: client.from_items(given)) < array.nbytes


def test_a_long_line_is_held_once():
    source = Source(io.BufferedReader(io.BytesIO(b"x" * LARGE + b"\n")), "long")
    assert peak_bytes(lambda: list(line_blocks(source))) < 1.3 * LARGE


def test_a_large_block_is_copied_only_if_it_compresses():
    noise, zeros = os.urandom(LARGE), BlockFileWriter(io.BytesIO())
    with open(os.devnull, "wb") as file:
        assert peak_bytes(lambda: BlockFileWriter(file).write(noise)) < LARGE / 4
    zeros.write(bytes(LARGE))
    assert zeros.size < LARGE / 10
