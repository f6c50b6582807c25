"""Pairs as the rows of a part."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, BinaryIO

import pyarrow as pa  # type: ignore[import-untyped]
import pyarrow.parquet as pq  # type: ignore[import-untyped]
from msgspec import msgpack

from overhand_core import kernel
from overhand_core.errors import Error, short
from overhand_core.kernel import PairSink, columns_in, decode_values, values
from overhand_core.kernel.keys import plain

from ..columns import columns_of
from .arrays import to_arrow, to_python
from .columns import arrays_of
from .folder_columns import FolderColumns, packed
from .types import Type, type_of, type_of_ints, widest

_ROW_GROUP_BYTES = 4 << 20
_NO_COLUMNS: dict[str, Type] = {"value": None}  # DuckDB refuses a file that has none.

ColumnTypes = dict[str, Type]


class Part:
    """One output file. Its rows stay in `waiting` to the end, as any may widen a column's type."""

    def __init__(self, folder: str, waiting: BinaryIO) -> None:
        self._waiting = waiting
        self.sink = PairSink(
            self._keep, _ROW_GROUP_BYTES, lambda key: values.dump(plain(key)), values.dump
        )
        self._folder_columns = FolderColumns(folder)
        self._columns: ColumnTypes = {}
        self._sizes: list[int] = []

    def _keep(self, block: bytes) -> None:
        columns = columns_in(block, has_keys=True)
        if columns is not None:
            cells, length = cells_in(columns), len(columns)
            self._folder_columns.take_from_columns(cells)
        else:
            items = decode_values(block)
            rows = list(map(columns_of, items[::2], items[1::2]))
            self._folder_columns.take_from(rows)
            cells, length = cells_by_name(rows), len(rows)
        table = table_of(cells, length, self._columns)
        self._sizes.append(self._waiting.write(packed(table)))

    def write(self, file: BinaryIO) -> bytes:
        """Write the file, and return its columns' types, for `conform`."""
        self.sink.flush()
        self._waiting.seek(0)
        tables = (pa.ipc.open_stream(self._waiting.read(size)).read_all() for size in self._sizes)
        metadata = self._folder_columns.metadata()
        schema = arrow_schema(self._columns).with_metadata(metadata)
        write_tables(file, tables, schema, functools.partial(widened, self._columns))
        return msgpack.encode(self._columns)


def cells_by_name(rows: list[dict[str, Any]]) -> dict[str, Any]:
    names = dict.fromkeys(itertools.chain.from_iterable(rows))
    return {name: [row.get(name) for row in rows] for name in names}


def cells_in(columns: kernel.Columns) -> dict[str, Any]:
    return dict(zip(columns.names or ["value"], arrays_of(columns), strict=True))


def table_of(by_name: dict[str, Any], length: int, columns: ColumnTypes | None = None) -> Any:
    """A table of columns that are lists or arrays. The types in `columns` widen to take them."""
    arrays = {}
    for name, cells in by_name.items():
        if not isinstance(cells, list) and cells.null_count == length:
            cells = [None] * length
        with about_column(name, cells):
            if isinstance(cells, list):
                kind = type_of(cells)
                arrays[name] = to_arrow(cells, kind)
            else:
                kind = None if columns is None else _type_of_array(cells)
                arrays[name] = cells
            if columns is not None:
                columns[name] = widest(columns.get(name), kind)
    return pa.table(arrays or {name: pa.nulls(length) for name in _NO_COLUMNS})


def _type_of_array(array: Any) -> Type:
    """The type of an array from `arrays_of`. Only for ints does it depend on the values."""
    from pyarrow import compute

    if pa.types.is_integer(array.type):
        return type_of_ints(*compute.min_max(array).as_py().values())
    return type_of((array.drop_null() if array.null_count else array)[:1].to_pylist())


def arrow_schema(columns: ColumnTypes) -> Any:
    types = {}
    for name, kind in (columns or _NO_COLUMNS).items():
        with about_column(name):
            types[name] = to_arrow([], kind).type
    return pa.schema(types)


def write_tables(
    file: BinaryIO, tables: Iterable[Any], schema: Any, convert: Callable[[Any, Any], Any]
) -> None:
    """Write each table as a row group. `convert` gives a column the type of the schema's field."""
    with pq.ParquetWriter(file, schema, write_page_checksum=True) as writer:
        for table in tables:
            arrays = []
            for field in schema:
                if field.name in table.column_names:
                    arrays.append(convert(table[field.name], field))
                else:
                    arrays.append(pa.nulls(table.num_rows, field.type))
            writer.write_table(pa.Table.from_arrays(arrays, schema=schema))


def widened(columns: ColumnTypes, column: Any, field: Any) -> Any:
    """A column with the type of this field of `arrow_schema(columns)`."""
    if column.type == field.type:
        return column
    with about_column(field.name):
        cells = [cell for chunk in column.chunks for cell in to_python(chunk)]
        return to_arrow(cells, columns.get(field.name))


@contextlib.contextmanager
def about_column(name: str, cells: Any = ()) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OverflowError, RecursionError, TypeError, ValueError) as error:
        some = cells[:5].to_pylist() if isinstance(cells, pa.Array) else cells[:5]
        example = f" It has {short(some)}." if some else ""
        raise Error(f"The column {name!r} has no one Parquet type: {error}.{example}") from None
