"""Running a combiner for as long as it pays."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

from overhand_core.errors import Error, UnsoundCombiner, short
from overhand_core.kernel import Buffer, Folding, Merger, Tripwire
from overhand_core.shuffle.buckets import Blocks

from .check import CombinerCheck

Around = Callable[[Merger], AbstractContextManager[None]]  # entered while the hook is at work

_RECORDS_TO_JUDGE_BY = 2000
_LONE_VALUES_TO_JUDGE_BY = 5000
_WORTHWHILE_RATIO = 0.9


class Combiner:
    """Runs a job's `combine` over sorted runs, and backs off in two steps if that does not pay.

    First it stops giving the hook keys that have only one value. If the data still does not shrink,
    it sets `is_useless`, and the sort stops calling it.
    """

    records_in = records_out = 0

    def __init__(
        self, combine: Callable[[Any, Any], Any], check: CombinerCheck | None, around: Around
    ) -> None:
        self._combine, self._check, self._around = combine, check, around
        self.tripwire: Tripwire | None = check.tripwire if check else None
        self.start_pass()

    def start_pass(self) -> None:
        """A combiner that was no use on small spills may still shrink them once they are merged."""
        self.is_useless = False
        self._spares_lone_values = False
        self._lone_kept = self._lone_changed = 0
        self._judged_in, self._judged_out = self.records_in, self.records_out

    def run(self, merger: Merger) -> Blocks:
        records_before = self.records_in
        merger.spares_lone_values = self._spares_lone_values
        spared = 0
        with self._around(merger):
            for block, records in merger.combine(self._combine):
                self.records_in = records_before + merger.records - merger.lone_spared
                self.records_out += records - (merger.lone_spared - spared)
                spared = merger.lone_spared
                self._judge(merger)
                yield block, records
            self._judge(merger)
        self._lone_kept += merger.lone_kept
        self._lone_changed += merger.lone_changed

    def _judge(self, merger: Merger) -> None:
        """Decide from the counts so far whether to back off."""
        if self._check and merger.emptied:
            # Whether a key may be dropped depends on all its values, which no map task has.
            raise UnsoundCombiner(f"combine gave nothing for the key {short(merger.emptied[0])}.")
        taken = self.records_in - self._judged_in
        given = self.records_out - self._judged_out
        if taken >= _RECORDS_TO_JUDGE_BY and given > _WORTHWHILE_RATIO * taken:
            # The kernel's own folding costs too little to be worth giving up.
            self.is_useless = self._spares_lone_values and not isinstance(self._combine, Folding)
            self._spares_lone_values = True
            self._judged_in, self._judged_out = self.records_in, self.records_out
        has_changed_any = self._lone_changed or merger.lone_changed
        if self._lone_kept + merger.lone_kept >= _LONE_VALUES_TO_JUDGE_BY and not has_changed_any:
            self._spares_lone_values = True
        merger.spares_lone_values = self._spares_lone_values


@dataclass
class BulkCombiner:
    """For a step with `combine_group`, whose pairs come in any order and so are sorted again."""

    _hooks: dict[str, Any]
    _memory: int
    _around: Around
    tripwire = None
    records_in = records_out = 0
    is_useless = False

    def start_pass(self) -> None:
        self.is_useless = True  # What it made of merged spills might not fit in memory.

    def run(self, merger: Merger) -> Blocks:
        def refuse() -> None:
            raise Error("The combiner gave far more than it was given. Run the job without it.")

        buffer = Buffer(1, self._memory + (64 << 20), refuse, self._hooks["group"])
        with self._around(merger):
            merger.reduce(self._hooks["combine_group"], buffer)
            buffer.extend("combine", self._hooks["finish_combining"]())
        self.records_in += merger.records
        self.records_out += buffer.records
        for _, block, records in buffer.drain():
            yield block, records
