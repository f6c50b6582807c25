"""Typed pairs, for another job to read. docs/reference.md gives the layout."""

import bisect
import contextlib
import os
from collections.abc import Iterator
from typing import BinaryIO

from overhand_core import blocks
from overhand_core.errors import DamagedData, Error
from overhand_core.kernel import PairSink, Sink, decode_values, rules, values
from overhand_core.kernel.keys import plain

from .base import Batch, Format, Source

MAGIC = b"\x89OVHREC"
VERSION = 1
_HEADER = MAGIC + bytes([VERSION])


class Records(Format):
    """Pairs as they were written, with their types. Like a pickle, read only files you trust."""

    __module__ = "overhand"

    splittable = True
    granule = rules.BLOCK_BYTES

    def batches(self, source: Source) -> Iterator[Batch]:
        try:
            yield from _read(source)
        except DamagedData as error:
            raise Error(f"{source.name} is damaged or cut short: {error}.") from None

    @contextlib.contextmanager
    def sink(self, file: BinaryIO, dump: values.Dump = values.dump) -> Iterator[Sink]:
        file.write(_HEADER)
        writer = blocks.BlockWriter(file, len(_HEADER))
        starts = []

        def write(block: bytes) -> None:
            starts.append(writer.size)
            writer.write(block)
            # Blocks start small, so that even a few pairs can be shared among map tasks.
            sink.block_bytes = min(writer.size // 16 + 1, rules.BLOCK_BYTES)

        sink = PairSink(write, 1, lambda key: dump(plain(key)), dump)
        yield sink
        sink.flush()
        file.write(blocks.table(starts))

    def locate(self, source: Source, mark: int) -> str:
        start, position = divmod(mark, 1 << 32)
        before = sum(len(batch.keys) for batch in self.batches(source._replace(start=0, end=start)))
        return super().locate(source, before + position)


def _read(source: Source) -> Iterator[Batch]:
    file = source.file
    file.seek(0)
    header = file.read(len(_HEADER))
    if header[:-1] != MAGIC:
        raise Error(f"{source.name} is not a Records file. Name the input_format that it has.")
    if header[-1] != VERSION:
        raise Error(f"{source.name} is in version {header[-1]} of Records. Upgrade Overhand.")
    starts, end_of_blocks = blocks.read_table(file, file.seek(0, os.SEEK_END))
    wanted = slice(*(bisect.bisect_left(starts, at) for at in (source.start, source.end)))
    for start in starts[wanted]:
        if start >= end_of_blocks:
            raise DamagedData("its index points past its blocks")
        file.seek(start)
        items = decode_values(blocks.read_block(file, end_of_blocks - start)[0])
        if len(items) % 2:
            raise DamagedData("a key has no value")
        first_mark = start << 32
        yield Batch(items[::2], items[1::2], range(first_mark, first_mark + len(items) // 2))
