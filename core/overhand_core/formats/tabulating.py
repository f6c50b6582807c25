"""Items as the columns of Arrow, pandas and NumPy. `tables` goes the other way.

A column is typed where that is exact, and is objects otherwise.
"""

import itertools
from collections.abc import Iterable, Sequence
from datetime import date, timedelta
from numbers import Real
from typing import Any

import pyarrow as pa  # type: ignore[import-untyped]

from overhand_core.errors import Error
from overhand_core.kernel import Columns, columns_in, encode_values
from overhand_core.kernel.keys import is_numpy_scalar

from . import column_types, gaps
from .arrow.building import exact_or_none
from .columns import own_columns
from .parquet.columns import arrays_of
from .parquet.writing import table_of
from .tables import Cells, objects_in

_EXACT_IN_A_FLOAT = 2**53

Piece = tuple[int, dict[str, Cells]]  # a number of rows, and their columns


def piece_of(items: Sequence[Any]) -> Piece:
    """Items that are not rows make one column, `value`."""
    if isinstance(items, Columns) and (items.is_bare or items.names):
        columns: Columns | None = items
    else:  # A value that would need a pickle is no plain row, so its bytes do not matter.
        columns = columns_in(encode_values(items, lambda value: b""), has_keys=False)
    if columns is None:
        return piece_of_rows(list(map(_row_of, items)))
    return piece_of_columns(columns)


def piece_of_columns(columns: Columns) -> Piece:
    return len(columns), dict(zip(columns.names or ["value"], arrays_of(columns), strict=True))


def piece_of_rows(rows: list[dict[str, Any]]) -> Piece:
    names = dict.fromkeys(itertools.chain.from_iterable(rows))
    return len(rows), {name: [row.get(name) for row in rows] for name in names}


def _row_of(item: Any) -> dict[str, Any]:
    row = item if type(item) is dict else row_or_none(item)
    return {"value": item} if row is None else row


def row_or_none(item: Any) -> dict[str, Any] | None:
    try:
        return None if type(item).__name__ == "ndarray" else own_columns(item)
    except Error:  # It could not be written, but a column of objects can hold it.
        return None


def joined(pieces: Sequence[Piece]) -> dict[str, Cells]:
    """The columns of them all. Where a piece lacks a column, that has gaps."""
    columns = {}
    for name in dict.fromkeys(name for _, by_name in pieces for name in by_name):
        parts = [
            by_name[name] if name in by_name else [None] * length for length, by_name in pieces
        ]
        types = {getattr(part, "type", None) for part in parts}
        if None in types or len(types) > 1:
            columns[name] = list(itertools.chain.from_iterable(map(objects_in, parts)))
        else:
            columns[name] = pa.chunked_array(parts)
    return columns or {"value": [None] * sum(length for length, _ in pieces)}


def first_present(cells: Iterable[Any]) -> Any:
    return next((cell for cell in cells if cell is not None), None)


def exact_array(cells: Cells, types: list[bytes]) -> Any:
    """An Arrow array that gives these very cells back, or None. `types` are those carried."""
    if isinstance(cells, list):
        return column_types.exact_array(cells, types)
    like = column_types.settled(types)
    if like is None or like.type == cells.type:
        return cells
    array = exact_or_none(cells.combine_chunks(), like)
    return cells if array is None else array


def written_array(name: str, cells: list[Any]) -> Any:
    """The array that Parquet would write, in which a tuple is a list, and so on."""
    return table_of({name: cells}, len(cells))[name]


def flat_array(cells: Cells, types: list[bytes]) -> tuple[Any, bool]:
    """The array that pandas or NumPy can compute with, or None, and whether it is exact.

    One that is not has equal values of another class, as when ints are among floats.
    """
    first = first_present(cells) if isinstance(cells, list) else None
    if not (isinstance(first, str | Real | date | timedelta | None) or is_numpy_scalar(first)):
        return None, False
    if (array := exact_array(cells, types)) is not None:
        return array, True
    zones = {str(getattr(cell, "tzinfo", None)) for cell in cells if cell is not None}
    try:
        array = written_array("", cells)
    except Error:
        return None, False
    is_text = pa.types.is_string(array.type)
    return None if is_text or len(zones) > 1 else array, False


def would_be_rounded(array: Any) -> bool:
    """Whether ints would lose digits as floats, which NumPy makes of them if any is missing."""
    if not pa.types.is_integer(array.type) or not 0 < array.null_count < len(array):
        return False
    present = array.drop_null().to_numpy()
    return bool(present.max() > _EXACT_IN_A_FLOAT or present.min() < -_EXACT_IN_A_FLOAT)


def object_array(cells: Cells) -> Any:
    import numpy

    return numpy.fromiter(objects_in(cells), object, len(cells))


def series_of(cells: Cells, array: Any) -> Any:
    """A pandas column. `array` is from `flat_array`."""
    import pandas  # type: ignore[import-untyped]

    kind, types = getattr(array, "type", pa.null()), pa.types
    if types.is_floating(kind):
        return pandas.Series(gaps.to_floats(array), copy=False)
    if types.is_integer(kind) or types.is_boolean(kind):
        if not array.null_count:
            return array.to_pandas()
        if not would_be_rounded(array):  # Even an Int64 becomes floats in `apply` and `values`.
            filled = array.fill_null(pa.scalar(0).cast(kind))
            nullable = pandas.array(filled.to_numpy(zero_copy_only=False))
            nullable[array.is_null().to_numpy(zero_copy_only=False)] = None
            return pandas.Series(nullable, copy=False)
    native = types.is_string, types.is_large_string, types.is_timestamp, types.is_duration
    if any(test(kind) for test in (*native, types.is_dictionary)):
        return array.to_pandas()
    return pandas.Series(object_array(cells), dtype=object, copy=False)
