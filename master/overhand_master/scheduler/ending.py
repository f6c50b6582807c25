"""A job's way from its verdict to its end.

    succeeded > PUBLISHING > FORGETTING > CLEANING > gone from the scheduler
    failed or cancelled    > FORGETTING

Publishing can fail, which changes the verdict. Workers are told to forget the job at once.
"""

from msgspec.structs import replace

from overhand_core import limits
from overhand_core.messages.status import State
from overhand_core.messages.workers import Forget
from overhand_core.plan.graph import JobSpec
from overhand_core.plan.outcome import Outcome

from .effects import CleanUp, Effects, Publish
from .rows import JOB_WIDE, PROGRESS, EndingRow, EndingState, Key

# How long the end of a job waits for workers to say that they have cleared it away.
FORGET_SECONDS = 3
# For first keeping the finished tasks of a job that may be resumed. Whoever cancels is waiting.
_SECONDS_TO_KEEP = {State.FAILED: 30, State.CANCELLED: 1}


class JobEnding:
    def __init__(
        self,
        spec: JobSpec,
        row: EndingRow,
        outcome: Outcome | None,
        workers: list[str],
        effects: Effects,
        now: float,
    ) -> None:
        """After a restart `row` may be in any state, whose command is then given again."""
        self._spec, self._effects, self.outcome = spec, effects, outcome
        self._yet_to_forget, self._forget_by = set(workers), now + FORGET_SECONDS
        if any(step.enters is not None for step in spec.steps):
            self._forget_by += limits.SECONDS_TO_LEAVE
        seconds_to_keep = _SECONDS_TO_KEEP.get(row.verdict, 0) if spec.keeping else 0
        self._forget_by += seconds_to_keep
        for worker in workers:
            effects.send(worker, Forget(spec.id, seconds_to_keep=seconds_to_keep))
        self._enter(row, now)

    def _enter(self, row: EndingRow, now: float) -> None:
        self.row = self._effects.changes[Key(self._spec.id, JOB_WIDE, PROGRESS)] = row
        match row.state:
            case EndingState.PUBLISHING:
                assert self.outcome
                self._effects.commands.append(Publish(self._spec.id, self.outcome))
            case EndingState.FORGETTING:
                self.tick(now)
            case EndingState.CLEANING:
                self._effects.commands.append(CleanUp(self._spec, row.verdict))

    def published(self, error: str, now: float) -> None:
        row = EndingRow(EndingState.FORGETTING, State.SUCCEEDED)
        if error:
            self.outcome = None
            row = EndingRow(row.state, State.FAILED, f"{self._spec.name} failed: {error}")
        self._enter(row, now)

    def warn(self, warnings: tuple[str, ...]) -> None:
        if self.outcome and warnings:
            every = dict.fromkeys(self.outcome.warnings + warnings)
            self.outcome = replace(self.outcome, warnings=tuple(every))

    def forgotten_by(self, worker: str, now: float) -> None:
        self._yet_to_forget.discard(worker)
        self.tick(now)

    def tick(self, now: float) -> None:
        is_forgotten = not self._yet_to_forget or now >= self._forget_by
        if self.row.state is EndingState.FORGETTING and is_forgotten:
            self._enter(EndingRow(EndingState.CLEANING, self.row.verdict, self.row.error), now)
