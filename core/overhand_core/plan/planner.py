"""Planning one stage, from the measured results of the stages that it reads."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

from msgspec.structs import replace

from overhand_core import limits
from overhand_core.digests import digest_of
from overhand_core.files.descriptions import InputFile

from . import joins, placement
from .graph import (
    BucketsOf,
    InputFiles,
    JobSpec,
    PartsOf,
    Phase,
    Placement,
    Source,
    Stage,
    Table,
    ToBuckets,
    ToParts,
    ToSample,
)
from .results import FinishedStage, PartFiles
from .splits import plan_splits, plan_steady_splits
from .tasks import (
    BucketInput,
    BucketsConfig,
    Conforming,
    OutputConfig,
    PartsConfig,
    ReducePartition,
    SampleConfig,
    Split,
    StageConfig,
    StagePlan,
    StepConfig,
    Work,
    map_ordinal,
)

Finished = Mapping[int, FinishedStage]

SAMPLE_WINDOW_BYTES = 4 << 10
ONE_TASK = 1 << 60  # as a split size
_SAMPLE_BYTES_PER_TASK = 256 << 20
_MOST_SAMPLE_TASKS = 64
_HEAVY_KEYS_IN_ALL = 1 << 20
_BUCKETS_THAT_MEET = 256
# With reuse, a new file must not change what the other maps make. So the numbers of buckets and of
# heavy keys are not chosen for the true number of maps, but for `_FEW_MAPS` or `_MANY_MAPS`.
_FEW_MAPS, _MOST_THAT_ARE_FEW, _MANY_MAPS = 32, 2048, 32_768


def plan_stage(
    spec: JobSpec,
    number: int,
    finished: Finished,
    steps: tuple[StepConfig, ...],
    readers: Sequence[Stage],
    may_fit: bool = True,
) -> StagePlan:
    """`readers` are the stages that will read its buckets.

    A stage whose tasks may be cut anywhere is *fitted* to the cluster's slots, if it `may_fit`.
    """
    stage = spec.stages[number]
    # Of the two forms of a join, only the one that suits the sizes of its tables gets tasks.
    tables_fit = all(_is_small(spec, table, finished) for table in stage.tables)
    has_better_form = any(_is_small(spec, table, finished) for table in stage.too_large)
    tasks = usual = _tasks(spec, stage, finished, 0) if tables_fit and not has_better_form else ()
    if usual and may_fit and stage.may_shed and spec.capacity and spec.capacity.slots:
        tasks = _tasks(spec, stage, finished, spec.capacity.slots)
    outputs: list[OutputConfig] = []
    next_bucket = 0
    for output, target in enumerate(stage.outputs):
        match target:
            case ToBuckets():
                meets_others = _meets_other_inputs(readers, number, output)
                maps = len(tasks) or 1
                if spec.reuse:
                    maps = _FEW_MAPS if maps <= _MOST_THAT_ARE_FEW else _MANY_MAPS
                slots = spec.capacity.slots if spec.capacity else 0
                if target.sampled_by is not None and not all(each.may_shed for each in readers):
                    slots = 0  # Ranges are fixed here, and the reducers could tell.
                buckets = _buckets(target, next_bucket, maps, meets_others, finished, slots)
                next_bucket += buckets.buckets
                outputs.append(buckets)
            case ToParts(is_output, destination):
                folder = spec.outputs[destination].staging if is_output else spec.workspace
                is_conforming = stage.phase is Phase.CONFORM
                schemas = _schemas_to_join(spec, stage, finished) if is_conforming else ()
                outputs.append(PartsConfig(folder, is_output, schemas))
            case ToSample():
                outputs.append(_sample(target, _files(spec, stage, finished), len(tasks) or 1))
    bucket_inputs = [_bucket_input(source, None, finished) for source in stage.reduced]
    for table in stage.tables:
        bucket_inputs += (_bucket_input(source, table.step, finished) for source in table.sources)
    config = StageConfig(
        stage.phase,
        steps,
        tuple(outputs),
        tuple(bucket_inputs),
        spec.bundle,
        spec.output.staging,
        spec.uses_tables,
        paths=stage.paths,
        seeds=stage.seeds,
        stream=stage.stream,
        keeping=spec.keeping,
        name=spec.name,
        outline=digest_of([spec.steps[step].outline for step in stage.steps]),
        fingerprint=spec.reusable_by(number),
        layout=stage.layout,
        is_fitted=tasks != usual,
    )
    return StagePlan(config, tuple(tasks))


def _bucket_input(source: BucketsOf, table_for: int | None, finished: Finished) -> BucketInput:
    config, positions = _config_of(source, finished), finished[source.stage].positions
    outputs = (result.map_output for result in finished[source.stage].results)
    digest = digest_of([output.digest for output in outputs if output])
    return BucketInput(
        source.stage, config.first_bucket, config.buckets, source.side, table_for, positions, digest
    )


def _loads_of(source: BucketsOf, finished: Finished) -> Sequence[int]:
    config = _config_of(source, finished)
    return finished[source.stage].bucket_loads[config.first_bucket :][: config.buckets]


def _is_small(spec: JobSpec, table: Table, finished: Finished) -> bool:
    load = sum(sum(_loads_of(source, finished)) for source in table.sources)
    return load <= joins.largest_table(spec)


def parts_of(spec: JobSpec, source: PartsOf, finished: Finished) -> list[PartFiles]:
    """A conform stage that had nothing to do passes its input on."""
    if finished[source.stage].results or spec.stages[source.stage].phase is not Phase.CONFORM:
        return finished[source.stage].parts(source.output)
    return _input_parts(spec, spec.stages[source.stage], finished)


def schemas_of(parts: Sequence[PartFiles]) -> tuple[bytes, ...]:
    return tuple(dict.fromkeys(schema for own in parts for schema in own.schemas))


def _tasks(spec: JobSpec, stage: Stage, finished: Finished, slots: int) -> Sequence[Work]:
    match stage.phase:
        case Phase.MAP:
            return _splits(spec, stage, _files(spec, stage, finished), slots)
        case Phase.SAMPLE:
            files = _files(spec, stage, finished)
            total_bytes = sum(file.size for file in files)
            tasks = min(max(total_bytes // _SAMPLE_BYTES_PER_TASK, 2), _MOST_SAMPLE_TASKS)
            return plan_splits(files, max(-(-total_bytes // tasks), 1 << 20))
        case Phase.REDUCE:
            return _partitions(spec, stage, finished, slots)
        case Phase.CONFORM:
            # Readers take one file's schema for the folder's, and cannot open a bare folder.
            parts = _input_parts(spec, stage, finished)
            if not parts:
                return [Conforming(())]
            do_differ = len(_schemas_to_join(spec, stage, finished)) > 1
            return [Conforming(own.files) for own in parts] if do_differ else []


def _schemas_to_join(spec: JobSpec, stage: Stage, finished: Finished) -> tuple[bytes, ...]:
    """The schemas of the output's earlier partitions, if they stay, and then of the new parts."""
    (target,) = stage.outputs
    assert isinstance(target, ToParts)
    partitioning = spec.outputs[target.destination].partitioning
    earlier = partitioning.schemas if partitioning else ()
    return earlier + schemas_of(_input_parts(spec, stage, finished))


def _input_parts(spec: JobSpec, stage: Stage, finished: Finished) -> list[PartFiles]:
    sources = (source for source in stage.inputs if isinstance(source, PartsOf))
    return [parts for source in sources for parts in parts_of(spec, source, finished)]


def _files(spec: JobSpec, stage: Stage, finished: Finished) -> list[InputFile]:
    """Two files that are alike get different identities, so no kept task stands for both."""
    files = [file for source in stage.inputs for file in _files_in(spec, source, finished)]
    times_seen = Counter[str]()
    for index, file in enumerate(files):
        if file.identity and times_seen[file.identity]:
            files[index] = replace(file, identity=f"{file.identity} {times_seen[file.identity]}")
        times_seen[file.identity] += 1
    return files


def _files_in(spec: JobSpec, source: Source, finished: Finished) -> Sequence[InputFile]:
    if isinstance(source, InputFiles):
        return spec.files[source.start : source.stop]
    assert isinstance(source, PartsOf)
    writer = spec.steps[spec.stages[source.stage].steps[-1]].name
    return [
        InputFile(
            file.path,
            f"the output of {writer} ({file.name})",
            file.size,
            format=None,
            identity=file.digest,
        )
        for parts in parts_of(spec, source, finished)
        for file in parts.files
    ]


def _splits(spec: JobSpec, stage: Stage, files: Sequence[InputFile], slots: int) -> Sequence[Split]:
    size = stage.split_size
    if size and any(isinstance(source, PartsOf) for source in stage.inputs):
        # A split size that suited a chain's input must not sink a later step.
        size = max(size, 2 * sum(file.size for file in files) // limits.MAP_TASKS)
    if spec.reuse and stage.packs_files and size != ONE_TASK:
        return plan_steady_splits(files, size)
    combines = stage.makes_buckets and spec.steps[stage.steps[-1]].has_combiner
    return plan_splits(files, size, stage.packs_files, combines, slots, stage.makes_buckets)


def _sample(target: ToSample, files: Sequence[InputFile], tasks: int) -> SampleConfig:
    total_bytes = max(sum(file.size for file in files), 1)
    reducers = target.reducers or placement.reducers_for(2 * total_bytes)
    # Many small windows, because in sorted input a whole window falls to one reducer.
    windows = min(max(64 * reducers, 512), 1 << 16)
    keys = min(max(1000 * reducers, 10_000), 1_000_000)
    rate = min(windows * SAMPLE_WINDOW_BYTES / total_bytes, 1.0)
    return SampleConfig(rate, max(keys // tasks, 50))


def _meets_other_inputs(readers: Iterable[Stage], number: int, output: int) -> bool:
    """Whether some stage reduces these buckets together with those of another input."""
    meeting = (source for stage in readers if len(stage.inputs) > 1 for source in stage.reduced)
    return any((source.stage, source.output) == (number, output) for source in meeting)


def _buckets(
    target: ToBuckets, first: int, maps: int, meets_others: bool, finished: Finished, slots: int
) -> BucketsConfig:
    if target.sampled_by is not None:
        samples = [result.sample for result in finished[target.sampled_by].results if result.sample]
        load = sum(sample.load for sample in samples)
        reducers = target.reducers or placement.reducers_for(load, slots)
        cuts = placement.choose_cuts(samples, reducers)
        return BucketsConfig(first, target.reducers or len(cuts) + 1, cuts)
    if target.reducers and target.placement is Placement.FIXED:
        return BucketsConfig(first, target.reducers)
    if target.reducers:
        buckets = max(min(16 * target.reducers, 4096), 4 * target.reducers)
    elif meets_others:  # All the inputs of a stage need the same number, whatever their sizes.
        buckets = max(_BUCKETS_THAT_MEET, _buckets_for(slots))
    else:
        buckets = _buckets_for(max(maps, 2 * slots))
    if target.placement is Placement.FOLDED:
        return BucketsConfig(first, buckets)
    # The master keeps every map's list, so the lists are short where the maps are many.
    heavy_keys = max(min(buckets, _HEAVY_KEYS_IN_ALL // maps), 8)
    return BucketsConfig(first, buckets, heavy_keys=heavy_keys)


def _buckets_for(tasks: int) -> int:
    return min(max(1 << (2 * tasks - 1).bit_length(), 64), 2048)


def _config_of(source: BucketsOf, finished: Finished) -> BucketsConfig:
    config = finished[source.stage].plan.config.outputs[source.output]
    assert isinstance(config, BucketsConfig)
    return config


def _reports(sources: Sequence[BucketsOf], finished: Finished) -> Iterator[joins.MapReport]:
    """A generator, because all the maps together may report a million keys."""
    for number, source in enumerate(sources):
        config = _config_of(source, finished)
        buckets = range(config.first_bucket, config.first_bucket + config.buckets)
        for index, result in enumerate(finished[source.stage].results):
            heavy_keys = placement.heavy_keys_in(result, buckets)
            yield joins.MapReport(source.side, map_ordinal(number, index), heavy_keys)


def _partitions(
    spec: JobSpec, stage: Stage, finished: Finished, slots: int
) -> Sequence[ReducePartition]:
    sources = stage.reduced
    loads = list(map(sum, zip(*(_loads_of(source, finished) for source in sources), strict=True)))
    target = spec.stages[sources[0].stage].outputs[sources[0].output]
    assert isinstance(target, ToBuckets)
    wanted = placement.reducers_for(sum(loads), slots)
    if target.placement is Placement.BALANCED:
        is_exact = target.reducers is not None
        heavy_keys = (key for report in _reports(sources, finished) for key in report.heavy_keys)
        may_divide = not is_exact and any(source.side for source in sources)
        reducers = target.reducers or wanted
        partitions, hot = placement.balance(loads, heavy_keys, reducers, is_exact, may_divide)
        if hot:
            partitions += joins.divided(_reports(sources, finished), hot, sum(loads) / reducers)
        return partitions
    reducers = len(loads)
    if target.placement is Placement.FOLDED:
        # Both numbers are powers of two, so hash % buckets % reducers is hash % reducers.
        reducers = min(1 << (wanted - 1).bit_length(), len(loads))
    return [
        ReducePartition(tuple(range(first, len(loads), reducers)), load=sum(loads[first::reducers]))
        for first in range(reducers)
    ]
