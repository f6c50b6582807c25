"""What the scheduler asks of the world."""

import copy
from dataclasses import dataclass, field
from typing import NamedTuple

from overhand_core.messages.status import JobReport, State
from overhand_core.messages.workers import ToWorker
from overhand_core.plan.graph import JobSpec
from overhand_core.plan.outcome import Outcome
from overhand_core.profile.model import Profile

from .rows import AttemptRow, Key, Row


class Send(NamedTuple):
    worker: str
    message: ToWorker


class Disconnect(NamedTuple):
    worker: str


class Publish(NamedTuple):
    """Answer with `Scheduler.published`."""

    job: str
    outcome: Outcome


class Remove(NamedTuple):
    """Part files that no stage can need again. If this is lost, they go with the job."""

    paths: tuple[str, ...]


class CleanUp(NamedTuple):
    """Answer with `Scheduler.cleaned_up`."""

    spec: JobSpec
    verdict: State


class Ended(NamedTuple):
    status: JobReport
    outcome: Outcome | None
    profiles: tuple[Profile, ...] = ()  # for each stage of the status


Command = Send | Disconnect | Publish | Remove | CleanUp


@dataclass
class Effects:
    """Write all but `log` and `commands` to the journal as one, in order; then obey `commands`."""

    forgotten: list[tuple[str, int]] = field(default_factory=list)  # stages whose rows all go
    changes: dict[Key, Row] = field(default_factory=dict)
    ended: list[Ended] = field(default_factory=list)
    commands: list[Command] = field(default_factory=list)
    log: list[str] = field(default_factory=list)
    attempts: list[AttemptRow] = field(default_factory=list)  # that have ended
    has_new_tasks: bool = False  # whether any were made of work that an attempt has shed

    def send(self, worker: str, message: ToWorker) -> None:
        self.commands.append(Send(worker, message))

    def forget_stage(self, job: str, stage: int) -> None:
        self.forgotten.append((job, stage))
        self.changes = {key: row for key, row in self.changes.items() if key[:2] != (job, stage)}

    def take(self) -> "Effects":
        """Return all that has gathered, and leave this object empty for those who share it."""
        taken = copy.copy(self)
        Effects.__init__(self)
        return taken
