"""The rows of one file, a few megabytes at a time however large its row groups are.

A column is read only if a step asks for it.
"""

import contextlib
import functools
import json
from collections.abc import Iterator
from typing import Any

import pyarrow as pa  # type: ignore[import-untyped]
import pyarrow.parquet as pq  # type: ignore[import-untyped]

from overhand_core.errors import Error
from overhand_core.kernel import Column, Columns

from .. import column_types
from ..arrow.types import has_categories, has_order
from ..base import Batch, Source
from .arrays import to_python
from .columns import column_of
from .folder_columns import folder_columns
from .layout import Layout

_BATCH_BYTES = 4 << 20
_FIRST_BATCH_ROWS, _MOST_BATCH_ROWS = 16, 16_384
_BUFFER_BYTES, _SMALLEST_BUFFER = 16 << 20, 64 << 10  # for all the columns, and for one
_MOST_CATEGORY_BYTES = 16 << 10  # More that have no order are only a way to save room.


def batches(source: Source, wanted: list[str] | None, layout: Layout) -> Iterator[Batch]:
    if not source.file.seek(0, 2):
        return
    with _naming_damage(source):
        metadata = pq.read_metadata(source.file)
        if metadata.num_rows:
            file = _File(source, metadata, wanted, layout)
            file.observe()
            yield from file.batches()
        elif metadata.schema.names != ["value"]:  # That one is there only so that it has one.
            with contextlib.suppress(Error):  # No row lacks a column that this file lacks.
                _File(source, metadata, wanted, layout).observe()


@contextlib.contextmanager
def _naming_damage(source: Source) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        if getattr(error, "errno", None):  # The disk's or S3's, and no fault of the file.
            raise
        raise Error(f"{source.name} is damaged, or is not Parquet: {error}") from None


class _ColumnReader:
    """Reads some of a file's columns, and passes over the rows that it is not asked for."""

    def __init__(self, source: Source, metadata: Any, names: list[str]) -> None:
        self.names = names
        columns = map(metadata.schema.column, range(metadata.num_columns))
        has_int96 = any(column.physical_type == "INT96" for column in columns)
        units = ["us", "ns"] if has_int96 else ["us"]  # `to_python` says why.
        self._readers = [_reader(source, metadata, unit) for unit in units]
        self._group, self._row = -1, 0
        self._batches: list[Iterator[Any]] = []  # of that group, from each reader

    def read(self, group: int, rows: range) -> tuple[Any, Any]:
        """These rows of a row group, as the `array` and the `finer` that `to_python` takes."""
        if group != self._group:
            self._group, self._row, self._batches = group, 0, []
        while True:
            rows_to_skip = rows.start - self._row
            size = min(rows_to_skip, len(rows)) if rows_to_skip else len(rows)
            if not self._batches:
                self._batches = [
                    file.iter_batches(size, [group], self.names, use_threads=False)
                    for file in self._readers
                ]
            for file in self._readers:
                file.reader.set_batch_size(size)
            readings = list(map(next, self._batches))
            self._row += size
            if self._row == rows.stop:
                return readings[0], readings[-1]


def _reader(source: Source, metadata: Any, int96_unit: str) -> Any:
    return pq.ParquetFile(
        source.file,
        metadata=metadata,
        buffer_size=max(_BUFFER_BYTES // (metadata.num_columns + 1), _SMALLEST_BUFFER),
        pre_buffer=False,
        coerce_int96_timestamp_unit=int96_unit,
        page_checksum_verification=True,
        arrow_extensions_enabled=True,
    )


class _File:
    """One file, with the columns that are wanted of it: stored, from folders or from pandas."""

    def __init__(
        self, source: Source, metadata: Any, wanted: list[str] | None, layout: Layout
    ) -> None:
        self._source, self._metadata = source, metadata
        self._column_readers: list[_ColumnReader] = []
        self._batch_bytes = 0
        schema = self._schema = _reader(source, metadata, "us").schema_arrow
        self._ranges = _pandas_ranges(schema, metadata.num_rows)
        self._left_to_folders = folder_columns(schema.metadata)
        self._constants = layout.folder_values(source.name)
        for name, array in self._left_to_folders.items():
            (self._constants[name],) = to_python(array)
        stored = [name for name in schema.names if name not in self._left_to_folders]
        known = dict.fromkeys([*layout.columns, *stored, *self._ranges, *self._constants])
        self._names = list(known if wanted is None else dict.fromkeys(wanted))
        for name in self._names:
            if name not in known:
                raise Error(f"{source.name} has no column {name!r}. It has: {', '.join(known)}.")
        chosen = set(self._names)
        self._stored = [name for name in stored if name in chosen]
        if len(set(self._stored)) < len(self._stored):
            name = next(name for name in self._stored if stored.count(name) > 1)
            raise Error(
                f"{source.name} has two columns called {name!r}. "
                "Rename one, or leave them out with Parquet(columns=[...])."
            )

    def observe(self) -> None:
        """Add the columns and their types to those that are known of the input."""
        if self._source.columns is None:
            return
        types = {name: column_types.type_of(cell) for name, cell in self._left_to_folders.items()}
        types |= {name: self._type_of(name) for name in self._stored}
        for name in self._names:
            known = self._source.columns.setdefault(name, [])
            if name in types and types[name] not in known:
                known.append(types[name])

    def _type_of(self, name: str) -> bytes:
        """Categories are stored with the data. Every task takes them from the file's first row."""
        kind = self._schema.field(name).type
        if has_categories(kind) and self._metadata.num_rows:
            file = _reader(self._source, self._metadata, "us")
            first = next(file.iter_batches(1, columns=[name], use_threads=False))[name]
            if has_order(kind) or first.get_total_buffer_size() <= _MOST_CATEGORY_BYTES:
                return column_types.type_of(first)
        return column_types.type_of(pa.nulls(0, kind))

    def batches(self) -> Iterator[Batch]:
        row, position = 0, 0
        for number in range(self._metadata.num_row_groups):
            group = self._metadata.row_group(number)
            if position >= self._source.end:
                return
            if position >= self._source.start and group.num_rows:
                yield from self._batches_of(number, group, row)
            row += group.num_rows
            position += sum(group.column(n).total_compressed_size for n in range(group.num_columns))

    def _batches_of(self, number: int, group: Any, first_row: int) -> Iterator[Batch]:
        """The batches of one row group.

        Dictionary encoding hides how large values are, so the last batch also sizes the next.
        """
        most_rows = min(_rows_that_fit(group.num_rows, group.total_byte_size), _MOST_BATCH_ROWS)
        size, done = min(most_rows, _FIRST_BATCH_ROWS), 0
        while done < group.num_rows:
            rows = range(done, min(done + size, group.num_rows))
            keys = range(first_row + rows.start, first_row + rows.stop)
            read = functools.partial(self._read, number, rows, keys)
            columns = Columns(len(rows), [None] * len(self._names), self._names, read=read)
            self._batch_bytes = 0
            if not self._source.is_lazy:
                columns.load()
            yield Batch(list(keys), columns, keys)
            size = min(_rows_that_fit(len(rows), self._batch_bytes), most_rows)
            done = rows.stop

    def _read(self, group: int, rows: range, keys: range, numbers: list[int]) -> list[Column]:
        names = [self._names[number] for number in numbers]
        wanted = set(names).intersection(self._stored)
        columns = {}
        with _naming_damage(self._source):
            while wanted:
                reader = self._reader_within(wanted)
                arrays, finer = reader.read(group, rows)
                self._batch_bytes += arrays.nbytes
                for name in reader.names:
                    columns[name] = self._column(name, arrays[name], finer[name])
                wanted.difference_update(reader.names)
        for name in set(names).difference(columns):
            if name in self._ranges:
                columns[name] = Column(list(self._ranges[name][keys.start : keys.stop]))
            else:
                columns[name] = Column([self._constants.get(name)] * len(rows))
        return [columns[name] for name in names]

    def _reader_within(self, wanted: set[str]) -> _ColumnReader:
        """A reader of none but wanted columns.

        A task asks for the same columns of each batch, so there are seldom more than two readers.
        """
        for reader in self._column_readers:
            if wanted.issuperset(reader.names):
                return reader
        names = [name for name in self._stored if name in wanted]
        self._column_readers.append(_ColumnReader(self._source, self._metadata, names))
        return self._column_readers[-1]

    def _column(self, name: str, array: Any, finer: Any) -> Column:
        try:
            return column_of(array, finer)
        except (OverflowError, ValueError) as error:
            raise Error(
                f"{self._source.name} has a value that Python cannot hold in its column {name!r}: "
                f"{error}. Leave it out with Parquet(columns=[...])."
            ) from None


def _rows_that_fit(rows: int, size: int) -> int:
    return max(_BATCH_BYTES * rows // max(size, 1), 1)


def _pandas_ranges(schema: Any, rows: int) -> dict[str, range]:
    """For an index of evenly spaced ints, such as ids, pandas stores no column, only this note."""
    note = json.loads((schema.metadata or {}).get(b"pandas", "{}"))
    ranges = {
        str(index["name"]): range(index["start"], index["stop"], index["step"])
        for index in note.get("index_columns", ())
        if isinstance(index, dict) and index["kind"] == "range" and index["name"] is not None
    }
    return {name: numbers for name, numbers in ranges.items() if len(numbers) == rows}
