"""A job as a graph of stages.

    stage = inputs > a chain of steps, in one process > one or several outputs

An input names where it comes from, and only an earlier stage can be named, so the order of
`JobSpec.stages` is an order in which they can run. The steps travel with the job's code.
"""

from collections.abc import Iterator
from enum import StrEnum

from overhand_core.files.descriptions import InputFile, Output, SideFile
from overhand_core.settings import Settings
from overhand_core.structs import FrozenStruct

Digests = dict[str, str]  # a digest for each of several things, by a name that users know


class StepOrigin(StrEnum):
    """Who made a step. Its name cannot tell, since users choose some names."""

    JOB = "job"  # the user's, perhaps applied within a pipeline
    CALL = "call"  # of a pipeline, such as map(parse)
    COMPILER = "compiler"  # which adds it between two of those


class StepSpec(FrozenStruct):
    """What the master knows of a step. The step's map and its reduce are in different stages."""

    name: str
    settings: Settings = Settings()
    side_files: tuple[SideFile, ...] = ()
    has_combiner: bool = False
    resources: dict[str, int] = {}  # by name, how much all its attempts together may hold at once
    enters: int | None = None  # if its function is a context manager, the first step that has it
    outline: str = ""  # a digest of what kind of step it is, which mending its code leaves alone
    origin: StepOrigin = StepOrigin.JOB
    observed_steps: tuple[int, ...] = ()  # whose observations it reads


def resource_id(step: int, name: str) -> str:
    """Each step has its resources to itself, even if another step has some of the same name."""
    return f"{step}:{name}"


class Phase(StrEnum):
    """What a stage does first."""

    SAMPLE = "sample"  # maps a little of its input, to find range cuts
    MAP = "map"
    REDUCE = "reduce"
    CONFORM = "conform"  # gives part files one schema


class Checkpoint(StrEnum):
    """Of a job's map output, before a shuffle that is cut by a sample of its keys.

    Range cuts move with every new file. A map that ends in a checkpoint never sees the cuts, so it
    can still be reused.
    """

    WRITE = "write"  # writes the pairs to part files, just as the shuffle would have got them
    READ = "read"  # shuffles those, and calls no map


class InputFiles(FrozenStruct, tag=True):
    """A slice of `JobSpec.files`."""

    start: int
    stop: int


class PartsOf(FrozenStruct, tag=True):
    """The part files of an earlier stage's output."""

    stage: int
    output: int = 0


class Side(StrEnum):
    """Of a join. The records of a hot key on one side may be divided, if the rest are repeated."""

    LEFT = "left"
    RIGHT = "right"


class BucketsOf(FrozenStruct, tag=True):
    """The buckets of an earlier stage's output."""

    stage: int
    output: int = 0
    side: Side | None = None


Source = InputFiles | PartsOf | BucketsOf


class Placement(StrEnum):
    """What the engine must do before it knows which reducer gets a key."""

    FIXED = "fixed"  # nothing: a map's buckets are the reducers
    SAMPLED = "sampled"  # choose cuts from a sample of the map's output
    BALANCED = "balanced"  # measure many small buckets and pack them onto reducers
    FOLDED = "folded"  # measure them only to choose n; bucket b goes to reducer b % n


class ToBuckets(FrozenStruct, tag=True):
    """Sorted buckets, which stay on the workers that made them."""

    placement: Placement
    reducers: int | None = None  # None leaves the number to the engine
    sampled_by: int | None = None  # the stage whose sample gives the cuts


class ToParts(FrozenStruct, tag=True):
    """Part files, which every worker can read, and which no worker's loss affects."""

    is_output: bool = False  # whether they go beside the job's output, or into its workspace
    destination: int = 0  # which of `JobSpec.outputs` that is


class ToSample(FrozenStruct, tag=True):
    """A sample of keys, from which to cut them into ranges."""

    reducers: int | None = None


Target = ToBuckets | ToParts | ToSample


class Table(FrozenStruct):
    """The buckets of a join's side, which each task reads whole for `step`, if they are small."""

    step: int
    sources: tuple[BucketsOf, ...]


class Stage(FrozenStruct):
    """A stage reads files, one input after another, or buckets that are all placed alike.

    Every output gets all the pairs of the last step, whose partitioner, combiner and format apply.
    """

    phase: Phase
    steps: tuple[int, ...]  # whose hooks it runs, in order; the first one's settings apply
    inputs: tuple[Source, ...]
    outputs: tuple[Target, ...]
    split_size: int | None = None  # for files; None leaves it to the engine
    packs_files: bool = True  # whether small files may share a task
    # A join is in the graph in both its forms. Those stages that do not suit have no tasks.
    tables: tuple[Table, ...] = ()  # The stage runs only if all of these are small,
    too_large: tuple[Table, ...] = ()  # and none of these is.
    may_shed: bool = False  # whether a task may stop early, and leave the rest to new ones
    # These two cover the things that its tasks depend on.
    fingerprint: Digests = {}  # all of them, if the job has `reuse`
    layout: Digests = {}  # those that even a resumed job must have as they were
    # Set if the map and the shuffle of its last step are in stages of their own.
    checkpoint: Checkpoint | None = None
    paths: tuple[str, ...] = ()  # that its code holds, and that a library may read unseen
    # By library, what its tasks' random streams come from. See `code.random_streams`.
    seeds: dict[str, str] = {}
    stream: int = 0  # tells it from other stages that have the same seeds

    @property
    def makes_buckets(self) -> bool:
        return any(isinstance(target, ToBuckets) for target in self.outputs)

    @property
    def reduced(self) -> tuple[BucketsOf, ...]:
        return tuple(source for source in self.inputs if isinstance(source, BucketsOf))

    @property
    def bucket_inputs(self) -> list[BucketsOf]:
        """The buckets that the stage reduces, and then those of its tables."""
        return [*self.reduced, *(source for table in self.tables for source in table.sources)]

    def parents(self) -> Iterator[int]:
        """The stages that have to finish before this one can be planned."""
        for source in self.inputs:
            if not isinstance(source, InputFiles):
                yield source.stage
        for table in (*self.tables, *self.too_large):
            yield from (source.stage for source in table.sources)
        for target in self.outputs:
            if isinstance(target, ToBuckets) and target.sampled_by is not None:
                yield target.sampled_by


class Resumed(FrozenStruct):
    """A job whose finished tasks are taken over."""

    id: str
    versions: tuple[str, ...] = ()  # of each stage's fingerprint, or "" where it had none


class ProcessStamps(FrozenStruct):
    """How a job's tasks differ from their worker, for telling whether kept work is still good."""

    folder: bytes = b""  # the current one
    variables: dict[str, str] = {}  # a digest of each, since its value may be a secret


class KeptWorkConfig(FrozenStruct):
    """Where a job's finished tasks are kept, and looked for. See `overhand_core.reuse`."""

    folder: str
    limit: int  # in bytes
    resumed: tuple[Resumed, ...] = ()  # the job that this one resumes, then that job's, and so on
    is_watched: bool = False  # whether some stage has a fingerprint, and so its tasks are tracked
    process: ProcessStamps = ProcessStamps()


class Shipment(FrozenStruct):
    """A job's packages, for one kind of worker. See `overhand_core.packages`."""

    chosen_for: tuple[str, ...]  # the ids of their environments
    # Any other worker can use the shipment, if it has this system and these versions of its own.
    system: str
    relies_on: dict[str, str] = {}
    libraries: tuple[str, ...] = ()  # the paths of archives in the store
    own: tuple[str, ...] = ()


class Capacity(FrozenStruct):
    """What the cluster had when a job was submitted. Zero stands for not known."""

    slots: int = 0
    slot_memory: int = 0  # of the worker that has least


class JobSpec(FrozenStruct):
    id: str
    name: str
    steps: tuple[StepSpec, ...]
    stages: tuple[Stage, ...]
    files: tuple[InputFile, ...]
    published: tuple[PartsOf, ...]  # the part files that make up the outputs
    output: Output
    bundle: str = ""  # the path of the job's code
    workspace: str = ""  # the folder for part files that are not output
    other_outputs: tuple[Output, ...] = ()
    uses_tables: bool = False  # whether its tasks are sure to import pyarrow
    reuse: bool = False  # whether any step has that setting, here or in the job that is resumed
    resume: str = ""  # the id of a job that failed
    # Whether `resume` may be meant for another job of the same program. If so, it is ignored, and
    # not refused, where the steps differ.
    may_be_another: bool = False
    keeping: KeptWorkConfig | None = None
    shipments: tuple[Shipment, ...] = ()
    warnings: tuple[str, ...] = ()  # from the client, for the summary
    process: ProcessStamps = ProcessStamps()
    # None if the plan has to follow from the input alone. The master fills any other in.
    capacity: Capacity | None = None

    @property
    def outputs(self) -> tuple[Output, ...]:
        return self.output, *self.other_outputs

    def paths_read(self) -> Iterator[str]:
        """The paths of the job's input files, its side files and the archives of its packages."""
        for file in self.files:
            yield file.path
        for step in self.steps:
            yield from (file.path for file in step.side_files)
        for shipment in self.shipments:
            yield from shipment.libraries + shipment.own

    def published_in(self, destination: int) -> list[PartsOf]:
        target = ToParts(True, destination)
        return [
            parts
            for parts in self.published
            if self.stages[parts.stage].outputs[parts.output] == target
        ]

    def reusable_by(self, stage: int) -> Digests:
        """The stage's fingerprint, or nothing if a later job may not reuse its tasks."""
        own = self.stages[stage]
        is_wanted = all(self.steps[step].settings.reuse for step in own.steps)
        return own.fingerprint if is_wanted else {}

    def settings_of(self, stage: int) -> Settings:
        return self.steps[self.stages[stage].steps[0]].settings

    def resources_of(self, stage: int) -> dict[str, int]:
        """By `resource_id`, the whole amount of each resource that the stage's attempts share."""
        return {
            resource_id(step, name): amount
            for step in self.stages[stage].steps
            for name, amount in self.steps[step].resources.items()
        }


class Links:
    """The graph's edges in both directions. Each list is indexed by stage."""

    def __init__(self, stages: tuple[Stage, ...]) -> None:
        self.parents = [set(stage.parents()) for stage in stages]
        self.children = _reversed(self.parents)
        # For each stage, the stages whose buckets it reads, and those that read its own.
        self.producers = [{source.stage for source in stage.bucket_inputs} for stage in stages]
        self.consumers = _reversed(self.producers)


def _reversed(edges: list[set[int]]) -> list[set[int]]:
    backwards: list[set[int]] = [set() for _ in edges]
    for start, ends in enumerate(edges):
        for end in ends:
            backwards[end].add(start)
    return backwards
