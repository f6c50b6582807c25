"""What the scheduler asks of the world."""

from dataclasses import dataclass, field
from typing import NamedTuple

from overhand_core.model.messages import ToWorker
from overhand_core.model.spec import JobSpec
from overhand_core.model.status import JobStatus, Outcome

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


class CleanUp(NamedTuple):
    """Answer with `Scheduler.cleaned_up`."""

    spec: JobSpec


class Ended(NamedTuple):
    status: JobStatus
    outcome: Outcome | None


Command = Send | Disconnect | Publish | CleanUp


@dataclass
class Effects:
    """Write `changes`, `ended` and `attempts` to the journal as one; then obey `commands`."""

    changes: dict[Key, Row] = field(default_factory=dict)
    ended: list[Ended] = field(default_factory=list)
    commands: list[Command] = field(default_factory=list)
    log: list[str] = field(default_factory=list)
    attempts: list[AttemptRow] = field(default_factory=list)  # that have ended

    def send(self, worker: str, message: ToWorker) -> None:
        self.commands.append(Send(worker, message))

    def take(self) -> "Effects":
        taken = Effects(self.changes, self.ended, self.commands, self.log, self.attempts)
        self.changes, self.ended, self.commands, self.log, self.attempts = {}, [], [], [], []
        return taken
