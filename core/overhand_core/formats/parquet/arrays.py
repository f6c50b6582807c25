"""Arrow's arrays as Python's values, and back."""

import itertools
from datetime import UTC, datetime, time, timedelta
from typing import Any

import pyarrow as pa  # type: ignore[import-untyped]

from ..nanoseconds import MICROSECOND, split, with_nanoseconds
from .types import ListOf, MapOf, Number, StructOf, Temporal, Type, as_cells, as_dict

_EPOCH = datetime(1970, 1, 1)
_SIMPLE = {"bool": pa.bool_(), "str": pa.string(), "bytes": pa.binary(), "date": pa.date32()}
_DECIMAL128_DIGITS, _DECIMAL256_DIGITS = 38, 76


def to_python(array: Any, finer: Any = None) -> list[Any]:
    """An array's values. `to_pylist` would give a map as a list, and need pandas for nanoseconds.

    INT96 timestamps need two readings. In `array` they are in microseconds, which reach any date.
    In `finer` they are in nanoseconds, which overflow, but not so as to change the last digits.
    """
    finer = array if finer is None else finer
    kind = finer.type
    if not _needs_care(kind):
        return array.to_pylist()  # type: ignore[no-any-return]
    if isinstance(kind, pa.BaseExtensionType):
        return to_python(array.storage, finer.storage)
    if pa.types.is_dictionary(kind):
        return to_python(array.dictionary_decode(), finer.dictionary_decode())
    if pa.types.is_struct(kind):
        return _from_structs(array, finer)
    if pa.types.is_map(kind):
        return _from_maps(array, finer)
    if pa.types.is_nested(kind):
        items = iter(to_python(array.flatten(), finer.flatten()))
        lengths = array.value_lengths().to_pylist()
        return [None if size is None else list(itertools.islice(items, size)) for size in lengths]
    return _from_nanoseconds(array, finer)


def _needs_care(kind: Any) -> bool:
    if isinstance(kind, pa.BaseExtensionType):
        return _needs_care(kind.storage_type)
    if pa.types.is_dictionary(kind):
        return _needs_care(kind.value_type)
    if pa.types.is_map(kind) or getattr(kind, "unit", "") == "ns":
        return True
    return any(_needs_care(kind.field(number).type) for number in range(kind.num_fields))


def _from_structs(array: Any, finer: Any) -> list[Any]:
    names = [field.name for field in array.type]
    if len(set(names)) < len(names):
        raise ValueError("two of its fields have one name")
    rows = zip(*map(to_python, array.flatten(), finer.flatten()), strict=True)
    return [
        dict(zip(names, row, strict=True)) if is_valid else None
        for row, is_valid in zip(rows, array.is_valid().to_pylist(), strict=True)
    ]


def _from_maps(array: Any, finer: Any) -> list[Any]:
    maps = to_python(_entries(array), _entries(finer))
    if pa.types.is_nested(array.type.key_type):  # No dict can have such keys.
        return maps
    return [
        None if entries is None else {entry["key"]: entry["value"] for entry in entries}
        for entries in maps
    ]


def _entries(maps: Any) -> Any:
    entry = [maps.type.key_field.with_name("key"), maps.type.item_field.with_name("value")]
    return maps.cast(pa.list_(pa.struct(entry)))


def _from_nanoseconds(array: Any, finer: Any) -> list[Any]:
    counts = finer.view(pa.int64()).to_pylist()
    if array.type.unit == "ns":
        coarse: list[Any] = [None if count is None else count // 1000 for count in counts]
        array = pa.array(coarse, _in_microseconds(array.type))
    else:
        coarse = array.view(pa.int64()).to_pylist()
    return [
        None if value is None else with_nanoseconds(value, (count - 1000 * whole) % (1 << 64))
        for value, count, whole in zip(array.to_pylist(), counts, coarse, strict=True)
    ]


def _in_microseconds(kind: Any) -> Any:
    if pa.types.is_timestamp(kind):
        return pa.timestamp("us", kind.tz)
    return pa.time64("us") if pa.types.is_time(kind) else pa.duration("us")


def to_arrow(values: list[Any], kind: Type) -> Any:
    """Values as an array. `kind` is their own type, or a wider one."""
    cells = as_cells(values)
    match kind.as_written() if isinstance(kind, StructOf) else kind:
        case None:
            return pa.nulls(len(cells))
        case Number() as number:
            return _numbers(cells, number)
        case Temporal() as temporal:
            return _temporals(cells, temporal)
        case ListOf(item):
            items = to_arrow([part for cell in cells for part in cell or ()], item)
            return pa.ListArray.from_arrays(_offsets(cells), items, mask=_missing(cells))
        case MapOf(key, value):
            dicts = [as_dict(cell or {}) for cell in cells]
            names = [name for members in dicts for name in members]
            keys = to_arrow(names, key) if key else pa.array([], pa.string())
            items = to_arrow([part for members in dicts for part in members.values()], value)
            return pa.MapArray.from_arrays(_offsets(dicts), keys, items, mask=_missing(cells))
        case StructOf(fields):
            dicts = [as_dict(cell or {}) for cell in cells]
            arrays = [
                to_arrow([members.get(name) for members in dicts], fields[name]) for name in fields
            ]
            return pa.StructArray.from_arrays(arrays, list(fields), mask=_missing(cells))
        case simple if simple.kind == "UUID":
            stored = pa.array([cell.bytes if cell else None for cell in cells], pa.binary(16))
            return pa.ExtensionArray.from_storage(pa.uuid(), stored)
        case simple:
            return pa.array(cells, _SIMPLE[simple.kind])


def _offsets(cells: list[Any]) -> Any:
    lengths = (len(cell or ()) for cell in cells)
    return pa.array(list(itertools.accumulate(lengths, initial=0)), pa.int32())


def _missing(cells: list[Any]) -> Any:
    return pa.array([cell is None for cell in cells], pa.bool_())


def _numbers(cells: list[Any], number: Number) -> Any:
    if number.kind == "float":
        return pa.array(cells, pa.float64())
    if number.kind == "Decimal":
        if number.digits + number.scale <= _DECIMAL128_DIGITS:
            return pa.array(cells, pa.decimal128(_DECIMAL128_DIGITS, number.scale))
        if number.digits + number.scale <= _DECIMAL256_DIGITS:
            return pa.array(cells, pa.decimal256(_DECIMAL256_DIGITS, number.scale))
        raise TypeError(f"its numbers need more than {_DECIMAL256_DIGITS} digits")
    if not {int, type(None)}.issuperset(map(type, cells)):
        # They shared a map with floats or Decimals, and have become a field of their own.
        cells = [None if cell is None else int(cell) for cell in cells]
    return pa.array(cells, pa.uint64() if number.needs_64_bits else pa.int64())


def _temporals(cells: list[Any], temporal: Temporal) -> Any:
    unit = "ns" if temporal.has_nanoseconds else "us"
    if temporal.kind == "datetime":
        kind = pa.timestamp(unit, temporal.zone)
    else:
        kind = pa.time64(unit) if temporal.kind == "time" else pa.duration(unit)
    if not temporal.has_nanoseconds:
        return pa.array(cells, kind)
    try:
        return pa.array([None if cell is None else _nanoseconds(cell) for cell in cells], kind)
    except OverflowError:
        raise TypeError("it has nanoseconds, which reach only 292 years from 1970") from None


def _nanoseconds(cell: datetime | time | timedelta) -> int:
    whole, rest = split(cell)
    if isinstance(whole, time):
        whole = datetime.combine(_EPOCH, whole)
    if isinstance(whole, datetime):
        whole -= _EPOCH if whole.tzinfo is None else _EPOCH.replace(tzinfo=UTC)
    return int(whole // MICROSECOND) * 1000 + rest
