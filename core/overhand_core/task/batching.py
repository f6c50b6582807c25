"""Gathering the batches of `map_batches`, and finding the bad items in one that fails."""

import copy
import itertools
from collections.abc import Callable, Sequence
from typing import Any

from overhand_core.errors import short, takes_origin
from overhand_core.formats import tables
from overhand_core.kernel import BatchSink, CallSink, Column, Columns, Sink
from overhand_core.steps.batches import MapBatches

from .activity import Activity, Place
from .running_step import RunningStep
from .skipping import Skipper


class Batcher:
    """Fill `sink`, and then call `flush`. `copied` keeps an item as it is at that moment."""

    def __init__(
        self,
        step: RunningStep,
        out: Sink,
        copied: Callable[[Any], Any],
        skipper: Skipper | None,
        activity: Activity,
    ) -> None:
        assert isinstance(step.code, MapBatches)
        self._step, self._code, self._out = step, step.code, out
        self._copied, self._skipper, self._activity = copied, skipper, activity
        self._items: list[Any] = []  # the latest, which follow those in `_pieces`
        self._pieces: list[Sequence[Any]] = []
        self._room = self._code.batch_size
        self._places: list[Place] = []  # of the first item, or of all if they may be skipped
        self.sink = CallSink(self._take) if skipper else BatchSink(self._take, self._take_columns)
        self._numbers: list[int] = []  # of the items, if they may be skipped
        step.is_empty = self.is_empty

    def is_empty(self) -> bool:
        return self._room == self._code.batch_size

    def _take(self, _: Any, item: Any) -> None:
        if self._skipper:
            if error := self._skipper.next_is_known_bad():
                self._skipper.give_up(error, self._activity.origin, item)
                return
            self._numbers.append(self._skipper.records)
        self._items.append(self._copied(item))
        if self._skipper or not self._places:
            self._places.append(self._activity.origin())
        self._room -= 1
        if not self._room:
            self.flush()

    def _take_columns(self, columns: Columns) -> int:
        piece = columns[: self._room]
        piece.load()  # while its file is still at that place
        self._pieces += filter(None, (self._items, piece))
        self._items = []
        self._places = self._places or [self._activity.origin()]
        self._room -= len(piece)
        if not self._room:
            self.flush()
        return len(piece)

    def flush(self) -> None:
        if pieces := [*self._pieces, *filter(None, [self._items])]:
            # What comes of a batch can no longer be traced to one record of the input.
            with self._activity.reading(), self._step.at_work(takes_origin):
                self._give(pieces, self._places, self._numbers)
        self._numbers = []
        self._items, self._pieces, self._places, self._room = [], [], [], self._code.batch_size

    def _give(
        self, pieces: Sequence[Sequence[Any]], places: list[Place], numbers: list[int]
    ) -> None:
        """A batch that fails is halved until the bad items are found, if they may be skipped."""
        made: list[Columns | list[Any]] = []

        def call() -> None:
            try:
                made.extend(self._code.made_of(self._batch_of(pieces)))
            except StopIteration as error:  # It could not pass the generator that called this.
                raise RuntimeError("the function raised StopIteration") from error

        def explain(error: BaseException) -> None:
            error.add_note(f"Batch:  {short(items := _items_in(pieces))}")
            if place := places[0]():
                error.add_note(f"Input:  {place}{', and on from there' * (len(items) > 1)}")

        if not self._skipper:
            with self._step.at_work(explain):
                call()
        elif len(items := _items_in(pieces)) == 1:
            with self._step.at_work(explain):
                if error := self._skipper.error_of(call):
                    self._skipper.note_failure(numbers[0], error)
                    self._skipper.give_up(error, lambda: places[0], items[0])
        elif self._skipper.error_of(call):
            half = len(items) // 2
            self._give([items[:half]], places[:half], numbers[:half])
            self._give([items[half:]], places[half:], numbers[half:])
        if self._skipper:
            self._skipper.sample_state()
        for piece in made:
            if isinstance(piece, Columns) and isinstance(self._out, BatchSink):
                piece = _copy_of(piece)  # It is held, and the function may fill its arrays again.
            self._out.map(None, None, piece)

    def _batch_of(self, pieces: Sequence[Sequence[Any]]) -> Any:
        if self._code.form == "list":  # The function may change items that are tried again.
            return copy.deepcopy(_items_in(pieces)) if self._skipper else _items_in(pieces)
        table = tables.joined(list(map(tables.as_arrow, pieces)))
        return tables.as_arrow(_items_in(pieces)) if table is None else table


def _copy_of(columns: Columns) -> Columns:
    length = len(columns)
    copies = [
        Column(parts) if kind is None else Column.from_buffers(kind, length, 0, parts)
        for kind, parts in columns.arrays()
    ]
    return Columns(length, copies, columns.names)


def _items_in(pieces: Sequence[Sequence[Any]]) -> list[Any]:
    return list(itertools.chain.from_iterable(pieces))
