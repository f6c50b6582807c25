"""Keys as bytes: byte order is sort order, and equal keys have equal bytes.

No key's bytes are a prefix of another's, so keys can be joined, and inverting one reverses its
order. The bytes alone cannot tell `1` from `1.0`; such a key is *spelled*, which means that it is
also stored as a value. `stable_hash` is computed from these bytes, so they can never change.
"""

import copy
import dataclasses
import functools
import math
import struct
from datetime import date, datetime, timedelta
from decimal import Decimal
from enum import Enum, Flag
from typing import Any
from uuid import UUID

from overhand_core import limits
from overhand_core.errors import DamagedData, Error, brief

END, NONE = 0x00, 0x05
# The tags between these two give the sign and byte length of a number's floor.
VERY_NEGATIVE, MINUS_ONE, ZERO, VERY_POSITIVE, NAN = 0x10, 0x19, 0x1A, 0x23, 0x24
STR, BYTES = 0x30, 0x31
DATE, NAIVE_DATETIME, AWARE_DATETIME, UUID_TAG, ENUM = 0x40, 0x41, 0x42, 0x43, 0x44
TUPLE, LIST, DATACLASS, DESCENDING = 0x50, 0x51, 0x52, 0x60

# What encoding a key finds out about it.
SPELLED = 1  # decoding the bytes would not give back its type
WRAPPED = 2  # it differs from `plain(key)`, or its bytes from its portable bytes

_INVERT = bytes(range(255, -1, -1))
_ALWAYS_PLAIN = frozenset([str, int, float, bytes, bool, type(None), date, datetime])
_MASK = (1 << 64) - 1
_SIGN = 1 << 63


@dataclasses.dataclass(frozen=True, slots=True, repr=False)
class Descending:
    value: Any

    def __repr__(self) -> str:
        return f"descending({self.value!r})"


def descending(value: Any) -> Descending:
    """Reverse the order of a key, or of one part of a key. Later hooks get the plain value."""
    return Descending(value)


def append_key(out: bytearray, key: Any, portable: bool = False, depth: int = 0) -> int:
    """Append the bytes of `key`, and return its SPELLED and WRAPPED flags.

    Portable bytes are the ones that are hashed. They leave out `descending` and module names,
    so that a key is placed alike however it is sorted and wherever its class is imported from.
    """
    kind: type = type(key)
    if depth > limits.KEY_DEPTH:
        raise too_deep()
    if key is None:
        out.append(NONE)
        return 0
    if kind is Descending:
        if portable:
            return append_key(out, key.value, portable, depth + 1) | WRAPPED
        out.append(DESCENDING)
        start = len(out)
        flags = append_key(out, key.value, portable, depth + 1)
        out[start:] = out[start:].translate(_INVERT)
        return flags | WRAPPED
    if _is_numpy_scalar(key):
        return append_key(out, key.item(), portable, depth) | WRAPPED
    if isinstance(key, str):
        _append_text(out, STR, str.encode(key, "utf-8", "surrogatepass"))
        return 0 if kind is str else SPELLED
    if isinstance(key, bytes):
        _append_text(out, BYTES, key)
        return 0 if kind is bytes else SPELLED
    if isinstance(key, int | float | Decimal):
        return 0 if _append_number(out, key) is kind else SPELLED
    if isinstance(key, tuple | list):
        out.append(TUPLE if isinstance(key, tuple) else LIST)
        return _append_items(out, key, portable, depth) | (0 if kind in (tuple, list) else SPELLED)
    if isinstance(key, Enum):
        out += _class_bytes(ENUM, kind, portable)
        if not portable and (ranks := _enum_ranks(kind)):
            append_key(out, ranks.get(key.name))
        append_key(out, key.value if isinstance(key, Flag) else key.name)
        return SPELLED | WRAPPED
    if dataclasses.is_dataclass(kind):
        out += _class_bytes(DATACLASS, kind, portable)
        fields = [getattr(key, name) for name in _compared_fields(kind)]
        return _append_items(out, fields, portable, depth) | SPELLED | WRAPPED
    if isinstance(key, date) and key == key:  # pandas' NaT is a datetime, but no date
        _append_date(out, key)
    elif isinstance(key, UUID):
        out.append(UUID_TAG)
        out += key.bytes
    else:
        raise Error(
            f"A {kind.__qualname__} cannot be a key, or part of one: {brief(key)}. Keys are made "
            "of None, bool, int, float, Decimal, str, bytes, date, datetime, UUID and enums, "
            "and of tuples, lists, named tuples and dataclasses of these."
        )
    return SPELLED


def too_deep() -> Error:
    return Error(f"A key is nested more than {limits.KEY_DEPTH} levels deep, or contains itself.")


def _is_numpy_scalar(key: Any) -> bool:
    return (
        type(key).__module__ == "numpy"
        and type(key).__name__ != "ndarray"
        and getattr(getattr(key, "dtype", None), "char", "") in tuple("?bhilqnBHILQNefdSU")
    )


def _append_text(out: bytearray, tag: int, text: bytes) -> None:
    out.append(tag)
    out += text.replace(b"\1", b"\1\2").replace(b"\0", b"\1\1")
    out.append(END)


def _append_items(out: bytearray, items: Any, portable: bool, depth: int) -> int:
    flags = 0
    for item in items:
        flags |= append_key(out, item, portable, depth + 1)
    out.append(END)
    return flags


@functools.cache
def _class_bytes(tag: int, kind: type, portable: bool) -> bytes:
    out = bytearray()
    _append_text(out, tag, kind.__qualname__.encode())
    if not portable:
        _append_text(out, STR, kind.__module__.encode())
    return bytes(out)


def dataclass_layout(kind: type) -> tuple[bytes, bytes, tuple[str, ...]] | None:
    """For the compiled kernel: how a plain dataclass starts, then portably, and its fields."""
    taken_earlier = (str, bytes, int, float, Decimal, tuple, list, Enum, Descending)
    if not dataclasses.is_dataclass(kind) or issubclass(kind, taken_earlier):
        return None
    starts = (_class_bytes(DATACLASS, kind, portable) for portable in (False, True))
    return next(starts), next(starts), _compared_fields(kind)


@functools.cache
def _enum_ranks(kind: Any) -> dict[str, int]:
    """Empty for the usual enum, which Python cannot sort."""
    try:
        return {member.name: rank for rank, member in enumerate(sorted(kind))}
    except TypeError:
        return {}


@functools.cache
def _compared_fields(kind: type) -> tuple[str, ...]:
    return tuple(field.name for field in dataclasses.fields(kind) if field.compare)


def _append_date(out: bytearray, day: date) -> None:
    if not isinstance(day, datetime):
        out.append(DATE)
        out += day.toordinal().to_bytes(3)
        return
    offset = day.utcoffset()
    elapsed = datetime.combine(day.date(), day.time()) - datetime.min - (offset or timedelta())
    microseconds = (elapsed + timedelta(days=1)) // timedelta(microseconds=1)
    out.append(NAIVE_DATETIME if offset is None else AWARE_DATETIME)
    # pandas' Timestamp is a datetime whose nanoseconds count.
    out += (microseconds * 1000 + getattr(day, "nanosecond", 0)).to_bytes(9)


def _append_number(out: bytearray, number: int | float | Decimal) -> type | None:
    """Append the floor and then, unless that was all, the number. Return the type it decodes as."""
    if number.is_nan() if isinstance(number, Decimal) else number != number:
        out.append(NAN)
        return float
    if -_SIGN <= number < _SIGN:
        floor = math.floor(number)
        length = ((~floor if floor < 0 else floor).bit_length() + 7) // 8
        out.append(MINUS_ONE - length if floor < 0 else ZERO + length)
        out += (floor & _MASK).to_bytes(8)[8 - length :]
        out.append(floor != number)
        if floor == number:
            return int
    else:
        out.append(VERY_NEGATIVE if number < 0 else VERY_POSITIVE)
    exact = Decimal.from_float(number) if isinstance(number, float) else Decimal(number)
    return float if _append_exactly(out, exact) else None


def _append_exactly(out: bytearray, number: Decimal) -> bool:
    """Append the float at or below `number`, then its digits if that float is not the number."""
    below = float(number)
    if Decimal.from_float(below) > number:
        below = math.nextafter(below, -math.inf)
    bits = int.from_bytes(struct.pack(">d", below))
    out += (bits ^ (_MASK if bits & _SIGN else _SIGN)).to_bytes(8)
    is_float = Decimal.from_float(below) == number
    out.append(not is_float)
    if not is_float:
        digits = bytes(digit + 1 for digit in number.as_tuple().digits).rstrip(b"\1")
        magnitude = (number.adjusted() + _SIGN).to_bytes(8) + digits + b"\0"
        out += magnitude.translate(_INVERT) if number < 0 else magnitude
    return is_float


def plain(key: Any, depth: int = 0) -> Any:
    """`key` as hooks and the output see it: without `descending`, and without NumPy's types."""
    if depth > limits.KEY_DEPTH:
        raise too_deep()
    kind = type(key)
    if kind in _ALWAYS_PLAIN:
        return key
    if kind is Descending:
        return plain(key.value, depth + 1)
    if isinstance(key, tuple | list):
        items = [plain(item, depth + 1) for item in key]
        if all(new is old for new, old in zip(items, key, strict=True)):
            return key
        return tuple.__new__(kind, items) if isinstance(key, tuple) else items
    if dataclasses.is_dataclass(kind):
        original = key
        for name in _compared_fields(kind):
            old = getattr(original, name)
            if (new := plain(old, depth + 1)) is not old:
                key = copy.copy(key)
                object.__setattr__(key, name, new)
        return key
    return key.item() if _is_numpy_scalar(key) else key


def read_key(data: bytes, at: int = 0, depth: int = 0) -> tuple[Any, int]:
    """Decode the key at `at`, which must not be spelled, and return it and where it ends."""
    tag, at = data[at], at + 1
    if depth > limits.KEY_DEPTH:
        raise DamagedData("a key is nested too deeply")
    if tag == NONE:
        return None, at
    if tag == NAN:
        return math.nan, at
    if tag in (STR, BYTES):
        end = data.index(END, at)
        text = data[at:end].replace(b"\1\1", b"\0").replace(b"\1\2", b"\1")
        return (text.decode("utf-8", "surrogatepass") if tag == STR else text), end + 1
    if VERY_NEGATIVE < tag < VERY_POSITIVE:
        length = tag - ZERO if tag >= ZERO else MINUS_ONE - tag
        floor = int.from_bytes(data[at : at + length]) - (0 if tag >= ZERO else 1 << 8 * length)
        at += length + 1
        if not data[at - 1]:
            return floor, at
    if VERY_NEGATIVE <= tag <= VERY_POSITIVE:
        bits = int.from_bytes(data[at : at + 8])
        bits ^= _SIGN if bits & _SIGN else _MASK
        return struct.unpack(">d", bits.to_bytes(8))[0], at + 9
    if tag in (TUPLE, LIST):
        items = []
        while data[at] != END:
            item, at = read_key(data, at, depth + 1)
            items.append(item)
        return (tuple(items) if tag == TUPLE else items), at + 1
    if tag == DESCENDING:
        return read_key(data.translate(_INVERT), at, depth + 1)
    raise DamagedData("a key has an unknown tag")


def hash_bytes(data: bytes) -> int:
    """Multiply and fold, eight bytes at a time: a few cycles when compiled, and no dependency."""
    state = 0x243F6A8885A308D3 ^ len(data)
    for (word,) in struct.iter_unpack("<Q", data + bytes(-len(data) % 8)):
        state = ((state ^ word) * 0x9E3779B97F4A7C15) & _MASK
        state ^= state >> 32
    state = (state * 0xD6E8FEB86659FD93) & _MASK
    return state ^ (state >> 32)
