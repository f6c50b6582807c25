"""Watching an attempt from another thread of its process, for the agent's sake."""

import time

from overhand_core.plan.tasks import AttemptId
from overhand_core.task.assignment import Assignment
from overhand_core.task.attempt import Attempt

from .messages import ProgressUpdate


class Watch:
    def __init__(self, attempt: Attempt, assignment: Assignment) -> None:
        self._activity, self._shedder = attempt.activity, attempt.shedder
        self._id, self._timeout = assignment.task.attempt, assignment.config.timeout
        self.moved_at = time.monotonic()
        self._mark: object = None
        self._reading_mark = 0
        self._next_reading_check = 0.0

    def shed(self, attempt: AttemptId) -> None:
        if attempt == self._id:
            self._shedder.ask()

    @property
    def carries_state(self) -> bool:
        return self._shedder.has_refused

    def update(self, is_held: bool) -> ProgressUpdate | None:
        self._activity.is_held = is_held
        fraction, backlog = self._shedder.poll()
        has_moved = self._has_moved()
        update = ProgressUpdate(fraction or self._activity.fraction, backlog, has_moved)
        return update if has_moved or backlog else None

    def _has_moved(self) -> bool:
        """The slow check, of whether a hook reads its values, is made only now and then."""
        mark, now = self._activity.mark(), time.monotonic()
        if mark == self._mark and now < self._next_reading_check:
            return False
        self._next_reading_check = now + self._timeout / 4
        if mark == self._mark:
            before, self._reading_mark = self._reading_mark, self._activity.reading_mark()
            if before == self._reading_mark:
                return False
        self._mark, self.moved_at = mark, now
        return True
