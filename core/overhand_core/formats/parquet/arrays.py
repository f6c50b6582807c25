"""Arrow's arrays as Python's values."""

import itertools
from collections.abc import Iterable
from typing import Any

import pyarrow as pa  # type: ignore[import-untyped]

from overhand_core.kernel import Column, times_of

from ..arrow.types import in_microseconds
from ..nanoseconds import with_nanoseconds


def to_python(array: Any, finer: Any = None) -> list[Any]:
    """An array's values. `to_pylist` would give a map as a list, and need pandas for nanoseconds.

    INT96 timestamps need two readings. In `array` they are in microseconds, which reach any date.
    In `finer` they are in nanoseconds, which overflow, but not so as to change the last digits.
    """
    finer = array if finer is None else finer
    if isinstance(array, pa.ChunkedArray):
        return list(itertools.chain.from_iterable(map(to_python, array.chunks, finer.chunks)))
    kind = finer.type
    if kind == pa.date32() or (pa.types.is_timestamp(kind) and kind.unit != "ns"):
        return _times(array)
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
        lengths = array.value_lengths().to_pylist()
        # Arrow cannot flatten lists of UUIDs that have no items at all.
        items = iter(to_python(array.flatten(), finer.flatten()) if any(lengths) else ())
        return [None if size is None else list(itertools.islice(items, size)) for size in lengths]
    return _from_nanoseconds(array, finer)


def _times(array: Any) -> list[Any]:
    are_days, zone = array.type == pa.date32(), None
    if are_days:
        counts = array.view(pa.int32()).cast(pa.int64())
    else:
        counts = array.cast(pa.timestamp("us", array.type.tz)).view(pa.int64())
        zone = array.type.tz and pa.lib.string_to_tzinfo(array.type.tz)
    column = Column.from_buffers("int64", len(counts), counts.offset, counts.buffers())
    return times_of(column, are_days, zone)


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
    entries = zip(*map(to_python, _entries(array), _entries(finer)), strict=True)
    make = _as_rows if pa.types.is_nested(array.type.key_type) else dict  # No dict has such keys.
    bounds = itertools.pairwise(array.offsets.to_pylist() if len(array) else ())
    maps = [make(itertools.islice(entries, end - start)) for start, end in bounds]
    return [
        one if is_valid else None
        for one, is_valid in zip(maps, array.is_valid().to_pylist(), strict=True)
    ]


def _entries(maps: Any) -> Any:
    """The keys and the values. A slice shares those of the whole array."""
    start, end = (maps.offsets[0].as_py(), maps.offsets[-1].as_py()) if len(maps) else (0, 0)
    return maps.values[start:end].flatten()


def _as_rows(entries: Iterable[tuple[Any, Any]]) -> list[dict[str, Any]]:
    return [{"key": key, "value": value} for key, value in entries]


def _from_nanoseconds(array: Any, finer: Any) -> list[Any]:
    counts = finer.view(pa.int64()).to_pylist()
    if array.type.unit == "ns":
        coarse: list[Any] = [None if count is None else count // 1000 for count in counts]
        array = pa.array(coarse, in_microseconds(array.type))
    else:
        coarse = array.view(pa.int64()).to_pylist()
    return [
        None if value is None else with_nanoseconds(value, (count - 1000 * whole) % (1 << 64))
        for value, count, whole in zip(to_python(array), counts, coarse, strict=True)
    ]
