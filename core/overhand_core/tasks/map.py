"""The map task: read, map, partition, sort, combine, and leave one bucket file."""

import itertools
from collections.abc import Iterator
from operator import itemgetter

from overhand_core import loads
from overhand_core.buckets import BucketWriter, Index
from overhand_core.kernel import Buffer, Merger
from overhand_core.model.task import TaskResult
from overhand_core.partitioners import HashPartitioner, RangePartitioner

from .merging import merger_of
from .reading import ReadingAttempt


class MapOnlyAttempt(ReadingAttempt):
    def work(self) -> TaskResult:
        with self.output("m") as sink:
            self.map_share(sink)
        return TaskResult()


class MapAttempt(ReadingAttempt):
    _is_spilling = False

    def work(self) -> TaskResult:
        self._spills: list[Index] = []
        self._buffer = self._new_buffer()
        self.map_share(self._buffer)
        if self._spills:
            self._spill()
        with BucketWriter(self.assignment.buckets_path) as output:
            if self._spills:
                self._merge_spills(output)
            else:
                self._drain(output)
        self.tally["shuffle_bytes"] = sum(size for _, size in output.sizes.values())
        bucket_loads = [0] * self.brief.buckets
        for bucket, (records, size) in output.sizes.items():
            bucket_loads[bucket] = loads.load_of(records, size)
        return TaskResult(digest=output.digest, loads=loads.pack_loads(bucket_loads))

    def is_spilling(self) -> bool:
        return self._is_spilling

    def _new_buffer(self) -> Buffer:
        partitioner, buckets = self.step.partitioner, self.brief.buckets
        place = cuts = None
        if isinstance(partitioner, HashPartitioner):
            place = partitioner.placer(buckets)
        elif isinstance(partitioner, RangePartitioner):
            cuts = partitioner.encoded_cuts() or list(self.brief.cuts)
        limit = self.assignment.memory // 2  # The rest is for growing and sorting.
        group, partition = self.hooks["group"], self.hooks["partition"]
        return Buffer(buckets, limit, self._spill, group, partition, place, cuts)

    def _spill(self) -> None:
        self._is_spilling = True
        with BucketWriter(f"{self.assignment.scratch}/spill-{len(self._spills)}") as spill:
            self._drain(spill)
        self._spills.append(Index(spill.source))
        self.tally["spilled_records"] += spill.records
        self._is_spilling = False

    def _drain(self, writer: BucketWriter) -> None:
        for bucket, drained in itertools.groupby(self._buffer.drain(), itemgetter(0)):
            self.steps_taken += 1
            if self.hooks["combine"]:
                run = self._combined(Merger([map(itemgetter(1), drained)], self.assignment.scratch))
            else:
                run = map(itemgetter(1, 2), drained)
            writer.write_run(bucket, run)

    def _merge_spills(self, writer: BucketWriter) -> None:
        for bucket in sorted(set().union(*(spill.buckets for spill in self._spills))):
            runs = (run for spill in self._spills for _, run in spill.runs([bucket]))
            merger = merger_of(self, runs)
            run = self._combined(merger) if self.hooks["combine"] else merger.blocks()
            writer.write_run(bucket, run)

    def _combined(self, merger: Merger) -> Iterator[tuple[bytes, int]]:
        combine = self.hooks["combine"]
        assert combine
        # How often a combiner runs depends on memory, so what it counts would mean nothing.
        counts, self.context.counts = self.context.counts, None
        with self.merging(merger, "combine"):
            for block, records in merger.combine(combine):
                self.tally["combine_output_records"] += records
                yield block, records
        self.tally["combine_input_records"] += merger.records
        self.context.counts = counts
