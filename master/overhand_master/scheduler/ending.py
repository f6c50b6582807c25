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
# How long workers may first spend on keeping the finished tasks of a job that may be resumed. It
# is short for a cancelled job, because whoever cancelled it is waiting.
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
        self._yet_to_forget = set(workers)
        seconds_to_keep = _SECONDS_TO_KEEP.get(row.verdict, 0) if spec.keeping else 0
        self._forget_by = now + FORGET_SECONDS + seconds_to_keep
        if any(step.enters is not None for step in spec.steps):
            self._forget_by += limits.SECONDS_TO_LEAVE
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
        if error:
            self.outcome = None
            error = f"{self._spec.name} failed: {error}"
        verdict = State.FAILED if error else State.SUCCEEDED
        self._enter(EndingRow(EndingState.FORGETTING, verdict, error), now)

    def forgotten_by(self, worker: str, now: float, warnings: tuple[str, ...] = ()) -> None:
        if self.outcome and warnings:
            distinct = dict.fromkeys(self.outcome.warnings + warnings)
            self.outcome = replace(self.outcome, warnings=tuple(distinct))
        self._yet_to_forget.discard(worker)
        self.tick(now)

    def tick(self, now: float) -> None:
        is_forgotten = not self._yet_to_forget or now >= self._forget_by
        if self.row.state is EndingState.FORGETTING and is_forgotten:
            self._enter(replace(self.row, state=EndingState.CLEANING), now)
