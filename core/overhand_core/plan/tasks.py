"""A stage as it is planned: what all its tasks are told, and the work of each."""

from collections.abc import Sequence

from overhand_core.files.descriptions import FileRange, OutputFile, SideFile
from overhand_core.observations import Observation
from overhand_core.settings import Settings
from overhand_core.structs import FrozenStruct

from .graph import Checkpoint, Digests, KeptWorkConfig, Phase, Side


class AttemptId(FrozenStruct, order=True):
    job: str
    stage: int
    epoch: int  # rises each time that all of the stage's work is thrown away
    index: int  # of the task
    serial: int  # counts a task's attempts, and is never used twice, even across epochs

    @property
    def in_full(self) -> str:
        """For the daemons' logs."""
        return f"job={self.job} stage={self.stage} task={self.index} attempt={self.serial}"

    def __str__(self) -> str:
        return f"{self.stage}-{self.epoch}-{self.index}-{self.serial}"


class Split(FrozenStruct, tag=True):
    """The work of a map or a sample task."""

    ranges: tuple[FileRange, ...]


class KeyFilter(FrozenStruct):
    """Of one bucket, only the groups with these hashes or, unless `keep`, only the others."""

    bucket: int
    hashes: tuple[int, ...]
    keep: bool


class Portion(FrozenStruct):
    """Of one side of a join, only the maps from `start` up to `stop`. See `map_ordinal`."""

    side: Side
    start: int
    stop: int


def map_ordinal(input_number: int, position: int) -> int:
    """A number that orders the maps of all a stage's inputs."""
    return input_number << 32 | position


class ReducePartition(FrozenStruct, tag=True):
    """The work of a reducer: these buckets of every map of every input."""

    buckets: tuple[int, ...]
    filters: tuple[KeyFilter, ...] = ()
    load: int = 0
    portion: Portion | None = None  # if it shares a hot key with other reducers

    def takes(self, input_number: int, source: "BucketInput", map_index: int) -> bool:
        """Whether the reducer reads this map's output."""
        if not self.portion or source.side is not self.portion.side:
            return True
        ordinal = map_ordinal(input_number, source.position_of(map_index))
        return self.portion.start <= ordinal < self.portion.stop


class Conforming(FrozenStruct, tag=True):
    """Part files to rewrite where they differ from the others. With none, write an empty one."""

    files: tuple[OutputFile, ...]


Work = Split | ReducePartition | Conforming


def size_of(work: Work) -> int:
    """Only in proportion to the work of the stage's other tasks."""
    match work:
        case Split(ranges):
            return sum(part.end - part.start for part in ranges)
        case ReducePartition():
            return work.load
        case Conforming(files):
            return sum(file.size for file in files)


def place_of(range_number: int, records_before: int) -> int:
    """A record's place in a split. A group's place in a partition is the count of those before."""
    return range_number << 44 | records_before


class Span(FrozenStruct):
    """Of a task's work, only the places from `start` up to `stop`. By default, all of it."""

    start: int = 0
    stop: int | None = None


class Task(FrozenStruct):
    attempt: AttemptId
    work: Work
    span: Span = Span()
    may_shed: bool = False
    shares: dict[str, int] = {}  # by `resource_id`. Of a resource that is not here, it has all.
    sheds_often: bool = False  # whether it also stops unasked, so that a failure loses little


class StepConfig(FrozenStruct):
    step: int
    side_files: tuple[SideFile, ...] = ()
    earlier_counters: dict[str, int] = {}
    uses_combiner: bool = True
    settings: Settings = Settings()
    enters: int | None = None
    checkpoint: Checkpoint | None = None


class BucketInput(FrozenStruct):
    stage: int
    first_bucket: int  # where the output that is read starts, in that stage's bucket files
    buckets: int = 0  # how many it has
    side: Side | None = None
    table_for: int | None = None  # the step that looks things up in it, if it is not reduced
    positions: tuple[int, ...] = ()  # of its tasks in input order, by index, if any of them shed
    digest: str = ""  # of all its tasks' buckets

    def position_of(self, map_index: int) -> int:
        return self.positions[map_index] if self.positions else map_index

    def wanted_by(self, work: Work) -> Sequence[int]:
        """The buckets of that stage's files that a task reads."""
        if isinstance(work, ReducePartition) and self.table_for is None:
            return [self.first_bucket + bucket for bucket in work.buckets]
        return range(self.first_bucket, self.first_bucket + self.buckets)


class BucketsConfig(FrozenStruct, tag=True):
    """An attempt leaves one bucket file, in which each of its outputs has a range of buckets."""

    first_bucket: int
    buckets: int
    cuts: tuple[bytes, ...] = ()
    heavy_keys: int = 0  # how many a task should report


class PartsConfig(FrozenStruct, tag=True):
    folder: str
    is_output: bool  # If not, they are Records for a later stage.
    schemas: tuple[bytes, ...] = ()  # of all the parts, when conforming


class SampleConfig(FrozenStruct, tag=True):
    rate: float  # the share of the input to read
    keys: int  # about how many to keep


OutputConfig = BucketsConfig | PartsConfig | SampleConfig


class StageConfig(FrozenStruct):
    """What all the tasks of a stage are told."""

    phase: Phase
    steps: tuple[StepConfig, ...]
    outputs: tuple[OutputConfig, ...]
    bucket_inputs: tuple[BucketInput, ...] = ()
    bundle: str = ""
    skipped_to: str = ""  # the folder for the records that are skipped
    uses_tables: bool = False
    keeping: KeptWorkConfig | None = None
    name: str = ""  # the job's
    outline: str = ""  # a digest of the outlines of its steps
    fingerprint: Digests = {}  # if later jobs may reuse its tasks
    layout: Digests = {}
    paths: tuple[str, ...] = ()
    seeds: dict[str, str] = {}
    stream: int = 0
    observed: tuple[Observation, ...] = ()  # in earlier stages, by the steps that these steps name
    is_fitted: bool = False  # whether its tasks are cut otherwise than usual, to suit the slots

    @property
    def timeout(self) -> float:
        return self.steps[0].settings.task_timeout

    @property
    def buckets(self) -> int:
        return sum(output.buckets for output in self.outputs if isinstance(output, BucketsConfig))

    @property
    def folders(self) -> list[str]:
        """All that its tasks may write to, apart from their scratch folders."""
        parts = [output.folder for output in self.outputs if isinstance(output, PartsConfig)]
        return list(dict.fromkeys([*parts, self.skipped_to]))


class StagePlan(FrozenStruct):
    config: StageConfig
    tasks: tuple[Work, ...]

    def starting_order(self) -> Sequence[int]:
        """Large reducers first, so that none of them is left to run alone at the end."""
        indices = range(len(self.tasks))
        if self.config.phase is Phase.REDUCE:
            return sorted(indices, key=lambda index: -size_of(self.tasks[index]))
        return indices
