"""The rows that start in one range of a CSV file."""

import csv
from collections.abc import Iterable, Iterator
from itertools import repeat

from overhand_core import limits
from overhand_core.errors import Error
from overhand_core.kernel import named_rows, split_lines

from ..base import TO_THE_END, Batch, Source, Unreadable
from ..lines import first_line_start, line_blocks, line_number
from ..text import refuse_binary
from .layout import Layout, Options, check_encoding, problem_of, read_layout
from .quoting import is_inside_at
from .rows import BrokenFile, Line, RowJoiner, all_lines, cells_of, is_empty, lines_of_block

_ROWS_IN_A_BATCH = 500


def read(source: Source, options: Options) -> Iterator[Batch | Unreadable]:
    csv.field_size_limit(limits.RECORD_BYTES)
    whole = source._replace(start=0, end=TO_THE_END)
    try:
        if options.is_splittable:
            source.file.seek(0)
            refuse_binary(source, source.file.read(1024), "Csv")
        lines = all_lines(whole, options.encoding, options.is_splittable)
        layout, lines = read_layout(lines, options)
        rows = _Rows(layout, options.encoding)
        yield from rows.in_range(source) if options.is_splittable else rows.to_the_end(lines)
    except BrokenFile as broken:
        line = line_number(whole, broken.mark) if options.is_splittable else broken.mark + 1
        raise Error(f"{source.name}:{line}: {broken.problem}") from None


class _Rows:
    def __init__(self, layout: Layout, encoding: str) -> None:
        self._layout, self._encoding = layout, encoding
        self._joiner = RowJoiner(layout.delimiter)

    def in_range(self, source: Source) -> Iterator[Batch | Unreadable]:
        layout = self._layout
        if source.end <= layout.data_start:
            return
        start = first_line_start(source.file, max(source.start, layout.data_start), source.end)
        if start >= source.end:
            return
        floor = layout.data_start or 3 * self._has_bom(source)
        self._joiner = RowJoiner(
            layout.delimiter, is_inside_at(source.file, floor, start, layout.delimiter)
        )
        for offset, block in line_blocks(source._replace(start=start)):
            start = offset + len(block)
            if not self._joiner.is_inside and offset and (batch := self._at_once(offset, block)):
                yield batch
            else:
                yield from self._one_by_one(lines_of_block(offset, block, self._encoding))
        if self._joiner.has_unfinished_row:
            for line in all_lines(
                source._replace(start=start, end=TO_THE_END), self._encoding, True
            ):
                yield from self._one_by_one([line])
                if not self._joiner.has_unfinished_row:
                    return
            raise self._joiner.unclosed()

    def _has_bom(self, source: Source) -> bool:
        source.file.seek(0)
        return self._encoding == "utf-8" and source.file.read(3) == b"\xef\xbb\xbf"

    def to_the_end(self, lines: Iterable[Line]) -> Iterator[Batch | Unreadable]:
        yield from self._one_by_one(lines)
        if self._joiner.has_unfinished_row:
            raise self._joiner.unclosed()

    def _at_once(self, offset: int, block: bytes) -> Batch | None:
        """For the usual block, in which each line is one good row, with no Python for each."""
        delimiter, names, width, _, _, is_spaced = self._layout
        try:
            offsets, lines = split_lines(block, offset, self._encoding)
            if b'"' in block or is_spaced:
                rows = list(
                    csv.reader(lines, delimiter=delimiter, skipinitialspace=is_spaced, strict=True)
                )
            else:
                rows = list(map(str.split, lines, repeat(delimiter)))
        except (csv.Error, UnicodeError):
            return None
        is_usual = len(rows) == len(lines) and set(map(len, rows)) == {width}
        if not is_usual or not all(map(str.strip, lines, repeat(f"{delimiter} \t"))):
            return None
        if names is None:
            return Batch(offsets, rows, offsets)
        if len(names) < width:
            return None
        return Batch(offsets, named_rows(list(names), rows), offsets)

    def _one_by_one(self, lines: Iterable[Line]) -> Iterator[Batch | Unreadable]:
        marks: list[int] = []
        batch = Batch([], [], marks)
        for row in filter(None, map(self._joiner.add, lines)):
            if is_empty(row.text, self._layout.delimiter):
                continue
            record = self._parse(row)
            if isinstance(record, Unreadable) or len(marks) == _ROWS_IN_A_BATCH:
                yield batch
                batch = Batch([], [], marks := [])
            if isinstance(record, Unreadable):
                yield record
            else:
                batch.keys.append(row.offset)
                batch.values.append(record)
                marks.append(row.mark)
        yield batch

    def _parse(self, row: Line) -> list[str] | dict[str, str] | Unreadable:
        delimiter, names, width, data_start, title_hint, is_spaced = self._layout
        text = row.text.rstrip("\r\n")
        try:
            check_encoding(text, self._encoding)
            cells = cells_of(text, delimiter, is_spaced)
        except (csv.Error, UnicodeError) as error:
            problem = problem_of(error, self._encoding)
            if isinstance(error, csv.Error) and ("\n" in text or "\r" in text):
                # A quote that was never closed has swallowed the rows up to the next one.
                raise BrokenFile(row.mark, problem) from None
            return Unreadable(row.mark, text, problem)
        width = width or len(cells)
        named = len(names or cells)
        if len(cells) in (width, named if names else width) and not any(cells[named:]):
            return cells if names is None else dict(zip(names, cells, strict=False))
        problem = (
            f"This row has {len(cells)} cell(s) where {named if names else width} are expected. "
            f"A cell with {delimiter!r} in it needs quotes. skip_bad_records passes over such rows."
        )
        return Unreadable(
            row.mark, text, f"{problem} {title_hint}" if row.offset == data_start else problem
        )
