"""Merging more runs than fit in memory at once."""

import itertools
import os
from collections.abc import Iterable, Iterator

from overhand_core.kernel import Merger, Tripwire

from .buckets import BucketWriter, Run
from .scratch import Scratch

_RUN_OVERHEAD = 2 << 10  # the Python objects that read a run


def merger_of(runs: Iterable[Run], scratch: Scratch, tripwire: Tripwire | None = None) -> Merger:
    """A merger of these runs, which first merges them on disk if there are too many for memory.

    Only neighbours are merged, which keeps each key's values in input order.
    """
    last_pass = None
    while True:
        groups = _neighbours(runs, scratch.memory // 2)
        first, second = next(groups, []), next(groups, None)
        if second is None:
            return Merger(_streams(first, scratch), scratch.folder, tripwire)
        with BucketWriter(scratch.new_path()) as writer:
            for position, group in enumerate(itertools.chain([first, second], groups)):
                merger = Merger(_streams(group, scratch), scratch.folder)
                writer.write_run(position, merger.blocks())
        scratch.spilled_records += writer.records
        if last_pass:
            os.unlink(last_pass)
        last_pass, runs = writer.path, writer.runs


def _neighbours(runs: Iterable[Run], budget: int) -> Iterator[list[Run]]:
    """Divide the runs into groups that can each be merged within the budget."""
    group: list[Run] = []
    used = 0
    for run in runs:
        needed = 2 * run.largest_block + _RUN_OVERHEAD  # The next block is read beside the last.
        if used + needed > budget and len(group) >= 2:
            yield group
            group, used = [], 0
        group.append(run)
        used += needed
    if group:
        yield group


def _streams(runs: list[Run], scratch: Scratch) -> list[Iterator[bytes]]:
    """Each run's blocks, which count as progress as they are read."""

    def counted(run: Run) -> Iterator[bytes]:
        for block in run.blocks():
            scratch.blocks_moved += 1
            yield block

    return list(map(counted, runs))
