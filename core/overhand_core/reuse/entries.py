"""An entry's file: MAGIC, the header's length, the header, a checksum, the files, a checksum."""

import contextlib
import struct
from collections.abc import Iterable, Iterator
from typing import BinaryIO

import msgspec
import xxhash

from overhand_core.digests import Digesting
from overhand_core.errors import DamagedData
from overhand_core.plan.results import TaskResult

from .seen import Seen

VERSION = 1
MAGIC = b"\x89OVHKEP" + bytes([VERSION])
_LENGTH = struct.Struct("<I")
_CHECKSUM_BYTES = 16
_CHUNK_BYTES = 1 << 20
_LONGEST_HEADER = 256 << 20


class Header(msgspec.Struct, frozen=True):
    job: str
    name: str  # the job's
    result: TaskResult
    sizes: tuple[int, ...]  # of its buckets, its parts and its skipped records, in that order
    # These three have a digest for each thing that the work depends on, by a name that users know.
    shape: dict[str, str]  # what has to be the same for any use of it
    fingerprint: dict[str, str] = {}
    circumstances: dict[str, str] = {}  # those that the task turned out to rely on
    seen: Seen | None = None
    filed_as: str = ""  # so that it is of no use under any other name


def size_of(header: Header) -> int:
    """Of its whole entry, but for a few bytes."""
    return len(msgspec.msgpack.encode(header)) + sum(header.sizes)


def write(file: BinaryIO, header: Header, contents: Iterable[BinaryIO]) -> None:
    out, encoded = Digesting(file), msgspec.msgpack.encode(header)
    out.write(MAGIC + _LENGTH.pack(len(encoded)) + encoded)
    file.write(out.hash.digest())
    for content, size in zip(contents, header.sizes, strict=True):
        for chunk in _chunks(content, size):
            out.write(chunk)
    file.write(out.hash.digest())


class Reader:
    """Raises DamagedData. Nothing that it has copied may be used until `copy_to` has returned."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._hash = file, xxhash.xxh3_128()
        start = b"".join(self._read(len(MAGIC) + _LENGTH.size))
        (length,) = _LENGTH.unpack_from(start, len(MAGIC))
        if not start.startswith(MAGIC) or length > _LONGEST_HEADER:
            raise DamagedData("it is no entry of this version")
        encoded = b"".join(self._read(length))
        self._check()
        try:
            self.header = msgspec.msgpack.decode(encoded, type=Header)
        except msgspec.DecodeError as error:
            raise DamagedData(str(error)) from None

    def copy_to(self, targets: Iterable[contextlib.AbstractContextManager[BinaryIO]]) -> None:
        for target, size in zip(targets, self.header.sizes, strict=True):
            with target as file:
                for chunk in self._read(size):
                    file.write(chunk)
        self._check()

    def _read(self, size: int) -> Iterator[bytes]:
        for chunk in _chunks(self._file, size):
            self._hash.update(chunk)
            yield chunk

    def _check(self) -> None:
        if self._file.read(_CHECKSUM_BYTES) != self._hash.digest():
            raise DamagedData("its checksum is wrong")


def _chunks(file: BinaryIO, size: int) -> Iterator[bytes]:
    while size:
        if not (chunk := file.read(min(size, _CHUNK_BYTES))):
            raise DamagedData("it is cut short")
        size -= len(chunk)
        yield chunk
