"""The scheduler's state that outlives the master's process."""

from enum import StrEnum
from typing import NamedTuple

from msgspec import Struct

from overhand_core.messages.status import State
from overhand_core.plan.graph import JobSpec
from overhand_core.plan.results import TaskResult
from overhand_core.plan.tasks import AttemptId, Span, StagePlan
from overhand_core.profile.model import Profile
from overhand_core.structs import FrozenStruct


class JobRow(Struct, tag="job"):
    spec: JobSpec
    submitted_at: float


class CombinersRow(Struct, tag="combiners"):
    dropped: dict[int, str]  # by step, with the reason


class EndingState(StrEnum):
    PUBLISHING = "publishing"  # The output is being put in place, and nothing can stop that.
    FORGETTING = "forgetting"  # The verdict stands, and workers are clearing the job away.
    CLEANING = "cleaning"  # The master is removing what is left.


class EndingRow(Struct, tag="ending"):
    state: EndingState
    verdict: State
    error: str = ""


class PlanRow(Struct, tag="plan"):
    plan: StagePlan
    opened_at: float


class StageRow(Struct, tag="stage"):
    epoch: int = 0
    first_serial: int = 0  # above that of any attempt of an earlier epoch
    loads: list[int] = []  # by bucket, the sum of the lists that were too long for a task's row
    finished_at: float | None = None
    keeps_tasks_whole: bool = False  # because their records turned out to depend on each other
    profile: Profile | None = None  # as it stood when the stage finished


class Running(Struct):
    """An attempt that is running."""

    worker: str
    since: float
    fraction: float = 0
    moved_at: float = 0  # when the fraction last changed
    is_backup: bool = False
    shares: dict[str, int] = {}  # of its steps' resources, by `resource_id`
    loaded_at: float = 0  # when it was last heard to be loading


class Winner(Struct):
    seconds: float
    result: TaskResult
    summed_load: int = 0  # its part of `StageRow.loads`


class Held(Struct):
    """Where a map output is."""

    worker: str
    serial: int  # of the attempt that made it
    since: float


class Piece(FrozenStruct):
    """A task that does only some of the work of one in the plan."""

    of: int  # the index of the task in the plan
    span: Span
    share: float  # of that task's work, as a guess


class TaskRow(Struct, tag="task", omit_defaults=True):
    attempts: int = 0
    running: dict[int, Running] = {}  # by serial
    winner: Winner | None = None
    is_done: bool = False  # A task with a winner is undone when its map output goes.
    held: Held | None = None
    failures: int = 0
    backups: int = 0
    lost_workers: int = 0
    lost_buckets: int = 0
    failed_on: list[str] = []
    history: list[str] = []
    piece: Piece | None = None  # if it has shed work, or was made of what another shed
    error: str = ""  # with which it fails the job, once the pieces before it have winners


Row = JobRow | CombinersRow | EndingRow | PlanRow | StageRow | TaskRow


class AttemptRow(NamedTuple):
    """For the dashboard alone. A row without an `attempt` marks the loss of a worker."""

    job: str
    attempt: AttemptId | None
    worker: str
    phase: str
    started: float
    ended: float
    ending: str
    is_backup: bool = False
    message: str = ""
    peak_memory: int = 0


class Key(NamedTuple):
    """Sorting a job's keys gives the order in which its rows are restored."""

    job: str
    stage: int
    slot: int  # a task's index, or one of the constants below


JOB_WIDE = -1  # in place of a stage
DEFINITION, COMBINERS, PROGRESS = -3, -2, -1
