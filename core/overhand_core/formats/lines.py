"""Finding whole lines in a range of bytes. A line ends at LF, CRLF or CR."""

import io
import re
from collections.abc import Iterator
from typing import BinaryIO

from overhand_core import limits
from overhand_core.errors import Error

from .base import Source

READ_BYTES = 256 << 10
_LINE_END = re.compile(rb"\r\n?|\n")


def line_blocks(source: Source) -> Iterator[tuple[int, bytes]]:
    """The lines that start in the source's range, as (offset, several whole lines)."""
    file = source.file
    offset = first_line_start(file, source.start, source.end)
    file.seek(offset)
    while offset < source.end:
        block = file.read(min(READ_BYTES, source.end - offset))
        if not block:
            return
        if not block.endswith(b"\n"):
            block = _complete_last_line(source, offset, block)
        yield offset, block
        offset += len(block)


def first_line_start(file: BinaryIO, start: int, end: int) -> int:
    """Where the first line at or after `start` starts. The search gives up past `end`."""
    if start == 0:
        return 0
    file.seek(start - 1)
    for chunk in _rest_of_line(file):
        start += len(chunk)
        if start > end:
            break
    return start - 1


def _complete_last_line(source: Source, offset: int, block: bytes) -> bytes:
    if block.endswith(b"\r"):
        return block + _line_feed_if_next(source.file)
    lines = io.BytesIO()  # It grows in place, where joining pieces would hold a long line twice.
    lines.write(block)
    for chunk in _rest_of_line(source.file):
        lines.write(chunk)
        if lines.tell() - len(block) > limits.RECORD_BYTES:
            raise line_too_long(source, offset)
    return lines.getvalue()


def line_too_long(source: Source, offset: int) -> Error:
    return Error(
        f"{source.name} has a line of over {limits.RECORD_BYTES:,} bytes, near byte {offset:,}."
    )


def _rest_of_line(file: BinaryIO) -> Iterator[bytes]:
    """Read up to the end of the line, and no further: a compressed file cannot go back."""
    while ahead := file.peek(1):  # type: ignore[attr-defined]
        # The pattern is a hundred times slower than `in` at passing over a long line.
        if (b"\n" in ahead or b"\r" in ahead) and (line_end := _LINE_END.search(ahead)):
            chunk = file.read(line_end.end())
            yield chunk + _line_feed_if_next(file) if chunk.endswith(b"\r") else chunk
            return
        yield file.read(len(ahead))


def _line_feed_if_next(file: BinaryIO) -> bytes:
    return file.read(1) if file.peek(1)[:1] == b"\n" else b""  # type: ignore[attr-defined]


def line_number(source: Source, offset: int) -> int:
    """The number, from 1, of the line that starts at `offset`.

    Counting goes on from the last answer, which is kept in the source's memo.
    """
    memo = {} if source.memo is None else source.memo
    at, number = memo.get("line", (0, 1))
    if at > offset:
        at, number = 0, 1
    source.file.seek(at)
    last = b""
    while at < offset:
        block = source.file.read(min(1 << 20, offset - at))
        if not block:
            break
        number += block.count(b"\n")
        if last == b"\r" or b"\r" in block:
            number += block.count(b"\r") - (last + block).count(b"\r\n")
        at, last = at + len(block), block[-1:]
    memo["line"] = at, number
    return int(number)
