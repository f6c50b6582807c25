"""The conversation between the master and a worker."""

from overhand_core.packages.environment import Environment
from overhand_core.plan.graph import Shipment
from overhand_core.plan.results import Backlog, Failure, TaskResult
from overhand_core.plan.tasks import AttemptId, StageConfig, Task
from overhand_core.profile.model import LiveProfile
from overhand_core.structs import FrozenStruct

# From a worker to the master.


class Hello(FrozenStruct):
    """Opens every connection, and says all that the master may have missed."""

    worker: str
    address: str
    slots: int
    memory: int
    attempts: tuple[AttemptId, ...] = ()  # running, or ended without a Receipt yet
    outputs: tuple[AttemptId, ...] = ()  # the attempts whose buckets it holds
    jobs: tuple[str, ...] = ()
    is_leaving: bool = False
    environment: Environment | None = None  # None if it is the master's own


class Report(FrozenStruct):
    attempt: AttemptId
    ending: TaskResult | Failure


class AttemptProgress(FrozenStruct):
    attempt: AttemptId
    fraction: float
    backlog: Backlog | None = None  # if it has enough left to be worth shedding
    is_loading: bool = False
    live_profile: LiveProfile | None = None  # if there is a new one


class Heartbeat(FrozenStruct):
    progress: tuple[AttemptProgress, ...] = ()
    scratch_bytes: int = 0
    scratch_free: int = 0


class Printed(FrozenStruct):
    attempt: AttemptId
    text: str
    is_stderr: bool = False


class Forgotten(FrozenStruct):
    job: str
    warnings: tuple[str, ...] = ()  # about functions that failed as they were left


class Installed(FrozenStruct):
    """The worker can be given the job's tasks. If installing failed, each task says why."""

    job: str


class Leaving(FrozenStruct):
    """The worker wants no more tasks, and waits for Dismiss."""


class Adopted(FrozenStruct):
    attempt: AttemptId
    is_held: bool  # False if it could not be fetched


# From the master to a worker.


class Location(FrozenStruct):
    """The map outputs of one stage that reducers should take from one worker."""

    stage: int
    worker: str
    address: str
    maps: tuple[int, ...]
    serials: tuple[int, ...]  # of the attempt that made each


class Install(FrozenStruct):
    """Comes before all else of a job that has shipments, and is answered with Installed."""

    job: str
    shipments: tuple[Shipment, ...]


class StageInfo(FrozenStruct):
    """Comes before a worker's first task of a stage, and again whenever it is out of date."""

    job: str
    stage: int
    config: StageConfig
    locations: tuple[Location, ...] = ()


class Receipt(FrozenStruct):
    """The Report is in the journal. Any buckets from the attempt are wanted only if `keep`."""

    attempt: AttemptId
    keep: bool


class Kill(FrozenStruct):
    attempt: AttemptId


class Shed(FrozenStruct):
    """Stop at the next record if that is safe, and report the rest as a `Remainder`."""

    attempt: AttemptId


class Release(FrozenStruct):
    """Delete the buckets that these attempts left."""

    attempts: tuple[AttemptId, ...]


class Forget(FrozenStruct):
    """Stop the job's tasks, delete all that it left, and answer with Forgotten."""

    job: str
    is_over: bool = False  # The master has cleaned up already, and will not again.
    seconds_to_keep: float = 0  # for first keeping its finished tasks, since it may be resumed


class Adopt(FrozenStruct):
    """Copy these attempts' buckets from a worker that is leaving, and answer each with Adopted."""

    worker: str
    address: str
    attempts: tuple[AttemptId, ...]


class Dismiss(FrozenStruct):
    """Nothing more is needed from a worker that is leaving."""


WorkerEvent = Report | Heartbeat | Forgotten | Leaving | Adopted | Installed
FromWorker = Hello | Printed | WorkerEvent
ToWorker = Install | StageInfo | Task | Receipt | Kill | Shed | Release | Forget | Adopt | Dismiss

# Between workers.


class BucketRequest(FrozenStruct):
    job: str
    stage: int
    maps: tuple[int, ...]
    serials: tuple[int, ...]
    buckets: tuple[int, ...]  # none for all of them
