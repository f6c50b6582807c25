"""Lines on their way to and from commands, taken a block at a time."""

import codecs
import itertools
import re
from collections.abc import Callable, Iterable, Iterator

from overhand_core.formats.base import Batch, Source
from overhand_core.formats.binary import refuse_archive
from overhand_core.formats.lines import line_blocks
from overhand_core.formats.text import Text

Splitter = Callable[[bytes], Iterable[tuple[bytes, bytes]]]


def ending_in_line_feeds(lines: bytes) -> bytes:
    if b"\r" in lines:
        lines = lines.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return lines + b"\n" if lines and not lines.endswith(b"\n") else lines


def splitter(separator: bytes, key_fields: int) -> Splitter:
    """From a block of lines to pairs. A line with too few separators is all key."""
    mark = re.escape(separator)
    one_field = rb"[^\n%s]*+" % mark if len(separator) == 1 else rb"(?>[^\n]*?(?=%s|\n))" % mark
    key = rb"%s(?:%s%s){0,%d}+" % (one_field, mark, one_field, key_fields - 1)
    any_lines = re.compile(rb"(%s)(?:%s)?([^\n]*)\n" % (key, mark)).findall
    if len(separator) != 1 or separator == b"\n" or key_fields != 1:
        return any_lines
    other_bytes = bytes(set(range(256)) - {*separator, *b"\n"})

    def split(block: bytes) -> Iterable[tuple[bytes, bytes]]:
        """Most commands give every line one field, or every line two, which needs no pattern."""
        if separator not in block:
            return zip(block.split(b"\n")[:-1], itertools.repeat(b""))
        outline = block.translate(None, other_bytes)
        if outline == (separator + b"\n") * (len(outline) // 2):
            fields = iter(block.replace(separator, b"\n").split(b"\n"))
            return zip(fields, fields, strict=False)
        return any_lines(block)

    return split


class UnsplitLines(Text):
    """For a mapper that only reads lines. A batch has a mark for each, and one value for all."""

    def batches(self, source: Source) -> Iterator[Batch]:
        for offset, block in line_blocks(source):
            if offset == 0:
                refuse_archive(source, block)
                block = block.removeprefix(codecs.BOM_UTF8)
            block = ending_in_line_feeds(block)
            count = block.count(b"\n")
            if count:
                yield Batch([None] * count, [block[:-1]], [offset] * count)
