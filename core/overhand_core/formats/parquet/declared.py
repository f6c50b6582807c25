"""The columns that `Parquet(schema=...)` declares."""

from typing import Any

import pyarrow as pa  # type: ignore[import-untyped]

from overhand_core.errors import Error, short

from .building import MISFIT, array_like
from .schemas import can_read_gaps, has_gaps
from .types import as_cells, is_list


def declared_fields(schema: bytes) -> dict[str, Any]:
    return (
        {field.name: field for field in pa.ipc.read_schema(pa.py_buffer(schema))} if schema else {}
    )


def declared_array(field: Any, like: Any, cells: Any) -> Any:
    """The cells, which are a list or a flat array, in the field's type."""
    try:
        array = array_like(like, cells)
    except MISFIT:
        misfit = _first_misfit(like, cells if isinstance(cells, list) else cells.to_pylist())
        raise _refusal(field, short(misfit)) from None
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
