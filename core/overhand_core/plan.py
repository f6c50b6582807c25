"""Which stages a job has. Each is planned from the results of the one before it.

A step is a map stage and then, unless it is map only, a reduce stage. A sample stage comes first
when range cuts have to be found. The master and the inline runner both follow this plan.
"""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from . import counters, limits, loads
from .model.spec import InputFile, JobSpec, Placement, StepSpec
from .model.status import Outcome, Partition, StepResult
from .model.task import Brief, Phase, Share, TaskResult
from .splits import plan_splits

SAMPLE_WINDOW_BYTES = 4 << 10
_SAMPLE_BYTES_PER_TASK = 256 << 20
_MOST_SAMPLE_TASKS = 64


class StagePlan(Struct, frozen=True):
    brief: Brief
    shares: tuple[Share, ...]
    loads: tuple[int, ...] = ()  # of each reducer

    def size_of(self, index: int) -> int:
        pieces = self.shares[index].pieces
        return self.loads[index] if self.loads else sum(p.end - p.start for p in pieces)

    def starting_order(self) -> Sequence[int]:
        """Large reducers first, so that none of them is left to run alone at the end."""
        indices = range(len(self.shares))
        return sorted(indices, key=lambda index: -self.loads[index]) if self.loads else indices

    @property
    def makes_buckets(self) -> bool:
        return self.brief.phase is Phase.MAP and self.brief.buckets > 0


class FinishedStage(Struct):
    plan: StagePlan
    results: Sequence[TaskResult]
    bucket_loads: Sequence[int]


def first_stage(spec: JobSpec) -> StagePlan:
    return _start_step(spec, 0, spec.files, {})


def next_stage(spec: JobSpec, finished: Sequence[FinishedStage]) -> StagePlan | None:
    """The stage that follows these, or None if the job is ready to commit."""
    last = finished[-1]
    brief = last.plan.brief
    if brief.phase is Phase.SAMPLE:
        return _map_after_sample(spec, last)
    if last.plan.makes_buckets:
        return _reduce_stage(spec, last)
    if brief.step + 1 == len(spec.steps):
        return None
    name = f"the output of {spec.steps[brief.step].name}"
    files = [
        InputFile(file.path, f"{name} ({file.name})", file.size)
        for result in last.results
        for file in result.files
    ]
    earlier = counters.own(counters.total(step.counters for step in _steps(spec, finished)))
    counters.check_amounts(earlier)
    return _start_step(spec, brief.step + 1, files, earlier)


def outcome(spec: JobSpec, finished: Sequence[FinishedStage]) -> Outcome:
    files = tuple(file for result in finished[-1].results for file in result.files)
    return Outcome(_steps(spec, finished), files, spec.output)


def _steps(spec: JobSpec, finished: Sequence[FinishedStage]) -> tuple[StepResult, ...]:
    steps = []
    for number in range(finished[-1].plan.brief.step + 1):
        stages = [stage for stage in finished if stage.plan.brief.step == number]
        totals = counters.total(result.counters for stage in stages for result in stage.results)
        counters.check_name_count(len(counters.own(totals)))
        counters.check_amounts(totals)
        partitions = tuple(
            Partition(result.counters["reduce_input_records"], result.input_bytes)
            for result in stages[-1].results
            if stages[-1].plan.brief.phase is Phase.REDUCE
        )
        steps.append(StepResult(spec.steps[number].name, dict(totals), partitions))
    return tuple(steps)


def _staging(spec: JobSpec, step: int) -> str:
    return spec.output.staging if step + 1 == len(spec.steps) else spec.workspace


def _start_step(
    spec: JobSpec, number: int, files: Sequence[InputFile], earlier: dict[str, int]
) -> StagePlan:
    step = spec.steps[number]
    brief = Brief(number, Phase.MAP, spec.bundle, step.side_files, step.task_timeout, earlier)
    splits = plan_splits(files, step.split_size)
    if step.placement is Placement.MAP_ONLY:
        return StagePlan(replace(brief, staging=_staging(spec, number)), splits)
    if step.placement is Placement.SAMPLED:
        return _sample_stage(step, brief, files)
    return StagePlan(replace(brief, buckets=_bucket_count(step, len(splits))), splits)


def _bucket_count(step: StepSpec, maps: int) -> int:
    if step.placement is Placement.FIXED:
        return step.reducers
    return min(max(1 << (4 * maps - 1).bit_length(), 64), 2048)


def _sample_stage(step: StepSpec, brief: Brief, files: Sequence[InputFile]) -> StagePlan:
    total_bytes = max(sum(file.size for file in files), 1)
    reducers = step.reducers or loads.reducers_for(2 * total_bytes)
    # Many small windows, because in sorted input a whole window falls to one reducer.
    windows = min(max(64 * reducers, 512), 1 << 16)
    tasks = min(max(total_bytes // _SAMPLE_BYTES_PER_TASK, 2), _MOST_SAMPLE_TASKS)
    shares = plan_splits(files, max(-(-total_bytes // tasks), 1 << 20))
    keys = min(max(1000 * reducers, 10_000), 1_000_000)
    brief = replace(
        brief,
        phase=Phase.SAMPLE,
        sample_rate=min(windows * SAMPLE_WINDOW_BYTES / total_bytes, 1.0),
        sample_keys=max(keys // len(shares), 50),
    )
    return StagePlan(brief, shares)


def _map_after_sample(spec: JobSpec, sampled: FinishedStage) -> StagePlan:
    brief = sampled.plan.brief
    step = spec.steps[brief.step]
    samples = [result.sample for result in sampled.results if result.sample]
    load = sum(sample.load for sample in samples)
    reducers = step.reducers or min(loads.reducers_for(load), limits.REDUCERS)
    cuts = loads.choose_cuts(samples, reducers)
    pieces = (piece for share in sampled.plan.shares for piece in share.pieces)
    files = [piece.file for piece in pieces if piece.start == 0]
    brief = replace(brief, phase=Phase.MAP, buckets=step.reducers or len(cuts) + 1, cuts=cuts)
    return StagePlan(brief, plan_splits(files, step.split_size))


def _reduce_stage(spec: JobSpec, mapped: FinishedStage) -> StagePlan:
    brief, bucket_loads = mapped.plan.brief, mapped.bucket_loads
    step = spec.steps[brief.step]
    wanted = loads.reducers_for(sum(bucket_loads))
    if step.placement is Placement.BALANCED:
        in_use = max(sum(map(bool, bucket_loads)), 1)
        packing = loads.pack_buckets(bucket_loads, step.reducers or min(wanted, in_use))
    elif step.placement is Placement.FOLDED:
        # Both numbers are powers of two, so hash % buckets % reducers is hash % reducers.
        reducers = min(1 << (wanted - 1).bit_length(), brief.buckets)
        packing = [tuple(range(first, brief.buckets, reducers)) for first in range(reducers)]
    else:
        packing = [(bucket,) for bucket in range(brief.buckets)]
    return StagePlan(
        replace(brief, phase=Phase.REDUCE, staging=_staging(spec, brief.step), cuts=()),
        tuple(Share(buckets=buckets) for buckets in packing),
        tuple(sum(bucket_loads[bucket] for bucket in buckets) for buckets in packing),
    )
