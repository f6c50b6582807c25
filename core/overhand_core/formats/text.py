"""Lines of text."""

import codecs
import contextlib
import io
import re
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO

from overhand_core import limits
from overhand_core.errors import Error, UsageError, short
from overhand_core.kernel import Columns, Sink, TextSink, split_lines
from overhand_core.kernel.keys import plain
from overhand_core.kernel.sequences import SpooledValues

from .base import Batch, Batches, Format, Source, Unreadable
from .binary import encoding_advice, head_of, refuse_archive, refuse_binary
from .fields import field_text, fields_of, json_pieces, utf8
from .lines import READ_BYTES, line_blocks, line_number, line_too_long

_LINE = re.compile(r"[^\r\n]+(?:\r\n?|\n)?|\r\n?|\n")


def checked_encoding(encoding: str) -> str:
    """The encoding's usual name. An unknown one is refused."""
    try:
        "".encode(encoding)
    except (LookupError, TypeError):
        raise UsageError(f"{encoding!r} is not a text encoding that Python knows.") from None
    return codecs.lookup(encoding).name


def has_plain_line_ends(encoding: str) -> bool:
    """Whether lines can be found in the bytes, and decoded one by one."""
    is_stateful = encoding.startswith(("iso2022", "utf-7", "hz"))
    return not is_stateful and "\r\n".encode(encoding.removesuffix("-sig")) == b"\r\n"


def not_in_encoding(error: UnicodeError, encoding: str, format_name: str) -> str:
    found = ""
    if isinstance(error, UnicodeDecodeError):
        found = f" (byte 0x{error.object[error.start]:02x}: {error.reason})"
    return f"This is not {encoding} text{found}. {encoding_advice(format_name)}"


class LineFormat(Format):
    """A format with a record on each line. It reads the lines, and says where each of them is."""

    name: str  # for advice

    def __init__(self, encoding: str | None = "utf-8") -> None:
        self.encoding = None if encoding is None else checked_encoding(encoding)

    @property
    def splittable(self) -> bool:  # type: ignore[override]
        return self.encoding is None or has_plain_line_ends(self.encoding)

    def batches(self, source: Source) -> Batches:
        if self.encoding and not self.splittable:
            for batch in transcoded_lines(source, self.encoding, self.name):
                yield batch._replace(values=[line.rstrip("\r\n") for line in batch.values])
            return
        encoding = self.encoding.removesuffix("-sig") if self.encoding else None
        for offset, block in line_blocks(source):
            skipped = 0
            if offset == 0:
                if encoding:
                    refuse_binary(source, block, self.name)
                else:
                    refuse_archive(source, block)
                if encoding in ("utf-8", None) and block.startswith(codecs.BOM_UTF8):
                    skipped = len(codecs.BOM_UTF8)
            try:
                offsets, lines = split_lines(block, offset, encoding, skipped)
            except UnicodeError:
                if source.start:  # This task may fail before the one that has the file's start.
                    refuse_binary(source, head_of(source), self.name)
                offsets, raw_lines = split_lines(block, offset, None, skipped)
                yield from self._line_by_line(offsets, raw_lines, encoding or "")
                continue
            yield Batch(offsets, lines, offsets)

    def _line_by_line(self, offsets: Columns, raw_lines: Columns, encoding: str) -> Batches:
        for offset, raw in zip(offsets, raw_lines, strict=True):
            try:
                line = raw.decode(encoding)
            except UnicodeError as error:
                yield Unreadable(offset, raw, not_in_encoding(error, encoding, self.name))
            else:
                yield Batch([offset], [line], [offset])

    def locate(self, source: Source, mark: int) -> str:
        return f"{source.name}:{line_number(source, mark) if self.splittable else mark + 1}"


class Text(LineFormat):
    """In: a line's byte offset, and the line. Out: a pair's fields, joined by tabs."""

    __module__ = "overhand"

    name = "Text"

    @contextlib.contextmanager
    def sink(self, file: BinaryIO) -> Iterator[Sink]:
        write = encoded_writer(file, self.encoding)

        def write_spooled(key: Any, values: SpooledValues) -> None:
            write(_line_of(key, "").removesuffix(b"\n"))
            for piece in json_pieces(values):
                write(utf8(piece))
            write(b"\n")

        sink = TextSink(write, _line_of)
        sink.write_spooled = write_spooled
        yield sink


@contextlib.contextmanager
def decoded(file: BinaryIO, encoding: str, errors: str = "strict") -> Iterator[io.TextIOWrapper]:
    """The file as text, with its own line ends. The file stays open afterwards."""
    text = io.TextIOWrapper(file, encoding, errors, newline="")
    try:
        yield text
    finally:
        if not text.closed:
            text.detach()


def transcoded_lines(source: Source, encoding: str, format_name: str) -> Iterator[Batch]:
    """Lines with their ends, for encodings such as UTF-16. Offsets come from re-encoding them."""
    refuse_archive(source, head_of(source))
    encode = codecs.getincrementalencoder(encoding)().encode
    offset = number = 0
    try:
        with decoded(source.file, encoding) as text:
            while lines := _some_lines(text, source, offset):
                offsets = []
                for line in lines:
                    offsets.append(offset)
                    offset += len(encode(line))
                if number == 0:
                    lines[0] = lines[0].removeprefix("\ufeff")
                if any(lines):
                    yield Batch(offsets, lines, range(number, number + len(lines)))
                number += len(lines)
    except UnicodeError as error:
        problem = not_in_encoding(error, encoding, format_name)
        raise Error(f"{source.name}:{number + 1} or soon after: {problem}") from None


def _some_lines(text: io.TextIOWrapper, source: Source, offset: int) -> list[str]:
    """The next part of the text, completed to a line end and cut into lines."""
    parts, size = [text.read(READ_BYTES)], 0
    encode = codecs.getincrementalencoder(text.encoding)().encode
    while part := text.readline(READ_BYTES):
        parts.append(part)
        size += len(encode(part))
        if size > limits.RECORD_BYTES:
            raise line_too_long(source, offset)
        if len(part) < READ_BYTES or part.endswith("\n"):
            break
    return _LINE.findall("".join(parts))


def encoded_writer(file: BinaryIO, encoding: str | None) -> Callable[[bytes], object]:
    """A function that takes whole characters of UTF-8, and writes them in `encoding`."""
    if encoding in (None, "utf-8"):
        return file.write
    encode = codecs.getincrementalencoder(encoding)().encode

    def write(lines: bytes) -> None:
        try:
            file.write(encode(lines.decode()))
        except UnicodeEncodeError as error:
            character = error.object[error.start]
            raise Error(f"The output has {character!r}, which {encoding} cannot hold.") from None

    return write


def _line_of(key: Any, value: Any) -> bytes:
    """A pair as one line. The kernel writes the usual pairs itself, and asks for the others."""
    fields = []
    for item in (plain(key), value):
        for field in fields_of(item):
            data = field if isinstance(field, bytes | bytearray) else utf8(field_text(field))
            has_tab = isinstance(item, tuple) and b"\t" in data
            if has_tab or b"\n" in data or b"\r" in data:
                raise Error(
                    f"The field {short(field)} has a {'tab' if has_tab else 'line break'}, which "
                    "would make Text output ambiguous. Use Csv or JsonLines as the output_format."
                )
            fields.append(data)
    return b"\t".join(fields) + b"\n"
