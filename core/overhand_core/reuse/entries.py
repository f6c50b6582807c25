"""The bytes of the cache's files.

    an entry         a frame that holds its header, the task's files, and a checksum of those
    a job's record   a frame
    a frame          a length, a checksum, and a struct in MessagePack

A frame's checksum also covers the file's name in the cache and the format's version. So a file
that has been renamed, or that another release wrote, reads as damaged.
"""

import struct
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from typing import BinaryIO, TypeVar

import msgspec
import xxhash

from overhand_core.digests import digest_of
from overhand_core.errors import DamagedData
from overhand_core.plan.graph import Digests
from overhand_core.plan.results import TaskResult
from overhand_core.structs import FrozenStruct

from .dependencies import Dependencies

T = TypeVar("T")
Opening = AbstractContextManager[BinaryIO]

FORMAT_VERSION = 2
_FRAME_START = struct.Struct("<I32s")
_LONGEST_FRAME = 256 << 20
_CHUNK_BYTES = 1 << 20


class EntryHeader(FrozenStruct):
    job: str
    job_name: str
    result: TaskResult
    sizes: tuple[int, ...]  # of its buckets, its parts and its skipped records, in that order
    # The dicts have a digest for each thing that the work depends on, by a name that users know.
    shape: Digests  # what has to be the same for any use of the entry
    # The rest is only in an entry that may be reused.
    fingerprint: Digests
    dependencies: Dependencies | None
    conditions: Digests  # see `keys.conditions_of`


def frame_of(name: str, value: msgspec.Struct) -> bytes:
    body = msgspec.msgpack.encode(value)
    return _FRAME_START.pack(len(body), _checksum(name, body)) + body


def read_frame(name: str, file: BinaryIO, kind: type[T]) -> T:
    """Raises DamagedData."""
    length, checksum = _FRAME_START.unpack(b"".join(_chunks(file, _FRAME_START.size)))
    body = file.read(min(length, _LONGEST_FRAME))
    if checksum != _checksum(name, body):
        raise DamagedData("its checksum is wrong")
    try:
        return msgspec.msgpack.decode(body, type=kind)
    except msgspec.DecodeError as error:
        raise DamagedData(str(error)) from None


def write_files(entry: BinaryIO, sources: Iterable[Opening], sizes: Iterable[int]) -> None:
    """Append a task's files. They are opened one at a time, since there may be thousands."""
    checksum = xxhash.xxh3_128()
    for source, size in zip(sources, sizes, strict=True):
        with source as file:
            for chunk in _chunks(file, size):
                checksum.update(chunk)
                entry.write(chunk)
    entry.write(checksum.digest())


def read_files(entry: BinaryIO, targets: Iterable[Opening], sizes: Iterable[int]) -> None:
    """Copy a task's files out. Raises DamagedData, so none may be used until this has returned."""
    checksum = xxhash.xxh3_128()
    for target, size in zip(targets, sizes, strict=True):
        with target as file:
            for chunk in _chunks(entry, size):
                checksum.update(chunk)
                file.write(chunk)
    if entry.read(checksum.digest_size) != checksum.digest():
        raise DamagedData("its checksum is wrong")


def _checksum(name: str, body: bytes) -> bytes:
    return digest_of(FORMAT_VERSION, name, body).encode()


def _chunks(file: BinaryIO, size: int) -> Iterator[bytes]:
    while size:
        chunk = file.read(min(size, _CHUNK_BYTES))
        if not chunk:
            raise DamagedData("it is cut short")
        size -= len(chunk)
        yield chunk
