"""Pairs as the rows of one CSV file."""

import contextlib
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from overhand_core.errors import Error, short
from overhand_core.kernel import CsvSink
from overhand_core.kernel.keys import plain
from overhand_core.kernel.sequences import SpooledValues

from ..columns import columns_of, own_columns
from ..fields import field_text, fields_of, json_pieces, utf8
from . import formulas
from .dialect import Dialect
from .layout import DELIMITERS
from .rows import is_empty

_PLACEHOLDER = "\U0010fffe"  # a noncharacter, which Unicode reserves for such uses


class LineFormatter:
    """Makes lines of cells, so that they read back the same."""

    def __init__(self, dialect: Dialect) -> None:
        self.dialect = dialect
        special = re.escape(f"{dialect.quote or ''}{dialect.escape or ''}\r\n")
        self._special = re.compile(f"[{special}]")
        self._special_in_cell = re.compile(f"[{special}{re.escape(dialect.delimiter)}]")

    def line(self, cells: list[str], is_header: bool = False) -> str:
        delimiter = self.dialect.delimiter
        line = delimiter.join(cells)
        is_padded = is_header and any(name != name.strip() for name in cells)
        if self.dialect.quote and (is_padded or self._is_misleading(line, len(cells))):
            line = delimiter.join(map(self.dialect.quoted, cells or [""]))
        elif line.count(delimiter) >= len(cells) or self._special.search(line):
            line = delimiter.join(map(self.cell, cells))
        return f"{line}\n"

    def _is_misleading(self, line: str, width: int) -> bool:
        """Whether it would read as an empty row, a BOM, several columns or several rows."""
        delimiter = self.dialect.delimiter
        if is_empty(line, DELIMITERS + delimiter) or line.startswith(("\ufeff", "sep=")):
            return True
        if width == 1:
            return any(mark in line for mark in DELIMITERS)
        return delimiter == "\t" and line.count("\t") >= width and ("\n" in line or "\r" in line)

    def needs_quotes(self, cell: str) -> bool:
        return self._special_in_cell.search(cell) is not None

    def cell(self, cell: str) -> str:
        if not self.needs_quotes(cell):
            return cell
        if self.dialect.quote:
            return self.dialect.quoted(cell)
        # A last CR, escaped or not, would be taken for half of the row's CRLF.
        escape = self.dialect.escape
        if escape and not cell.endswith("\r"):
            return self._special_in_cell.sub(lambda found: escape + found[0], cell)
        raise Error(
            f"The field {short(cell)} has a line break or the delimiter, which Csv(quote=None) "
            "cannot write. Give it a quote."
        )


class RowWriter:
    """Decides the columns of one file, and puts each pair's fields in them."""

    def __init__(self, dialect: Dialect, header: bool | Sequence[str], guards: bool) -> None:
        self._formatter, self._guards = LineFormatter(dialect), guards
        self._has_header = bool(header)
        self._is_given = not isinstance(header, bool)
        self._names = {} if isinstance(header, bool) else dict.fromkeys(map(field_text, header))
        self.is_empty = True

    @property
    def header_line(self) -> str:
        """Empty if the columns have no names."""
        return self._formatter.line(self._cells(self._names), is_header=True) if self._names else ""

    def lines_for(self, key: Any, value: Any) -> str:
        """A pair's line, after the header if it is the first pair.

        Unless names are given, the first pair decides whether the columns have any.
        """
        key, header = plain(key), ""
        of_key, of_value = own_columns(key), own_columns(value)
        is_named = of_key is not None or of_value is not None
        if self.is_empty:
            self.is_empty = False
            if is_named and not self._is_given:
                self._names = dict.fromkeys(columns_of(key, value))
            header = self.header_line if self._has_header else ""
        if not is_named:
            fields = self._by_position(key, value)
        elif key is None and of_value is not None and of_value.keys() <= self._names.keys():
            fields = map(of_value.get, self._names)
        else:
            fields = self._by_name(key, value)
        return header + self._formatter.line(self._cells(fields))

    def enable_fast_path(self, sink: CsvSink, key: Any, value: Any) -> None:
        """Have the kernel write the pairs that are like the first, which has been written."""
        delimiter, quote, escape, _ = self._formatter.dialect
        width = len(self._names) or len(fields_of(plain(key))) + len(fields_of(value))
        marks = f"\r\n{delimiter}{quote or ''}{escape or ''}"  # what makes a cell unusual
        if width == 1:
            marks += DELIMITERS
        if marks.isascii() and "\0" not in marks:
            # A row of cells that all start so may look empty, or start with a BOM.
            starts = "".join({*DELIMITERS, *formulas.FIRST_CHARACTERS, "\ufeff"})
            takes_fields = self._is_given or not self._names
            names = list(self._names)
            sink.expect(delimiter, width, names, takes_fields, marks, starts, self._unusual_cell)

    def _unusual_cell(self, field: Any, is_first: bool) -> bytes | None:
        """The bytes of a cell that the kernel cannot write itself.

        None if the cell is refused, or may change how the other cells of its row are written.
        """
        with contextlib.suppress(Error):  # Which error comes first is decided over the whole row.
            (cell,) = self._cells([field])
            may_mislead = is_first and cell.startswith(("\ufeff", "sep="))
            if not ("\n" in cell or "\r" in cell or may_mislead):
                return utf8(self._formatter.cell(cell))
        return None

    def pieces_for(self, key: Any, values: SpooledValues) -> Iterator[str]:
        """The same as `lines_for`, for values that do not fit in memory."""
        dialect = self._formatter.dialect
        if not dialect.quote:
            yield self.lines_for(key, values)
            return
        needs_quotes = key is None or any(map(self._formatter.needs_quotes, json_pieces(values)))
        # The row is made around a placeholder, which a delimiter gets quoted.
        placeholder = _PLACEHOLDER + dialect.delimiter if needs_quotes else _PLACEHOLDER
        before, _, after = self.lines_for(key, placeholder).rpartition(placeholder)
        yield before
        for piece in json_pieces(values):
            yield dialect.quoted(piece)[1:-1]
        yield after

    def _cells(self, fields: Iterable[Any]) -> list[str]:
        cells = [field if type(field) is str else field_text(field) for field in fields]
        if self._guards:
            for number, cell in enumerate(cells):
                if cell[:1] in formulas.FIRST_CHARACTERS:
                    cells[number] = formulas.guarded(cell)
        return cells

    def _by_position(self, key: Any, value: Any) -> Iterable[Any]:
        fields = *fields_of(key), *fields_of(value)
        if not self._names:
            return fields
        if not self._is_given:
            return self._by_name(key, value)
        if value is None and len(fields) + 1 == len(self._names):
            return *fields, None
        if len(fields) != len(self._names):
            raise Error(
                f"The pair {short((key, value))} has {len(fields)} field(s), and the header has "
                f"{len(self._names)} name(s): {short(list(self._names))}."
            )
        return fields

    def _by_name(self, key: Any, value: Any) -> Iterable[Any]:
        columns = columns_of(key, value)
        if self._is_given and not columns.keys() <= self._names.keys():
            columns = self._with_given_names(key, value) or columns
        if columns.keys() <= self._names.keys():
            return map(columns.get, self._names)
        new = short([name for name in columns if name not in self._names])
        if self._is_given:
            raise Error(
                f"The pair {short((key, value))} has columns that are not in the header: {new}. "
                "Add them to Csv(header=[...]), or leave them out of the row."
            )
        raise Error(
            f"The pair {short((key, value))} has columns that the first in its file lacked: {new}. "
            "Give every row the same columns, name them all with Csv(header=[...]), or use "
            "JsonLines."
        )

    def _with_given_names(self, key: Any, value: Any) -> dict[str, Any] | None:
        """A key without names takes the header's first ones, and such a value its last."""
        names = list(self._names)
        named = own_columns(key)
        if named is None:
            named, fields = own_columns(value) or {}, fields_of(key)
            taken = names[: len(fields)]
        else:
            fields = fields_of(value) if own_columns(value) is None else ()
            taken = names[-len(fields) :]
        if len(taken) != len(fields) or named.keys() & taken:
            return None
        return named | dict(zip(taken, fields, strict=True))
