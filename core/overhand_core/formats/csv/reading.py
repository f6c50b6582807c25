"""The rows that start in one range of a CSV file."""

import codecs
import contextlib
import csv
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from overhand_core import limits
from overhand_core.errors import Error, short
from overhand_core.kernel import CellSplitter, Column, Columns

from ..base import TO_THE_END, Batch, Batches, Source, Unreadable
from ..binary import head_of, refuse_binary
from ..lines import first_line_start, line_blocks
from ..text import transcoded_lines
from . import formulas, tabs
from .cell_types import CELL_TYPES, BadCell, converted
from .layout import CsvLayout, Header, Options, check_encoding, problem_of, read_layout
from .quoting import is_inside_at
from .rows import BrokenFile, Line, RowJoiner, is_empty, lines_of_block, without_line_end

_ROWS_IN_A_BATCH = 500
_SMALL_BLOCK = 8 << 10
_BOM = "\ufeff"
_LIKE_THE_HEADER = (
    "This row is the same as the header. If it is data, use Csv(header={}, skip_rows=1). If files "
    "were joined to make this one, skip_bad_records passes over their headers."
)


def read(source: Source, options: Options) -> Batches:
    """The records that start in the source's range. This call and its result raise BrokenFile."""
    if not options.is_bytewise:
        layout, lines = layout_of(source, options)
        return _Rows(source, layout, options).to_the_end(lines)
    memo = {} if source.memo is None else source.memo  # A sample reads many small ranges.
    if "rows" not in memo:
        memo["rows"] = _Rows(source, layout_of(source, options)[0], options)
    rows: _Rows = memo["rows"]
    return rows.in_range(source)


def layout_of(source: Source, options: Options) -> tuple[CsvLayout, Iterator[Line]]:
    """The layout of the whole file, and the lines that follow its header."""
    csv.field_size_limit(limits.RECORD_BYTES)
    if options.is_bytewise:
        source.file.seek(0)
        refuse_binary(source, head_of(source), "Csv")
    return read_layout(_all_lines(source._replace(start=0, end=TO_THE_END), options), options)


def _all_lines(source: Source, options: Options) -> Iterator[Line]:
    if options.is_bytewise:
        for offset, block in line_blocks(source):
            yield from lines_of_block(offset, block, options.encoding)
    else:
        for offsets, lines, marks in transcoded_lines(source, options.encoding, "Csv"):
            yield from map(Line, offsets, marks, lines)


def _folder_cells(source: Source, names: Sequence[str], options: Options) -> dict[str, Any]:
    """Those that the file does not have itself."""
    cells = {}
    for name, text in options.folder_texts.items():
        kind = options.types.get(name, str)
        if name not in names:
            try:
                cells[name] = text if kind is str else converted(text, name, kind)
            except BadCell as error:
                raise Error(f"The folder of {source.name}: {error}") from None
    return cells


class _Rows:
    """Reads the rows of one file, whose layout is known."""

    def __init__(self, source: Source, layout: CsvLayout, options: Options) -> None:
        self._layout, self._dialect, self._encoding = layout, layout.dialect, options.encoding
        self._has_guards = options.has_guards
        self._doubts_quotes = options.doubts_quotes and layout.dialect.delimiter == "\t"
        self._joiner = RowJoiner(layout.dialect)
        self._row_start = 0  # the last one found, which no later scan backwards need pass
        names, types = layout.names or (), options.types
        self._types = {name: types[name] for name in names if types.get(name, str) is not str}
        self._folder_cells = _folder_cells(source, names, options) if names else {}
        if source.columns is not None:
            for name in (*names, *self._folder_cells):
                kind = CELL_TYPES[types[name]].carried if name in types else b""
                known = source.columns.setdefault(name, [])
                if kind and kind not in known:
                    known.append(kind)

    def in_range(self, source: Source) -> Batches:
        """The rows that start in the source's range. The last may end beyond it."""
        layout = self._layout
        if source.end <= layout.data_start:
            return
        start = first_line_start(source.file, max(source.start, layout.data_start), source.end)
        if start >= source.end:
            return
        floor = layout.data_start or self._bom_length(source)
        if self._row_start <= start:
            floor = max(floor, self._row_start)
        is_inside = is_inside_at(source.file, floor, start, self._dialect)
        if not is_inside:
            self._row_start = start
        self._joiner = RowJoiner(self._dialect, is_inside)
        for offset, block in line_blocks(source._replace(start=start)):
            start = offset + len(block)
            yield from self._in_block(offset, block)
        if self._joiner.has_unfinished_row:
            for offset, block in line_blocks(source._replace(start=start, end=TO_THE_END)):
                for row in self._joiner.rows_of(self._lines(offset, block)):
                    yield from self._batches([row])
                    return
            raise self._joiner.unclosed()

    def _in_block(self, offset: int, block: bytes) -> Batches:
        """An unusual block is halved, so that an odd row slows only its neighbours down."""
        starts_with_bom = not offset and block.startswith(codecs.BOM_UTF8)
        batch = None if self._joiner.is_inside or starts_with_bom else self._at_once(offset, block)
        if batch:
            yield batch
            return
        middle = block.rfind(b"\n", 0, len(block) // 2) + 1
        if middle and len(block) > _SMALL_BLOCK:
            yield from self._in_block(offset, block[:middle])
            yield from self._in_block(offset + middle, block[middle:])
        else:
            yield from self._batches(self._joiner.rows_of(self._lines(offset, block)))

    def _lines(self, offset: int, block: bytes) -> Iterable[Line]:
        """A block that lies wholly inside one cell can go as one line."""
        quote = self._dialect.quote
        if self._joiner.is_inside and quote and quote.encode() not in block:
            return [Line(offset, offset, block.decode(self._encoding, "surrogateescape"))]
        return lines_of_block(offset, block, self._encoding)

    def _bom_length(self, source: Source) -> int:
        has_bom = self._encoding == "utf-8" and head_of(source).startswith(codecs.BOM_UTF8)
        return len(codecs.BOM_UTF8) if has_bom else 0

    def to_the_end(self, lines: Iterable[Line]) -> Batches:
        yield from self._batches(self._joiner.rows_of(lines))
        if self._joiner.has_unfinished_row:
            raise self._joiner.unclosed()

    def _at_once(self, offset: int, block: bytes) -> Batch | None:
        """The fast path: the kernel splits a block in which each line is one good row.

        Return None for any other block.
        """
        dialect, names, width, _, _, header = self._layout
        delimiter, quote, escape, is_spaced = dialect
        if not width or (escape and escape.encode() in block) or (names and len(names) < width):
            return None
        has_guards = self._has_guards and b"'" in block and formulas.may_have_guards(block)
        splitter = CellSplitter(delimiter, quote, is_spaced, width, self._encoding)
        if header:
            cells = header.cells if width > 1 else [header.cells[0], _BOM + header.cells[0]]
            splitter.look_out_for([cell.encode(self._encoding, "ignore") for cell in cells])
        try:
            found = splitter.split(block, offset, None if has_guards else names)
            if not found:
                return None
            offsets, rows = found
            if has_guards:
                records = [self._record(formulas.unguarded(row)) for row in rows]
                return Batch(offsets, records, offsets)
            if names and (self._types or self._folder_cells):
                columns = [self._column(splitter, *named, len(rows)) for named in enumerate(names)]
                columns += [Column([cell] * len(rows)) for cell in self._folder_cells.values()]
                rows = Columns(len(rows), columns, [*names, *self._folder_cells])
        except (UnicodeError, BadCell):
            return None
        return Batch(offsets, rows, offsets)

    def _column(self, splitter: CellSplitter, number: int, name: str, length: int) -> Column:
        kind = self._types.get(name)
        column = splitter.column(number, kind) if kind in (None, int, float) else None
        if column is None:
            assert kind
            texts = Columns(length, [splitter.column(number, None)], is_bare=True)
            column = Column([converted(text, name, kind) for text in texts])
        return column

    def _record(self, cells: list[str]) -> list[str] | dict[str, Any]:
        if self._layout.names is None:
            return cells
        record: dict[str, Any] = dict(zip(self._layout.names, cells, strict=False))
        for name, kind in self._types.items():
            record[name] = converted(record[name], name, kind)
        record.update(self._folder_cells)
        return record

    def _batches(self, rows: Iterable[Line]) -> Batches:
        offsets, records, marks = list[int](), list[Any](), list[int]()
        for row in rows:
            record = None if is_empty(row.text, self._dialect.delimiter) else self._parse(row)
            if record is None:
                continue
            if isinstance(record, Unreadable) or len(marks) == _ROWS_IN_A_BATCH:
                yield Batch(offsets, records, marks)
                offsets, records, marks = [], [], []
            if isinstance(record, Unreadable):
                yield record
            else:
                offsets.append(row.offset)
                records.append(record)
                marks.append(row.mark)
        yield Batch(offsets, records, marks)

    def _parse(self, row: Line) -> list[str] | dict[str, Any] | Unreadable | None:
        """None for a header that comes again."""
        dialect, names, width, data_start, title_hint, header = self._layout
        delimiter, text = dialect.delimiter, without_line_end(row.text)
        try:
            check_encoding(text, self._encoding)
            cells = self._cells(text, row.mark)
            is_header = header and self._is_header(row.mark, text, cells, header)
        except (csv.Error, UnicodeError) as error:
            problem = problem_of(error, self._encoding)
            if isinstance(error, csv.Error) and ("\n" in text or "\r" in text):
                # A quote that was never closed has swallowed the rows up to the next one.
                raise BrokenFile(row.mark, problem) from None
            return Unreadable(row.mark, text, problem)
        if is_header:
            return None if width > 1 else Unreadable(row.mark, text, _LIKE_THE_HEADER.format(names))
        if self._has_guards and "'" in text:
            cells = formulas.unguarded(cells)
        width = width or len(cells)
        named = len(names or cells)
        expected = named if names else width
        if len(cells) in (width, expected) and not any(cells[named:]):
            try:
                return self._record(cells)
            except BadCell as error:
                return Unreadable(row.mark, text, str(error))
        problem = (
            f"This row has {len(cells)} cell(s) where {expected} are expected. "
            f"A cell with {delimiter!r} in it needs quotes. skip_bad_records passes over such rows."
        )
        if row.offset == data_start:
            problem += f" {title_hint}"
        return Unreadable(row.mark, text, problem)

    def _is_header(self, mark: int, text: str, cells: list[str], header: Header) -> bool:
        if text.startswith(_BOM):
            cells = self._dialect.cells(text.removeprefix(_BOM))
        if header.cells[0] not in cells or sorted(cells) != sorted(header.cells):
            return False
        if not any(cells) or self._dialect.quotes_in(text) > header.quotes:
            return False
        if cells != header.cells:
            raise BrokenFile(
                mark,
                f"This is the header again, in another order: {short(cells)}. If files were "
                "joined to make this one, read those instead.",
            )
        return True

    def _cells(self, text: str, mark: int) -> list[str]:
        """A row's cells. Stray quotes are never allowed to join rows or cells silently."""
        delimiter, width = self._dialect.delimiter, self._layout.width
        if self._dialect.quote and ("\n" in text or "\r" in text):
            cells = self._dialect.cells(text)
            is_doubtful = self._doubts_quotes or len(cells) != width
            if is_doubtful and tabs.looks_like_rows(text, delimiter, width):
                raise BrokenFile(
                    mark,
                    "A quote here joins several lines, each of which looks like a row. If the "
                    "file's quotes are only text, use Csv(quote=None). If the lines are one "
                    "cell, use Csv(quote='\"').",
                )
            return cells
        if self._doubts_quotes and text.count(delimiter) + 1 == width:
            with contextlib.suppress(csv.Error):
                cells = self._dialect.cells(text)
                if len(cells) == width:
                    return cells
            return text.split(delimiter)
        return self._dialect.cells(text)
