"""The columns that `Parquet(schema=...)` declares."""

import contextlib
from typing import Any

import pyarrow as pa  # type: ignore[import-untyped]

from overhand_core.errors import Error, short

from .. import column_types
from ..arrow.building import MISFIT, array_like
from ..arrow.types import as_cells, from_arrow_type, is_list
from .schemas import Needs, can_read_gaps, has_gaps


def declared_fields(schema: bytes) -> dict[str, Any]:
    return (
        {field.name: field for field in pa.ipc.read_schema(pa.py_buffer(schema))} if schema else {}
    )


def declared_needs(field: Any, carried: tuple[bytes, ...]) -> Needs:
    """A schema has no categories, so those that the column has carried are used."""
    kind, like = field.type, column_types.settled(carried)
    if like is not None and pa.types.is_dictionary(kind) and pa.types.is_dictionary(like.type):
        with contextlib.suppress(*MISFIT):
            categories = array_like(pa.nulls(0, kind.value_type), like.dictionary)
            codes = pa.nulls(0, kind.index_type)
            like = pa.DictionaryArray.from_arrays(codes, categories, ordered=kind.ordered)
    if like is None or like.type != kind:
        like = pa.nulls(0, kind)
    return Needs(from_arrow_type(kind), (column_types.type_of(like),))


def declared_array(field: Any, like: Any, cells: Any) -> Any:
    """The cells, which are a list or a flat array, in the field's type."""
    try:
        array = array_like(like, cells)
    except MISFIT:
        misfit = _first_misfit(like, cells if isinstance(cells, list) else cells.to_pylist())
        is_ordered = pa.types.is_dictionary(like.type) and like.type.ordered
        order = (
            f" with the input's categories, {short(like.dictionary.to_pylist())}"
            if is_ordered
            else ""
        )
        raise _refusal(field, short(misfit), order) from None
    if array.null_count and not field.nullable:
        raise _refusal(field, "None", " not null")
    if not can_read_gaps(field.type) and has_gaps(array):
        raise _refusal(field, "None", f" in pyarrow {pa.__version__}")
    return array


def _first_misfit(like: Any, cells: list[Any]) -> Any:
    """The innermost value that is at fault, or all the cells if only together they do not fit."""
    for cell in cells:
        try:
            array_like(like, [cell])
        except MISFIT:
            (cell,) = as_cells([cell])
            is_nested = is_list(like.type) and isinstance(cell, list)
            return _first_misfit(like.values, cell) if is_nested else cell
    return cells


def _refusal(field: Any, value: str, condition: str = "") -> Error:
    return Error(
        f"The column {field.name!r} has {value}, which does not fit {field.type}{condition}. "
        "Convert the value, or give the column another type in Parquet(schema=...)."
    )
