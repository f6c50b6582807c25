"""Pairs as the rows of one CSV file."""

import contextlib
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from overhand_core.errors import Error, short
from overhand_core.kernel import CsvSink
from overhand_core.kernel.keys import plain
from overhand_core.kernel.sequences import SpooledValues

from ..base import NO_HEADER
from ..columns import columns_of, own_columns
from ..fields import field_text, fields_of, json_pieces, utf8
from . import formulas
from .dialect import Dialect
from .layout import DELIMITERS, has_number
from .rows import is_empty

_PLACEHOLDER = "\U0010fffe"  # a noncharacter, which Unicode reserves for such uses
_NO_FIELDS = (0, 0)  # as shapes, which no pair that fills a row has


def _shape(item: Any) -> int:
    """As `CsvSink.expect` takes it."""
    return 2 * len(fields_of(item)) + isinstance(item, tuple)


class LineFormatter:
    """Makes lines of cells, so that they read back the same."""

    def __init__(self, dialect: Dialect) -> None:
        self.dialect = dialect
        special = re.escape(f"{dialect.quote or ''}{dialect.escape or ''}\r\n")
        self._special = re.compile(f"[{special}]")
        self._special_in_cell = re.compile(f"[{special}{re.escape(dialect.delimiter)}]")
        self._header: list[str] = []  # its cells, sorted
        self._header_quotes = 0

    def header(self, names: list[str]) -> str:
        """The header's line. Rows after it are kept from looking like it."""
        self._header = []
        # Quotes show that spaces are meant, which of several marks is the delimiter, and that a
        # name such as 2024 is not data.
        is_odd = any(name != name.strip() or set(name) & set(DELIMITERS) for name in names)
        is_odd = is_odd or has_number(names)
        line = self._all_quoted(names) if is_odd and self.dialect.quote else self.line(names)
        self._header, self._header_quotes = sorted(names), self.dialect.quotes_in(line)
        return line

    def line(self, cells: list[str]) -> str:
        delimiter = self.dialect.delimiter
        line = delimiter.join(cells)
        if self._header and self._would_be_passed_over(cells, line):
            return self._marked_as_data(cells)
        if self.dialect.quote and self._is_misleading(line, len(cells)):
            return self._all_quoted(cells or [""])
        if line.count(delimiter) >= len(cells) or self._special.search(line):
            line = delimiter.join(map(self.cell, cells))
        return f"{line}\n"

    def _all_quoted(self, cells: list[str]) -> str:
        return self.dialect.delimiter.join(map(self.dialect.quoted, cells)) + "\n"

    def _would_be_passed_over(self, cells: list[str], line: str) -> bool:
        """As a header that comes again, or as an empty row that no quotes can mark."""
        if not self.dialect.quote and is_empty(line, self.dialect.delimiter):
            return True
        return self._header[-1] in cells and sorted(cells) == self._header and any(cells)

    def _marked_as_data(self, cells: list[str]) -> str:
        line = self._all_quoted(cells) if self.dialect.quote else ""
        if self.dialect.quotes_in(line) <= self._header_quotes:
            raise Error(
                f"The row {short(cells)} would be read as an empty row or as the header. "
                "Write it with JsonLines(), or with Csv(header=False) and its usual quote."
            )
        return line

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
    """Decides the columns of one file, and puts each pair's fields in them.

    With `names_fields`, fields that have no names are called key, value and so on.
    When a pair brings new columns, an empty line and a new header go before it. Such a file is
    never published: it has several schemas, so `conforming` writes it again or refuses it.

    A schema is the header's line. With no header it is NO_HEADER and then that line or, if the
    fields have no names, how many the key and the value have, as in `1,2`.
    """

    def __init__(
        self,
        dialect: Dialect,
        header: bool | Sequence[str],
        guards: bool,
        names_fields: bool,
        write: Callable[[bytes], object],
    ) -> None:
        self._formatter, self._guards = LineFormatter(dialect), guards
        self._has_header = bool(header)
        self._names_fields = names_fields and self._has_header
        self._is_given = not isinstance(header, bool)
        self._names = {} if isinstance(header, bool) else dict.fromkeys(map(field_text, header))
        self._usual_width = 0  # of the pairs that the kernel writes
        self.schemas: dict[bytes, None] = {}  # as a set that keeps its order
        self.sink = CsvSink(write, lambda key, value: utf8(self.lines_for(key, value)))

    def header_for(self, names: Iterable[str]) -> str:
        """The header of a file that has no rows, with these names unless others were given."""
        self._names = self._names or dict.fromkeys(names)
        return self._formatter.header(self._cells(self._names)) if self._names else ""

    def lines_for(self, key: Any, value: Any) -> str:
        """A pair's line, after a header if it needs one."""
        key, of_value = plain(key), own_columns(value)
        is_named = own_columns(key) is not None or of_value is not None
        header = self._new_header() if self._is_given and not self.schemas else ""
        if key is None and of_value and of_value.keys() <= self._names.keys():
            fields: Iterable[Any] = map(of_value.get, self._names)
        elif self._is_given:
            fields = self._by_name(key, value) if is_named else self._by_position(key, value)
        elif is_named or self._names or self._names_fields:
            columns = columns_of(key, value)
            header = self._add_columns(columns)
            if not is_named and not self._usual_width and list(columns) == list(self._names):
                self._enable_fast_path(len(columns), (_shape(key), _shape(value)))
            fields = map(columns.get, self._names)
        else:
            fields = self._unnamed(key, value)
        return header + self._formatter.line(self._cells(fields))

    def _unnamed(self, key: Any, value: Any) -> Iterable[Any]:
        of_key, of_value = fields_of(key), fields_of(value)
        fields = *of_key, *of_value
        if not self.schemas or self._usual_width == 1 < len(fields):  # A key of None sorts first.
            self._enable_fast_path(len(fields), (_shape(key), _shape(value)))
        self.schemas[NO_HEADER + b"%d,%d" % (len(of_key), len(of_value))] = None
        return fields

    def _add_columns(self, columns: dict[str, Any]) -> str:
        """Return the lines of a new header, if any of these columns is new."""
        if self._names and columns.keys() <= self._names.keys():
            return ""
        has_all = columns.keys() >= self._names.keys()
        names = columns if has_all else self._names | columns
        self._names = dict.fromkeys(names or ["value"])
        return self._new_header()

    def _new_header(self) -> str:
        """Note that the columns have changed, and return the lines that say so."""
        gap, names = "\n" if self.schemas else "", self._cells(self._names)
        if len(self.schemas) > 1:
            self.schemas.popitem()  # The new one has all its columns.
        self._enable_fast_path(len(names), None if self._is_given else _NO_FIELDS)
        if not self._has_header:
            self.schemas[NO_HEADER + utf8(self._formatter.line(names))] = None
            return ""
        line = self._formatter.header(names)
        self.schemas[utf8(line)] = None
        return gap + line

    def _enable_fast_path(self, width: int, shapes: tuple[int, int] | None) -> None:
        """Have the kernel write the rows with our names, and the unnamed pairs of these shapes."""
        self._usual_width = 0 if shapes == _NO_FIELDS else width
        delimiter, quote, escape, _ = self._formatter.dialect
        marks = f"\r\n{delimiter}{quote or ''}{escape or ''}"  # what makes a cell unusual
        if width == 1:
            marks += DELIMITERS
        if marks.isascii() and "\0" not in marks:
            # A row of cells that all start so may look empty, or start with a BOM.
            starts = "".join({*DELIMITERS, *formulas.FIRST_CHARACTERS, "\ufeff"})
            names = list(self._names)
            # The kernel leaves to Python any row that may spell the header.
            spelt = map(self._formatter.cell, self._cells(names if self._has_header else ()))
            header = utf8("".join(cell + delimiter for cell in spelt))
            self.sink.expect(
                delimiter, width, names, shapes, header, marks, starts, self._unusual_cell
            )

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
        if value is None and len(fields) + 1 == len(self._names):
            return *fields, None
        if key is None and len(fields) == 1 and len(self._names) == 2:
            return None, *fields
        if len(fields) != len(self._names):
            raise Error(
                f"The pair {short((key, value))} has {len(fields)} field(s), and the header has "
                f"{len(self._names)} name(s): {short(list(self._names))}."
            )
        return fields

    def _by_name(self, key: Any, value: Any) -> Iterable[Any]:
        columns = columns_of(key, value)
        if not columns.keys() <= self._names.keys():
            columns = self._with_given_names(key, value) or columns
        if new := [name for name in columns if name not in self._names]:
            raise Error(
                f"The pair {short((key, value))} has columns that are not in the header: "
                f"{short(new)}. Add them to Csv(header=[...]), or leave them out of the row."
            )
        return map(columns.get, self._names)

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
