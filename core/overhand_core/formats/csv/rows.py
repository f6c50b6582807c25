"""Joining lines into the rows of a CSV file."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from overhand_core import limits

from .dialect import Dialect
from .quoting import is_inside_after

QUOTE_ADVICE = (
    'Inside quotes, write " as "". If the file writes it as \\", use Csv(escape="\\\\"); '
    "if its quotes are only text, use Csv(quote=None)."
)


class Line(NamedTuple):
    """A line or a whole row. `mark` is what `Csv.locate` takes: an offset or a line's index."""

    offset: int
    mark: int
    text: str  # with its line end; bytes that are not in the encoding are lone surrogates


class BrokenFile(Exception):
    """A fault after which no row can be trusted, so that it cannot be skipped.

    Its arguments are the mark of the line at fault, and the words for the problem.
    """


def lines_of_block(offset: int, block: bytes, encoding: str) -> Iterator[Line]:
    for raw in block.splitlines(keepends=True):
        codec = "utf-8-sig" if offset == 0 and encoding == "utf-8" else encoding  # It drops a BOM.
        yield Line(offset, offset, raw.decode(codec, "surrogateescape"))
        offset += len(raw)


class RowJoiner:
    """Takes lines one by one, and gives rows, in which quoted cells may span lines."""

    def __init__(self, dialect: Dialect, is_inside: bool = False) -> None:
        """If reading starts inside a quoted field, the rest of that row is another task's."""
        self._dialect, self.is_inside = dialect, is_inside
        self._is_foreign = is_inside
        self._first = Line(0, 0, "")  # of the unfinished row
        self._text = bytearray()  # A list of short lines would take many times their size.

    @property
    def has_unfinished_row(self) -> bool:
        return bool(self._text)

    def add(self, line: Line) -> Line | None:
        """Return the row that this line completes."""
        self.is_inside = is_inside_after(line.text, self._dialect, self.is_inside)
        if self._is_foreign:
            self._is_foreign = self.is_inside
            return None
        if not self._text:
            if not self.is_inside:
                return line
            self._first = line
        self._text += line.text.encode(errors="surrogatepass")
        if line.offset + len(line.text) - self._first.offset > limits.CSV_ROW_BYTES:
            raise self.unclosed(f"within {limits.CSV_ROW_BYTES:,} bytes")
        if self.is_inside:
            return None
        row = self._first._replace(text=self._text.decode(errors="surrogatepass"))
        self._text.clear()
        return row

    def rows_of(self, lines: Iterable[Line]) -> Iterator[Line]:
        """The rows that these lines complete."""
        return filter(None, map(self.add, lines))

    def unclosed(self, where: str = "before the file ends") -> BrokenFile:
        problem = f"This row opens a quote that is not closed {where}. {QUOTE_ADVICE}"
        if not self._dialect.quote:
            problem = f"This row's line ends are escaped, so that it does not end {where}."
        return BrokenFile(self._first.mark, problem)


def without_line_end(row: str) -> str:
    """Take off only one line end, since an escaped one may stand before it."""
    return row.removesuffix("\n").removesuffix("\r")


def is_empty(row: str, delimiters: str) -> bool:
    return not row.strip(f"{delimiters} \t\r\n")
