"""Knowing where a slow task stood before the record that fails, so that it can win up to there.

A slow task takes its records one at a time, and notes before each what its steps have counted. If
a user's function then fails before anything of that record has reached the output, the output is
that of a task which stopped at the record, and only the counts have to be put back.

A *holder*, which makes calls at once or gathers batches, works behind the steps that feed it. Each
item that it takes has the point of its record, which is brought up to date for the holder and the
steps after it when the item is passed on.
"""

import contextlib
from collections import Counter
from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol

from overhand_core.api.job import Context
from overhand_core.kernel import Sink


class Step(Protocol):
    context: Context
    tally: Counter[str]


class Saved(NamedTuple):
    counts: dict[str, int] | None
    tally: dict[str, int]
    records: int  # that the step had passed on


class Point(NamedTuple):
    place: int
    steps: list[Saved]
    is_settled: bool  # whether all that came of earlier records had reached the output


class Holder(Protocol):
    def room(self) -> int:
        """How many records it can be given before it calls its function."""

    def is_empty(self) -> bool: ...


class Savepoints:
    def __init__(self) -> None:
        self.in_hand: Point | None = None  # After an error, it is that of the record at fault.
        self.are_possible = True
        self.steps: list[tuple[Step, Sink]] = []  # in order, each with the sink that it fills
        self.holders: dict[Step, Holder] = {}
        self.buffers: dict[Step, Callable[[], object]] = {}  # which flush what a step has been sent

    def stride(self) -> int:
        """How many records to take before the next point."""
        return next((self.holders[one].room() for one, _ in self.steps if one in self.holders), 1)

    def set_at(self, place: int) -> None:
        self.in_hand = self._point(place, [])

    def for_holder(self, step: Step, point: Point | None) -> Point | None:
        """As the first item of a record is passed on."""
        first = next(at for at, (one, _) in enumerate(self.steps) if one is step) if point else 0
        self.in_hand, before = None, self.in_hand
        point = point and self._point(point.place, point.steps[:first], step)
        self.in_hand = before
        return point

    @contextlib.contextmanager
    def passing_on(self, point: Point | None) -> Iterator[None]:
        self.in_hand, before = point, self.in_hand
        yield
        self.in_hand = before

    def _point(self, place: int, earlier: list[Saved], holder: Step | None = None) -> Point:
        own = self.steps[len(earlier) :]
        later = [step for step, _ in own if step is not holder]
        for step in filter(self.buffers.__contains__, later):
            self.buffers[step]()
        saved = [_saved(step, sink) for step, sink in own]
        is_settled = all(self.holders[step].is_empty() for step in later if step in self.holders)
        return Point(place, earlier + saved, is_settled)

    def is_output_untouched(self) -> bool:
        """Whether it holds all that came of the records before the one in hand, and no more."""
        point, (_, output) = self.in_hand, self.steps[-1]
        return point is not None and point.is_settled and point.steps[-1].records == output.records


def _saved(step: Step, sink: Sink) -> Saved:
    counts = step.context.counts
    return Saved(None if counts is None else dict(counts), dict(step.tally), sink.records)
