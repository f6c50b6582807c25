"""What programs are told about jobs and workers.

These public structs copy some fields of the protocol's messages, which are thus free to change.
"""

from typing import TypeVar

import msgspec

from overhand_core.messages.status import State, WorkerState
from overhand_core.plan.graph import Phase
from overhand_core.structs import FrozenStruct

T = TypeVar("T")
RUN_AGAIN_WITH = "Its finished tasks are kept for a day. To go on from them, run it again with"


class StageStatus(FrozenStruct):
    step: int  # of a chain, from 0
    phase: Phase
    tasks: int
    done: int
    running: int
    fraction: float  # of its work
    failures: int  # of attempts
    seconds: float
    later_steps: tuple[int, ...]  # whose maps run in the same tasks
    title: str  # its steps, if the job is a pipeline


class JobStatus(FrozenStruct):
    id: str
    name: str
    state: State
    submitted_at: float  # seconds since 1970
    seconds: float
    stages: tuple[StageStatus, ...]
    waiting_for: str  # why nothing is running, when that needs explaining
    error: str
    counters: dict[str, int]  # of the tasks that are done
    warnings: tuple[str, ...]


class WorkerStatus(FrozenStruct):
    id: str
    address: str
    slots: int
    memory: int
    running: int
    state: WorkerState
    scratch_bytes: int
    scratch_free: int


class StageProfile(FrozenStruct):
    """Times are in seconds, summed over the stage's attempts."""

    name: str
    functions: float
    engine: float
    waiting: float
    peak_memory: int  # in bytes, the highest of any task's process


class Partition(FrozenStruct):
    """The size of one reducer's input."""

    records: int
    bytes: int


def public(message: object, kind: type[T]) -> T:
    """Copy the fields that `kind` has."""
    return msgspec.convert(message, kind, from_attributes=True)


def how_to_resume(job_id: str, is_pipeline: bool) -> str:
    """Tell how a job that has stopped can go on."""
    setting = f'resume="{job_id}"'
    where = f".with_settings({setting}) before its action" if is_pipeline else setting
    return f"{RUN_AGAIN_WITH} {where}, or give overhand run the option --resume {job_id}"
