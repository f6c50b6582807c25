"""Typed pairs, for another job to read. docs/reference.md gives the layout."""

import bisect
import contextlib
import io
import json
import os
import pickle
import tempfile
from collections.abc import Iterator
from types import FunctionType
from typing import Any, BinaryIO

from overhand_core import limits
from overhand_core.errors import DamagedData, Error
from overhand_core.kernel import (
    PairSink,
    Sink,
    arrays,
    decode_values,
    encode_values,
    list_header,
    pairs_in,
    rules,
    values,
)
from overhand_core.kernel.keys import plain
from overhand_core.kernel.sequences import SpooledValues
from overhand_core.shuffle import blocks

from .base import Batch, Format, Source

MAGIC = b"\x89OVHREC"
VERSION = 3  # Version 2 pickles zoned datetimes, and version 1 also dates, Decimals and arrays.
_HEADER = MAGIC + bytes([VERSION])
_DEFINITIONS = type, FunctionType


class Records(Format):
    """Pairs as they were written, with their types. Like a pickle, read only files you trust."""

    __module__ = "overhand"

    splittable = True
    compresses_itself = True
    granule = rules.BLOCK_BYTES
    _keeps_descending = False

    def batches(self, source: Source) -> Iterator[Batch]:
        with _naming_damage(source):
            starts, end_of_blocks = _read_index(source)
            first = bisect.bisect_left(starts, source.start)
            last = bisect.bisect_left(starts, source.end)
            for start in starts[:-1][first:last]:
                block = _block_at(source, start, end_of_blocks)
                keys, items = (source.is_lazy and pairs_in(block)) or _decoded_pairs(block)
                yield Batch(keys, items, range(start << 32, (start << 32) + len(keys)))

    @contextlib.contextmanager
    def sink(self, file: BinaryIO) -> Iterator[Sink]:
        file.write(_HEADER)
        writer = blocks.BlockFileWriter(file, len(_HEADER))
        starts = []
        names: set[tuple[str, str]] = set()

        def dump(value: Any) -> bytes:
            pickled = io.BytesIO()
            pickler = _NotingPickler(pickled, values.PICKLE_PROTOCOL)
            pickler.names = names
            try:
                pickler.dump(value)
            except (pickle.PicklingError, AttributeError, TypeError):
                return values.dump_with_definitions(value)
            return pickled.getvalue()

        def write(block: bytes) -> None:
            starts.append(writer.size)
            writer.write(block)
            # Blocks start small, so that even a few pairs can be shared among map tasks.
            sink.block_bytes = min(writer.size // 16 + 1, rules.BLOCK_BYTES)

        def write_spooled(key: Any, spooled: SpooledValues) -> None:
            starts.append(writer.size)
            with tempfile.TemporaryFile() as block:
                block.write(encode_values([key], dump_key) + list_header(len(spooled)))
                for chunk in spooled.chunks():
                    block.write(encode_values(chunk, dump))
                if block.tell() > limits.RECORD_BYTES:
                    raise rules.too_large(0, block.tell())
                writer.write_from(block)

        dump_key = dump if self._keeps_descending else lambda key: dump(plain(key))
        sink = PairSink(write, 1, dump_key, dump)
        sink.write_spooled = write_spooled
        yield sink
        sink.flush()
        starts.append(writer.size)
        writer.write(json.dumps(sorted(names)).encode())
        file.write(blocks.table(starts))

    def definitions(self, source: Source) -> list[tuple[str, str]]:
        """The module and name of each class that the file's pairs need."""
        with _naming_damage(source):
            starts, end_of_blocks = _read_index(source)

            listed = json.loads(_block_at(source, starts[-1], end_of_blocks))
            names = [(module, name) for module, name in listed]
            # Small arrays are not pickled, and so not noted. The first block is a small one.
            if len(starts) > 1 and arrays.may_be_in(_block_at(source, starts[0], end_of_blocks)):
                names.append(("numpy", "ndarray"))
        return names

    def locate(self, source: Source, mark: int) -> str:
        return super().locate(source, self.number_of(source, mark))

    def number_of(self, source: Source, mark: int) -> int:
        """A pair's place in the file. Its mark is its block's offset and its place in the block."""
        start, position = divmod(mark, 1 << 32)
        before = sum(len(batch.keys) for batch in self.batches(source._replace(start=0, end=start)))
        return before + position


class Unshuffled(Records):
    """Pairs on their way to a shuffle, which has to know of any descending parts of their keys."""

    _keeps_descending = True


class _NotingPickler(pickle.Pickler):
    """Adds to `names` each class and function that its pickles refer to."""

    names: set[tuple[str, str]]

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, _DEFINITIONS):
            self.names.add((str(obj.__module__), obj.__qualname__))
        return NotImplemented


@contextlib.contextmanager
def _naming_damage(source: Source) -> Iterator[None]:
    try:
        yield
    except DamagedData as error:
        raise Error(f"{source.name} is damaged or cut short: {error}.") from None


def _decoded_pairs(block: bytes) -> tuple[list[Any], list[Any]]:
    items = decode_values(block)
    if len(items) % 2:
        raise DamagedData("a key has no value")
    return items[::2], items[1::2]


def _read_index(source: Source) -> tuple[memoryview, int]:
    """Where each block starts, and where the last one, which holds the definitions, ends."""
    file = source.file
    file.seek(0)
    header = file.read(len(_HEADER))
    if header[:-1] != MAGIC:
        raise Error(f"{source.name} is not a Records file. Name the input_format that it has.")
    if not 1 <= header[-1] <= VERSION:
        raise Error(f"{source.name} is in version {header[-1]} of Records. Upgrade Overhand.")
    starts, end_of_blocks = blocks.read_table(file, file.seek(0, os.SEEK_END))
    if not starts or max(starts) >= end_of_blocks:
        raise DamagedData("its index points past its blocks")
    return starts, end_of_blocks


def _block_at(source: Source, start: int, end_of_blocks: int) -> bytes:
    source.file.seek(start)
    return blocks.read_block(source.file, end_of_blocks - start)[0]
