"""Pairs as the rows of a part."""

import itertools
from collections.abc import Callable, Iterable
from typing import Any, BinaryIO

import pyarrow as pa  # type: ignore[import-untyped]
import pyarrow.parquet as pq  # type: ignore[import-untyped]
from msgspec import msgpack

from overhand_core import kernel
from overhand_core.kernel import PairSink, columns_in, decode_values, encode_values, values
from overhand_core.kernel.keys import plain
from overhand_core.observations import KnownColumns

from .. import column_types
from ..arrow.building import CASTABLE, array_like, exact_or_none
from ..arrow.types import (
    Type,
    class_of,
    from_arrow_type,
    has_categories,
    shape_of,
    type_of,
    type_of_ints,
)
from ..column_types import GivenColumns
from ..columns import columns_of
from .arrays import to_python
from .columns import arrays_of
from .declared import declared_array, declared_fields, declared_needs
from .folder_columns import FolderColumns, as_metadata, folder_columns, packed
from .schemas import Needs, PartSchema, about_column, can_read_gaps, has_gaps

_ROW_GROUP_BYTES = 4 << 20
_BYTES_IN_MEMORY = 32 << 20


class Part:
    """One output file. Its rows wait to the end, as any may widen a column's type."""

    def __init__(
        self,
        folder: str,
        waiting: BinaryIO,
        given_columns: Callable[[], KnownColumns],
        declared: bytes,
    ) -> None:
        self._waiting, self._given_columns = waiting, given_columns
        self.sink = PairSink(
            self._keep, _ROW_GROUP_BYTES, lambda key: values.dump(plain(key)), values.dump
        )
        self._folder_columns = FolderColumns(folder)
        self._declared = declared_fields(declared)
        self._schema = PartSchema({}, has_rows=False)
        self._held: list[Any] = []  # the first tables
        self._sizes: list[int] = []  # of the others, in `waiting`
        self._bytes = 0

    def _keep(self, block: bytes) -> None:
        columns = columns_in(block, has_keys=True)
        if columns is not None:
            by_name, length = _cells_in(columns), len(columns)
            self._folder_columns.take_from_columns(by_name)
        else:
            items = decode_values(block)
            rows = list(map(columns_of, items[::2], items[1::2]))
            self._folder_columns.take_from(rows)
            by_name, length = _cells_by_name(rows), len(rows)
        for name in self._declared:
            if name not in by_name and name not in self._folder_columns.texts:
                by_name[name] = pa.nulls(length)
        arrays, needs = self._typed_columns(by_name)
        self._schema = self._schema.together_with(PartSchema(needs))
        table = _table(arrays, length)
        self._bytes += len(block)
        if self._bytes <= _BYTES_IN_MEMORY:
            self._held.append(table)
        else:
            self._sizes.append(self._waiting.write(packed(table)))

    def _typed_columns(self, by_name: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Needs]]:
        """Each column as an array to write, and what it needs."""
        given = self._given_columns()
        former = given.former if isinstance(given, GivenColumns) else {}
        arrays, needs = {}, {}
        for name, cells in by_name.items():
            carried = column_types.fewest(tuple(given.get(name) or former.get(name, ())))
            if field := self._declared.get(name):
                needs[name] = declared_needs(field, carried)
                arrays[name] = declared_array(field, needs[name].like(), cells)
            else:
                with about_column(name, cells):
                    arrays[name], needs[name] = _typed(cells, carried)
        return arrays, needs

    def write(self, file: BinaryIO) -> bytes:
        """Write the file, and return what its columns need, for `conform`."""
        self.sink.flush()
        if not self._bytes:
            known = {
                name: Needs(None, tuple(types)) for name, types in self._given_columns().items()
            }
            known |= {name: declared_needs(field, ()) for name, field in self._declared.items()}
            self._schema = PartSchema(known, has_rows=False)
        self._waiting.seek(0)
        stored = (pa.ipc.open_stream(self._waiting.read(size)).read_all() for size in self._sizes)
        tables = itertools.chain(self._held, stored)
        row = self._folder_columns.values
        columns = columns_in(encode_values([None, row]), has_keys=True)
        in_folders = _cells_in(columns) if columns else _cells_by_name([row])
        arrays, _ = self._typed_columns(in_folders)
        FileLayout(self._schema, self._declared, as_metadata(arrays)).write(file, tables)
        return msgpack.encode(self._schema)


def _typed(cells: Any, carried: tuple[bytes, ...] = ()) -> tuple[Any, Needs]:
    """A list or a flat array as an array to write, and what it needs."""
    if isinstance(cells, list):
        kind, shape = type_of(cells), shape_of(cells)
    else:
        kind, shape = _type_of_array(cells), ()
    own, like = Needs(kind, shape=shape).like(), column_types.settled(carried)
    if like is None or like.type == own.type:
        array, fits = array_like(own, cells), like is not None or kind is None
    else:
        array = exact_or_none(cells, like)
        fits = array is not None and (can_read_gaps(like.type) or not has_gaps(array))
        array = array if fits else array_like(own, cells)
    return array, Needs(kind, carried, fits, shape)


def _type_of_array(array: Any) -> Type:
    """The type of an array from `arrays_of`. Only for ints does it depend on the values."""
    from pyarrow import compute

    if array.null_count == len(array):
        return None
    if pa.types.is_integer(array.type):
        return type_of_ints(*compute.min_max(array).as_py().values())
    return from_arrow_type(array.type)


def _cells_by_name(rows: list[dict[str, Any]]) -> dict[str, Any]:
    names = dict.fromkeys(itertools.chain.from_iterable(rows))
    return {name: [row.get(name) for row in rows] for name in names}


def _cells_in(columns: kernel.Columns) -> dict[str, Any]:
    return dict(zip(columns.names or ["value"], arrays_of(columns), strict=True))


def table_of(by_name: dict[str, Any], length: int) -> Any:
    """A table of columns that are lists or flat arrays, in the types that their values show."""
    arrays = {}
    for name, cells in by_name.items():
        with about_column(name, cells):
            arrays[name] = _typed(cells)[0]
    return _table(arrays, length)


def _table(arrays: dict[str, Any], length: int) -> Any:
    return pa.table(arrays or {"value": pa.nulls(length)})


class FileLayout:
    """The columns of one file, with their final types."""

    def __init__(
        self, part: PartSchema, declared: dict[str, Any], metadata: dict[bytes, bytes]
    ) -> None:
        in_folders = folder_columns(metadata)
        names = [name for name in part.columns if name not in in_folders]
        if declared.keys() >= set(names):
            names = [name for name in declared if name in part.columns and name not in in_folders]
        self._likes = {}
        for name in names:
            with about_column(name):
                self._likes[name] = part.columns[name].like()
        # A file with no column cannot count its rows. Readers take a folder's value over this one.
        self._likes = self._likes or {next(iter(in_folders), "value"): pa.nulls(0)}
        fields = [
            declared[name] if name in declared and names else pa.field(name, like.type)
            for name, like in self._likes.items()
        ]
        self.schema = pa.schema(fields, metadata)

    def write(self, file: BinaryIO, tables: Iterable[Any]) -> None:
        """Write each table as a row group."""
        with pq.ParquetWriter(file, self.schema, write_page_checksum=True) as writer:
            for table in tables:
                own = dict(zip(table.column_names, table.columns, strict=True))
                gaps = pa.chunked_array([pa.nulls(table.num_rows)])
                arrays = [self._converted(name, own.get(name, gaps)) for name in self._likes]
                writer.write_table(pa.Table.from_arrays(arrays, schema=self.schema))

    def _converted(self, name: str, column: Any) -> Any:
        like = self._likes[name]
        if column.type == like.type and not has_categories(like.type):
            return column
        chunks = column.chunks
        if pa.types.is_dictionary(column.type):
            chunks = [chunk.dictionary_decode() for chunk in chunks]
        with about_column(name):
            flat = (part if class_of(part.type) in CASTABLE else to_python(part) for part in chunks)
            return pa.chunked_array([array_like(like, cells) for cells in flat], like.type)
