"""Blocks on disk and on the wire: checksummed, and compressed where that pays.

A block is its stored length, its real length, an XXH3 checksum, and then its bytes. If the two
lengths differ, the bytes are LZ4.
"""

import shutil
import struct
from typing import BinaryIO

import lz4.block
from xxhash import xxh3_64, xxh3_64_intdigest

from overhand_core import limits
from overhand_core.errors import DamagedData

HEADER = struct.Struct("<IIQ")
_LARGEST_BLOCK = 3 * limits.RECORD_BYTES
_SMALLEST_WORTH_TRYING = 1 << 10
_WORTHWHILE_RATIO = 0.45
_BLOCKS_BETWEEN_TRIES = 32
_SAMPLE_BYTES = 1 << 20


class BlockFileWriter:
    """Appends blocks to a file. `size` is the bytes so far, and `digest` a hash of them all."""

    def __init__(self, file: BinaryIO, size: int = 0) -> None:
        self.size = size
        self.digest = 0
        self._file = file
        self._blocks_until_try = 0

    def write(self, block: bytes, may_compress: bool = True) -> None:
        is_tried = may_compress and len(block) >= _SMALLEST_WORTH_TRYING
        stored = self._compressed(block) if is_tried else block
        self._write_header(len(stored), len(block), xxh3_64_intdigest(stored, len(block)))
        self._file.write(stored)

    def write_from(self, block: BinaryIO) -> None:
        """Copy a block that is too large for memory from a file, up to that file's position."""
        length = block.tell()
        checksum = xxh3_64(seed=length)
        block.seek(0)
        while part := block.read(1 << 20):
            checksum.update(part)
        self._write_header(length, length, checksum.intdigest())
        block.seek(0)
        shutil.copyfileobj(block, self._file)

    def _write_header(self, stored_length: int, length: int, checksum: int) -> None:
        header = HEADER.pack(stored_length, length, checksum)
        self._file.write(header)
        self.size += HEADER.size + stored_length
        self.digest = xxh3_64_intdigest(header, self.digest)

    def _compressed(self, block: bytes) -> bytes:
        """The block, compressed if that pays. Where it does not, the next few are not tried."""
        if self._blocks_until_try:
            self._blocks_until_try -= 1
            return block
        # A try that fails needs twice the block's memory, so a large one is judged by a sample.
        is_promising = len(block) <= _SAMPLE_BYTES or _shrunk(block[-_SAMPLE_BYTES:])
        if is_promising and (compressed := _shrunk(block)):
            return compressed
        self._blocks_until_try = _BLOCKS_BETWEEN_TRIES
        return block


def _shrunk(data: bytes) -> bytes | None:
    compressed: bytes = lz4.block.compress(data, store_size=False)
    return compressed if len(compressed) <= _WORTHWHILE_RATIO * len(data) else None


def read_block(file: BinaryIO, room: int) -> tuple[bytes, int]:
    """The block at the file's position, which must fit in `room` bytes, and its size on disk."""
    header = file.read(HEADER.size)
    if len(header) < HEADER.size:
        raise DamagedData("a block is cut short")
    stored_length, length, checksum = HEADER.unpack(header)
    if HEADER.size + stored_length > room or not stored_length <= length <= _LARGEST_BLOCK:
        raise DamagedData("a block has an impossible length")
    block = file.read(stored_length)
    if xxh3_64_intdigest(block, length) != checksum:
        raise DamagedData("a block's checksum is wrong")
    if stored_length != length:
        try:
            block = lz4.block.decompress(block, uncompressed_size=length)
        except lz4.block.LZ4BlockError:
            raise DamagedData("a block cannot be decompressed") from None
    return block, HEADER.size + stored_length


_TABLE_TRAILER = struct.Struct("<QQ")


def table(numbers: list[int]) -> bytes:
    """Numbers to put at the end of a file, to be read backwards from there."""
    data = struct.pack(f"<{len(numbers)}Q", *numbers)
    return data + _TABLE_TRAILER.pack(len(data), xxh3_64_intdigest(data))


def read_table(file: BinaryIO, end: int) -> tuple[memoryview, int]:
    """The numbers in the table that ends at `end`, and where it starts."""
    file.seek(max(end - _TABLE_TRAILER.size, 0))
    trailer = file.read(_TABLE_TRAILER.size)
    if len(trailer) < _TABLE_TRAILER.size:
        raise DamagedData("its index is missing")
    length, checksum = _TABLE_TRAILER.unpack(trailer)
    start = end - _TABLE_TRAILER.size - length
    if start < 0 or length % 8:
        raise DamagedData("its index is missing")
    file.seek(start)
    data = file.read(length)
    if xxh3_64_intdigest(data) != checksum:
        raise DamagedData("its index has the wrong checksum")
    return memoryview(data).cast("Q"), start
