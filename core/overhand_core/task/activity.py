"""The signs that an attempt is getting on, for another thread to watch."""

import contextlib
from collections.abc import Callable, Iterator
from typing import NamedTuple

from overhand_core.api.job import Context
from overhand_core.kernel import Merger, Sink
from overhand_core.shuffle.scratch import Scratch

Part = Sink | Merger | Scratch | Context
Place = Callable[[], str]  # says where a record is, which may take a while


class Boundary(NamedTuple):
    """The place between two records where a slow task last was."""

    place: int
    # Of each step: the user's counters, the built-in ones, and the records that it had passed on.
    counts: list[tuple[dict[str, int] | None, dict[str, int], int]]


def _unknown() -> Place:
    return lambda: ""


class Activity:
    def __init__(self) -> None:
        self.fraction = 0.0  # of a sample. Other work is measured by its `Shedder`.
        self.batches = 0
        self.is_held = False  # Set while the calls that `concurrency` limits must not start.
        self.origin: Callable[[], Place] = _unknown  # of the record in hand
        self.boundary: Boundary | None = None
        self.before_failed_call: Boundary | None = None  # if that was made apart, some records ago
        self._watched: dict[object, tuple[Part, ...]] = {}

    @contextlib.contextmanager
    def reading(self, origin: Callable[[], Place] = _unknown) -> Iterator[None]:
        before, self.origin = self.origin, origin
        try:
            yield
        finally:
            self.origin = before

    def watch(self, role: object, *parts: Part) -> None:
        """In place of whatever had that role before."""
        self._watched = self._watched | {role: parts}  # A copy, since another thread reads it.

    def _parts(self) -> Iterator[Part]:
        return (part for parts in self._watched.values() for part in parts)

    def mark(self) -> tuple[object, ...]:
        """Changes whenever the attempt reads, writes, counts or merges."""
        return self.batches, *map(_mark_of, self._parts())

    def reading_mark(self) -> int:
        """Changes as a hook reads its `values`. Slow, so ask only when all else is still."""
        in_hand = (part.values for part in self._parts() if isinstance(part, Merger))
        return sum(values.reading_mark() for values in in_hand if values is not None)


def _mark_of(part: Part) -> object:
    match part:
        case Sink():
            return part.records, part.position
        case Merger():
            return part.records
        case Scratch():
            return part.blocks_moved
        case Context():
            return part.count_calls
