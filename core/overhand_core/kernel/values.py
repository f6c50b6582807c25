"""Values as bytes: a tag and a payload for Python's common types, and a pickle for the rest."""

import pickle
import struct
from collections.abc import Callable
from typing import Any

from overhand_core.errors import DamagedData, Error, brief

from .sequences import Values

NONE, FALSE, TRUE, INT, FLOAT, STR, BYTES, TUPLE, LIST, DICT, PICKLE = range(11)
SMALL_INT = 0x80  # plus the int, for 0 to 127
PICKLE_PROTOCOL = 5
MAX_DEPTH = 32  # Anything deeper is pickled, which also takes care of cycles.

Dump = Callable[[Any], bytes]


def dump(value: Any) -> bytes:
    try:
        return pickle.dumps(value, PICKLE_PROTOCOL)
    except (pickle.PicklingError, AttributeError, TypeError):
        return dump_with_definitions(value)


def dump_with_definitions(value: Any) -> bytes:
    """For instances of classes that cannot be imported, such as one defined in a function."""
    import cloudpickle

    try:
        data: bytes = cloudpickle.dumps(value, PICKLE_PROTOCOL)
    except (pickle.PicklingError, TypeError) as error:
        raise Error(f"The value {brief(value)} cannot be pickled: {error}") from None
    return data


def append_varint(out: bytearray, number: int) -> None:
    while number >= 0x80:
        out.append(number & 0x7F | 0x80)
        number >>= 7
    out.append(number)


def read_varint(data: bytes, at: int) -> tuple[int, int]:
    number = 0
    for shift in range(0, 64, 7):
        byte, at = data[at], at + 1
        number |= (byte & 0x7F) << shift
        if byte < 0x80:
            return number, at
    raise DamagedData("a number is too long")


def encode_value(value: Any, dump: Dump = dump) -> bytes:
    out = bytearray()
    if not _append_common(out, value, 0):
        out.clear()
        _append_sized(out, PICKLE, dump(value))
    return bytes(out)


def _append_sized(out: bytearray, tag: int, payload: bytes) -> None:
    out.append(tag)
    append_varint(out, len(payload))
    out += payload


def _append_common(out: bytearray, value: Any, depth: int) -> bool:
    kind = type(value)
    if value is None:
        out.append(NONE)
    elif kind is bool:
        out.append(TRUE if value else FALSE)
    elif kind is int and 0 <= value < 0x80:
        out.append(SMALL_INT + value)
    elif kind is int and -(1 << 63) <= value < 1 << 63:
        out.append(INT)
        append_varint(out, (value << 1) ^ (value >> 63))
    elif kind is float:
        out += struct.pack("<Bd", FLOAT, value)
    elif kind is str:
        _append_sized(out, STR, value.encode("utf-8", "surrogatepass"))
    elif kind is bytes:
        _append_sized(out, BYTES, value)
    elif kind in (tuple, list, Values, dict) and depth < MAX_DEPTH:
        out.append(TUPLE if kind is tuple else DICT if kind is dict else LIST)
        append_varint(out, len(value))
        items = (part for item in value.items() for part in item) if kind is dict else value
        return all(_append_common(out, item, depth + 1) for item in items)
    else:
        return False
    return True


def decode_values(data: bytes) -> list[Any]:
    values, at = [], 0
    while at < len(data):
        value, at = _read_value(data, at, 0)
        values.append(value)
    return values


def _read_value(data: bytes, at: int, depth: int) -> tuple[Any, int]:
    if at >= len(data) or depth > MAX_DEPTH:
        raise DamagedData("a value is cut short or nested too deeply")
    tag, at = data[at], at + 1
    if tag >= SMALL_INT:
        return tag - SMALL_INT, at
    if tag <= TRUE:
        return (None, False, True)[tag], at
    if tag > PICKLE:
        raise DamagedData("a value has an unknown tag")
    try:
        if tag == FLOAT:
            return struct.unpack_from("<d", data, at)[0], at + 8
        number, at = read_varint(data, at)
    except (struct.error, IndexError):
        raise DamagedData("a value is cut short") from None
    if tag == INT:
        return (number >> 1) ^ -(number & 1), at
    if number > len(data) - at:
        raise DamagedData("a value is cut short")
    if tag in (STR, BYTES, PICKLE):
        payload, at = data[at : at + number], at + number
        if tag == STR:
            return payload.decode("utf-8", "surrogatepass"), at
        return (payload if tag == BYTES else pickle.loads(payload)), at
    items = []
    for _ in range(number * 2 if tag == DICT else number):
        item, at = _read_value(data, at, depth + 1)
        items.append(item)
    if tag == DICT:
        return dict(zip(items[::2], items[1::2], strict=True)), at
    return (tuple(items) if tag == TUPLE else items), at
