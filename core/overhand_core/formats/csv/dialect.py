"""How the cells of one row are spelled."""

import csv
import functools
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple


class Dialect(NamedTuple):
    """The characters that divide and quote cells.

    Between quotes, `escape` keeps a quote or another escape as it is, as in Spark's files. With no
    `quote` it does that for a delimiter or a line end. Elsewhere it is only a character.
    """

    delimiter: str
    quote: str | None = '"'
    escape: str | None = None
    is_spaced: bool = False  # whether the file was typed with a space after each delimiter

    def cells(self, row: str) -> list[str]:
        """Split a row that has no line end. Raises csv.Error if its quotes are amiss."""
        if self.escape and self.escape in row:
            return list(self._escaped_cells(row))
        if row and not (self.is_spaced or self.quotes_in(row)):
            return row.split(self.delimiter)  # Making a reader takes several times as long.
        return next(self.rows([row]), [])

    def rows(self, lines: Iterable[str]) -> Iterator[list[str]]:
        """The cells of each of these lines, which must have no escape in them."""
        return csv.reader(
            lines,
            delimiter=self.delimiter,
            quotechar=self.quote,
            quoting=csv.QUOTE_MINIMAL if self.quote else csv.QUOTE_NONE,
            skipinitialspace=self.is_spaced,
            strict=True,
        )

    def _escaped_cells(self, row: str) -> Iterator[str]:
        cell_pattern, in_quotes, in_plain = _patterns(self)
        at = 0
        while cell := cell_pattern.match(row, at):
            if cell["quoted"] is None:
                yield in_plain.sub(r"\1", cell["plain"])
            else:
                yield in_quotes.sub(r"\1", cell["quoted"])
            if not cell["delimiter"]:
                return
            at = cell.end()
        raise csv.Error

    def quotes_in(self, row: str) -> int:
        return row.count(self.quote) if self.quote else 0

    def quoted(self, cell: str) -> str:
        assert self.quote
        if self.escape:
            cell = cell.replace(self.escape, self.escape * 2)
        cell = cell.replace(self.quote, (self.escape or self.quote) + self.quote)
        return f"{self.quote}{cell}{self.quote}"


@functools.cache
def _patterns(dialect: Dialect) -> tuple[re.Pattern[str], re.Pattern[str], re.Pattern[str]]:
    """Patterns for one cell, and for an escaped character in a quoted cell and in a plain one."""
    delimiter, escape = re.escape(dialect.delimiter), re.escape(dialect.escape or "")
    if dialect.quote:
        quote = re.escape(dialect.quote)
        quoted = f"{quote}(?P<quoted>(?:[^{quote}{escape}]++|{escape}.|{quote}{quote})*+){quote}"
        plain = f"(?!{quote})(?P<plain>[^{delimiter}]*+)"
        in_quotes = f"(?:{escape}|{quote}(?={quote}))([{quote}{escape}])"
        in_plain = f"{escape}({quote})"
    else:
        quoted = "(?!)(?P<quoted>)"
        plain = f"(?P<plain>(?:[^{delimiter}{escape}]++|{escape}.?)*+)"
        in_quotes = in_plain = f"{escape}([{delimiter}{escape}\r\n])"
    spaces = " *+" if dialect.is_spaced else ""
    cell = rf"(?s){spaces}(?:{quoted}|{plain})(?:(?P<delimiter>{delimiter})|\Z)"
    return re.compile(cell), re.compile(in_quotes), re.compile(in_plain)
