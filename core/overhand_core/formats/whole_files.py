"""One record for each file."""

from collections.abc import Iterator, Sequence
from typing import Any, BinaryIO

from overhand_core import limits
from overhand_core.errors import Error, short

from .base import Batch, Batches, Format, Source, Unreadable
from .binary import HEAD_BYTES, refuse_archive, refuse_binary
from .fields import utf8
from .lines import READ_BYTES
from .text import checked_encoding, encoded_writer, not_in_encoding

HAS_BYTES = b"bytes"  # the schema of an output whose files are not all text


class WholeFiles(Format):
    """In: a file's path, and its text with LF for line ends; or with no `encoding`, bytes.

    Out: each (relative path, bytes or str) pair becomes that file.
    """

    __module__ = "overhand"

    def __init__(self, encoding: str | None = "utf-8") -> None:
        self.encoding = None if encoding is None else checked_encoding(encoding)

    def batches(self, source: Source) -> Batches:
        contents = self.contents(source, b"".join(_up_to_the_limit(source)))
        yield (
            contents if isinstance(contents, Unreadable) else Batch([source.name], [contents], [0])
        )

    def contents(self, source: Source, data: bytes) -> str | bytes | Unreadable:
        """The value of a file that has these bytes. Of `source`, only the name is used."""
        if len(data) > limits.RECORD_BYTES:
            return Unreadable(0, data[:100], f"The file is over {limits.RECORD_BYTES:,} bytes.")
        if self.encoding is None:
            return data
        try:
            text = data.decode(self.encoding).removeprefix("\ufeff")
        except UnicodeDecodeError as error:
            refuse_archive(source, data)
            line = len((data[: error.start] + b".").splitlines())
            return Unreadable(line, data, not_in_encoding(error, self.encoding, "WholeFiles"))
        head = text[:HEAD_BYTES].encode(errors="replace")
        if not data.startswith(head):
            refuse_archive(source, data)
        refuse_binary(source, head, "WholeFiles")
        return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text

    def write(self, file: BinaryIO, key: Any, value: Any) -> None:
        """Each pair is given a file of its own."""
        if isinstance(value, str):
            encoded_writer(file, self.encoding)(utf8(value))
        elif isinstance(value, bytes | bytearray | memoryview):
            file.write(value)
        else:
            raise Error(f"The file {short(key)} needs bytes or a str, not {short(value)}.")

    def as_input(self, schemas: Sequence[bytes]) -> "WholeFiles":
        reader = WholeFiles(None if HAS_BYTES in schemas else self.encoding)
        reader.compresses_itself = True  # Even a file named .gz comes back as it was given.
        return reader

    def locate(self, source: Source, mark: int) -> str:
        return f"{source.name}:{mark}" if mark else source.name


def _up_to_the_limit(source: Source) -> Iterator[bytes]:
    """The file in chunks, ending with the first that takes it over the limit for a record."""
    size = 0
    while chunk := source.file.read(READ_BYTES):
        yield chunk
        size += len(chunk)
        if size > limits.RECORD_BYTES:
            return
