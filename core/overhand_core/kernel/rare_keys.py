"""The bytes of the keys that are too rare to be compiled. native/keys.pxi gives the rules."""

import dataclasses
import functools
import math
import struct
import sys
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum, Flag
from pathlib import PurePath, PureWindowsPath
from typing import Any
from uuid import UUID

from overhand_core.errors import Error, short

from .keys import Descending, compared_fields, is_numpy_scalar

# The tags of the common types lie among these, and are in native/keys.pxi.
VERY_NEGATIVE, VERY_POSITIVE = b"\x10", b"\x23"
NAIVE_DATETIME, AWARE_DATETIME, UUID_TAG, ENUM = b"\x41", b"\x42", b"\x43", b"\x44"
NAIVE_TIME, AWARE_TIME, TIMEDELTA, PATH = b"\x45", b"\x46", b"\x47", b"\x48"
NOT_A_TIME, NOT_AVAILABLE = b"\x49", b"\x4a"
DATACLASS, SET, END = b"\x52", b"\x53", b"\0"

# What encoding a key finds out about it.
SPELLED = 1  # decoding the bytes would not give back its type
WRAPPED = 2  # it differs from `plain(key)`, or its bytes from its portable bytes

_INVERT = bytes(range(255, -1, -1))
_MASK = (1 << 64) - 1
_SIGN = 1 << 63
_LIBRARIES_WITH_PLAIN_EQUALITY = sys.stdlib_module_names | {"numpy", "pandas", "overhand_core"}

Encode = Callable[[Any], bytes]  # for a part of the key


def encode_rare(key: Any, portable: bool, encode: Encode) -> tuple[bytes, int]:
    """The key's bytes and its own flags. The caller adds the flags of the parts that it encodes."""
    if is_numpy_scalar(key):
        return encode(key.item()), WRAPPED
    if isinstance(key, str):
        return encode(str.__str__(key)), SPELLED
    if isinstance(key, bytes):
        return encode(bytes(memoryview(key))), SPELLED
    if isinstance(key, int | float | Decimal):
        return _number(key, encode), SPELLED
    if isinstance(key, Enum):
        return _member(key, portable, encode), SPELLED | WRAPPED
    if isinstance(key, set | frozenset):
        return SET + b"".join(sorted(set(map(encode, key)))) + END, SPELLED
    if isinstance(key, UUID):
        return UUID_TAG + key.bytes, SPELLED
    if isinstance(key, PurePath):
        path = PureWindowsPath(str(key).lower()) if isinstance(key, PureWindowsPath) else key
        return PATH + encode(path.parts), SPELLED
    if type(key).__name__ == "NAType" and type(key).__module__.startswith("pandas"):
        return NOT_AVAILABLE, SPELLED
    if encoded := _temporal(key, encode):
        return encoded, SPELLED
    raise Error(
        f"A {type(key).__qualname__} cannot be a key, or part of one: {short(key)}. Keys are made "
        "of None, numbers, str, bytes, dates, times, timedeltas, paths, UUIDs and enums, and of "
        "tuples, lists, frozensets, named tuples and dataclasses of these."
    )


def check_equality(kind: type) -> None:
    """Keys meet by their bytes, so a class's own idea of equality could not be honoured."""
    owner = next(base for base in kind.__mro__ if "__eq__" in vars(base))
    is_standard = owner.__module__.partition(".")[0] in _LIBRARIES_WITH_PLAIN_EQUALITY
    code = getattr(owner.__eq__, "__code__", None)
    # Its file's name would not do: that is lost when a class is pickled by value.
    is_generated = code and code.co_qualname.startswith("__create_fn__.")
    if not is_standard and not is_generated:
        raise Error(
            f"A {kind.__qualname__} cannot be a key, because it has an __eq__ of its own, and keys "
            "meet by their contents. Yield what __eq__ compares as the key, such as text.lower()."
        )


def dataclass_layout(kind: type, encode: Encode) -> tuple[bytes, bytes, tuple[str, ...]] | None:
    """For a plain dataclass: the prefixes of its bytes and its portable bytes, and its fields."""
    taken_earlier = (str, bytes, int, float, Decimal, tuple, list, Enum, Descending)
    if not dataclasses.is_dataclass(kind) or issubclass(kind, taken_earlier):
        return None
    return (
        _class_bytes(DATACLASS, kind, False, encode),
        _class_bytes(DATACLASS, kind, True, encode),
        compared_fields(kind),
    )


def _class_bytes(tag: bytes, kind: type, portable: bool, encode: Encode) -> bytes:
    name = tag + encode(kind.__qualname__)[1:]
    return name if portable else name + encode(kind.__module__)


def _member(member: Enum, portable: bool, encode: Encode) -> bytes:
    encoded = _class_bytes(ENUM, type(member), portable, encode)
    ranks = {} if portable else _enum_ranks(type(member))
    if ranks:
        encoded += encode(ranks.get(member.name))
    return encoded + encode(member.value if isinstance(member, Flag) else member.name)


@functools.cache
def _enum_ranks(kind: Any) -> dict[str, int]:
    """Each member's place in sorted order. Empty for the usual enum, which Python cannot sort."""
    try:
        return {member.name: rank for rank, member in enumerate(sorted(kind))}
    except TypeError:
        return {}


def _temporal(key: Any, encode: Encode) -> bytes | None:
    """The bytes of a date, a time or a span of time, or None if the key is none of those."""
    numpy_kind = key.dtype.kind if type(key).__name__ in ("datetime64", "timedelta64") else ""
    if (numpy_kind or isinstance(key, date)) and key != key:
        return NOT_A_TIME
    if numpy_kind:
        coarse = key.astype(f"{numpy_kind}8[us]")
        nanoseconds = int((key - coarse).astype("m8[ns]").astype(int))
        key = coarse.item()
    else:  # pandas' Timestamp and Timedelta have nanoseconds, and those count.
        nanoseconds = getattr(key, "nanosecond", 0) or getattr(key, "nanoseconds", 0)
    if isinstance(key, datetime):
        offset = key.utcoffset()
        # Counted from a day before the first, which an offset can reach.
        elapsed = datetime.combine(key.date(), key.time()) - datetime.min + timedelta(days=1)
        since = _in_nanoseconds(elapsed - (offset or timedelta())) + nanoseconds
        return (NAIVE_DATETIME if offset is None else AWARE_DATETIME) + since.to_bytes(9)
    if isinstance(key, date):
        return encode(date(key.year, key.month, key.day))
    if isinstance(key, time):
        offset = key.utcoffset()
        elapsed = datetime.combine(date.min, key, None) - datetime.min - (offset or timedelta())
        tag = NAIVE_TIME if offset is None else AWARE_TIME
        return tag + encode(_in_nanoseconds(elapsed) + nanoseconds)
    if isinstance(key, timedelta):
        return TIMEDELTA + encode(_in_nanoseconds(key) + nanoseconds)
    return None


def _in_nanoseconds(span: timedelta) -> int:
    return ((span.days * 86_400 + span.seconds) * 1_000_000 + span.microseconds) * 1000


def _number(number: int | float | Decimal, encode: Encode) -> bytes:
    """A number's floor and then, unless it is a whole one of 64 bits, its exact value."""
    is_nan = number.is_nan() if isinstance(number, Decimal) else number != number
    if is_nan:
        return encode(math.nan)
    if -_SIGN <= number < _SIGN:
        floor = int(math.floor(number))  # noqa: RUF046 (a subclass of int is its own floor)
        if floor == number:
            return encode(floor)
        start = encode(floor)[:-1] + b"\1"
    else:
        start = VERY_NEGATIVE if number < 0 else VERY_POSITIVE
    exact = Decimal.from_float(number) if isinstance(number, float) else Decimal(number)
    return start + _exactly(exact)


def _exactly(number: Decimal) -> bytes:
    """The float at or below `number`, and then its digits if that float is not the number."""
    below = float(number)
    if Decimal.from_float(below) > number:
        below = math.nextafter(below, -math.inf)
    bits = int.from_bytes(struct.pack(">d", below))
    encoded = (bits ^ (_MASK if bits & _SIGN else _SIGN)).to_bytes(8)
    if Decimal.from_float(below) == number:
        return encoded + b"\0"
    digits = bytes(digit + 1 for digit in number.as_tuple().digits).rstrip(b"\1")
    magnitude = (number.adjusted() + _SIGN).to_bytes(8) + digits + b"\0"
    return encoded + b"\1" + (magnitude.translate(_INVERT) if number < 0 else magnitude)
