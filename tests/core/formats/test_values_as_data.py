"""What values of every kind become in the text formats."""

import array
import collections
import enum
import ipaddress
import json
import types
import uuid
from dataclasses import dataclass
from datetime import date, time, timedelta
from decimal import Decimal
from fractions import Fraction
from pathlib import PurePosixPath

import msgspec
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pydantic
import pytest

import overhand
from overhand import Csv, JsonLines, Text
from support.reading import written
from support.strategies import Box
from support.tools import python


class Tide(enum.Enum):
    HIGH = "high"


class Boat(pydantic.BaseModel):
    name: str
    built: date
    site: pydantic.AnyUrl | None = None


class Berth(msgspec.Struct):
    number: int


class Money:
    def __str__(self):
        return "12.50 EUR"


@dataclass
class Version:
    major: int

    def __str__(self):
        return f"v{self.major}"


class Described:
    def __repr__(self):
        return "Described(...)"

    __str__ = __repr__


class Summarised:
    def __iter__(self):
        return iter(range(1000))

    def __str__(self):
        return "0, 1, ..."


NANOS = "2024-01-02T03:04:05.000000006"
STRUCTURE = np.array([(1, "2024-01-02")], [("n", "i4"), ("day", "M8[D]")])
AS_DATA = [
    (np.int64(3), 3),
    (np.float64(0.1), 0.1),
    (np.str_("a"), "a"),
    (np.array(5), 5),
    (np.arange(2000), list(range(2000))),
    (np.array([[1.5, np.nan]]), [[1.5, None]]),
    (np.ma.array([1, 2], mask=[0, 1]), [1, None]),
    (np.ma.array(["2024-01-02", "2024-01-03"], "M8[D]", mask=[0, 1]), ["2024-01-02", None]),
    (np.datetime64(NANOS), NANOS),
    (np.array(["2024-01-02", "NaT"], "M8[ns]"), ["2024-01-02T00:00:00", None]),
    (np.timedelta64(90, "s"), "0:01:30"),
    (np.longdouble(0.5), "0.5"),
    (STRUCTURE, [{"n": 1, "day": "2024-01-02"}]),
    ([pd.NA, pd.NaT], [None, None]),
    (pd.Timestamp(NANOS, tz="UTC"), f"{NANOS}+00:00"),
    (pd.Timedelta(1001), "0:00:00.000001001"),
    (pd.Series([1, None], dtype="Int64"), [1, None]),
    (pd.Series({"cod": 3, "eel": 1}), {"cod": 3, "eel": 1}),
    (pd.DataFrame({"n": range(99)}), [{"n": n} for n in range(99)]),
    (pd.DataFrame({"k": ["a"], "n": [1]}).groupby("k").sum(), [{"k": "a", "n": 1}]),
    (pd.Categorical(["a", "b"]), ["a", "b"]),
    (pd.Interval(0, 1), "(0, 1]"),
    (pd.Period("2024-01"), "2024-01"),
    (pl.DataFrame({"n": [1]}), [{"n": 1}]),
    (pl.Series([1, 2]), [1, 2]),
    (pa.table({"n": [1]}), [{"n": 1}]),
    (pa.scalar(7), 7),
    (
        Boat(name="Tern", built="1999-01-02", site="https://example.org/"),
        {"name": "Tern", "built": "1999-01-02", "site": "https://example.org/"},
    ),
    (Berth(4), {"number": 4}),
    (Box(Tide.HIGH), {"item": "high", "label": ""}),
    (types.SimpleNamespace(a=1), {"a": 1}),
    (collections.deque([1, 2]), [1, 2]),
    (collections.ChainMap({"a": 1}), {"a": 1}),
    (collections.UserString("ab"), "ab"),
    (range(2), [0, 1]),
    (array.array("i", [1]), [1]),
    ({"b": 1, "a": 2}.keys(), ["b", "a"]),
    ({"b": 1}.values(), [1]),
    ({10, 9, "a", None}, [None, 9, 10, "a"]),
    ({None: 1, 2.5: 2, (1, 2): 3, np.int8(4): 4}, {"null": 1, "2.5": 2, "[1, 2]": 3, "4": 4}),
    ([float("inf"), float("-inf")], ["Infinity", "-Infinity"]),
    (bytearray(b"ab"), "ab"),
    (Decimal("19.90"), "19.90"),
    (Fraction(1, 3), "1/3"),
    (1 + 2j, "(1+2j)"),
    (time(9, 30), "09:30:00"),
    (timedelta(minutes=5), "0:05:00"),
    (uuid.UUID(int=1), "00000000-0000-0000-0000-000000000001"),
    (PurePosixPath("a/b"), "a/b"),
    (ipaddress.ip_network("10.0.0.0/8"), "10.0.0.0/8"),
    (Money(), "12.50 EUR"),
]


@pytest.mark.parametrize(("value", "data"), AS_DATA, ids=lambda value: type(value).__name__)
def test_a_value_is_written_as_its_data(value, data):
    assert written(JsonLines(), [(None, value)]).decode() == json.dumps(data) + "\n"
    text = data if isinstance(data, str) else json.dumps(data)
    assert written(Text(), [("k", value)]).decode() == f"k\t{text}\n"


def test_fields_that_have_a_text_of_their_own():
    fields = Version(2), np.float32(0.1), pd.NA, float("nan"), np.True_
    assert written(Text(), [(None, fields)]) == b"v2\t0.1\t\tnan\tTrue\n"


def test_models_and_labelled_series_give_columns():
    pairs = [(pd.Series({"port": "Oban"}), Boat(name="Tern", built="1999-01-02"))]
    assert written(Csv(), pairs) == b"port,name,built,site\nOban,Tern,1999-01-02,\n"


@pytest.mark.parametrize("output_format", [Text(), Csv(), JsonLines()])
@pytest.mark.parametrize(
    ("value", "fact"),
    [
        (object(), "A object cannot be written"),
        ([Described()], "A Described cannot be written"),
        (Summarised(), "A Summarised cannot be written"),
        (len, "cannot be written"),
        (iter([1]), "Make it a list"),
        ([b"\xff"], "base64"),
        ({1: "a", "1": "b"}, "the same name"),
        ([{True: "a", "true": "b"}], "the same name"),
        (pd.Series([1, 2], ["a", "a"]), "'a' is repeated"),
        (np.timedelta64(1, "M"), "fits no datetime or timedelta"),
        ("half \ud83d", "surrogate"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_the_rest_is_refused(output_format, value, fact):
    with pytest.raises(overhand.Error, match=fact):
        written(output_format, [("k", value)])


def test_no_library_is_imported_to_write_a_value():
    code = (
        "import sys; from overhand_core.formats.fields import jsonable; jsonable(range(2)); "
        "print(sys.modules.keys() & {'numpy', 'pandas', 'pydantic'})"
    )
    assert python("-c", code).stdout == "set()\n"
