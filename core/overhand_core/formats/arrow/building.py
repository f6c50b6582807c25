"""Python's values as an Arrow array of a given type. No value is ever cut to fit.

The type comes as `like`, an array with no cells, since only an array can have categories.
"""

import itertools
from datetime import UTC, datetime, time, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

import pyarrow as pa  # type: ignore[import-untyped]

from overhand_core.errors import Error

from ..nanoseconds import MICROSECOND, nanoseconds_of, split
from .types import (
    arrow_type,
    as_cells,
    as_dict,
    class_of,
    in_microseconds,
    is_list,
    items_of,
    kind_of,
    type_of,
    zone_name,
)

# What is raised when a value does not fit.
MISFIT = Error, pa.ArrowException, ArithmeticError, RecursionError, TypeError, ValueError
CASTABLE = type(None), int, float, str, bytes  # Arrays of these change type without objects.

_EPOCH = datetime(1970, 1, 1)
_NUMBERS = frozenset([int, float, Decimal])


def array_like(like: Any, values: Any, exactly: bool = False) -> Any:
    """`values` is a list, or an array from NumPy or, if its cells are not nested, from Arrow.

    With `exactly`, each value has to read back just as it is. Otherwise it may become an equal
    value of another class, an instant may change its zone, and a float may lose its last bits.
    """
    kind = like.type
    if pa.types.is_dictionary(kind):
        return _coded(like, array_like(like.dictionary[:0], values, exactly), exactly)
    if isinstance(values, pa.Array):
        if values.type == kind:
            return values
        if values.null_count == len(values) and not pa.types.is_nested(kind):
            return pa.nulls(len(values), kind)
        if class_of(kind) in CASTABLE and class_of(values.type) is class_of(kind):
            return _resized(values, kind, exactly)
        values = values.to_pylist()
    if not isinstance(values, list):
        if values.ndim == 1 and class_of(kind) in (int, float):
            return array_like(like, pa.array(values), exactly)
        values = list(values) if values.ndim > 1 else values.tolist()
    if is_list(kind):
        return _lists(like, values, exactly)
    cells = values if exactly else as_cells(values)
    if isinstance(kind, pa.BaseExtensionType):
        if class_of(kind) is UUID:
            _classes(cells, UUID, exactly)
            cells = [cell and cell.bytes for cell in cells]
        return pa.ExtensionArray.from_storage(kind, array_like(like.storage, cells, exactly))
    if pa.types.is_map(kind):
        return _maps(like, cells, exactly)
    if pa.types.is_struct(kind):
        return _structs(like, cells, exactly)
    return _scalars(kind, cells, exactly)


def _require(condition: object) -> None:
    if not condition:
        raise TypeError("a value would change")


def _classes(cells: list[Any], wanted: type, exactly: bool) -> set[type]:
    """The cells' classes, which have to be ones that can become `wanted`."""
    classes = set(map(type, cells)) - {type(None)}
    if exactly and wanted not in (datetime, time, timedelta):  # Those have ones for nanoseconds.
        _require(classes <= {wanted})
    else:
        allowed = _NUMBERS if wanted in _NUMBERS else {wanted}
        _require(all(issubclass(cls, tuple(allowed)) for cls in classes))
        _require(allowed >= set(map(kind_of, classes)))  # A bool is no int, nor a datetime a date.
    return classes


def _lists(like: Any, values: list[Any], exactly: bool) -> Any:
    kind = like.type
    if exactly:
        _classes(values, list, exactly)
    cells, items = items_of(values)
    _require(not any(isinstance(cell, str | bytes | dict) for cell in cells))
    items = array_like(like.values[:0], items, exactly)
    _require(kind.value_field.nullable or not items.null_count)
    if not pa.types.is_fixed_size_list(kind):
        return type(like).from_arrays(_offsets(cells), items, type=kind, mask=_missing(cells))
    _require(all(cell is None or len(cell) == kind.list_size for cell in cells))
    return pa.ListArray.from_arrays(_offsets(cells), items, mask=_missing(cells)).cast(kind)


def _dicts(cells: list[Any], exactly: bool) -> list[dict[Any, Any]]:
    if exactly:
        _classes(cells, dict, exactly)
        return [cell or {} for cell in cells]
    _require(all(isinstance(cell, dict | tuple | list | None) for cell in cells))
    return [as_dict(cell or {}) for cell in cells]


def _maps(like: Any, cells: list[Any], exactly: bool) -> Any:
    dicts = _dicts(cells, exactly)
    keys = array_like(like.keys[:0], list(itertools.chain.from_iterable(dicts)), exactly)
    items = array_like(like.items[:0], [part for one in dicts for part in one.values()], exactly)
    _require(not keys.null_count and (like.type.item_field.nullable or not items.null_count))
    return pa.MapArray.from_arrays(
        _offsets(dicts), keys, items, type=like.type, mask=_missing(cells)
    )


def _structs(like: Any, cells: list[Any], exactly: bool) -> Any:
    fields, dicts = list(like.type), _dicts(cells, exactly)
    names = [field.name for field in fields]
    if exactly:
        _require(all(cell is None or list(cell) == names for cell in cells))
    else:
        _require(set(names).issuperset(itertools.chain.from_iterable(dicts)))
    arrays = []
    for number, field in enumerate(fields):
        part = like.field(number)
        # Parquet wants a required value even where the struct itself is missing.
        gap = None if field.nullable else _any_value(part)
        members = [
            gap if cell is None else one.get(field.name)
            for cell, one in zip(cells, dicts, strict=True)
        ]
        arrays.append(array_like(part, members, exactly))
        _require(field.nullable or not arrays[-1].null_count)
    return pa.StructArray.from_arrays(arrays, fields=fields, mask=_missing(cells))


def _any_value(like: Any) -> Any:
    kind, cls = like.type, class_of(like.type)
    if pa.types.is_dictionary(kind):
        return like.dictionary[0].as_py() if len(like.dictionary) else _any_value(like.dictionary)
    if pa.types.is_struct(kind):
        return {field.name: _any_value(like.field(number)) for number, field in enumerate(kind)}
    if is_list(kind):
        return [_any_value(like.values)] * getattr(kind, "list_size", 0)
    if isinstance(kind, pa.BaseExtensionType):
        return UUID(int=0) if cls is UUID else _any_value(like.storage)
    if pa.types.is_fixed_size_binary(kind):
        return bytes(kind.byte_width)
    if pa.types.is_map(kind):
        return {}
    return cls() if cls in (*CASTABLE, bool) else pa.scalar(0, kind).as_py()


def _offsets(cells: list[Any]) -> Any:
    lengths = (0 if cell is None else len(cell) for cell in cells)
    return pa.array(list(itertools.accumulate(lengths, initial=0)), pa.int32())


def _missing(cells: list[Any]) -> Any:
    return pa.array([cell is None for cell in cells], pa.bool_())


def _coded(like: Any, values: Any, exactly: bool) -> Any:
    """The known categories keep their places, and any others come after them."""
    from pyarrow import compute

    kind, known = like.type, like.dictionary
    categories = pa.concat_arrays([known, values]).unique().drop_null()
    if len(categories) > len(known):
        # A new one has no place in an order, and each batch's few could overflow a narrow index.
        _require(not kind.ordered and not (exactly and len(known) and kind.bit_width < 32))
    indices = compute.index_in(values, categories).cast(kind.index_type)
    return pa.DictionaryArray.from_arrays(indices, categories, ordered=kind.ordered)


def _scalars(kind: Any, cells: list[Any], exactly: bool) -> Any:
    wanted = class_of(kind)
    classes = _classes(cells, wanted, exactly)
    if not classes:
        return pa.nulls(len(cells), kind)
    if wanted in (datetime, time, timedelta):
        return _temporals(kind, cells, classes == {wanted}, exactly)
    if wanted in _NUMBERS and classes != {wanted}:
        if wanted is float and int in classes:  # Only fractions may be rounded.
            _scalars(kind, [float(cell) for cell in cells if type(cell) is int], exactly=True)
        cells = [_as_number(wanted, cell) for cell in cells]
    if wanted is float:
        return _resized(pa.array(cells, pa.float64()), kind, exactly)
    if wanted is Decimal and exactly:
        quantum = Decimal(1).scaleb(-kind.scale)
        _require(all(cell is None or quantum.same_quantum(cell) for cell in cells))
    return pa.array(cells, kind)


def _as_number(wanted: type, cell: Any) -> Any:
    if cell is None or type(cell) is wanted:
        return cell
    # The float 0.1 stands for the Decimal that is written alike.
    number = wanted(repr(cell) if wanted is Decimal else cell)
    _require(wanted is Decimal or number == cell or Decimal(repr(number)) == cell)
    return number


def _resized(array: Any, kind: Any, exactly: bool) -> Any:
    """An array in another width. Arrow itself refuses an int that is out of range."""
    if array.type == kind:
        return array
    resized = array.cast(kind)
    if pa.types.is_floating(kind) and kind.bit_width < array.type.bit_width:
        from pyarrow import compute

        before, after = array.cast(pa.float64()), resized.cast(pa.float64())
        changed = after.filter(compute.not_equal(before, after))
        is_bad = compute.invert(compute.is_nan(changed)) if exactly else compute.is_inf(changed)
        _require(not is_bad.true_count)
    return resized


def _temporals(kind: Any, cells: list[Any], are_plain: bool, exactly: bool) -> Any:
    if not pa.types.is_duration(kind):
        own = pa.scalar(0, kind).as_py().tzinfo
        for zone in {id(cell.tzinfo): cell.tzinfo for cell in cells if cell is not None}.values():
            _require((zone is None) == (own is None))
            _require(not exactly or zone_name(zone, "?") == zone_name(own, "UTC"))
    if are_plain or not any(map(nanoseconds_of, cells)):
        return pa.array(cells, in_microseconds(kind)).cast(kind)  # Arrow refuses to lose a digit.
    _require(kind.unit == "ns")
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


def exact_or_none(values: Any, like: Any = None) -> Any:
    """Values as an array of the type of `like`, or of their own, unless one would change."""
    try:
        like = pa.nulls(0, arrow_type(type_of(values))) if like is None else like
        return array_like(like, values, exactly=True)
    except MISFIT:
        return None
