"""An attempt's side of shedding: saying how much it could give away, and stopping when asked.

One thread does the work, and calls `records_to_take` between records. Another calls `poll` and
`ask`. All the figures here are estimates. They decide only whether to stop and where to cut, and
any cuts give the same records. A *piece* is a task that is made of what another has shed.
"""

import itertools
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import NamedTuple

from overhand_core.kernel import Merger, Sink
from overhand_core.plan.results import Backlog, Remainder
from overhand_core.plan.tasks import Span, Task

NO_LIMIT = 1 << 62  # as a number of records
SECONDS_TO_COUNT_THE_REST = 0.1  # after a stop
_LEAST_SECONDS_LEFT = 1
_LEAST_SECONDS_LEFT_IN_A_PIECE = 0.4  # A piece's records are known to be slow.
_SHORTEST_PIECE_SECONDS = 0.15
_LONG_RECORD_SECONDS = 0.5
_MOST_CUTS = 512
_SECONDS_WORTH_KEEPING = 10
_LARGEST_OVERHEAD = 0.05  # of a task that stops only to keep its work
# From these times up, a task takes its records one by one, as that then costs little in comparison.
SLOW_RECORD_SECONDS, SLOW_CALL_SECONDS = 5e-4, 5e-5


class Estimate(NamedTuple):
    """How far an attempt has come. A reducer's records are its groups."""

    done: int
    ahead: Sequence[range]  # the places of the records that are thought to be left
    seconds_to_read: float  # one record, with no work done on it
    seconds_to_return: float  # for a new task to read up to here

    @property
    def left(self) -> int:
        return sum(map(len, self.ahead))


class _Move(NamedTuple):
    """A poll at which more records were done than at the one before."""

    at: float
    done: int


class Shedder:
    # The attempt sets these before it starts.
    can_stop: Callable[[], bool] | None = None  # has the last word, between two records
    between_records: Callable[[int | None], None] | None = None  # gets a slow task's place, or None
    check_state: Callable[[], None] | None = None  # for a task that must not change any
    slow_seconds = SLOW_RECORD_SECONDS
    batch_size = 1  # the most records that one call works on

    remainder: Remainder | None = None  # once the attempt has stopped early
    has_refused = False  # whether `can_stop` has said no

    _estimate: Callable[[], Estimate] | None = None
    _loop: Sink | Merger | None = None  # the kernel's object that goes through the records
    _is_asked = False
    _calls, _next_check = 0, 2
    _last_record_at = 0.0
    _seconds_to_start = 0.0  # until the first records were done
    _pace = 0.0  # seconds for each record of late, once that is known

    def __init__(self, task: Task, seconds_to_fetch: float) -> None:
        self.span, self._sheds_often = task.span, task.sheds_often
        # A piece may fail before its pace is known. So that it keeps its work even then, it is
        # taken to be slow, as its task was, until one record proves quick.
        self._is_slow = task.span != Span()
        self._started = time.monotonic() - seconds_to_fetch
        self._moves: deque[_Move] = deque(maxlen=3)
        self._lock = threading.RLock()

    def start(self, estimate: Callable[[], Estimate], loop: Sink | Merger) -> None:
        """Call this before the first record. Any thread may then call `estimate`."""
        self._estimate, self._loop = estimate, loop

    def finish(self) -> None:
        """Call this after the last record, since the work that follows must not be paused."""
        with self._lock:
            self._set_pausing(False)
            self._loop = None

    def _set_pausing(self, is_pausing: bool) -> None:
        """While this is set, the kernel returns before its next record."""
        with self._lock:
            if self._loop:
                self._loop.is_pausing = is_pausing

    def ask(self) -> None:
        """Have the attempt stop before its next record, if it may."""
        if self.can_stop:
            self._is_asked = True
            self._set_pausing(True)

    def records_to_take(self, place: int) -> int:
        """How many to take from this place before calling again. 0 means it is time to shed."""
        self._set_pausing(False)
        self._calls += 1
        if self.check_state and self._calls == self._next_check:
            self._next_check *= 4
            self.check_state()
        if self._is_asked:
            self._is_asked = False
            # Every attempt does some of the work, so the job gets on however often it is asked.
            if self.can_stop and self._estimate and self._estimate().done:
                if self.can_stop():
                    return 0
                self.can_stop, self.has_refused = None, True
        if self._is_slow and not self._pace:
            now = time.monotonic()
            self._is_slow = now - self._last_record_at >= self.slow_seconds
            self._last_record_at = now
        is_slow = self._is_slow and self.can_stop
        if self.between_records:
            self.between_records(place if is_slow else None)
        return 1 if is_slow or self._is_about_to_check() else NO_LIMIT

    def _is_about_to_check(self) -> bool:
        """The state is checked after one record and then ever more rarely, to waste little work."""
        return self.check_state is not None and self._calls == 1

    def leave_the_rest(self, estimate: Estimate) -> None:
        """The attempt has stopped at the first place that is `ahead`, if there is any."""
        if estimate.left:
            backlog = self._backlog(estimate)
            share = estimate.left / (estimate.done + estimate.left)
            self.remainder = Remainder(_cuts(estimate), backlog.pieces if backlog else 1, share)

    def stop_at(self, place: int) -> bool:
        """Leave all from this place on, as a record has failed. Return False if not allowed."""
        if not (self._estimate and self.can_stop and place > self.span.start and self.can_stop()):
            return False
        estimate = self._estimate()
        self.finish()
        share = max(estimate.left, 1) / (estimate.done + estimate.left + 1)
        self.remainder = Remainder((place,), 1, share)
        return True

    def poll(self) -> tuple[float, Backlog | None]:
        """Call this at intervals. Return the share that is done, and what could be shed."""
        if not self._estimate:
            return 0, None
        estimate, now = self._estimate(), time.monotonic()
        if estimate.done > (self._moves[-1].done if self._moves else 0):
            self._seconds_to_start = self._seconds_to_start or now - self._started
            self._moves.append(_Move(now, estimate.done))
        share_done = estimate.done / max(estimate.done + estimate.left, 1)
        if not self.can_stop:
            return share_done, None
        self._pace = self._recent_pace(now)
        if self._pace:
            was_slow, self._is_slow = self._is_slow, self._pace >= self.slow_seconds
            if self._is_slow and not was_slow:
                self._set_pausing(True)  # so that the rest of the batch in hand goes one by one
        backlog = self._backlog(estimate)
        worth_keeping = max(_SECONDS_WORTH_KEEPING, self._overhead(estimate) / _LARGEST_OVERHEAD)
        if backlog and self._sheds_often and now - self._started >= worth_keeping:
            self.ask()
        return share_done, backlog

    def _recent_pace(self, now: float) -> float:
        """The seconds that a record takes, or 0 if it is too early to tell."""
        moves = self._moves
        if len(moves) == 3:  # The quicker interval counts, so that a spill is no sign of slowness.
            return min((b.at - a.at) / (b.done - a.done) for a, b in itertools.pairwise(moves))
        if not moves:
            return 0
        # Three long records would be a long wait, so the first and the one in hand will do.
        first, latest = moves[0], moves[-1]
        records = max(latest.done - first.done, 1)
        pace = min(self._seconds_to_start / first.done, (now - first.at) / records)
        if pace * self.batch_size >= _LONG_RECORD_SECONDS:
            return pace
        # A batch that is filled row by row seems done before its call, so the first tells nothing.
        batch_seconds = min(latest.at - first.at, now - latest.at)
        return batch_seconds / records if batch_seconds >= _LONG_RECORD_SECONDS else 0

    def _overhead(self, estimate: Estimate) -> float:
        """The seconds that a new piece would take to get to its first record."""
        starting = self._seconds_to_start - self._pace * self.batch_size
        return max(starting, estimate.seconds_to_return)

    def _backlog(self, estimate: Estimate) -> Backlog | None:
        pace, reading = self._pace, estimate.left * estimate.seconds_to_read
        working = estimate.left * pace - reading
        overhead = self._overhead(estimate)
        least = _LEAST_SECONDS_LEFT_IN_A_PIECE if self.span.start else _LEAST_SECONDS_LEFT
        if estimate.left < 2 or working < max(least, reading, 2 * overhead):
            return None
        shortest = max(_SHORTEST_PIECE_SECONDS, (overhead + reading) / 4)
        return Backlog(working, min(int(working / shortest), estimate.left, _MOST_CUTS))


def _cuts(estimate: Estimate) -> tuple[int, ...]:
    """Evenly spaced places, from the first that is ahead."""
    left = estimate.left
    count = min(left, _MOST_CUTS)
    ranges, passed = deque(estimate.ahead), 0
    cuts = []
    for number in range(count):
        wanted = number * left // count
        while wanted >= passed + len(ranges[0]):
            passed += len(ranges.popleft())
        cuts.append(ranges[0][wanted - passed])
    return tuple(cuts)
