"""Merging one partition of every map's buckets, and giving each key to `reduce`."""

import functools
import time
from collections.abc import Iterator

from msgspec.structs import replace

from overhand_core.errors import short
from overhand_core.kernel import Merger, sift
from overhand_core.plan.results import HotKey, PartitionSize
from overhand_core.plan.tasks import KeyFilter, ReducePartition
from overhand_core.shuffle.buckets import Run
from overhand_core.shuffle.merging import merger_of
from overhand_core.shuffle.scratch import Scratch

from .assignment import Assignment
from .running_step import RunningStep
from .shedding import NO_LIMIT, SECONDS_TO_COUNT_THE_REST, Estimate, Shedder

_BYTES_MERGED_A_SECOND = 100e6  # roughly, with nothing decoded
_GROUPS_AT_ONCE = 1000


class Reducer:
    """A group's *place* is the number of groups before it in the partition."""

    _merger: Merger
    _input_bytes = 0
    _stopped_at = 0  # the first place that it has shed, if it has

    def __init__(self, step: RunningStep, shedder: Shedder) -> None:
        self._step, self._shedder, self._span = step, shedder, shedder.span
        self._buckets: set[int] = set()  # that have records

    def run(self, partition: ReducePartition, assignment: Assignment, scratch: Scratch) -> None:
        step, shedder = self._step, self._shedder
        # Each map's values may look fine alone, and show a combiner's flaw only when they meet.
        check = step.combiner_check()
        if check:  # No work may be kept without the check's verdict, which a failure prevents.
            shedder.between_records = None
        runs = self._runs(partition, assignment)
        merger = self._merger = merger_of(runs, scratch, check.tripwire if check else None)
        with step.merging(merger, "reduce"):
            self._reduce()
        if check:
            with step.at_work():
                check.conclude()
        step.finish("finish_reduce")
        hot_keys = tuple(HotKey(short(key), records) for records, key in merger.largest)
        # Only the last piece of a partition has been through all of it, and knows its size.
        is_last = not (shedder.remainder or self._span.stop)
        size = PartitionSize(merger.records, self._input_bytes) if is_last else None
        step.report = replace(step.report, partition=size, hot_keys=hot_keys)

    def _runs(self, partition: ReducePartition, assignment: Assignment) -> Iterator[Run]:
        filters = {
            chosen.bucket: functools.partial(self._sift, chosen) for chosen in partition.filters
        }
        for number, source in enumerate(assignment.config.bucket_inputs):
            if source.table_for is not None:
                continue
            for run in assignment.runs[number]:
                if run.origin and not partition.takes(number, source, run.origin.task):
                    continue
                bucket = run.bucket - source.first_bucket
                self._input_bytes += run.size
                self._buckets.add(bucket)
                yield run._replace(filter=filters[bucket]) if bucket in filters else run

    def _sift(self, chosen: KeyFilter, block: bytes) -> bytes:
        sifted = sift(block, chosen.hashes, chosen.keep)
        self._input_bytes -= len(block) - len(sifted)
        return sifted

    def _reduce(self) -> None:
        step, merger, shedder = self._step, self._merger, self._shedder
        reduce, out = step.hooks["reduce"], step.out
        if make_sink := step.hooks.get("reduce_sink"):  # This spares a call for each key.
            reduce, out = None, make_sink(out)
        shedder.start(self._estimate, merger)
        merger.pass_over(self._span.start)
        groups_before, records_before = merger.groups, merger.records
        while True:
            step.tally["reduce_input_groups"] = merger.groups - groups_before
            step.tally["reduce_input_records"] = merger.records - records_before
            if merger.is_exhausted or merger.groups == self._span.stop:
                shedder.finish()
                return
            allowed = shedder.records_to_take(merger.groups)
            if not allowed:
                break
            until = min(merger.groups + allowed, self._span.stop or NO_LIMIT)
            merger.reduce(reduce, step.activity.counting_first(out), until)
        # It is time to shed. Read on for a moment, for a better estimate of what is left.
        self._stopped_at = merger.groups
        shedder.finish()
        deadline = time.monotonic() + SECONDS_TO_COUNT_THE_REST
        while not merger.is_exhausted and time.monotonic() < deadline:
            merger.pass_over(merger.groups + _GROUPS_AT_ONCE)
        shedder.leave_the_rest(self._estimate())

    def _estimate(self) -> Estimate:
        merger = self._merger
        groups, read = merger.groups, max(merger.bytes_read, 1)
        # Where keys are few, bytes mislead, because the merger reads one key ahead in each run.
        # But each bucket that has records has a key of its own.
        by_size = max(groups * self._input_bytes // read, groups + 1, len(self._buckets))
        end = groups if merger.is_exhausted else by_size
        finished = groups if merger.values is None else groups - 1
        place = max(self._stopped_at or finished, self._span.start)
        seconds = read / _BYTES_MERGED_A_SECOND
        ahead = [range(place, min(end, self._span.stop or end))]
        return Estimate(place - self._span.start, ahead, seconds / max(groups, 1), seconds)
