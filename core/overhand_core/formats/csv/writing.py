"""Pairs as the rows of one CSV file."""

import csv
import io
from collections.abc import Iterable, Sequence
from typing import Any

from overhand_core.errors import Error, brief
from overhand_core.kernel.keys import plain

from ..columns import columns_of, own_columns
from ..fields import field_text, fields_of
from .layout import DELIMITERS
from .rows import is_empty


class RowWriter:
    def __init__(self, delimiter: str, header: bool | Sequence[str]) -> None:
        self._delimiter, self._header = delimiter, header
        self._text = io.StringIO()
        self._as_needed, self._always = (
            csv.writer(self._text, delimiter=delimiter, quoting=quoting)
            for quoting in (csv.QUOTE_MINIMAL, csv.QUOTE_ALL)
        )
        self.is_empty = True
        self.header_line = ""
        self._names: dict[str, None] | None = None

    def lines_for(self, key: Any, value: Any) -> bytes:
        """The first pair decides whether the columns have names, and brings the header."""
        key, header = plain(key), ""
        if self.is_empty:
            self.is_empty = False
            given = None if isinstance(self._header, bool) else self._header
            if own_columns(key) is not None or own_columns(value) is not None:
                columns = columns_of(key, value)
                self._names = dict.fromkeys(
                    given if given and columns.keys() <= set(given) else columns
                )
            if self._header and (names := given or self._names):
                header = self.header_line = self.line(names)
        return (header + self.line(self._fields(key, value))).encode()

    def _fields(self, key: Any, value: Any) -> Iterable[Any]:
        if self._names is None:
            if own_columns(key) is None and own_columns(value) is None:
                return *fields_of(key), *fields_of(value)
            problem = "has named columns, and the first in its file had none"
        elif (columns := columns_of(key, value)).keys() <= self._names.keys():
            return map(columns.get, self._names)
        else:
            new = sorted(columns.keys() - self._names.keys())
            problem = f"has columns that the first in its file lacked: {brief(new)}"
        raise Error(
            f"The pair {brief((key, value))} {problem}. Give every row the same columns, name them "
            "all with Csv(header=[...]), or use JsonLines."
        )

    def line(self, fields: Iterable[Any]) -> str:
        cells = [f.decode() if isinstance(f, bytes) else field_text(f) for f in fields] or [""]
        # Unquoted, these would read back as an empty row, a BOM, or several columns.
        is_misleading = is_empty("".join(cells), DELIMITERS) or cells[0].startswith(
            ("\ufeff", "sep=")
        )
        is_misleading |= len(cells) == 1 and any(mark in cells[0] for mark in DELIMITERS)
        (self._always if is_misleading else self._as_needed).writerow(cells)
        line = self._text.getvalue()
        self._text.seek(0)
        self._text.truncate()
        return line.removesuffix("\r\n") + "\n"
