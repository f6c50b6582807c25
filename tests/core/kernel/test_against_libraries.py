"""What the kernel does in a library's place comes out as that library has it."""

import io
import json
import random

import pyarrow as pa
import pytest

import overhand
from overhand_core.formats.parquet.arrays import to_python

LETTERS = [
    '"',
    "\\",
    "\n",
    "\t",
    "\0",
    "\x1f",
    "\x7f",
    "é",
    "한",
    "\ud7ff",
    "😀",
    "plain words ",
    "/",
]
FIRST_DAY, LAST_DAY = -719_162, 2_932_896


def json_value(rng, depth=0):
    text = "".join(rng.choices(LETTERS, k=rng.randrange(12)))
    scalars = [None, True, False, 0, -(2**63), 2**70, rng.random() * 10 ** rng.randint(-20, 20)]
    if depth > 3 or rng.random() < 0.5:
        return rng.choice([text, rng.choice(scalars)])
    parts = [json_value(rng, depth + 1) for _ in range(rng.randrange(4))]
    return rng.choice([parts, tuple(parts), {f"{text}{n}": part for n, part in enumerate(parts)}])


@pytest.mark.parametrize("seed", range(20))
def test_json_lines_are_what_json_writes(seed):
    rng = random.Random(seed)
    pairs = [(rng.choice([None, json_value(rng)]), json_value(rng)) for _ in range(200)]
    with overhand.JsonLines().sink(file := io.BytesIO()) as sink:
        sink.extend("map", pairs)
    records = (value if key is None else {"key": key, "value": value} for key, value in pairs)
    expected = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)
    assert file.getvalue().decode() == expected


def test_a_subclass_of_json_lines_writes_every_pair_itself():
    class Shouting(overhand.JsonLines):
        def write(self, file, key, value):
            super().write(file, key, value.upper())

    with Shouting().sink(file := io.BytesIO()) as sink:
        sink.extend("map", [(None, "a")])
    assert file.getvalue() == b'"A"\n'


@pytest.mark.parametrize("zone", [None, "UTC", "Europe/Oslo", "-03:30"])
@pytest.mark.parametrize(
    ("unit", "a_day"), [("s", 86_400), ("ms", 86_400_000), ("us", 864 * 10**8)]
)
def test_timestamps_are_what_pyarrow_gives(unit, a_day, zone):
    rng = random.Random(unit)
    counts = [rng.randrange((FIRST_DAY + 1) * a_day, LAST_DAY * a_day) for _ in range(2000)]
    as_clocks_go_back = [(20_023 * 24 + hour) * a_day // 24 for hour in range(-2, 4)]
    array = pa.array([7, None, 0, -1, *counts, *as_clocks_go_back], pa.timestamp(unit, zone))[1:]
    assert list(map(repr, to_python(array))) == list(map(repr, array.to_pylist()))


def test_dates_are_what_pyarrow_gives():
    days = [None, FIRST_DAY, LAST_DAY, *range(FIRST_DAY, LAST_DAY, 97), *range(10_900, 11_400)]
    array = pa.array(days, pa.date32())
    assert to_python(array) == array.to_pylist()
    with pytest.raises(OverflowError):
        to_python(pa.array([LAST_DAY + 1], pa.date32()))
