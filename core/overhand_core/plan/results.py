"""What an attempt reports, and a stage as it turned out."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from enum import StrEnum
from functools import cached_property

from msgspec import Struct

from overhand_core.api import counters
from overhand_core.files.descriptions import OutputFile
from overhand_core.observations import Observation
from overhand_core.profile.model import Profile
from overhand_core.structs import FrozenStruct

from .tasks import Span, StagePlan


class HotKey(FrozenStruct):
    text: str
    records: int


class PartitionSize(FrozenStruct):
    """The size of one reducer's input."""

    records: int
    bytes: int


class StepTally(FrozenStruct):
    """What one task did for one step."""

    step: int
    counters: dict[str, int] = {}
    skipped: tuple[str, ...] = ()  # the first few bad records
    skipped_file: OutputFile | None = None  # all of them
    partition: PartitionSize | None = None  # if it ran the step's reduce
    hot_keys: tuple[HotKey, ...] = ()
    records: int = 0  # that it passed on
    drawn: int = 0  # a digest of the random numbers that it may have drawn, if any were
    changed: tuple[str, ...] = ()  # the variables that the task changed, on its first step's tally
    observations: tuple[Observation, ...] = ()


class MapOutput(FrozenStruct):
    """The bucket file that a task has left on its worker."""

    digest: int  # tells whether a second run came out the same
    loads: bytes = b""  # see placement.pack_loads
    heavy_keys: bytes = b""  # see placement.pack_heavy_keys


class PartFiles(FrozenStruct):
    output: int  # which of the stage's outputs they belong to
    files: tuple[OutputFile, ...]
    schemas: tuple[bytes, ...] = ()  # if the format has any
    has_own_names: bool = False  # whether the job named the files, so that they have no number


class KeySample(FrozenStruct):
    keys: tuple[bytes, ...]
    records_per_key: float
    load: int  # an estimate, for the whole of the task's split


class Backlog(FrozenStruct):
    """The work that a running attempt could shed."""

    seconds: float
    pieces: int  # the most that it is worth cutting into


class Remainder(FrozenStruct):
    """What an attempt that stopped early has left undone."""

    cuts: tuple[int, ...]  # evenly spaced places, of which the first is where it stopped
    pieces: int  # the most that it is worth cutting into
    share: float  # of the attempt's span

    def cut(self, pieces: int, stop: int | None) -> list[Span]:
        """Divide the rest, which ends at `stop`, into so many spans of about the same size."""
        starts = [self.cuts[number * len(self.cuts) // pieces] for number in range(pieces)]
        return list(map(Span, starts, [*starts[1:], stop]))


class FailureKind(StrEnum):
    ERROR = "error"  # an exception in a hook, or in reading or writing
    REFUSED = "refused"  # data, or a hook's answer, that every attempt would refuse
    SETUP = "setup"  # this worker cannot load the job, and never will
    CRASH = "crash"
    TIMEOUT = "timeout"
    NO_SPACE = "no space"
    LOST_BUCKET = "lost bucket"
    LOST_WORKER = "lost worker"
    UNSOUND_COMBINER = "unsound combiner"
    CANCELLED = "cancelled"
    CARRIED_STATE = "carried state"  # which the next piece of a task that shed has gone without


class LostOutputs(FrozenStruct):
    stage: int
    holder: str  # the worker that should have had them
    maps: tuple[int, ...] = ()  # those at fault; none if the worker could not be reached at all


class Failure(FrozenStruct, tag=True):
    kind: FailureKind
    message: str
    step: int | None = None  # whose hook was running, if that is known
    lost: LostOutputs | None = None  # with LOST_BUCKET


class TaskResult(FrozenStruct, tag=True):
    steps: tuple[StepTally, ...] = ()
    map_output: MapOutput | None = None
    parts: tuple[PartFiles, ...] = ()
    sample: KeySample | None = None
    remainder: Remainder | None = None
    stopped_by: Failure | None = None  # if the first record of the remainder failed
    why_run: str = ""  # why kept work would not do, if any was looked for
    profile: Profile | None = None  # The master adds it to the stage's profile, and then drops it.

    @property
    def files(self) -> list[OutputFile]:
        """All that the task wrote, apart from its buckets."""
        files = [file for parts in self.parts for file in parts.files]
        return files + [tally.skipped_file for tally in self.steps if tally.skipped_file]


class FinishedStage(Struct, dict=True):
    plan: StagePlan
    results: Sequence[TaskResult]  # in input order
    bucket_loads: Sequence[int]
    positions: tuple[int, ...] = ()  # of each task among the results, if any of them shed

    @cached_property
    def own_counters(self) -> dict[int, Counter[str]]:
        """The totals of the user's counters, by step."""
        totals: defaultdict[int, Counter[str]] = defaultdict(Counter)
        for result in self.results:
            for tally in result.steps:
                if own := counters.own(tally.counters):
                    totals[tally.step].update(own)
        return totals

    @cached_property
    def records(self) -> Counter[int]:
        """How many records each step has passed on."""
        totals: Counter[int] = Counter()
        for result in self.results:
            for tally in result.steps:
                totals[tally.step] += tally.records
        return totals

    @cached_property
    def observations(self) -> list[Observation]:
        """Each once, in input order."""
        tallies = (tally for result in self.results for tally in result.steps)
        return list(dict.fromkeys(seen for tally in tallies for seen in tally.observations))

    @cached_property
    def observed_by(self) -> defaultdict[int, list[Observation]]:
        """`observations`, by step."""
        by_step = defaultdict(list)
        for seen in self.observations:
            by_step[seen.step].append(seen)
        return by_step

    def parts(self, output: int) -> list[PartFiles]:
        """The output's part files, from each task that wrote any."""
        written = (parts for result in self.results for parts in result.parts)
        return [parts for parts in written if parts.output == output and parts.files]
