"""What an attempt is doing at the moment: the record in hand, and its signs of life."""

import contextlib
from collections import Counter
from collections.abc import Callable, Iterator

from overhand_core.kernel import Forking, Merger, Sink

# The attributes that move while a Sink, a Merger, a Scratch or a Context is in use.
_SIGNS_OF_LIFE = ("records", "position", "blocks_moved", "count_calls")

Where = Callable[[], str]  # finds a record's file and line, which may take a while
# For one step: the user's counters, the built-in ones, and the records that it has passed on.
StepCounts = tuple[dict[str, int] | None, Counter[str], int]
Boundary = tuple[int, list[StepCounts]]  # a place between two records, and the counts there


def _unknown() -> Where:
    return lambda: ""


class Activity:
    """The attempt's steps share one, and another thread reads it."""

    fraction = 0.0  # of a sample that is done. Other work is measured by its `Shedder`.
    ticks = 0  # goes up with each batch that is read, and each concurrent call that ends
    is_held = False  # Set while the calls that `concurrency` limits must not start.
    # In a slow task, the latest boundary that it can go back to. See `rollback`.
    boundary: Boundary | None = None

    def __init__(self) -> None:
        self.origin: Callable[[], Where] = _unknown  # of the record in hand
        self._watched: dict[object, object] = {}

    @contextlib.contextmanager
    def reading(self, origin: Callable[[], Where] = _unknown) -> Iterator[None]:
        before, self.origin = self.origin, origin
        try:
            yield
        finally:
            self.origin = before

    def counting_first(self, sink: Sink) -> Sink:
        """The sink for a hook to fill in place of this one.

        `rollback` goes by `Sink.records`, which must include a pair that failed halfway in. A sink
        counts a hook's pair only once it has it all, and a pair from another sink beforehand.
        """
        return Forking([sink]) if self.boundary else sink

    def watch(self, role: object, part: object) -> None:
        """Take `_SIGNS_OF_LIFE` from this part, in place of the one that had this role before."""
        self._watched[role] = part

    def mark(self) -> object:
        """A value that changes whenever the attempt reads, writes, counts or merges."""
        parts = self._watched.copy().values()  # The attempt's thread may be adding to them.
        return self.ticks, [getattr(part, name, 0) for part in parts for name in _SIGNS_OF_LIFE]

    def reading_mark(self) -> int:
        """A value that changes as a hook reads its `values`. It is slow to work out."""
        parts = self._watched.copy().values()
        in_hand = (part.values for part in parts if isinstance(part, Merger))
        return sum(values.reading_mark() for values in in_hand if values is not None)
