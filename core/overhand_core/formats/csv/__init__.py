"""Comma-separated values, and their kin.

To read, `layout` finds a file's dialect and header, `quoting` lets a task start in the middle of
the file, `rows` joins lines into rows, and `reading` makes records of them. `tabs` deals with stray
quotes in tab-separated files. To write, `writing` makes rows and `conforming` gives all the parts
one header. `dialect` and `formulas` serve both.
"""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, BinaryIO

from overhand_core.errors import Error, UsageError, short
from overhand_core.kernel import CsvSink, Sink
from overhand_core.kernel.sequences import SpooledValues

from ..base import Batches, Format, OpenFile, Source
from ..fields import utf8
from ..lines import line_number
from ..text import checked_encoding, encoded_writer, has_plain_line_ends
from .conforming import conform, header_of
from .dialect import Dialect
from .layout import DELIMITERS, Options
from .reading import read
from .rows import BrokenFile
from .writing import RowWriter

_NO_HEADER = b"no rows"  # Any other schema is a header, and ends in a line feed.


class _UsualQuote(str):
    """The default, told apart from a quote that the user has vouched for."""


_USUAL_QUOTE = _UsualQuote('"')


class Csv(Format):
    """In: a row's byte offset, and a dict of its strings by column name. Out: a pair's fields.

    `header=False` gives lists, and a list of names gives dicts for files with no header row.
    Without a `delimiter`, each file's is found among comma, semicolon, tab and bar.
    `quote=None` turns quoting off, and `escape` is for files that write a quote as Spark's do.
    `escape_formulas` writes a `'` before text that a spreadsheet would run, and reads it off.
    """

    __module__ = "overhand"

    suffix = ".csv"

    def __init__(
        self,
        delimiter: str | None = None,
        header: bool | Sequence[str] = True,
        encoding: str = "utf-8",
        skip_rows: int = 0,
        *,
        quote: str | None = _USUAL_QUOTE,
        escape: str | None = None,
        escape_formulas: bool = True,
    ) -> None:
        escape = None if escape == quote else escape  # A doubled quote is always understood.
        for name, mark in (("delimiter", delimiter), ("quote", quote), ("escape", escape)):
            is_one_character = isinstance(mark, str) and len(mark) == 1 and mark not in "\r\n"
            if mark is not None and not is_one_character:
                raise UsageError(f"{name} must be one character, not {short(mark)}.")
        if {quote, escape} & set(delimiter or DELIMITERS):
            raise UsageError("delimiter must be one character that is not the quote or the escape.")
        is_list = isinstance(header, list | tuple) and 0 < len(set(header)) == len(header)
        if not isinstance(header, bool) and not is_list:
            raise UsageError(
                f"header must be True, False or a list of distinct names, not {short(header)}."
            )
        if type(skip_rows) is not int or skip_rows < 0:
            raise UsageError(f"skip_rows must be a number of lines, not {short(skip_rows)}.")
        self.delimiter, self.header, self.skip_rows = delimiter, header, skip_rows
        self.encoding = checked_encoding(encoding)
        self.quote, self.escape, self.escape_formulas = quote, escape, escape_formulas

    @property
    def splittable(self) -> bool:  # type: ignore[override]
        has_escaped_line_ends = self.escape and not self.quote
        return self._is_bytewise and not has_escaped_line_ends

    @property
    def _is_bytewise(self) -> bool:
        """Whether quotes, delimiters and line ends can be told from the bytes alone."""
        encoding = self.encoding.removesuffix("-sig")
        is_simple = encoding == "utf-8" or len("あ中한".encode(encoding, "replace")) == 3
        marks = filter(None, (self.delimiter, self.quote, self.escape))
        return is_simple and has_plain_line_ends(encoding) and "".join(marks).isascii()

    @property
    def _dialect(self) -> Dialect:
        """The dialect of output. That of input is found for each file."""
        return Dialect(self.delimiter or ",", str(self.quote) if self.quote else None, self.escape)

    def batches(self, source: Source) -> Batches:
        options = Options(
            self.delimiter,
            self.header,
            self.encoding.removesuffix("-sig"),
            self.skip_rows,
            self._is_bytewise,
            self._dialect.quote,
            self.escape,
            doubts_quotes=isinstance(self.quote, _UsualQuote) and not self.escape,
            has_guards=self.escape_formulas,
        )
        try:
            yield from read(source, options)
        except BrokenFile as broken:
            mark, problem = broken.args
            raise Error(f"{self.locate(source, mark)}: {problem}") from None

    def locate(self, source: Source, mark: int) -> str:
        return f"{source.name}:{line_number(source, mark) if self._is_bytewise else mark + 1}"

    @contextlib.contextmanager
    def sink(self, file: BinaryIO) -> Iterator[Sink]:
        writer = RowWriter(self._dialect, self.header, self.escape_formulas)
        write = encoded_writer(file, self.encoding)

        def line_of(key: Any, value: Any) -> bytes:
            is_first = writer.is_empty
            line = utf8(writer.lines_for(key, value))
            if is_first:
                writer.enable_fast_path(sink, key, value)
            return line

        def write_spooled(key: Any, values: SpooledValues) -> None:
            for piece in writer.pieces_for(key, values):
                write(utf8(piece))

        sink = CsvSink(write, line_of)
        sink.write_spooled = write_spooled
        if not self.encoding.startswith("utf"):
            sink.block_bytes = 1  # Then an unencodable character is traced to its own pair.
        yield sink
        sink.flush()
        header = utf8(writer.header_line)
        if writer.is_empty and header:
            write(header)
        self.schema = header or (_NO_HEADER if self.header else b"")

    def conform(self, old: BinaryIO, new: OpenFile, schemas: Sequence[bytes]) -> bool:
        headers = [schema.decode() for schema in schemas if schema != _NO_HEADER]
        if not self.header:
            raise Error(
                f"The output's parts have different columns, {headers[0].strip()!r} and "
                f"{headers[1].strip()!r}, and no header to say so. Give every row the same "
                "columns in the same order, or leave out header=False."
            )
        return conform(old, new, headers, self._dialect, self.encoding)

    def settled_schema(self, file: BinaryIO) -> bytes:
        return utf8(header_of(file, self._dialect, self.encoding)) if self.header is True else b""

    def as_input(self, schemas: Sequence[bytes]) -> "Csv":
        delimiter, quote, escape, _ = self._dialect
        has_header = bool(self.header) and any(schema != _NO_HEADER for schema in schemas)
        return Csv(
            delimiter,
            has_header,
            self.encoding,
            quote=quote,
            escape=escape,
            escape_formulas=self.escape_formulas,
        )
