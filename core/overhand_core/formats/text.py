"""Lines of text."""

import codecs
import contextlib
import io
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO

from overhand_core.errors import Error, UsageError, brief
from overhand_core.kernel import Sink, TextSink, split_lines
from overhand_core.kernel.keys import plain

from .base import Batch, Format, Source, Unreadable
from .fields import field_text, fields_of
from .lines import READ_BYTES, line_blocks, line_number

_BYTES_CHECKED_FOR_BINARY = 1 << 10
_SIGNATURES = {
    b"\x1f\x8b\x08": "It is gzip: end its name in .gz.",
    b"\xfd7zXZ\0": "It is xz: end its name in .xz.",
    b"\x28\xb5\x2f\xfd": "It is zstd: end its name in .zst.",
    b"PK\x03\x04": "It is a zip archive or a workbook: unpack it, or save it as CSV.",
    b"PAR1\x15": "Use input_format=Parquet().",
    b"\x89OVHREC": "Use input_format=Records().",
}


def checked_encoding(encoding: str) -> str:
    try:
        "".encode(encoding)
    except (LookupError, TypeError):
        raise UsageError(f"{encoding!r} is not a text encoding that Python knows.") from None
    return codecs.lookup(encoding).name


def has_plain_line_ends(encoding: str) -> bool:
    """Whether lines can be found in the bytes, and decoded one by one."""
    is_stateful = encoding.startswith(("iso2022", "utf-7", "hz"))
    return not is_stateful and "\r\n".encode(encoding.removesuffix("-sig")) == b"\r\n"


def not_in_encoding(error: UnicodeError, encoding: str, format_name: str = "Text") -> str:
    found = ""
    if isinstance(error, UnicodeDecodeError):
        found = f" (byte 0x{error.object[error.start]:02x}: {error.reason})"
    return f"This is not {encoding} text{found}. {_encoding_advice(format_name)}"


def _encoding_advice(format_name: str) -> str:
    as_bytes = ", or None for bytes" if format_name in ("Text", "WholeFiles") else ""
    return (
        f"Name the file's encoding, as in {format_name}(encoding='cp1252'), or 'utf-16'{as_bytes}."
    )


class Text(Format):
    """In: a line's byte offset, and the line. Out: a pair's fields, joined by tabs."""

    __module__ = "overhand"

    name = "Text"  # in advice

    def __init__(self, encoding: str | None = "utf-8") -> None:
        self.encoding = None if encoding is None else checked_encoding(encoding)

    @property
    def splittable(self) -> bool:  # type: ignore[override]
        return self.encoding is None or has_plain_line_ends(self.encoding)

    def batches(self, source: Source) -> Iterator[Batch | Unreadable]:
        if self.encoding and not self.splittable:
            for batch in transcoded_lines(source, self.encoding, self.name):
                yield batch._replace(values=[line.rstrip("\r\n") for line in batch.values])
            return
        encoding = self.encoding and self.encoding.removesuffix("-sig")
        for offset, block in line_blocks(source):
            skipped = 0
            if offset == 0:
                if encoding:
                    refuse_binary(source, block, self.name)
                if encoding in ("utf-8", None) and block.startswith(codecs.BOM_UTF8):
                    skipped = len(codecs.BOM_UTF8)
            try:
                offsets, lines = split_lines(block[skipped:], offset + skipped, encoding)
            except UnicodeError:
                yield from _line_by_line(block, offset, skipped, encoding or "", self.name)
                continue
            if skipped and offsets:
                offsets[0] = 0
            yield Batch(offsets, lines, offsets)

    def locate(self, source: Source, mark: int) -> str:
        return f"{source.name}:{line_number(source, mark) if self.splittable else mark + 1}"

    @contextlib.contextmanager
    def sink(self, file: BinaryIO) -> Iterator[Sink]:
        yield self.sink_into(encoded_writer(file, self.encoding))

    def sink_into(self, write: Callable[[bytes], object]) -> Sink:
        return TextSink(write, _line_of)


def refuse_binary(source: Source, start: bytes, format_name: str) -> None:
    # Only the first line is sure to be in the first block at every split size.
    first_line = b"".join(start[:_BYTES_CHECKED_FOR_BINARY].splitlines()[:1])
    for signature, advice in _SIGNATURES.items():
        if first_line.startswith(signature):
            raise Error(f"{source.name}:1: This is binary data, not text in any encoding. {advice}")
    if first_line.count(0) > max(len(first_line) // 4, 1):  # A stray NUL is still text.
        raise Error(
            f"{source.name}:1: This has NUL bytes, so it is binary data or in a wide encoding. "
            f"{_encoding_advice(format_name)}"
        )


def _line_by_line(
    block: bytes, offset: int, skipped: int, encoding: str, format_name: str
) -> Iterator[Batch | Unreadable]:
    for start, raw in zip(*split_lines(block[skipped:], offset + skipped, None), strict=True):
        mark = 0 if start == skipped else start
        try:
            line = raw.decode(encoding)
        except UnicodeError as error:
            yield Unreadable(mark, raw, not_in_encoding(error, encoding, format_name))
        else:
            yield Batch([mark], [line], [mark])


def transcoded_lines(source: Source, encoding: str, format_name: str) -> Iterator[Batch]:
    """Lines with their ends, for encodings such as UTF-16. Offsets come from re-encoding them."""
    text = io.TextIOWrapper(source.file, encoding, newline="")
    encode = codecs.getincrementalencoder(encoding)().encode
    offset = number = 0
    try:
        while lines := text.readlines(READ_BYTES):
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
    finally:
        if not text.closed:
            text.detach()


def encoded_writer(file: BinaryIO, encoding: str | None) -> Callable[[bytes], object]:
    """A function that takes whole lines of UTF-8, and writes them in `encoding`."""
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
    fields = []
    for item in (plain(key), value):
        for field in fields_of(item):
            data = field if isinstance(field, bytes) else field_text(field).encode()
            has_tab = isinstance(item, tuple) and b"\t" in data
            if has_tab or b"\n" in data or b"\r" in data:
                raise Error(
                    f"The field {brief(field)} has a {'tab' if has_tab else 'line break'}, which "
                    "would make Text output ambiguous. Use Csv or JsonLines as the output_format."
                )
            fields.append(data)
    return b"\t".join(fields) + b"\n"
