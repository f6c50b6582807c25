"""One schema for all the parts of an output.

Partitions that are already published cannot change, so their schemas are *settled*. New parts get
all their columns, in types that are at least as wide.
"""

import functools
from collections.abc import Sequence
from typing import Any, BinaryIO

import pyarrow as pa  # type: ignore[import-untyped]
import pyarrow.parquet as pq  # type: ignore[import-untyped]
from msgspec import msgpack

from .. import column_types
from ..arrow.types import from_arrow_type, has_categories, widest
from ..base import SETTLED, OpenFile, unlike_the_settled
from .declared import declared_fields
from .schemas import Needs, PartSchema
from .writing import FileLayout


def settled_schema(file: BinaryIO) -> bytes:
    return bytes(pq.read_schema(file).remove_metadata().serialize())


def conform(old: BinaryIO, new: OpenFile, schemas: Sequence[bytes], declared: bytes) -> bool:
    """Write a part again if it lacks the common schema, and return whether it did."""
    file = pq.ParquetFile(old, page_checksum_verification=True, arrow_extensions_enabled=True)
    own = file.schema_arrow
    common = _common(tuple(schemas), declared)
    layout = FileLayout(common, declared_fields(declared), own.metadata or {})
    # A schema does not show whether the categories agree.
    if own.equals(layout.schema) and not any(map(has_categories, own.types)):
        return False
    tables = (file.read_row_group(group, use_threads=False) for group in range(file.num_row_groups))
    with new() as target:
        layout.write(target, tables)
    return True


@functools.lru_cache(1)
def _common(schemas: tuple[bytes, ...], declared: bytes) -> PartSchema:
    earlier = [_settled(schema) for schema in schemas if schema.startswith(SETTLED)]
    parts = [msgpack.decode(schema, type=PartSchema) for schema in schemas[len(earlier) :]]
    new = functools.reduce(PartSchema.together_with, parts)
    for settled in earlier:
        _check_fit(settled, new)
    common = functools.reduce(PartSchema.together_with, [*earlier, new])
    kept = {name: new.columns[name] for name in declared_fields(declared) if name in new.columns}
    return PartSchema(common.columns | kept)


def _settled(schema: bytes) -> PartSchema:
    fields = pa.ipc.read_schema(pa.py_buffer(schema.removeprefix(SETTLED)))
    return PartSchema({field.name: _needs_of(field.type) for field in fields})


def _needs_of(kind: Any) -> Needs:
    shape, item = [], kind
    while pa.types.is_fixed_size_list(item):
        shape.append(item.list_size)
        item = item.value_type
    carried = (column_types.type_of(pa.nulls(0, kind)),)
    return Needs(from_arrow_type(kind, is_published=True), carried, shape=tuple(shape))


def _check_fit(settled: PartSchema, new: PartSchema) -> None:
    for name in settled.columns.keys() & new.columns.keys():
        theirs, ours = settled.columns[name], new.columns[name]
        try:
            widest(theirs.values, ours.values)
        except TypeError:
            raise unlike_the_settled(
                f"The column {name!r} is {ours.like().type} in the new partitions and "
                f"{theirs.like().type} in the earlier ones"
            ) from None
