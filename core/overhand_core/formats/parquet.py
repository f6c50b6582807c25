"""Parquet, through pyarrow, which is imported only where it is used."""

import contextlib
import importlib
import itertools
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from enum import Enum
from numbers import Number
from typing import Any, BinaryIO
from uuid import UUID

from overhand_core.errors import Error, UsageError, brief, needs_extra
from overhand_core.kernel import PairSink, Sink, decode_values, values
from overhand_core.kernel.keys import plain

from .base import Batch, Format, OpenFile, Source
from .columns import columns_of, own_columns

_ROWS_IN_A_BATCH = 1024
_ROW_GROUP_BYTES = 4 << 20
_NATIVE = (str, int, float, bool, bytes, type(None))


def _arrow() -> Any:
    with needs_extra("parquet", "Parquet"):
        importlib.import_module("pyarrow.parquet")
    return importlib.import_module("pyarrow")


class Parquet(Format):
    """In: a row's number in its file, and a dict of its `columns`. Out: a row for each pair."""

    __module__ = "overhand"

    splittable = True
    compresses_itself = True
    granule = 64 << 20

    def __init__(self, columns: Iterable[str] | None = None) -> None:
        if isinstance(columns, str):
            raise UsageError(f"columns must be a list of names, such as [{columns!r}].")
        self.columns = None if columns is None else list(columns)

    def batches(self, source: Source) -> Iterator[Batch]:
        arrow = _arrow()
        if not source.file.seek(0, 2):
            return
        try:
            yield from self._read(arrow.parquet.ParquetFile(source.file), source)
        except (arrow.ArrowException, OSError) as error:
            raise Error(f"{source.name} is damaged, or is not Parquet: {error}") from None

    def _read(self, file: Any, source: Source) -> Iterator[Batch]:
        names = file.schema_arrow.names
        row, position = 0, 0
        missing = [name for name in self.columns or () if name not in names]
        if missing and file.metadata.num_rows:
            raise Error(f"{source.name} has no column {missing[0]!r}. It has: {', '.join(names)}.")
        for number in range(file.num_row_groups):
            group = file.metadata.row_group(number)
            if source.start <= position < source.end and group.num_rows:
                first = row
                for rows in file.iter_batches(
                    _ROWS_IN_A_BATCH, [number], self.columns, use_threads=False
                ):
                    keys = range(first, first := first + rows.num_rows)
                    yield Batch(list(keys), rows.to_pylist(), keys)
            row += group.num_rows
            position += sum(group.column(n).total_compressed_size for n in range(group.num_columns))

    def locate(self, source: Source, mark: int) -> str:
        return f"{source.name}, row {mark}"

    @contextlib.contextmanager
    def sink(self, file: BinaryIO) -> Iterator[Sink]:
        """Rows wait on disk until the last, because any of them may widen a column's type."""
        arrow = _arrow()
        schemas, sizes = [arrow.schema([])], []
        with tempfile.TemporaryFile() as waiting, _explaining(arrow):

            def keep(block: bytes) -> None:
                table = _table(arrow, decode_values(block))
                schemas[:] = [_unified(arrow, [*schemas, table.schema])]
                with arrow.ipc.new_stream(
                    stream := arrow.BufferOutputStream(), table.schema
                ) as writer:
                    writer.write_table(table)
                sizes.append(waiting.write(stream.getvalue()))

            sink = PairSink(
                keep, _ROW_GROUP_BYTES, lambda key: values.dump(plain(key)), values.dump
            )
            yield sink
            sink.flush()
            waiting.seek(0)
            tables = (arrow.ipc.open_stream(waiting.read(size)).read_all() for size in sizes)
            _write(arrow, file, tables, schemas[0])
            self.schema = schemas[0].serialize().to_pybytes()

    def conform(self, old: BinaryIO, new: OpenFile, schemas: Sequence[bytes]) -> bool:
        arrow = _arrow()
        with _explaining(arrow):
            schema = _unified(
                arrow, [arrow.ipc.read_schema(arrow.py_buffer(one)) for one in schemas]
            )
            file = arrow.parquet.ParquetFile(old)
            if file.schema_arrow.equals(schema):
                return False
            with new() as rewritten:
                _write(
                    arrow, rewritten, map(file.read_row_group, range(file.num_row_groups)), schema
                )
        return True


@contextlib.contextmanager
def _explaining(arrow: Any) -> Iterator[None]:
    try:
        yield
    except arrow.ArrowException as error:
        raise Error(
            f"The output cannot be Parquet, whose columns each have one type: {error}"
        ) from None


def _unified(arrow: Any, schemas: list[Any]) -> Any:
    return arrow.unify_schemas(schemas, promote_options="permissive")


def _table(arrow: Any, items: list[Any]) -> Any:
    rows = list(map(columns_of, items[::2], items[1::2]))
    columns = {}
    for name in dict.fromkeys(itertools.chain.from_iterable(rows)) or ["value"]:
        cells = [_native(row.get(name)) for row in rows]
        try:
            _check_one_kind(cells)
            columns[name] = arrow.array(cells)
        except (arrow.ArrowException, OverflowError, TypeError, ValueError) as error:
            raise Error(
                f"The column {name!r} has no one Parquet type: {error}. "
                f"It starts {brief(cells[:5])}."
            ) from None
    return arrow.table(columns)


def _check_one_kind(cells: list[Any]) -> None:
    """Arrow would make a date of a datetime, or of an int, if the column began with one."""
    kinds = set(map(type, cells)) - {type(None)}
    if kinds == {list}:
        _check_one_kind([item for cell in cells for item in cell or ()])
    elif kinds == {dict}:
        for name in {name for cell in cells for name in cell or ()}:
            _check_one_kind([cell.get(name) for cell in cells if cell])
    elif len({_family(kind) for kind in kinds}) > 1:
        raise TypeError(f"it mixes {' and '.join(sorted(kind.__name__ for kind in kinds))}")
    elif (
        any(issubclass(kind, datetime) for kind in kinds)
        and len({cell.tzinfo is None for cell in cells if cell}) > 1
    ):
        raise TypeError("it mixes naive and aware datetimes")


def _family(kind: type) -> type:
    return next((base for base in (bool, Number, datetime, str) if issubclass(kind, base)), kind)


def _native(cell: Any) -> Any:
    if type(cell) in _NATIVE:
        return cell
    if (columns := own_columns(cell)) is not None:
        return {name: _native(item) for name, item in columns.items()}
    if isinstance(cell, list | tuple | set | frozenset):
        return list(map(_native, sorted(cell) if isinstance(cell, set | frozenset) else cell))
    if isinstance(cell, Enum):
        return _native(cell.value)
    return str(cell) if isinstance(cell, UUID) else cell


def _write(arrow: Any, file: BinaryIO, tables: Iterable[Any], schema: Any) -> None:
    with arrow.parquet.ParquetWriter(file, schema) as writer:
        for table in tables:
            widened = arrow.concat_tables(
                [schema.empty_table(), table], promote_options="permissive"
            )
            writer.write_table(widened.cast(schema))
