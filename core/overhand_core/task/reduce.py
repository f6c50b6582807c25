"""Merging one partition of every map's buckets, and giving each key to `reduce`."""

import functools
import time
from collections.abc import Callable, Iterable, Iterator, Sequence

from overhand_core.errors import short
from overhand_core.kernel import CallSink, Merger, Sink, encode_key, sift
from overhand_core.plan.results import HotKey, PartitionSize
from overhand_core.plan.tasks import BucketInput, KeyFilter, ReducePartition
from overhand_core.shuffle.buckets import Run
from overhand_core.shuffle.merging import merger_of
from overhand_core.shuffle.scratch import Scratch

from .activity import Activity
from .running_step import RunningStep
from .shedding import SECONDS_TO_SURVEY, Gauge, Shedder

_BYTES_MERGED_A_SECOND = 100e6  # roughly, with nothing decoded
_GROUPS_AT_ONCE = 1000


class Reducer:
    """`inputs` are, for each input, what it is and its runs in map order."""

    def __init__(
        self,
        partition: ReducePartition,
        inputs: Sequence[tuple[BucketInput, Sequence[Run]]],
        shedder: Shedder,
    ) -> None:
        self._partition, self._inputs, self._shedder = partition, inputs, shedder
        self._input_bytes = 0
        self._buckets: set[int] = set()  # that have records

    def run(
        self, step: RunningStep, sink: Sink, scratch: Scratch, activity: Activity
    ) -> tuple[PartitionSize | None, tuple[HotKey, ...]]:
        """Only the last piece of a partition has been through all of it, and gives its size."""
        # Each map's values may look fine alone, and show a combiner's flaw only when they meet.
        check = step.combiner_check()
        tripwire = check.tripwire if check else None
        if check:  # It has to conclude, which it could not after a failure.
            self._shedder.between_records = None
        merger = merger_of(self._runs(), scratch, tripwire)
        walk = _GroupWalk(merger, self._shedder, lambda: self._input_bytes, len(self._buckets))
        with step.merging(merger, "reduce"):
            walk.reduce(step, sink)
        if check:
            with step.at_work():
                check.conclude()
        step.finish("finish_reduce", sink)
        step.tally["reduce_output_records"] = sink.records
        hot_keys = tuple(HotKey(short(key), records) for records, key in merger.largest)
        is_last = not (self._shedder.remainder or self._shedder.span.stop)
        return PartitionSize(merger.records, self._input_bytes) if is_last else None, hot_keys

    def _runs(self) -> Iterator[Run]:
        filters = {
            chosen.bucket: functools.partial(self._sift, chosen)
            for chosen in self._partition.filters
        }
        for number, (source, runs) in enumerate(self._inputs):
            for run in runs if source.table_for is None else ():
                if run.origin and not self._partition.takes(number, source, run.origin.task):
                    continue
                self._input_bytes += run.size
                self._buckets.add(bucket := run.bucket - source.first_bucket)
                chosen = filters.get(bucket)
                yield run._replace(filter=chosen) if chosen else run

    def _sift(self, chosen: KeyFilter, block: bytes) -> bytes:
        sifted = sift(block, chosen.hashes, chosen.keep)
        self._input_bytes -= len(block) - len(sifted)
        return sifted


class _GroupWalk:
    """Keeps a reducer's place among its groups."""

    def __init__(
        self, merger: Merger, shedder: Shedder, total_bytes: Callable[[], int], buckets: int
    ) -> None:
        self._merger, self._shedder, self._total_bytes = merger, shedder, total_bytes
        # Where keys are few, bytes mislead, because the merger reads one key ahead in each run.
        self._least_groups = buckets  # each of which has a key of its own
        self._start, self._stop = shedder.span.start, shedder.span.stop
        self._stopped_at: int | None = None
        shedder.follow(self)

    def reduce(self, step: RunningStep, sink: Sink) -> None:
        merger = self._merger
        merger.pass_over(self._start)
        groups_before, records_before = merger.groups, merger.records
        while True:
            step.tally["reduce_input_groups"] = merger.groups - groups_before
            step.tally["reduce_input_records"] = merger.records - records_before
            if merger.is_exhausted or merger.groups == self._stop:
                break
            if self._shedder.should_stop():
                self._stopped_at = merger.groups
                break
            stride = self._shedder.stride_from(merger.groups)
            stops = filter(None, (self._stop, stride and merger.groups + stride))
            merger.reduce(step.hooks["reduce"], sink, min(stops, default=-1))
        self._shedder.finish()
        if self._stopped_at is not None:
            until = time.monotonic() + SECONDS_TO_SURVEY
            while not merger.is_exhausted and time.monotonic() < until:
                merger.pass_over(merger.groups + _GROUPS_AT_ONCE)
            self._shedder.leave(self.gauge())

    def set_pausing(self, is_pausing: bool) -> None:
        self._merger.is_pausing = is_pausing

    def gauge(self) -> Gauge:
        groups, read = self._merger.groups, max(self._merger.bytes_read, 1)
        by_size = max(groups * self._total_bytes() // read, groups + 1, self._least_groups)
        end = groups if self._merger.is_exhausted else by_size
        in_hand = self._merger.values is not None
        place = max(self._stopped_at or groups - in_hand, self._start)
        seconds = read / _BYTES_MERGED_A_SECOND
        ahead = [range(place, min(end, self._stop or end))]
        return Gauge(place - self._start, ahead, seconds / max(groups, 1), seconds)


def table_of(runs: Iterable[Run], folder: str) -> dict[bytes, list[bytes]]:
    """All the values of these runs, by their encoded keys."""
    table: dict[bytes, list[bytes]] = {}
    sink = CallSink(lambda key, value: table.setdefault(encode_key(key), []).append(value))
    for run in runs:
        Merger([run.blocks()], folder).reduce(None, sink)
    return table
