"""One record for each file."""

from collections.abc import Iterator

from overhand_core import limits

from .base import Batch, Batches, Format, Source, Unreadable
from .binary import HEAD_BYTES, refuse_archive, refuse_binary
from .lines import READ_BYTES
from .text import checked_encoding, not_in_encoding


class WholeFiles(Format):
    """In: a file's path, and its text with LF for line ends; or with no `encoding`, bytes."""

    __module__ = "overhand"

    def __init__(self, encoding: str | None = "utf-8") -> None:
        self.encoding = None if encoding is None else checked_encoding(encoding)

    def batches(self, source: Source) -> Batches:
        data = b"".join(_up_to_the_limit(source))
        if len(data) > limits.RECORD_BYTES:
            yield Unreadable(0, data[:100], f"The file is over {limits.RECORD_BYTES:,} bytes.")
        elif self.encoding is None:
            yield Batch([source.name], [data], [0])
        else:
            refuse_archive(source, data)
            try:
                text = data.decode(self.encoding).removeprefix("\ufeff")
            except UnicodeDecodeError as error:
                line = len((data[: error.start] + b".").splitlines())
                yield Unreadable(line, data, not_in_encoding(error, self.encoding, "WholeFiles"))
            else:
                refuse_binary(source, text[:HEAD_BYTES].encode(errors="replace"), "WholeFiles")
                if "\r" in text:
                    text = text.replace("\r\n", "\n").replace("\r", "\n")
                yield Batch([source.name], [text], [0])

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
