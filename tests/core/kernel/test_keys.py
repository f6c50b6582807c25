import enum
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path, PurePosixPath
from uuid import UUID

import numpy as np
import pandas as pd
import pytest
from hypothesis import given

import overhand
from overhand import stable_hash
from overhand_core.kernel import decode_values, encode_key, encode_values
from support.jobs import Collect
from support.strategies import Box, Point, Suit, keys, numbers, plain_keys, rank
from support.tools import python


@given(keys, keys)
def test_bytes_compare_as_keys_do(first, second):
    assert (encode_key(first) == encode_key(second)) == (rank(first) == rank(second))
    assert (encode_key(first) < encode_key(second)) == (rank(first) < rank(second))


@given(numbers, numbers)
def test_numbers_of_any_type_compare_exactly(first, second):
    assert (encode_key(first) < encode_key(second)) == (rank(first) < rank(second))
    assert (stable_hash(first) == stable_hash(second)) == (rank(first) == rank(second))


@given(plain_keys)
def test_descending_does_not_move_a_key(key):
    assert stable_hash(overhand.descending(key)) == stable_hash(key)


class Level(enum.IntEnum):
    HIGH = 3


@pytest.mark.parametrize(
    ("key", "equal"),
    [
        (np.int32(7), 7),
        (np.float32(0.5), 0.5),
        (np.str_("a"), "a"),
        (np.bool_(True), 1),
        (Level.HIGH, 3),
        (Point(1, 2.0), (1.0, 2)),
        (Box(1, "x"), Box(True, "y")),
        (pd.Timedelta(minutes=5), timedelta(minutes=5)),
        (np.timedelta64(5, "m"), timedelta(minutes=5)),
        (
            np.datetime64("2000-01-02T03:00:00.000000001"),
            pd.Timestamp("2000-01-02 03:00:00.000000001"),
        ),
        (np.datetime64("NaT", "s"), pd.NaT),
        (Path("a//b/"), PurePosixPath("a/b")),
        ({1, "a"}, frozenset(["a", np.float64(1)])),
    ],
)
def test_equal_keys_of_other_types(key, equal):
    assert (encode_key(key), stable_hash(key)) == (encode_key(equal), stable_hash(equal))


@pytest.mark.parametrize("key", [{"a": 1}, 1j, object(), ("a", range(1)), np.zeros(2)])
def test_other_types_are_refused_by_name(key):
    name = type(key[1] if isinstance(key, tuple) else key).__name__
    with pytest.raises(overhand.Error, match=f"A {name} cannot be a key"):
        stable_hash(key)


@pytest.mark.parametrize("base", [str, tuple, int, date, object])
def test_a_class_with_its_own_equality_is_refused_by_name(base):
    class Loose(base):
        __hash__ = None

        def __eq__(self, other):
            return True

    key = Loose(2000, 1, 2) if base is date else dataclass(Loose)() if base is object else Loose()
    with pytest.raises(overhand.Error, match="Loose cannot be a key, because it has an __eq__"):
        stable_hash(("in a tuple", key))


def test_everyday_keys_are_grouped_sorted_and_given_back(client):
    second = pd.Timedelta(seconds=1)
    ordered = [
        *(time(9), time(10, tzinfo=UTC), timedelta(-1), second, second + pd.Timedelta(1)),
        *(Path("a/b"), Path("a-b"), pd.NaT, pd.NA, frozenset(), frozenset([1, 2])),
    ]
    pairs = overhand.Pairs((key, number) for number in (1, 2) for key in reversed(ordered))
    result = client.run(Collect(), pairs, reducers=1)
    assert repr(list(result)) == repr([(key, [1, 2]) for key in ordered])


def test_a_path_pickled_by_a_later_python_is_read():
    pickled = b"cpathlib._local\nPosixPath\n(Va/b\ntR."
    assert decode_values(encode_values([Path()], lambda _: pickled)) == [Path("a/b")]


def test_a_key_that_contains_itself_is_refused():
    key = []
    key.append(key)
    with pytest.raises(overhand.Error, match="nested"):
        stable_hash(key)


# Users' stored output is placed by these. They may never change.
REFERENCE_HASHES = [
    (None, 0xA47F62666A6BF46F),
    (0, 0x3745A25AF404E761),
    (-1, 0xCFA0BAD91B2C2E02),
    (2**64, 0x2D0D2C2CF569BDF8),
    (0.1, 0x44076153E3C00F3D),
    (Decimal("0.1"), 0xEA6BBDEC9A479307),
    (float("nan"), 0xA522130525739CBD),
    ("", 0x2F58435798BFED59),
    ("the", 0xED63832DC42F0732),
    ("é\ud800\0", 0x70C4268C323FB767),
    (b"the", 0x43CE38BAB4CD8ADF),
    (date(2000, 1, 2), 0x8772F4CA2FCC1649),
    (datetime(2000, 1, 2, 3), 0x529340AD4B2C623A),
    (datetime(2000, 1, 2, 3, tzinfo=UTC), 0x244349100DE7A8FC),
    (UUID(int=5), 0xC612D7E6E673FC01),
    (Suit.CLUBS, 0x207200BBB76B8E1E),
    (("a", 1), 0xFE9042ED205642D0),
    (["a", 1], 0xF8872CE38A8C5F77),
    (Box("a"), 0x6CBC7C4F25153BAA),
]


@pytest.mark.parametrize(("key", "expected"), REFERENCE_HASHES)
def test_stable_hash_is_frozen(key, expected):
    assert stable_hash(key) == expected


def test_importing_overhand_loads_nothing_heavy():
    code = "import sys, overhand, overhand_worker.sandbox.forkserver; print(*sys.modules)"
    assert not {"grpc", "numpy", "rich", "fsspec"} & set(python("-c", code).stdout.split())
