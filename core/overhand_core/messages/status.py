"""What the master tells clients about jobs, workers and the cluster."""

from enum import StrEnum

from overhand_core.plan.flow import FlowNode
from overhand_core.plan.graph import Phase
from overhand_core.plan.outcome import Outcome
from overhand_core.profile.model import ProfileSummary
from overhand_core.structs import FrozenStruct

from .workers import Printed


class State(StrEnum):
    PENDING = "pending"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"

    def __repr__(self) -> str:
        return repr(self.value)

    @property
    def is_final(self) -> bool:
        return self not in (State.PENDING, State.RUNNING)


class StageReport(FrozenStruct):
    step: int
    phase: Phase
    tasks: int
    done: int
    running: int = 0
    fraction: float = 0
    failures: int = 0
    seconds: float = 0
    later_steps: tuple[int, ...] = ()  # whose maps run in the same tasks
    number: int = 0  # in the job's graph
    title: str = ""  # its steps, if the job is a pipeline


class JobReport(FrozenStruct):
    id: str
    name: str
    state: State
    submitted_at: float
    seconds: float = 0
    stages: tuple[StageReport, ...] = ()
    waiting_for: str = ""  # why nothing is running, when that needs explaining
    error: str = ""
    counters: dict[str, int] = {}  # of the tasks that are done
    warnings: tuple[str, ...] = ()
    flow: tuple[FlowNode, ...] = ()  # if it is a pipeline
    profile: tuple[ProfileSummary, ...] = ()  # for each of `stages`, except in a list of jobs


class WorkerState(StrEnum):
    ALIVE = "alive"
    SET_ASIDE = "set aside"  # It has failed too often to be given tasks for now.
    DRAINING = "draining"
    LEFT = "left"
    LOST = "lost"


class WorkerReport(FrozenStruct):
    id: str
    address: str
    slots: int
    memory: int
    running: int
    state: WorkerState
    scratch_bytes: int = 0
    scratch_free: int = 0


class ClusterInfo(FrozenStruct):
    id: str
    version: str
    store: str
    shared: tuple[str, ...]  # the folders that the master and every worker can use
    python: str  # the workers' minor version, or the master's until one joins


class Update(FrozenStruct):
    """One message to a client that is watching a job."""

    status: JobReport
    printed: tuple[Printed, ...] = ()
    cursor: int = 0  # where to go on from in the job's log
    outcome: Outcome | None = None


class KeptWork(FrozenStruct):
    """Finished tasks that are kept for later jobs."""

    name: str  # of the job that ran them
    job: str  # the id to resume, or nothing if they are for reuse
    tasks: int
    size: int
    used_at: float
    is_running: bool = False


class Kept(FrozenStruct):
    folder: str
    limit: int
    work: tuple[KeptWork, ...] = ()
    cleared_bytes: int = 0
