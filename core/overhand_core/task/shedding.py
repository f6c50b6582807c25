"""An attempt's side of shedding: saying how much it could give away, and stopping when asked.

The thread that does the work walks its input, and a watching thread calls `look` and `ask`. All
the figures here are estimates. They decide only whether to stop and where to cut, and any cuts give
the same records.
"""

import itertools
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from overhand_core.plan.results import Backlog, Remainder
from overhand_core.plan.tasks import Task

SECONDS_TO_SURVEY = 0.1  # for counting what is left, after a stop
_LEAST_SECONDS_LEFT = 1
_LEAST_SECONDS_LEFT_IN_A_PIECE = 0.4  # Its records are known to be slow.
_SHORTEST_PIECE_SECONDS = 0.15
_LONG_RECORD_SECONDS = 0.5
_MOST_CUTS = 512
_SECONDS_WORTH_KEEPING = 10
_MOST_SHARE_FOR_TOLLS = 0.05  # of a task that stops only to keep its work
# To take records one at a time costs little beside these: a slow one, or a call on another thread.
SLOW_RECORD_SECONDS, SLOW_CALL_SECONDS = 5e-4, 5e-5


class Gauge(NamedTuple):
    """How far an attempt has come. A reducer's records are its groups."""

    done: int
    ahead: Sequence[range]  # the places of the records that are thought to be left
    seconds_to_read: float  # one record, with no work done on it
    seconds_to_return: float  # for a new task to read up to here

    @property
    def left(self) -> int:
        return sum(map(len, self.ahead))


class Walk(Protocol):
    def gauge(self) -> Gauge:
        """Any thread may ask."""

    def set_pausing(self, is_pausing: bool) -> None:
        """While it is set, the work breaks off before the next record."""


class _Move(NamedTuple):
    at: float
    done: int


class Shedder:
    def __init__(self, task: Task, seconds_to_fetch: float = 0) -> None:
        self.span, self._sheds_often = task.span, task.sheds_often
        self.slow_seconds = SLOW_RECORD_SECONDS
        self.between_records: Callable[[int | None], None] | None = (
            None  # takes a slow task's place
        )
        self._is_slow = self._is_paused_for_pace = False
        self.remainder: Remainder | None = None  # once it has stopped early
        self.has_refused = False
        self.batch_size = 1  # the most records that one call works on
        self._can_stop: Callable[[], bool] | None = None
        self._is_asked = self._has_finished = False
        self._asking = threading.Lock()
        self._walk: Walk | None = None
        self._started = time.monotonic() - seconds_to_fetch
        self._seconds_to_start = 0.0  # until its first records were done
        self._moves: deque[_Move] = deque(maxlen=3)
        self._pace = 0.0  # seconds for each record of late, once that is known

    def allow(self, can_stop: Callable[[], bool] | None) -> None:
        """`can_stop` has the last word, and is asked between two records."""
        self._can_stop = can_stop

    def follow(self, walk: Walk) -> None:
        self._walk = walk

    def ask(self) -> None:
        self._set_asked(True)

    def _set_asked(self, is_asked: bool) -> None:
        with self._asking:
            if self._walk:
                self._is_asked = is_asked and bool(self._can_stop) and not self._has_finished
                self._walk.set_pausing(self._is_asked)

    def stride_from(self, place: int) -> int | None:
        """For the walk to call between records: how many to take before it calls again."""
        if self._is_paused_for_pace:
            with self._asking:
                assert self._walk
                self._is_paused_for_pace = False
                self._walk.set_pausing(self._is_asked)
        is_slow = self._is_slow and self._can_stop is not None
        if self.between_records:
            self.between_records(place if is_slow else None)
        return 1 if is_slow else None

    def _mind_the_pace(self, walk: Walk) -> None:
        was_slow, self._is_slow = self._is_slow, self._pace >= self.slow_seconds
        with self._asking:
            if self._is_slow and not (was_slow or self._has_finished):
                self._is_paused_for_pace = True
                walk.set_pausing(True)

    def stop_at(self, place: int) -> bool:
        """As if it had been asked to, before a record that has failed. Return whether it may."""
        if not (self._walk and self._can_stop and place > self.span.start and self._can_stop()):
            return False
        gauge = self._walk.gauge()
        self.finish()
        self.remainder = Remainder((place,), 1, max(gauge.left, 1) / (gauge.done + gauge.left + 1))
        return True

    def should_stop(self) -> bool:
        """For the walk to call between records. After a no, it carries on to its end."""
        if not (self._is_asked and self._walk):
            return False
        self._set_asked(False)
        # Every attempt does some of the work, so that the job gets on however often it is asked.
        if not (self._can_stop and self._walk.gauge().done):
            return False
        if not self._can_stop():
            self._can_stop, self.has_refused = None, True
        return bool(self._can_stop)

    def finish(self) -> None:
        """The walk is over, and what follows it must not be paused."""
        self._has_finished = True
        self._set_asked(False)

    def leave(self, gauge: Gauge) -> None:
        """The walk has stopped at the first place that is `ahead`, if there is any."""
        if gauge.left:
            backlog = self._backlog(gauge)
            share = gauge.left / (gauge.done + gauge.left)
            self.remainder = Remainder(_cuts(gauge), backlog.pieces if backlog else 1, share)

    def look(self) -> tuple[float, Backlog | None]:
        """Call this at intervals. Return the share that is done, and what could be shed."""
        if not self._walk:
            return 0, None
        gauge, now = self._walk.gauge(), time.monotonic()
        if gauge.done > (self._moves[-1].done if self._moves else 0):
            self._seconds_to_start = self._seconds_to_start or now - self._started
            self._moves.append(_Move(now, gauge.done))
        self._pace = self._recent_pace(now)
        backlog = self._backlog(gauge) if self._can_stop else None
        if self._can_stop:
            self._mind_the_pace(self._walk)
        if backlog and self._sheds_often:
            worth = max(_SECONDS_WORTH_KEEPING, self._toll(gauge) / _MOST_SHARE_FOR_TOLLS)
            if now - self._started >= worth:
                self.ask()
        return gauge.done / max(gauge.done + gauge.left, 1), backlog

    def _recent_pace(self, now: float) -> float:
        """The quicker of two intervals, so that a spill or a load does not pass for slowness."""
        moves = self._moves
        if len(moves) == 3:
            return min((b.at - a.at) / (b.done - a.done) for a, b in itertools.pairwise(moves))
        if not moves:
            return 0
        # With long records that would be a long wait, so the first and the one in hand will do.
        first, latest = moves[0], moves[-1]
        records = max(latest.done - first.done, 1)
        pace = min(self._seconds_to_start / first.done, (now - first.at) / records)
        if pace * self.batch_size >= _LONG_RECORD_SECONDS:
            return pace
        # A batch that is filled row by row seems done before its call, so the first tells nothing.
        batch_seconds = min(latest.at - first.at, now - latest.at)
        return batch_seconds / records if batch_seconds >= _LONG_RECORD_SECONDS else 0

    def _toll(self, gauge: Gauge) -> float:
        """The seconds that each piece pays."""
        starting = self._seconds_to_start - self._pace * self.batch_size
        return max(starting, gauge.seconds_to_return)

    def _backlog(self, gauge: Gauge) -> Backlog | None:
        pace, reading = self._pace, gauge.left * gauge.seconds_to_read
        working = gauge.left * pace - reading
        toll = self._toll(gauge)
        least = _LEAST_SECONDS_LEFT_IN_A_PIECE if self.span.start else _LEAST_SECONDS_LEFT
        if gauge.left < 2 or working < max(least, reading, 2 * toll):
            return None
        shortest = max(_SHORTEST_PIECE_SECONDS, (toll + reading) / 4)
        return Backlog(working, min(int(working / shortest), gauge.left, _MOST_CUTS))


def _cuts(gauge: Gauge) -> tuple[int, ...]:
    """Evenly spaced places, from the first that is ahead."""
    left, count = gauge.left, min(gauge.left, _MOST_CUTS)
    wanted = deque(number * left // count for number in range(count))
    cuts, passed = [], 0
    for places in gauge.ahead:
        while wanted and wanted[0] < passed + len(places):
            cuts.append(places[wanted.popleft() - passed])
        passed += len(places)
    return tuple(cuts)
