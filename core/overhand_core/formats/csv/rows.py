"""Joining lines into the rows of a CSV file."""

import codecs
import csv
import itertools
from collections.abc import Iterator
from typing import NamedTuple

from overhand_core import limits

from ..base import Source
from ..lines import line_blocks
from ..text import transcoded_lines
from .quoting import is_inside_after


class Line(NamedTuple):
    offset: int
    mark: int
    text: str  # with its line end; bytes that are not in the encoding are lone surrogates


class BrokenFile(Exception):
    """No row after this can be trusted, so it cannot be skipped."""

    def __init__(self, mark: int, problem: str) -> None:
        self.mark, self.problem = mark, problem


def lines_of_block(offset: int, block: bytes, encoding: str) -> Iterator[Line]:
    for raw in block.splitlines(keepends=True):
        has_bom = offset == 0 and encoding == "utf-8" and raw.startswith(codecs.BOM_UTF8)
        yield Line(
            offset, offset, raw.decode("utf-8-sig" if has_bom else encoding, "surrogateescape")
        )
        offset += len(raw)


def all_lines(source: Source, encoding: str, is_splittable: bool) -> Iterator[Line]:
    if is_splittable:
        blocks = (lines_of_block(*block, encoding) for block in line_blocks(source))
        return itertools.chain.from_iterable(blocks)
    groups = transcoded_lines(source, encoding, "Csv")
    return (
        Line(*line)
        for offsets, lines, marks in groups
        for line in zip(offsets, marks, lines, strict=True)
    )


class RowJoiner:
    def __init__(self, delimiter: str, is_inside: bool = False) -> None:
        """If it starts inside a quoted field, the rest of that row is someone else's."""
        self._delimiter, self.is_inside = delimiter, is_inside
        self._is_foreign = is_inside
        self._lines: list[Line] = []

    @property
    def has_unfinished_row(self) -> bool:
        return bool(self._lines)

    def add(self, line: Line) -> Line | None:
        """Return the row that this line completes."""
        if '"' in line.text:
            self.is_inside = is_inside_after(line.text, self._delimiter, self.is_inside)
        if self._is_foreign:
            self._is_foreign = self.is_inside
            return None
        if not self.is_inside and not self._lines:
            return line
        self._lines.append(line)
        if line.offset + len(line.text) - self._lines[0].offset > limits.CSV_ROW_BYTES:
            raise self.unclosed(f"within {limits.CSV_ROW_BYTES:,} bytes")
        if self.is_inside:
            return None
        lines, self._lines = self._lines, []
        return lines[0]._replace(text="".join(line.text for line in lines))

    def unclosed(self, where: str = "before the file ends") -> BrokenFile:
        return BrokenFile(
            self._lines[0].mark,
            f'This row opens a quote that is not closed {where}. Inside quotes, write " as "". '
            "If the file does not use quoting, read it with Text() and split the lines.",
        )


def cells_of(row: str, delimiter: str, is_spaced: bool = False) -> list[str]:
    return next(csv.reader([row], delimiter=delimiter, skipinitialspace=is_spaced, strict=True), [])


def is_empty(row: str, delimiters: str) -> bool:
    return not row.strip(f"{delimiters} \t\r\n")
