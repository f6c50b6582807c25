"""Random graphs of stages, and a model of what their tasks make.

The model's data is its *lineage*: the set of (stage, task, version) that it was made from. A task
that is run twice on the same input gives the same version, unless its job is random. Some versions
have a hot key, which is enough to make a table too large.
"""

from msgspec.structs import replace

from overhand_core.files.descriptions import InputFile, Output, OutputFile
from overhand_core.plan import placement
from overhand_core.plan.graph import (
    BucketsOf,
    InputFiles,
    JobSpec,
    PartsOf,
    Phase,
    Placement,
    Side,
    Stage,
    StepSpec,
    Table,
    ToBuckets,
    ToParts,
    ToSample,
)
from overhand_core.plan.joins import SMALL_TABLE
from overhand_core.plan.results import (
    HotKey,
    KeySample,
    MapOutput,
    PartFiles,
    StepTally,
    TaskResult,
)
from overhand_core.plan.tasks import BucketsConfig, Conforming, PartsConfig, Split
from overhand_core.plan.validation import validate
from overhand_core.settings import Settings

OUTPUT, WORKSPACE = ToParts(is_output=True), ToParts()
OTHER_OUTPUT = ToParts(is_output=True, destination=1)
MEASURED = ToBuckets(Placement.BALANCED)
_HOT_LOAD = SMALL_TABLE * 9 // 8
RECORDS = 6  # in the work of each task of a plan
COMBINED = -1  # in a lineage, (COMBINED, step, 0) says that the step's combiner was used
FILES = (InputFile("in/a", "a", 100), InputFile("in/b", "b", 200), InputFile("in/c", "c", 0))


def job_of(name, stages, files=FILES, resources=None, **settings):
    """It publishes all the output that no stage reads."""
    read = {source for stage in stages for source in stage.inputs}
    outputs = {PartsOf(*p): t for p, t in _targets(stages) if t in (OUTPUT, OTHER_OUTPUT)}
    published = tuple(source for source in outputs if source not in read)
    last_step = max(max(stage.steps) for stage in stages)
    steps = tuple(
        StepSpec(f"step{number}", Settings(**settings), resources=resources or {})
        for number in range(last_step + 1)
    )
    output = Output(f"/{name}", f"{name}/staging", name)
    other = Output(f"/{name}-other", f"{name}/staging-other", f"{name}-other")
    others = (other,) if OTHER_OUTPUT in outputs.values() else ()
    stages, workspace = tuple(stages), f"{name}/work"
    return JobSpec(name, name, steps, stages, files, published, output, "", workspace, others)


def _targets(stages):
    for number, stage in enumerate(stages):
        for output, target in enumerate(stage.outputs):
            yield (number, output), target


def random_job(rng, name, most_stages=5):
    stages, size = [], rng.randint(1, most_stages)
    usual = rng.choice([MEASURED, _random_buckets(rng)])  # Only outputs placed alike can meet.
    while len(stages) < size:
        phase, steps, inputs = _random_start(rng, stages)
        outputs = [rng.choice([usual, usual, _random_buckets(rng), WORKSPACE])]
        if rng.random() < 0.3:
            outputs.append(rng.choice([usual, WORKSPACE, OUTPUT, OTHER_OUTPUT]))
        forms = _random_forms(rng, stages, steps[-1])
        if phase is Phase.MAP and rng.random() < 0.15:
            reducers = rng.choice([None, 2])
            outputs[0] = usual = ToBuckets(Placement.SAMPLED, reducers, len(stages))
            stages.append(Stage(Phase.SAMPLE, steps, inputs, (ToSample(reducers),), **forms[0]))
        if len(stages) + len(forms) >= size:
            outputs[0] = OUTPUT
        stages += (Stage(phase, steps, inputs, tuple(outputs), 100, **form) for form in forms)
    if rng.random() < 0.3:
        last = tuple(map(PartsOf, range(len(stages) - len(forms), len(stages))))
        stages.append(Stage(Phase.CONFORM, steps[-1:], last, (OUTPUT,)))
    may_shed = (Phase.MAP, Phase.REDUCE) if rng.random() < 0.6 else ()
    stages = [replace(stage, may_shed=stage.phase in may_shed) for stage in stages]
    names = rng.choice([[], [], [], [], ["calls"], ["calls"], ["calls", "other"]])
    resources = {name: rng.choice([1, 3, 50]) for name in names}
    validate(spec := job_of(name, stages, resources=resources))
    return spec


def _random_forms(rng, stages, step):
    """The conditions of the next stage or, for the two forms of a join, of the next two."""
    measured = [BucketsOf(*place) for place, target in _targets(stages) if target == MEASURED]
    if not measured or rng.random() < 0.4:
        return [{}]
    first, other = (
        (Table(step, tuple(rng.sample(measured, rng.randint(1, len(measured[:2]))))),)
        for _ in range(2)
    )
    both = [{"tables": first}, {"too_large": first}]
    mixed = [{"tables": first + other}, {"tables": first, "too_large": other}]
    return rng.choice([both, both[::-1], both[:1], both[1:], mixed])


def _random_buckets(rng):
    reducers = rng.randint(1, 3)
    fixed, balanced = ToBuckets(Placement.FIXED, reducers), ToBuckets(Placement.BALANCED, reducers)
    rare = ToBuckets(Placement.FOLDED), ToBuckets(Placement.BALANCED)
    return rng.choices([fixed, balanced, *rare], [12, 3, 1, 1])[0]


def _random_start(rng, stages):
    """The phase, steps and inputs of a stage that follows these."""
    new_step = 1 + max((max(stage.steps) for stage in stages), default=-1)
    read = {
        (source.stage, source.output)
        for s in stages
        for source in s.inputs
        if hasattr(source, "stage")
    }
    targets = {p: t for p, t in _targets(stages) if t == WORKSPACE or isinstance(t, ToBuckets)}
    if not targets or rng.random() < 0.2:
        start = rng.randrange(len(FILES))
        step = rng.choice([new_step, rng.randint(0, new_step)])  # Two stages may share a step.
        return Phase.MAP, (step,), (InputFiles(start, rng.randint(start, len(FILES))),)
    unread = [place for place in targets if place not in read]
    first = rng.choice(unread if unread and rng.random() < 0.8 else list(targets))
    alike = [place for place in targets if place != first and targets[place] == targets[first]]
    places = [first, *(place for place in alike if rng.random() < 0.6)]
    if targets[first] == WORKSPACE:
        files = [InputFiles(0, 1)] * (rng.random() < 0.2)
        return Phase.MAP, (new_step,), (*(PartsOf(*place) for place in places), *files)
    steps = (stages[first[0]].steps[-1], new_step)[: rng.randint(1, 2)]
    return Phase.REDUCE, steps, tuple(BucketsOf(*p, rng.choice([*Side, None])) for p in places)


def paths_read(work):
    """Of part files."""
    if isinstance(work, Split):
        return [part.file.path for part in work.ranges if part.file.format is None]
    return [file.path for file in work.files] if isinstance(work, Conforming) else []


def places_in(span):
    return range(RECORDS)[span.start : span.stop]


def records_in(work, span):
    """A task lists those that it has done as its hot keys."""
    return tuple(HotKey(str(hash(work)), place) for place in places_in(span))


def run_task(config, task, inputs, files, chance=0):
    """Return the result and its lineage, which is also put in `files` for each part file."""
    attempt, last = task.attempt, config.steps[-1]
    if config.phase is Phase.SAMPLE:
        return TaskResult(sample=KeySample((b"a", b"b", b"c"), 1, 1)), None
    lineage, tallies = frozenset().union(*inputs), ()
    version = hash((lineage, chance)) % 1_000_003
    if config.phase is not Phase.CONFORM:
        lineage |= {(attempt.stage, attempt.index, version)}
        counters = {f"{attempt.stage} {attempt.index} {version}": 1}
        tallies = (StepTally(last.step, counters, hot_keys=records_in(task.work, task.span)),)
    parts = []
    for number, output in enumerate(config.outputs):
        if isinstance(output, PartsConfig):
            files[path := f"{output.folder}/{attempt}.{number}"] = lineage
            schemas = output.schemas or (bytes([attempt.index % 2]),)
            parts.append(PartFiles(number, (OutputFile("part", path, 100),), schemas))
    if not config.buckets:
        return TaskResult(tallies, None, tuple(parts)), lineage
    if last.uses_combiner:
        lineage |= {(COMBINED, last.step, 0)}
    map_output = _map_output(config, (attempt.stage, attempt.index, version))
    return TaskResult(tallies, map_output, tuple(parts)), lineage


def _has_hot_key(made):
    return hash(made) % 3 == 0


def _map_output(config, made):
    outputs = (output for output in config.outputs if isinstance(output, BucketsConfig))
    measured = [output.first_bucket for output in outputs if output.heavy_keys]
    filled = 3 if made[-1] % 2 else 60  # The master keeps short and long lists differently.
    loads = dict.fromkeys(range(min(config.buckets, filled)), 1)
    hot = [placement.HeavyKey(_HOT_LOAD, bucket, 7) for bucket in measured if _has_hot_key(made)]
    loads |= {key.bucket: key.load for key in hot}
    return MapOutput(made[-1], placement.pack_loads(loads), placement.pack_heavy_keys(hot, 8))


def check_outcome(spec, outcome, files, task_counts):
    """The output comes from one version of each task, and that version is counted, once."""
    amounts = [item for step in outcome.steps for item in step.counters.items()]
    counted = [tuple(map(int, name.split())) for name, amount in amounts for _ in range(amount)]
    stages = [n for n, s in enumerate(spec.stages) if s.phase in (Phase.MAP, Phase.REDUCE)]
    tasks = [(stage, index) for stage in stages for index in range(task_counts[stage])]
    assert sorted(made[:2] for made in counted) == tasks, "a task was not counted once"
    _check_forms(spec, counted, task_counts)
    assert tuple(written.output for written in outcome.written) == spec.outputs
    lineage = set()
    for written in outcome.written:
        for file in written.files:
            assert file.path.startswith(f"{written.output.staging}/"), "it is beside another output"
            lineage |= files[file.path]
    ancestors = {source.stage for source in spec.published}
    for number, stage in reversed(list(enumerate(spec.stages))):
        if number in ancestors and (task_counts[number] or stage.phase is Phase.CONFORM):
            sources = *stage.inputs, *stage.bucket_inputs
            ancestors |= {source.stage for source in sources if hasattr(source, "stage")}
    made_from = {made for made in lineage if made[0] != COMBINED}
    assert made_from == {made for made in counted if made[0] in ancestors}, "versions were mixed"
    for step in {step for stage, step, _ in lineage if stage == COMBINED}:
        dropped = f"step{step} ran without its combiner"
        assert not any(text.startswith(dropped) for text in outcome.warnings), "it was combined"


def _check_forms(spec, counted, task_counts):
    """The stages that ran are those that suit the tables as they came out in the end."""
    hot_stages = {made[0] for made in counted if _has_hot_key(made)}

    def is_large(table):
        return any(source.stage in hot_stages for source in table.sources)

    for number, stage in enumerate(spec.stages):
        suits = not any(map(is_large, stage.tables)) and all(map(is_large, stage.too_large))
        if stage.phase is not Phase.CONFORM:
            assert bool(task_counts[number]) == suits, "a join ran in the wrong form"


def combiners_seen_by(stage, config):
    """The steps whose combiner a task of the stage can find unsound."""
    reduced = config.steps[:1] if stage.phase is Phase.REDUCE else ()
    combined = config.steps[-1:] if stage.makes_buckets else ()
    return [step.step for step in (*reduced, *combined) if step.uses_combiner]
