"""One schema for all the parts of an output.

It has the widest of the parts' types, unless the parts join partitions that are already published.
Those cannot change, so their schema is *settled*, and the new parts take it.
"""

import functools
from collections.abc import Sequence
from typing import Any, BinaryIO

import pyarrow as pa  # type: ignore[import-untyped]
import pyarrow.parquet as pq  # type: ignore[import-untyped]
from msgspec import msgpack

from ..base import SETTLED, OpenFile, unlike_the_settled
from .folder_columns import folder_columns
from .types import widest
from .writing import ColumnTypes, about_column, arrow_schema, widened, write_tables


def settled_schema(file: BinaryIO) -> bytes:
    return bytes(pq.read_schema(file).remove_metadata().serialize())


def conform(old: BinaryIO, new: OpenFile, schemas: Sequence[bytes]) -> bool:
    """Write a part again if it lacks the common schema, and return whether it did."""
    file = pq.ParquetFile(old, page_checksum_verification=True)
    own, convert = file.schema_arrow, _cast
    if schemas[0].startswith(SETTLED):
        schema = pa.ipc.read_schema(pa.py_buffer(schemas[0].removeprefix(SETTLED)))
        for field in own:
            _check_fit(field, schema)
    else:
        columns = _widest_columns(schemas)
        for name in folder_columns(own):
            columns.pop(name, None)
        schema, convert = arrow_schema(columns), functools.partial(widened, columns)
    if own.equals(schema):
        return False
    tables = (file.read_row_group(group, use_threads=False) for group in range(file.num_row_groups))
    with new() as target:
        write_tables(target, tables, schema.with_metadata(own.metadata or {}), convert)
    return True


def _widest_columns(schemas: Sequence[bytes]) -> ColumnTypes:
    columns: ColumnTypes = {}
    for schema in schemas:
        for name, kind in msgpack.decode(schema, type=ColumnTypes).items():
            with about_column(name):
                columns[name] = widest(columns.get(name), kind)
    return columns


def _check_fit(field: Any, schema: Any) -> None:
    if field.name not in schema.names:
        raise unlike_the_settled(f"The earlier partitions have no column {field.name!r}")
    settled = schema.field(field.name)
    if pa.types.is_decimal(field.type) and pa.types.is_decimal(settled.type):
        return  # The cast refuses to lose a digit.
    try:
        both = [pa.schema([settled]), pa.schema([field])]
        fits = pa.unify_schemas(both, promote_options="permissive").types == [settled.type]
    except pa.ArrowException:
        fits = False
    if not fits:
        raise _misfit(field.name, field.type, settled.type)


def _cast(column: Any, field: Any) -> Any:
    try:
        return column.cast(field.type)
    except pa.ArrowException:
        raise _misfit(field.name, column.type, field.type) from None


def _misfit(name: str, own: Any, settled: Any) -> Exception:
    return unlike_the_settled(
        f"The column {name!r} is {own} in the new partitions and {settled} in the earlier ones"
    )
