"""The bytes of the cache's files, which are made of the shuffle's checksummed blocks.

    an entry         a frame that holds its header, and then the task's files
    a job's record   a frame
    a frame          one block, of a label and a struct in MessagePack

The label stands for the file's name in the cache and for the format's version. So a file that has
been renamed, or that another release wrote, reads as damaged.
"""

from collections.abc import Iterable
from typing import BinaryIO, TypeVar

import msgspec

from overhand_core.digests import digest_of
from overhand_core.errors import DamagedData
from overhand_core.files import filesystem
from overhand_core.plan.graph import Digests
from overhand_core.plan.results import TaskResult
from overhand_core.shuffle.blocks import BlockFileWriter, read_block
from overhand_core.structs import FrozenStruct

from .dependencies import Dependencies

T = TypeVar("T")

FORMAT_VERSION = 3
_LONGEST_BLOCK = 256 << 20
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
    return _label(name) + msgspec.msgpack.encode(value)


def write_blocks(
    file: BinaryIO, frame: bytes, sources: Iterable[tuple[BinaryIO, int]] = ()
) -> None:
    """Each source has its size. They should open lazily, since there may be thousands."""
    blocks = BlockFileWriter(file)
    blocks.write(frame)
    for source, size in sources:
        with source:
            while chunk := source.read(_CHUNK_BYTES):
                blocks.write(chunk, may_compress=False)  # The task's slot is waiting.
                size -= len(chunk)
        if size:
            raise DamagedData("a file is not of the size that its task gave")


def read_frame(name: str, file: BinaryIO, kind: type[T]) -> T:
    """Raises DamagedData."""
    frame, _ = read_block(file, _LONGEST_BLOCK)
    if not frame.startswith(label := _label(name)):
        raise DamagedData("its label is wrong")
    try:
        return msgspec.msgpack.decode(frame.removeprefix(label), type=kind)
    except msgspec.DecodeError as error:
        raise DamagedData(str(error)) from None


def read_files(entry: BinaryIO, paths: Iterable[str], sizes: Iterable[int]) -> None:
    """Copy a task's files out. Raises DamagedData, so none may be used until this has returned."""
    for path, size in zip(paths, sizes, strict=True):
        with filesystem.open_write(path) as file:
            while size:
                block, _ = read_block(entry, _LONGEST_BLOCK)
                file.write(block)
                size -= len(block)


def _label(name: str) -> bytes:
    return digest_of(FORMAT_VERSION, name).encode()
