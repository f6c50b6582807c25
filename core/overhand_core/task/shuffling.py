"""The map side of a shuffle: partition, sort, combine, and leave one bucket file."""

from collections.abc import Sequence

from overhand_core.api.partitioners import BalancedPartitioner, HashPartitioner, RangePartitioner
from overhand_core.combine.combiner import BulkCombiner, Combiner
from overhand_core.kernel import Census, Folding
from overhand_core.plan import placement
from overhand_core.plan.results import MapOutput
from overhand_core.plan.tasks import BucketsConfig
from overhand_core.shuffle.buckets import Blocks, BucketWriter
from overhand_core.shuffle.scratch import Scratch
from overhand_core.shuffle.sorting import Sorter

from .running_step import RunningStep


class Shuffler:
    """Fill `sink`, and then give the shuffler to `write_buckets`."""

    def __init__(self, step: RunningStep, config: BucketsConfig, scratch: Scratch) -> None:
        self._step, self._config = step, config
        self._check = step.combiner_check()
        self._combiner: Combiner | BulkCombiner | None = None
        combine, partitioner = step.hooks["combine"], step.code.partitioner
        if "combine_group" in step.hooks:
            self._combiner = BulkCombiner(step.hooks, scratch.memory, step.combining)
        elif combine:
            self._combiner = Combiner(combine, self._check, step.combining)
        # Measured placement must come out the same whatever a worker's memory.
        combines_spills = not isinstance(partitioner, BalancedPartitioner)
        self._folding = combine if isinstance(combine, Folding) and combines_spills else None
        place = cuts = None
        if isinstance(partitioner, HashPartitioner):
            place = partitioner.placer(config.buckets)
        elif isinstance(partitioner, RangePartitioner):
            cuts = partitioner.encoded_cuts() or list(config.cuts)
        self._sorter = Sorter(
            scratch,
            config.buckets,
            self._combiner,
            combines_spills,
            self._folding,
            group=step.hooks["group"],
            partition=step.hooks["partition"],
            place=place,
            cuts=cuts,
        )
        self.sink = self._sorter.buffer

    def write(self, writer: BucketWriter) -> tuple[bytes, bytes]:
        """Write the buckets. Return their loads and their heaviest keys, packed."""
        loads, heavy_keys, tally = {}, [], self._step.tally
        runs_before, records_before = len(writer.runs), writer.records
        with self._step.at_work():
            for own_bucket, run in self._sorter.runs():
                bucket = self._config.first_bucket + own_bucket
                census = Census()
                writer.write_run(bucket, _weighed(run, census))
                loads[bucket], heaviest = census.finish()
                heavy_keys += [placement.HeavyKey(load, bucket, key) for load, key in heaviest]
            if self._check:
                self._check.conclude()
        tally["shuffle_bytes"] += sum(run.size for run in writer.runs[runs_before:])
        if self._folding:
            tally["combine_input_records"] += self.sink.records
            tally["combine_output_records"] += writer.records - records_before
        elif self._combiner:
            tally["combine_input_records"] += self._combiner.records_in
            tally["combine_output_records"] += self._combiner.records_out
        heaviest_keys = placement.pack_heavy_keys(heavy_keys, self._config.heavy_keys)
        return placement.pack_loads(loads), heaviest_keys


def write_buckets(shufflers: Sequence[Shuffler], path: str) -> MapOutput:
    with BucketWriter(path) as writer:
        loads, heavy_keys = zip(*(shuffler.write(writer) for shuffler in shufflers), strict=True)
    return MapOutput(writer.digest, b"".join(loads), b"".join(heavy_keys))


def _weighed(run: Blocks, census: Census) -> Blocks:
    for block, records in run:
        census.add(block)
        yield block, records
