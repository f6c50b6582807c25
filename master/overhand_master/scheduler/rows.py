"""The state that outlives the master's process. These structs are the journal's format."""

from typing import NamedTuple

from msgspec import Struct

from overhand_core.model.spec import JobSpec
from overhand_core.model.stage import StagePlan
from overhand_core.model.status import State
from overhand_core.model.task import AttemptId, TaskResult


class JobRow(Struct, tag="job"):
    spec: JobSpec
    submitted_at: float


class EndingRow(Struct, tag="ending"):
    """The job will end in this state. For success, this is the intent to publish."""

    state: State
    error: str = ""
    is_published: bool = False


class PlanRow(Struct, tag="plan"):
    plan: StagePlan
    opened_at: float


class StageRow(Struct, tag="stage"):
    epoch: int
    loads: bytes


class Running(Struct):
    worker: str
    since: float
    fraction: float = 0
    moved_at: float = 0  # when the fraction last changed
    is_backup: bool = False


class Winner(Struct):
    serial: int
    holder: str  # empty once a map's buckets are lost
    since: float
    seconds: float
    result: TaskResult


class TaskRow(Struct, tag="task", omit_defaults=True):
    attempts: int = 0
    running: dict[int, Running] = {}  # by serial
    winner: Winner | None = None
    failures: int = 0
    backups: int = 0
    lost_workers: int = 0
    lost_buckets: int = 0
    failed_on: list[str] = []
    history: list[str] = []

    @property
    def is_done(self) -> bool:
        return self.winner is not None and self.winner.holder != ""


Row = JobRow | EndingRow | PlanRow | StageRow | TaskRow


class AttemptRow(NamedTuple):
    """For the dashboard alone. One without an `attempt` marks the loss of a worker."""

    job: str
    attempt: AttemptId | None
    worker: str
    phase: str
    started: float
    ended: float
    ending: str
    is_backup: bool = False
    message: str = ""


class Key(NamedTuple):
    """Sorting a job's keys gives the order in which its rows are restored."""

    job: str
    stage: int
    slot: int  # a task's index, or one of the constants below


JOB_WIDE = -1  # in place of a stage
DEFINITION, PROGRESS = -2, -1
