"""Sorting pairs into buckets within a memory budget, by spilling and merging."""

import functools
import itertools
from collections.abc import Iterator
from operator import itemgetter, or_
from typing import Any, Protocol

from overhand_core.kernel import Buffer, Folding, Merger, Tripwire

from .buckets import Blocks, BucketFile, BucketWriter, buckets_in
from .merging import merger_of
from .scratch import Scratch


class Shrinker(Protocol):
    """What the sort needs of a combiner."""

    is_useless: bool

    @property
    def tripwire(self) -> Tripwire | None: ...
    def start_pass(self) -> None: ...
    def run(self, merger: Merger) -> Blocks: ...


class Sorter:
    """Put pairs into `buffer`, which spills when it is full, and then read `runs`.

    `placement` is passed on to the Buffer, and says which bucket a key goes to.
    """

    def __init__(
        self,
        scratch: Scratch,
        buckets: int,
        combiner: Shrinker | None = None,
        combines_spills: bool = True,
        folding: Folding | None = None,
        **placement: Any,
    ) -> None:
        self._scratch, self._combiner, self._combines_spills = scratch, combiner, combines_spills
        self._spills: list[BucketFile] = []
        # The buffer gets half of the memory, and needs the rest to grow and to sort.
        self.buffer = Buffer(
            buckets, scratch.memory // 2, self._spill, folding=folding, **placement
        )
        self._is_folding = folding is not None

    def runs(self) -> Iterator[tuple[int, Blocks]]:
        """Each bucket in use, with its blocks, which must be read before the next bucket is."""
        combiner = self._combiner
        if not self._spills:
            yield from self._drained(combiner)
            return
        self._spill()
        if combiner:
            combiner.start_pass()
        for bucket in buckets_in(functools.reduce(or_, (spill.mask for spill in self._spills))):
            runs = (run for spill in self._spills for run in spill.runs(1 << bucket))
            if combiner and not combiner.is_useless:
                yield bucket, combiner.run(merger_of(runs, self._scratch, combiner.tripwire))
            else:
                yield bucket, merger_of(runs, self._scratch).blocks()

    def _spill(self) -> None:
        with BucketWriter(self._scratch.new_path()) as spill:
            for bucket, run in self._drained(self._combiner if self._combines_spills else None):
                spill.write_run(bucket, run)
        self._spills.append(BucketFile(spill.path))
        self._scratch.spilled_records += spill.records

    def _drained(self, combiner: Shrinker | None) -> Iterator[tuple[int, Blocks]]:
        """Empty the buffer, as a run for each bucket."""
        if self._is_folding and not self.buffer.has_unfolded:
            combiner = None
        for bucket, drained in itertools.groupby(self.buffer.drain(), itemgetter(0)):
            self._scratch.blocks_moved += 1
            run: Blocks = map(itemgetter(1, 2), drained)
            if combiner and not combiner.is_useless:
                blocks = map(itemgetter(0), run)
                run = combiner.run(Merger([blocks], self._scratch.folder, combiner.tripwire))
            yield bucket, run
