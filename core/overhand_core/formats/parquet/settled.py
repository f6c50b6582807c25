"""Giving new parts the schema of the published partitions that they join, which is *settled*."""

from typing import Any, BinaryIO

import pyarrow as pa  # type: ignore[import-untyped]
import pyarrow.parquet as pq  # type: ignore[import-untyped]

from overhand_core.formats.base import OpenFile, unlike_the_settled

from .writing import row_groups, write_tables


def schema_of(file: BinaryIO) -> Any:
    return pq.read_schema(file).remove_metadata().serialize()


def conform(old: BinaryIO, new: OpenFile, serialized: bytes) -> bool:
    file = pq.ParquetFile(old, page_checksum_verification=True)
    own = file.schema_arrow
    schema = pa.ipc.read_schema(pa.py_buffer(serialized)).with_metadata(own.metadata or {})
    if own.equals(schema):
        return False
    for field in own:
        _check_fit(field, schema)
    with new() as target:
        write_tables(target, row_groups(file), schema, _cast)
    return True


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
