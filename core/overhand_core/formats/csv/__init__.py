"""Comma-separated values, and their kin.

To read, `layout` finds a file's dialect and header, `quoting` lets a task start in the middle of
the file, `rows` joins lines into rows, and `reading` makes records of them. `tabs` deals with stray
quotes in tab-separated files, and `cell_types` with `types=`. To write, `writing` makes rows and
`conforming` gives all the parts one header. `dialect` and `formulas` serve both. `headerless` finds
the parts that were written with no header.
"""

import contextlib
import copy
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, BinaryIO

from overhand_core.errors import Error, UsageError, short
from overhand_core.files import compression, filesystem
from overhand_core.files.descriptions import InputFile
from overhand_core.kernel import Sink
from overhand_core.kernel.sequences import SpooledValues
from overhand_core.observations import KnownColumns

from ..base import NO_HEADER, Batches, Format, OpenFile, Source
from ..fields import utf8
from ..folders import RowFormat
from ..lines import line_number
from ..text import checked_encoding, encoded_writer, has_plain_line_ends
from .cell_types import checked_types
from .conforming import conform, fill_gaps, header_of
from .dialect import Dialect
from .headerless import headerless_parts
from .layout import DELIMITERS, Options
from .reading import layout_of, read
from .rows import BrokenFile
from .writing import RowWriter

_NO_ROWS = b"no rows"  # as a schema. One that is a header ends in a line feed.
_PART = re.compile(r"(^|/)part-[mr]-\d{5}\.[^/]*$")
_NEEDS_NAMES = "types needs the columns' names. Give them with header=[...]."


class _Usual(str):
    """A default, told apart from a mark that the user has vouched for."""


_USUAL_QUOTE = _Usual('"')
USUAL_TAB = _Usual("\t")  # the delimiter that a name such as x.tsv suggests


class Csv(RowFormat):
    """In: a row's byte offset, and a dict of its strings by column name. Out: a pair's fields.

    `header=False` gives lists, and a list of names gives dicts for files with no header row.
    `types` has some columns read as int, float, bool, Decimal, date, datetime or str.
    Without a `delimiter`, each file's is found among comma, semicolon, tab and bar.
    `quote=None` turns quoting off, and `escape` is for files that write a quote as Spark's do.
    `escape_formulas` writes a `'` before text that a spreadsheet would run, and reads it off.
    """

    __module__ = "overhand"

    suffix = ".csv"
    _names_fields = False
    _given_columns: Callable[[], KnownColumns] = dict

    def __init__(
        self,
        delimiter: str | None = None,
        header: bool | Sequence[str] = True,
        encoding: str = "utf-8",
        skip_rows: int = 0,
        *,
        types: Mapping[str, type] | None = None,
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
        self.types = {} if types is None else checked_types(types)
        if self.types and not header:
            raise UsageError(_NEEDS_NAMES)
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
        return Dialect(
            str(self.delimiter or ","), str(self.quote) if self.quote else None, self.escape
        )

    def _options(self, path: str) -> Options:
        return Options(
            self.delimiter,
            self.header,
            self.encoding.removesuffix("-sig"),
            self.skip_rows,
            self._is_bytewise,
            self._dialect.quote,
            self.escape,
            doubts_quotes=isinstance(self.quote, _Usual) and not self.escape,
            has_guards=self.escape_formulas,
            expects_tabs=isinstance(self.delimiter, _Usual),
            is_a_part=_PART.search(path) is not None,
            types=self.types,
            folder_texts=self.folder_texts(path),
        )

    def for_files(self, files: Sequence[InputFile], depths: Sequence[int]) -> list[Format]:
        """The parts of an output that has no header are read as lists, as its result is."""
        readers = super().for_files(files, depths)
        if self.header is True and (parts := headerless_parts(file.path for file in files)):
            if self.types:
                raise UsageError(f"{min(parts)} has no header. {_NEEDS_NAMES}")
            of_lists = copy.copy(self)
            of_lists.header = False
            paired = zip(readers, files, strict=True)
            return [of_lists if file.path in parts else reader for reader, file in paired]
        self._check_names_of_types(readers, files)
        return readers

    def _check_names_of_types(self, readers: list[Format], files: Sequence[InputFile]) -> None:
        """A name in `types` that no file has is refused. Usually the first file settles that."""
        known: dict[str, None] = {}
        for reader, file in zip(readers, files, strict=True):
            if self.types.keys() <= known.keys():
                return
            assert isinstance(reader, Csv)
            try:
                known |= dict.fromkeys(reader._names_in(file))
            except (BrokenFile, Error):
                return  # The task that reads the file says what is wrong with it.
        if known and (unknown := [name for name in self.types if name not in known]):
            raise UsageError(
                f"types names {short(unknown)}, which the input has no column for. Its columns "
                f"are {short(list(known))}."
            )

    def _names_in(self, file: InputFile) -> list[str]:
        options = self._options(file.name)
        with (
            filesystem.open_read(file.path) as stored,
            compression.reading(stored, file.compression, file.name) as stream,
        ):
            names = layout_of(Source(stream, file.name), options)[0].names
        return [*names, *options.folder_texts] if names else []

    def batches(self, source: Source) -> Batches:
        try:
            yield from read(source, self._options(source.name))
        except BrokenFile as broken:
            mark, problem = broken.args
            raise Error(f"{self.locate(source, mark)}: {problem}") from None

    def locate(self, source: Source, mark: int) -> str:
        return f"{source.name}:{line_number(source, mark) if self._is_bytewise else mark + 1}"

    @contextlib.contextmanager
    def sink(self, file: BinaryIO) -> Iterator[Sink]:
        write = encoded_writer(file, self.encoding)
        writer = RowWriter(
            self._dialect, self.header, self.escape_formulas, self._names_fields, write
        )

        def write_spooled(key: Any, values: SpooledValues) -> None:
            for piece in writer.pieces_for(key, values):
                write(utf8(piece))

        sink = writer.sink
        sink.write_spooled = write_spooled
        if not self.encoding.startswith("utf"):
            sink.block_bytes = 1  # Then an unencodable character is traced to its own pair.
        yield sink
        sink.flush()
        schemas = list(writer.schemas)
        if self.header and not schemas:
            if header := utf8(writer.header_for(self._given_columns())):
                write(header)
            # Columns that no row has are not forced on the other parts.
            schemas = [_NO_ROWS if self.header is True else header]
        *self.earlier_schemas, self.schema = schemas or [b""]

    def for_items(self) -> "Csv":
        writer = copy.copy(self)
        writer._names_fields = True
        return writer

    def for_columns(self, given_columns: Callable[[], KnownColumns]) -> "Csv":
        writer = copy.copy(self)
        writer._given_columns = given_columns
        return writer

    def conform(self, old: BinaryIO, new: OpenFile, schemas: Sequence[bytes]) -> bool:
        schemas = [schema for schema in schemas if schema != _NO_ROWS]
        if not self._has_header(schemas):
            return fill_gaps(old, new, schemas, self._dialect, self.encoding)
        headers = [schema.decode() for schema in schemas]
        return conform(old, new, headers, self._dialect, self.encoding)

    def _has_header(self, schemas: Sequence[bytes]) -> bool:
        return bool(self.header) and not any(schema.startswith(NO_HEADER) for schema in schemas)

    def settled_schema(self, file: BinaryIO) -> bytes:
        return utf8(header_of(file, self._dialect, self.encoding)) if self.header is True else b""

    def as_input(self, schemas: Sequence[bytes]) -> "Csv":
        delimiter, quote, escape, _ = self._dialect
        return Csv(
            delimiter,
            self._has_header(schemas),
            self.encoding,
            types=self.types if self._has_header(schemas) else None,
            quote=quote,
            escape=escape,
            escape_formulas=self.escape_formulas,
        )
