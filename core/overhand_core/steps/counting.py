"""Adding up the counts of a group that may have more distinct values than fit in memory."""

import shutil
import tempfile
from collections.abc import Iterator
from typing import Any

from overhand_core.kernel import Folding, Merger, PairSink, decode_values
from overhand_core.kernel.rules import BLOCK_BYTES
from overhand_core.kernel.values import dump
from overhand_core.shuffle.buckets import BucketWriter, Run
from overhand_core.shuffle.scratch import Scratch
from overhand_core.shuffle.sorting import Sorter

_ADDING = Folding(lambda value, counts: [(value, sum(counts))], ["count"])
_VALUES_AT_ONCE = 4096


class Tally:
    """`add` values with their counts, and then call `totals` as often as need be."""

    def __init__(self, scratch: Scratch, memory: int) -> None:
        self._scratch = scratch
        self._own = Scratch(tempfile.mkdtemp(dir=scratch.folder), memory)
        self._sorter = Sorter(self._own, 1, folding=_ADDING)
        self._runs: list[Run] | None = None

    def add(self, values: list[Any], counts: list[int]) -> None:
        self._sorter.buffer.map(None, values, counts)

    def totals(self) -> Iterator[tuple[Any, int]]:
        """Each distinct value in order, with its count."""
        if self._runs is None:
            with BucketWriter(self._own.new_path()) as writer:
                writer.write_run(0, ((block, 0) for block in self._added_up()))
            self._runs = writer.runs
        for run in self._runs:
            for block in run.blocks():
                self._scratch.blocks_moved += 1
                pairs = iter(decode_values(block))
                yield from zip(pairs, pairs, strict=True)

    def _added_up(self) -> Iterator[bytes]:
        blocks: list[bytes] = []
        sink = PairSink(blocks.append, BLOCK_BYTES, dump, dump)
        for _, run in self._sorter.runs():
            merger = Merger([(block for block, _ in run)], self._scratch.folder)
            while not merger.is_exhausted:
                merger.reduce(_ADDING, sink, merger.groups + _VALUES_AT_ONCE)
                sink.flush()
                self._scratch.blocks_moved += 1
                yield from blocks
                blocks.clear()

    def close(self) -> None:
        shutil.rmtree(self._own.folder, ignore_errors=True)
