"""Bucket files: a map output, or a spill.

A bucket file is one sorted run of blocks for each bucket that is not empty, and then a table with
a row for each run. A set of buckets is a *mask*, an int with a bit for each. A file's mask stays in
memory, so a reducer opens only the files that have something for it, and reads only its own rows.
"""

import contextlib
import os
import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from xxhash import xxh3_64_intdigest

from overhand_core.errors import DamagedData

from . import blocks

EVERY_BUCKET = -1  # as a mask
Blocks = Iterator[tuple[bytes, int]]  # of one run, each with its number of records

_EXTENT = struct.Struct("<5Q")  # bucket, start, end, size, largest block
_ROW = struct.Struct(f"<{_EXTENT.size}sQ")  # an extent and its checksum
_ROW_COUNT = struct.Struct("<Q")


class MapId(NamedTuple):
    stage: int
    task: int


class LostBucket(DamagedData):
    """A map output cannot be read or, if there is no `origin`, a task's own spill."""

    def __init__(self, origin: MapId | None, cause: object) -> None:
        whose = f"The output of map {origin.task}" if origin else "A spill"
        super().__init__(f"{whose} cannot be read: {cause}.")
        self.origin = origin


@contextlib.contextmanager
def _reading(origin: MapId | None) -> Iterator[None]:
    try:
        yield
    except (DamagedData, OSError, struct.error) as error:
        raise LostBucket(origin, error) from None


def mask_of(buckets: Iterable[int]) -> int:
    return sum(1 << bucket for bucket in set(buckets))


def buckets_in(mask: int) -> Iterator[int]:
    while mask:
        lowest = mask & -mask
        yield lowest.bit_length() - 1
        mask ^= lowest


class Run(NamedTuple):
    """Where a run is on this machine's disk."""

    path: str
    origin: MapId | None
    bucket: int
    start: int
    end: int
    size: int  # before compression
    largest_block: int
    filter: Callable[[bytes], bytes] | None = None

    def blocks(self) -> Iterator[bytes]:
        at = self.start
        with _reading(self.origin):
            while at < self.end:
                # Opened for each block, so that any number of runs can be merged at once.
                with open(self.path, "rb", buffering=0) as file:
                    file.seek(at)
                    block, length = blocks.read_block(file, self.end - at)
                at += length
                yield self.filter(block) if self.filter else block

    def stored_bytes(self, most: int) -> Iterator[bytes]:
        """The run's bytes as they are on disk, `most` at a time, to be sent elsewhere."""
        with _reading(self.origin), open(self.path, "rb", buffering=0) as file:
            file.seek(self.start)
            for at in range(self.start, self.end, most):
                wanted = min(most, self.end - at)
                data = file.read(wanted)
                if len(data) < wanted:
                    raise DamagedData("a run is cut short")
                yield data


class BucketFile:
    """A finished bucket file on this machine. `mask` says which buckets it has."""

    def __init__(self, path: str, origin: MapId | None = None) -> None:
        self.path, self.origin = path, origin
        with _reading(origin), open(path, "rb", buffering=0) as file:
            self.size = file.seek(-_ROW_COUNT.size, os.SEEK_END) + _ROW_COUNT.size
            (rows,) = _ROW_COUNT.unpack(file.read(_ROW_COUNT.size))
            self._table_start = file.seek(max(self.size - _ROW_COUNT.size - rows * _ROW.size, 0))
            table = _ROW.iter_unpack(file.read(self.size - self._table_start)[: -_ROW_COUNT.size])
            self.mask = mask_of(_checked(*row)[0] for row in table)

    def runs(self, wanted: int = EVERY_BUCKET) -> list[Run]:
        present = self.mask & wanted
        if not present:
            return []
        runs = []
        with _reading(self.origin), open(self.path, "rb", buffering=0) as file:
            for bucket in buckets_in(present):
                rows_before = (self.mask & ((1 << bucket) - 1)).bit_count()
                file.seek(self._table_start + rows_before * _ROW.size)
                extent = _checked(*_ROW.unpack(file.read(_ROW.size)))
                runs.append(Run(self.path, self.origin, *extent))
        return runs


def _checked(extent: bytes, checksum: int) -> tuple[Any, ...]:
    if xxh3_64_intdigest(extent) != checksum:
        raise DamagedData("its table has a wrong checksum")
    return _EXTENT.unpack(extent)


@dataclass
class WantedRuns:
    """Runs, and whole files for their `wanted` runs. Whoever goes through it reads their tables."""

    parts: Sequence[BucketFile | Run]
    wanted: int

    def __iter__(self) -> Iterator[Run]:
        for part in self.parts:
            if isinstance(part, Run):
                yield part
            else:
                yield from part.runs(self.wanted)


def table_of(runs: Iterable[Run]) -> bytes:
    """The table that ends a bucket file of these runs."""
    rows = []
    for run in runs:
        extent = _EXTENT.pack(run.bucket, run.start, run.end, run.size, run.largest_block)
        rows.append(_ROW.pack(extent, xxh3_64_intdigest(extent)))
    return b"".join(rows) + _ROW_COUNT.pack(len(rows))


class BucketWriter:
    """Writes a bucket file, from runs that come in bucket order."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.runs: list[Run] = []
        self.records = self.digest = 0
        self._file = open(path, "wb", buffering=256 << 10)  # noqa: SIM115
        self._blocks = blocks.BlockFileWriter(self._file)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type | None, *_: object) -> None:
        with self._file:
            if error_type is None:
                table = table_of(self.runs)
                self._file.write(table)
                self.digest = xxh3_64_intdigest(table, self._blocks.digest)

    def write_run(self, bucket: int, run: Blocks) -> None:
        start = self._blocks.size
        size = largest = 0
        for block, records in run:
            self._blocks.write(block)
            self.records += records
            size += len(block)
            largest = max(largest, len(block))
        if size:
            self.runs.append(Run(self.path, None, bucket, start, self._blocks.size, size, largest))
