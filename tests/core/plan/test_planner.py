"""The planner and the stage loop, on seeded random graphs and sizes."""

import random
from collections import Counter

import pytest
from msgspec.structs import replace

from overhand_core import limits
from overhand_core.errors import Error, UnsoundCombiner, UsageError, blame
from overhand_core.files import filesystem
from overhand_core.files.descriptions import InputFile
from overhand_core.plan import placement
from overhand_core.plan.graph import (
    BucketsOf,
    InputFiles,
    PartsOf,
    Phase,
    Placement,
    Side,
    Stage,
    StepSpec,
    ToBuckets,
    ToSample,
)
from overhand_core.plan.progress import Progress, run_in_order
from overhand_core.plan.results import FinishedStage, KeySample, MapOutput, StepTally, TaskResult
from overhand_core.plan.tasks import AttemptId, Task
from overhand_core.plan.validation import validate
from overhand_core.settings import Settings
from support.graphs import (
    MEASURED,
    OUTPUT,
    WORKSPACE,
    check_outcome,
    combiners_seen_by,
    job_of,
    paths_read,
    random_job,
    run_task,
)
from support.transcript import buckets, chain, graph, mapping, reducing

ID = "0123abcd"


def finish(progress, number, results):
    plan = progress.plan(number)
    loads = placement.total_loads(plan.config.buckets, results)
    progress.finish(number, FinishedStage(plan, results, loads))


@pytest.mark.parametrize("seed", range(20))
def test_every_byte_of_every_input_is_mapped_once(seed):
    rng = random.Random(seed)
    files = [InputFile(str(n), "", rng.randrange(500), splittable=n % 3 > 0) for n in range(9)]
    sources = InputFiles(4, 9), InputFiles(0, 2)
    stage = Stage(Phase.MAP, (0,), sources, (OUTPUT,), rng.randint(1, 600), rng.random() < 0.5)
    splits = Progress(job_of(ID, [stage], tuple(files))).plan(0).tasks
    ranges = [part for split in splits for part in split.ranges]
    covered = [(part.file, at) for part in ranges for at in range(part.start, part.end)]
    assert covered == [(file, at) for file in files[4:] + files[:2] for at in range(file.size)]


def measured(config, keys):
    """The result of a map that has made these keys, each with its load, for its last output."""
    own, loads, heavy = config.outputs[-1], Counter(), []
    for key, load in keys.items():
        loads[bucket := own.first_bucket + key % own.buckets] += load
        heavy.append(placement.HeavyKey(load, bucket, key))
    packed = placement.pack_loads(loads), placement.pack_heavy_keys(heavy, own.heavy_keys)
    return TaskResult(map_output=MapOutput(0, *packed))


def takes(partition, key, bucket):
    filters = (chosen for chosen in partition.filters if chosen.bucket == bucket)
    return bucket in partition.buckets and all((key in f.hashes) == f.keep for f in filters)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize(
    "target",
    [
        ToBuckets(Placement.FIXED, 7),
        ToBuckets(Placement.FOLDED),
        ToBuckets(Placement.BALANCED),
        ToBuckets(Placement.BALANCED, 5),
        ToBuckets(Placement.SAMPLED, None, 0),
        ToBuckets(Placement.SAMPLED, 6, 0),
    ],
)
def test_every_key_of_two_inputs_reaches_one_reducer(target, seed):
    rng = random.Random(seed)
    sample = replace(mapping(ToSample(target.reducers)), phase=Phase.SAMPLE)
    small = replace(mapping(buckets(3), target), split_size=10**6)
    join = Stage(Phase.REDUCE, (0,), (BucketsOf(1), BucketsOf(2, 1)), (OUTPUT,))
    validate(spec := graph(ID, 100, sample, mapping(target), small, join))
    progress, total = Progress(spec), 0
    sampled = KeySample(tuple(rng.randbytes(2) for _ in range(50)), 1, 100 << 20)
    finish(progress, 0, [TaskResult(sample=sampled)])
    for number in (1, 2):
        keys = {rng.randrange(1000): int(rng.paretovariate(0.7) * 1e5) for _ in range(100)}
        finish(progress, number, [measured(progress.plan(number).config, keys)])
        total += sum(keys.values())
    (count,) = {progress.plan(number).config.outputs[-1].buckets for number in (1, 2)}
    plan = progress.plan(3)
    assert [source.first_bucket for source in plan.config.bucket_inputs] == [0, 3]
    assert len(plan.tasks) == target.reducers or not target.reducers
    assert sum(partition.load for partition in plan.tasks) == total
    for key in range(1000):  # Some of these were never seen, and a second run could make them.
        assert sum(takes(partition, key, key % count) for partition in plan.tasks) == 1


MAPS_A_SIDE, MB, HOT = 40, 1 << 20, 7


def planned_join(sides, maps):
    """`maps` has, for each input, the loads of each map's keys."""
    inputs = tuple(BucketsOf(number, side=side) for number, side in enumerate(sides))
    stages = *[mapping(MEASURED)] * len(sides), Stage(Phase.REDUCE, (0,), inputs, (OUTPUT,))
    progress = Progress(graph(ID, len(maps[0]), *stages))
    for number, own in enumerate(maps):
        finish(progress, number, [measured(progress.plan(number).config, keys) for keys in own])
    return progress.plan(len(sides))


def read_by_each(plan, maps, key):
    """The (input, map) of the key's records, for each reducer that has the key."""
    inputs = plan.config.bucket_inputs
    made = [(n, at) for n, own in enumerate(maps) for at, keys in enumerate(own) if key in keys]
    return [
        [(number, index) for number, index in made if task.takes(number, inputs[number], index)]
        for task in plan.tasks
        if takes(task, key, key % inputs[0].buckets)
    ]


def test_each_pair_of_a_joins_records_meets_once_however_keys_are_divided():
    divided = 0
    for seed in range(150):
        rng = random.Random(seed)
        sides = [rng.choice([Side.RIGHT, None])] * rng.randint(1, 2)
        tables = len(sides)
        sides += [Side.LEFT] * rng.randint(1, 2)
        keys = [HOT, HOT + 256, *range(20, 26)]  # The first two share a bucket.
        maps = []
        for _ in sides:
            usual = {key: int(rng.paretovariate(0.5) * 1e4) % (99 * MB) + 1 for key in keys}
            chosen = (rng.sample(keys, rng.randint(0, len(keys))) for _ in range(8))
            maps.append([{key: usual[key] * rng.randint(1, 3) for key in own} for own in chosen])
        plan = planned_join(sides, maps)
        for key in keys:
            reads = read_by_each(plan, maps, key)
            made = {(n, at) for n, own in enumerate(maps) for at in range(8) if key in own[at]}
            right = sorted(origin for origin in made if origin[0] < tables)
            left = sorted(made - set(right))
            if len(reads) == 1:
                assert set(reads[0]) == made
                continue
            divided += 1
            is_left = all(set(right) <= set(read) for read in reads)
            cut, repeated = (left, right) if is_left else (right, left)
            portions = [sorted(set(read) - set(repeated)) for read in reads]
            assert is_left or sides[0] is not None
            assert all(set(repeated) <= set(read) for read in reads)
            assert all(portions)
            assert [origin for portion in portions for origin in portion] == cut
    assert divided > 50


@pytest.mark.parametrize(
    ("hot_right", "hot_left", "most"),
    [(1, 10 * MB, 1.2), (10 * MB, 1, 1.2), (MB, 10 * MB, 1.4), (0, 10 * MB, 1.2)],
    ids=["left", "right", "both", "only one side, as when keys are None"],
)
def test_a_key_that_holds_half_of_a_join_is_spread(hot_right, hot_left, most):
    usual = dict.fromkeys(range(100, 200), MB // 20)
    maps = [[usual | ({HOT: hot} if hot else {})] * MAPS_A_SIDE for hot in (hot_right, hot_left)]
    plan = planned_join([Side.RIGHT, Side.LEFT], maps)
    mean = sum(sum(keys.values()) for own in maps for keys in own) / 8
    reads = read_by_each(plan, maps, HOT)
    loads = [sum(maps[number][index][HOT] for number, index in read) for read in reads]
    assert loads == [task.load for task in plan.tasks if task.portion]
    assert max(task.load for task in plan.tasks) < most * mean
    assert 4 <= len(reads) <= 8


def test_a_hot_key_of_an_input_without_a_side_stays_whole():
    maps = [[{HOT: 10 * MB}] * MAPS_A_SIDE, [{1: MB}] * MAPS_A_SIDE]
    (read,) = read_by_each(planned_join([None, Side.LEFT], maps), maps, HOT)
    assert len(read) == MAPS_A_SIDE


def counting(step, **amounts):
    return [TaskResult((StepTally(step, amounts),))]


def test_a_step_is_told_the_counters_of_its_ancestors_alone():
    later = mapping(OUTPUT, source=PartsOf(0), step=2)
    spec = graph(ID, 1, mapping(WORKSPACE), mapping(OUTPUT, step=1), later)
    progress = Progress(spec, {"given": 5})
    finish(progress, 0, counting(0, seen=2, map_input_records=9) * 2)
    finish(progress, 1, counting(1, seen=100))
    assert progress.plan(2).config.steps[0].earlier_counters == {"given": 5, "seen": 4}


def test_bad_records_are_added_up_across_tasks():
    progress = Progress(graph(ID, 3, mapping(OUTPUT), skip_bad_records=5))
    with pytest.raises(Error, match="6 records are bad, and skip_bad_records=5"):
        finish(progress, 0, counting(0, skipped_records=2) * 3)


class Runner:
    """Its tasks come out differently each time, and fail on an input that has gone."""

    def __init__(self, spec, rng, unsoundness):
        self.spec, self.rng, self.unsoundness = spec, rng, unsoundness
        self.files, self.buckets, self.runs = {}, {}, []

    def run(self, number, plan, progress):
        self.runs.append(number)
        steps = combiners_seen_by(self.spec.stages[number], plan.config)
        if steps and self.rng.random() < self.unsoundness:
            blame(flaw := UnsoundCombiner("It averages."), self.rng.choice(steps))
            raise flaw
        fetched = [
            lineage
            for source in plan.config.bucket_inputs
            for lineage in self.buckets[source.stage]
        ]
        results, lineages = [], []
        for index, work in enumerate(plan.tasks):
            task = Task(AttemptId(ID, number, 0, index, len(self.runs)), work)
            inputs = fetched + [self.files[path] for path in paths_read(work)]
            result, lineage = run_task(plan.config, task, inputs, self.files, len(self.runs))
            results.append(result)
            lineages.append(lineage)
        if plan.config.buckets:
            self.buckets[number] = lineages
        return FinishedStage(plan, results, placement.total_loads(plan.config.buckets, results))

    def release(self, number):
        del self.buckets[number]


@pytest.mark.parametrize("unsoundness", [0, 0.2, 0.6])
def test_random_graphs_run_in_order(monkeypatch, unsoundness):
    for seed in range(400):
        rng = random.Random(seed)
        progress = Progress(spec := random_job(rng, ID, 12))
        runner = Runner(spec, rng, unsoundness)
        monkeypatch.setattr(filesystem, "remove", runner.files.pop)
        run_in_order(progress, runner)
        task_counts = {number: len(plan.tasks) for number, plan in progress.plans.items()}
        check_outcome(spec, progress.outcome(), runner.files, task_counts)
        assert runner.buckets == {}
        if not unsoundness:
            assert runner.runs == list(range(len(spec.stages)))
            assert all(path.startswith(spec.output.staging) for path in runner.files)


def test_a_combiner_is_dropped_only_once():
    class Complaining(Runner):
        def run(self, number, plan, progress):
            self.runs.append(plan.config.steps[0].uses_combiner)
            raise UnsoundCombiner("It averages.")

    spec = chain(ID, 1, 1, is_fused=True)
    runner = Complaining(spec, None, 0)
    with pytest.raises(UnsoundCombiner):
        run_in_order(Progress(spec), runner)
    assert runner.runs == [True, False]


def test_unneeded_files_are_never_needed_again_whatever_is_lost():
    for seed in range(600):
        rng = random.Random(seed)
        progress = Progress(spec := random_job(rng, ID, 12))
        runner = Runner(spec, rng, 0)
        while not progress.is_done:
            unfinished = set(range(len(spec.stages))) - progress.finished.keys()
            number = rng.choice([stage for stage in sorted(unfinished) if progress.plan(stage)])
            stage, plan, luck = spec.stages[number], progress.plan(number), rng.random()
            if luck < 0.05 and (steps := combiners_seen_by(stage, plan.config)):
                progress.drop_combiner(rng.choice(steps), "")
            elif luck < 0.2 and stage.bucket_inputs and len(runner.runs) < 40:
                progress.restart(rng.choice(stage.bucket_inputs).stage)
            else:
                progress.finish(number, runner.run(number, plan, progress))
            for path in progress.unneeded_files():
                del runner.files[path]
        assert all(file.path in runner.files for file in progress.outcome().files)


def test_files_stay_while_another_stage_may_yet_find_their_readers_combiner_unsound():
    first, second = mapping(buckets(1), source=PartsOf(0), step=1), mapping(buckets(1), step=1)
    reduces = (reducing([maker], OUTPUT, steps=(1,)) for maker in (1, 2))
    progress = Progress(spec := graph(ID, 1, mapping(WORKSPACE), first, second, *reduces))
    runner, spent = Runner(spec, random.Random(0), 0), []
    for number in (0, 1, 3, 2, 4):
        progress.finish(number, runner.run(number, progress.plan(number), progress))
        spent.append(len(progress.unneeded_files()))
    assert spent == [0, 0, 0, 0, 1]


MAPS, REDUCE = mapping(buckets(2)), reducing([0], OUTPUT)
SOUND = graph(ID, 1, MAPS, REDUCE)


def staged(*stages):
    return replace(SOUND, stages=stages)


def conforming(source, target):
    return Stage(Phase.CONFORM, (0,), (source,), (target,))


@pytest.mark.parametrize(
    ("spec", "problem"),
    [
        (replace(SOUND, id="../elsewhere"), "its id"),
        (staged(), "it must have 1 to"),
        (staged(*[MAPS] * (limits.STAGES + 1)), "it must have 1 to"),
        (replace(SOUND, files=SOUND.files * (limits.INPUT_FILES + 1)), "too many input files"),
        (replace(SOUND, steps=(StepSpec("", Settings(max_attempts=0)),)), "allows no attempt"),
        (
            replace(SOUND, steps=(StepSpec("", Settings(task_timeout=float("nan"))),)),
            "allows no attempt",
        ),
        (replace(SOUND, published=()), "publishes nothing"),
        (replace(SOUND, published=SOUND.published * 2), "something twice"),
        (replace(SOUND, published=(PartsOf(0),)), "not its output"),
        (replace(SOUND, published=(PartsOf(2),)), "not its output"),
        (staged(replace(MAPS, inputs=()), REDUCE), "stage 0 lacks an input"),
        (staged(mapping(), REDUCE), "stage 0 lacks an input or an output"),
        (staged(replace(MAPS, steps=()), REDUCE), "stage 0 lacks a step"),
        (staged(MAPS, replace(REDUCE, steps=(0, 1))), "stage 1 lacks a step"),
        (staged(replace(MAPS, split_size=0), REDUCE), "no split size"),
        (staged(replace(MAPS, split_size=-1), REDUCE), "no split size"),
        (staged(mapping(OUTPUT, source=InputFiles(0, 2))), "lacks files"),
        (staged(mapping(OUTPUT, source=InputFiles(-1, 1))), "lacks files"),
        (staged(MAPS, replace(REDUCE, phase=Phase.MAP)), "buckets if it reduces"),
        (staged(replace(MAPS, phase=Phase.REDUCE), REDUCE), "buckets if it reduces"),
        (staged(REDUCE, MAPS), "buckets that are not made"),
        (staged(MAPS, reducing([-1], OUTPUT)), "buckets that are not made"),
        (staged(MAPS, replace(REDUCE, inputs=(BucketsOf(0, 1),))), "buckets that are not made"),
        (staged(mapping(WORKSPACE), REDUCE), "buckets that are not made"),
        (staged(MAPS, mapping(OUTPUT, source=PartsOf(0))), "parts that it cannot"),
        (staged(mapping(OUTPUT), mapping(OUTPUT, source=PartsOf(0))), "parts that it cannot"),
        (staged(mapping(WORKSPACE), conforming(PartsOf(0), OUTPUT)), "parts that it cannot"),
        (staged(mapping(OUTPUT), conforming(PartsOf(0), WORKSPACE)), "conforms no output"),
        (staged(conforming(InputFiles(0, 1), OUTPUT)), "lacks files"),
        (staged(MAPS, mapping(buckets(3)), reducing([0, 1], OUTPUT)), "not placed alike"),
        (staged(mapping(ToSample()), REDUCE), "misplaces a sample"),
        (staged(replace(MAPS, phase=Phase.SAMPLE), REDUCE), "misplaces a sample"),
        (staged(mapping(buckets(0)), REDUCE), "number of reducers"),
        (staged(mapping(buckets(limits.REDUCERS + 1)), REDUCE), "number of reducers"),
        (staged(mapping(buckets(None)), REDUCE), "cannot place"),
        (staged(mapping(ToBuckets(Placement.FOLDED, 3)), REDUCE), "cannot place"),
        (staged(mapping(ToBuckets(Placement.SAMPLED)), REDUCE), "cannot place"),
        (staged(MAPS, mapping(ToBuckets(Placement.SAMPLED, 2, 0))), "cannot place"),
        (staged(mapping(ToBuckets(Placement.SAMPLED, 2, 5)), REDUCE), "cannot place"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_malformed_graph_is_refused(spec, problem):
    validate(SOUND)
    with pytest.raises(UsageError, match=problem):
        validate(spec)
