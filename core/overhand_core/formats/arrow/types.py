"""The type of a column, as its values show it, and how two such types widen into one.

A type remembers what its values need, such as whether a float would round one of its ints. So
`widest` refuses just the same whether two values meet in a row group, a part or the whole output.
A column of nothing but None has the type None.
"""

import functools
import itertools
import re
import sys
from collections import defaultdict
from collections.abc import Iterable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any, TypeAlias
from uuid import UUID

import pyarrow as pa  # type: ignore[import-untyped]
from msgspec.structs import replace

from overhand_core.structs import FrozenStruct

from ..fields import as_data, repeated_name
from ..nanoseconds import nanoseconds_of

_MOST_FIELDS = 1000  # Dicts with more names than this are tables to look things up in.
_EXACT_IN_A_FLOAT = 1 << 53
_DIGITS_OF_A_SMALL_INT = 10  # One figure for them all, so that the parts' types mostly agree.
_TOO_LONG = "its ints do not fit in 64 bits. Make each a Decimal or a str"
# A subclass comes before its base.
_KINDS = bool, int, float, Decimal, str, bytes, datetime, date, time, timedelta, UUID, list, dict
_READY = frozenset([*_KINDS, tuple, type(None)])
_SIMPLE = {
    "bool": pa.bool_(),
    "str": pa.string(),
    "bytes": pa.binary(),
    "date": pa.date32(),
    "UUID": pa.uuid(),
}
_DECIMAL128_DIGITS, _DECIMAL256_DIGITS = 38, 76
# By the first word of an Arrow type's name.
_CLASSES = {
    name: cls
    for cls, names in {
        type(None): "null",
        bool: "bool",
        int: "int uint",
        float: "halffloat float double",
        Decimal: "decimal",
        str: "string large_string string_view",
        bytes: "binary large_binary binary_view fixed_size_binary",
        date: "date",
        datetime: "timestamp",
        time: "time",
        timedelta: "duration",
    }.items()
    for name in names.split()
}


class Simple(FrozenStruct, tag=True):
    kind: str  # Here and in every other type, the name of the values' Python class.


class Number(FrozenStruct, tag=True):
    kind: str
    digits: int = 0  # before the point, in its ints and Decimals
    scale: int = 0  # and after it
    has_negative_int: bool = False
    has_long_int: bool = False  # one that a float would round
    needs_64_bits: bool = False  # besides any sign
    dtype: str = ""  # if all the values are NumPy's, and have the same one


class Temporal(FrozenStruct, tag=True):
    kind: str
    has_nanoseconds: bool
    zone: str | None = None


class ListOf(FrozenStruct, tag=True):
    item: "Type"
    kind = "list"


class MapOf(FrozenStruct, tag=True):
    key: "Type"
    value: "Type"
    kind = "dict"


class StructOf(FrozenStruct, tag="Record"):  # Tags are stored with a part's result.
    """Dicts whose keys are all str."""

    fields: "dict[str, Type]"
    varies: bool = False  # whether some dict lacks one of the fields
    is_published: bool = False  # as a struct, which later partitions then have to keep it
    kind = "dict"

    def as_map(self) -> MapOf:
        key = Simple("str") if self.fields else None
        return MapOf(key, functools.reduce(widest, self.fields.values(), None))

    def as_written(self) -> "StructOf | MapOf":
        """A struct would give each dict the others' keys, so a map is better where one will do."""
        if (self.varies and not self.is_published) or not 0 < len(self.fields) <= _MOST_FIELDS:
            try:
                return self.as_map()
            except TypeError:
                if self.varies and len(self.fields) > _MOST_FIELDS:
                    raise
        return self


Type: TypeAlias = Simple | Number | Temporal | ListOf | MapOf | StructOf | None


def as_cells(values: list[Any]) -> list[Any]:
    """The values as plain data, one level deep. Parquet has a type for a UUID, so it stays."""
    if _READY.issuperset(map(type, values)):
        return values
    return [value if isinstance(value, UUID) else as_data(value) for value in values]


def type_of(values: list[Any]) -> Type:
    """The one type that holds all these values unchanged. Raises TypeError if there is none."""
    if _READY.issuperset(map(type, values)):
        return _type_of_data(values)
    arrays = [value for value in values if _holds_numbers(value)]
    others = [value for value in values if not _holds_numbers(value)]
    by_layout = defaultdict(list)
    for array in arrays:
        by_layout[array.dtype, array.ndim].append(array.ravel())
    kind = _type_of_data(as_cells(others))
    for (_, depth), flat in by_layout.items():
        kind = widest(kind, _nested(_type_of_array(sys.modules["numpy"].concatenate(flat)), depth))
    return kind


def _holds_numbers(value: Any) -> bool:
    """Whether it is one of NumPy's bools, ints or floats, or a plain array of them."""
    numpy = sys.modules.get("numpy")
    if not numpy or not (type(value) is numpy.ndarray or isinstance(value, numpy.generic)):
        return False
    return bool(value.dtype.kind in "biuf" and value.dtype.itemsize <= 8 and value.dtype.isnative)


def _type_of_array(array: Any) -> Type:
    if array.dtype.kind == "b":
        return Simple("bool")
    number = Number("float")
    if array.dtype.kind != "f":
        number = type_of_ints(int(array.min(initial=0)), int(array.max(initial=0)))
    return replace(number, dtype=array.dtype.name)


def _nested(kind: Type, depth: int) -> Type:
    return _nested(ListOf(kind), depth - 1) if depth else kind


def shape_of(values: list[Any]) -> tuple[int, ...]:
    """The shape that all the values have, if they are NumPy's arrays of numbers."""
    if not all(map(_holds_numbers, values)) or len({value.shape for value in values}) != 1:
        return ()
    return values[0].shape if values[0].size else ()  # Parquet has no fixed size of 0.


def items_of(values: list[Any]) -> tuple[list[Any], Any]:
    """Cells that are lists, and all their items. Those of like arrays stay in an array."""
    arrays = [value for value in values if value is not None]
    are_arrays = all(_holds_numbers(array) and array.ndim for array in arrays)
    if are_arrays and len({(array.dtype, array.shape[1:]) for array in arrays}) == 1:
        return values, sys.modules["numpy"].concatenate(arrays)
    cells = as_cells(values)
    return cells, list(itertools.chain.from_iterable(filter(None, cells)))


def _type_of_data(values: list[Any]) -> Type:
    cells = [cell for cell in values if cell is not None]
    kinds = {cls: kind_of(cls) for cls in dict.fromkeys(map(type, cells))}
    if len(set(kinds.values())) == 1:
        return _type_of_kind(kinds[type(cells[0])], cells)
    types = (
        _type_of_kind(kind, [cell for cell in cells if kinds[type(cell)] is kind])
        for kind in dict.fromkeys(kinds.values())
    )
    return functools.reduce(widest, types, None)


def kind_of(cls: type) -> type:
    if issubclass(cls, tuple):
        return dict if hasattr(cls, "_fields") else list
    return next(kind for kind in _KINDS if issubclass(cls, kind))


def _type_of_kind(kind: type, cells: list[Any]) -> Type:
    if kind is int:
        return type_of_ints(min(cells), max(cells))
    if kind is float:
        return Number("float")
    if kind is Decimal:
        return _type_of_decimals(cells)
    if kind in (datetime, time, timedelta):
        return _type_of_temporals(kind, cells)
    if kind is list:
        return _type_of_lists(cells)
    if kind is dict:
        return _type_of_dicts(cells)
    return Simple(kind.__name__)


def _type_of_lists(cells: list[Any]) -> Type:
    """Tuples of one length whose parts differ in kind, such as (word, count), are structs."""
    try:
        return ListOf(type_of([item for cell in cells for item in cell]))
    except TypeError:
        if {(type(cell), len(cell)) for cell in cells} != {(tuple, len(cells[0]))}:
            raise
        return _type_of_dicts(cells)


def type_of_ints(low: int, high: int) -> Number:
    if low < -(1 << 63) or high >= 1 << (63 if low < 0 else 64):
        raise TypeError(_TOO_LONG)
    largest = max(-low, high)
    return Number(
        "int",
        digits=max(Decimal(largest).adjusted() + 1, _DIGITS_OF_A_SMALL_INT),
        has_negative_int=low < 0,
        has_long_int=largest > _EXACT_IN_A_FLOAT,
        needs_64_bits=high >= 1 << 63,
    )


def _type_of_decimals(cells: list[Any]) -> Number:
    if not all(map(Decimal.is_finite, cells)):
        raise TypeError("it has a Decimal that is NaN or infinite")
    digits = max((cell.adjusted() + 1 for cell in cells if cell), default=0)
    scale = -min(cell.as_tuple().exponent for cell in cells)
    return Number("Decimal", max(digits, 0), max(scale, 0))


def _type_of_temporals(kind: type, cells: list[Any]) -> Type:
    has_nanoseconds = any(nanoseconds_of(cell) for cell in cells if type(cell) is not kind)
    if kind is timedelta:
        return Temporal("timedelta", has_nanoseconds)
    zones = {id(cell.tzinfo): cell.tzinfo for cell in cells}.values()  # Some cannot be hashed.
    if kind is time and any(zone is not None for zone in zones):
        raise TypeError("it has a time with a zone, which Parquet keeps only for a datetime")
    types = (Temporal(kind.__name__, has_nanoseconds, zone_name(zone, "UTC")) for zone in zones)
    return functools.reduce(widest, types, None)


def zone_name(zone: Any, otherwise: str) -> str | None:
    """A time zone as Arrow spells it, if it can. Instants are stored in UTC, so that will do."""
    if zone is None:
        return None
    if name := getattr(zone, "key", None) or getattr(zone, "zone", None):  # zoneinfo, pytz
        return str(name)
    offset = zone.utcoffset(None)
    if offset is None or offset % timedelta(minutes=1):
        return otherwise
    return time(tzinfo=zone).isoformat().removeprefix("00:00:00") if offset else "UTC"


def as_dict(cell: Any) -> dict[Any, Any]:
    """A dict or a tuple, with its keys as plain data."""
    if isinstance(cell, tuple | list):
        names = getattr(cell, "_fields", None) or [f"_{n + 1}" for n in range(len(cell))]
        return dict(zip(names, cell, strict=True))
    if _READY.issuperset(map(type, cell)):
        return cell  # type: ignore[no-any-return]
    members = dict(zip(as_cells(list(cell)), cell.values(), strict=True))
    if len(members) < len(cell):
        raise repeated_name(cell)
    return members


def _type_of_dicts(cells: list[Any]) -> Type:
    dicts = list(map(as_dict, cells))
    keys = [key for members in dicts for key in members]
    if any(type(key) is not str for key in keys):
        if any(key is None for key in keys):
            raise TypeError("it has a dict with None for a key")
        values = [value for members in dicts for value in members.values()]
        return MapOf(type_of(keys), type_of(values))
    fields = defaultdict(list)
    for members in dicts:
        for name, value in members.items():
            fields[name].append(value)
    varies = len(keys) < len(fields) * len(dicts)
    if varies and len(fields) > _MOST_FIELDS:
        return MapOf(Simple("str"), type_of(list(itertools.chain.from_iterable(fields.values()))))
    return _bounded(StructOf({name: type_of(values) for name, values in fields.items()}, varies))


def _bounded(struct: StructOf) -> Type:
    """The struct, or a map once the names are too many to keep."""
    return struct.as_written() if len(struct.fields) > _MOST_FIELDS else struct


def widest(first: Type, second: Type) -> Type:
    """The type that holds the values of both. Raises TypeError if a value would change."""
    if first is None or second is None or first == second:
        return first or second
    match first, second:
        case Number(), Number():
            return _widest_number(first, second)
        case Temporal(), Temporal() if first.kind == second.kind:
            if (first.zone is None) != (second.zone is None):
                raise TypeError("it mixes naive and aware datetimes")
            zone = first.zone if first.zone == second.zone else "UTC"
            return Temporal(first.kind, first.has_nanoseconds or second.has_nanoseconds, zone)
        case ListOf(), ListOf():
            return ListOf(widest(first.item, second.item))
        case StructOf(), StructOf():
            names = first.fields | second.fields
            fields = {
                name: widest(first.fields.get(name), second.fields.get(name)) for name in names
            }
            varies = first.varies or second.varies or first.fields.keys() != second.fields.keys()
            return _bounded(StructOf(fields, varies, first.is_published or second.is_published))
        case StructOf() | MapOf(), StructOf() | MapOf():
            first = first.as_map() if isinstance(first, StructOf) else first
            second = second.as_map() if isinstance(second, StructOf) else second
            return MapOf(widest(first.key, second.key), widest(first.value, second.value))
    raise _mixture([first.kind, second.kind])


def _widest_number(first: Number, second: Number) -> Number:
    kinds = {first.kind, second.kind}
    has_long_int = first.has_long_int or second.has_long_int
    dtype = first.dtype if first.dtype == second.dtype else ""
    if kinds == {"float", "Decimal"}:
        raise _mixture(kinds)
    if "float" in kinds:
        if has_long_int:
            raise TypeError("it mixes floats with an int that a float would round")
        return Number("float", dtype=dtype)
    number = replace(
        second if first.kind == "int" else first,
        digits=max(first.digits, second.digits),
        scale=max(first.scale, second.scale),
        has_negative_int=first.has_negative_int or second.has_negative_int,
        has_long_int=has_long_int,
        needs_64_bits=first.needs_64_bits or second.needs_64_bits,
        dtype=dtype,
    )
    if number.has_negative_int and number.needs_64_bits:
        raise TypeError(_TOO_LONG)
    return number


def _mixture(kinds: Iterable[str]) -> TypeError:
    return TypeError(f"it mixes {' and '.join(sorted(kinds))}")


def arrow_type(kind: Type) -> Any:
    match kind.as_written() if isinstance(kind, StructOf) else kind:
        case None:
            return pa.null()
        case Number() as number:
            return _arrow_number(number)
        case Temporal(name, has_nanoseconds, zone):
            unit = "ns" if has_nanoseconds else "us"
            if name == "datetime":
                return pa.timestamp(unit, zone)
            return pa.time64(unit) if name == "time" else pa.duration(unit)
        case ListOf(item):
            return pa.list_(arrow_type(item))
        case MapOf(key, value):
            return pa.map_(arrow_type(key) if key else pa.string(), arrow_type(value))
        case StructOf(fields):
            return pa.struct({name: arrow_type(field) for name, field in fields.items()})
        case simple:
            return _SIMPLE[simple.kind]


def _arrow_number(number: Number) -> Any:
    if number.dtype:
        return pa.type_for_alias(number.dtype)
    if number.kind == "float":
        return pa.float64()
    if number.kind == "int":
        return pa.uint64() if number.needs_64_bits else pa.int64()
    if number.digits + number.scale <= _DECIMAL128_DIGITS:
        return pa.decimal128(_DECIMAL128_DIGITS, number.scale)
    if number.digits + number.scale <= _DECIMAL256_DIGITS:
        return pa.decimal256(_DECIMAL256_DIGITS, number.scale)
    raise TypeError(f"its numbers need more than {_DECIMAL256_DIGITS} digits")


def in_microseconds(arrow: Any) -> Any:
    if pa.types.is_timestamp(arrow):
        return pa.timestamp("us", arrow.tz)
    return pa.time64("us") if pa.types.is_time(arrow) else pa.duration("us")


def is_list(arrow: Any) -> bool:
    tests = pa.types.is_list, pa.types.is_large_list, pa.types.is_fixed_size_list
    return any(test(arrow) for test in tests)


def class_of(arrow: Any) -> type:
    """The class of an Arrow type's values in Python, or `object` if they are nested or coded."""
    if arrow == _SIMPLE["UUID"]:
        return UUID
    return _CLASSES.get(re.split("[^a-z_]", str(arrow), maxsplit=1)[0], object)


def has_categories(arrow: Any) -> bool:
    return "dictionary<" in str(arrow)


def has_order(arrow: Any) -> bool:
    """Whether it has ordered categories, at any depth."""
    return "ordered=1>" in str(arrow)


def from_arrow_type(arrow: Any, is_published: bool = False) -> Type:
    """The type that any values of this Arrow type would show, whatever their size.

    If an earlier partition has it, its numbers keep their widths and its structs stay structs.
    """
    cls, of_part = class_of(arrow), functools.partial(from_arrow_type, is_published=is_published)
    if cls is Decimal:
        return Number("Decimal", scale=max(arrow.scale, 0))
    if cls in (int, float):
        name = "uint" if pa.types.is_unsigned_integer(arrow) else cls.__name__
        return Number(cls.__name__, dtype=f"{name}{arrow.bit_width}" if is_published else "")
    if cls in (datetime, time, timedelta):
        return Temporal(cls.__name__, arrow.unit == "ns", getattr(arrow, "tz", None))
    if cls is not object:
        return None if cls is type(None) else Simple(cls.__name__)
    if pa.types.is_struct(arrow):
        return StructOf(
            {field.name: of_part(field.type) for field in arrow}, is_published=is_published
        )
    if pa.types.is_map(arrow):
        if is_published and pa.types.is_null(arrow.item_type):  # as for dicts that were all empty
            return StructOf({})
        return MapOf(of_part(arrow.key_type), of_part(arrow.item_type))
    if isinstance(arrow, pa.BaseExtensionType):
        return of_part(arrow.storage_type)
    if pa.types.is_dictionary(arrow):
        return of_part(arrow.value_type)
    return ListOf(of_part(arrow.value_type)) if is_list(arrow) else Simple(str(arrow))
