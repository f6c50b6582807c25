"""Gathering the batches of `map_batches`, and finding the bad items in one that fails."""

from collections.abc import Sequence
from typing import Any

from overhand_core.errors import short, takes_origin
from overhand_core.kernel import BatchSink, CallSink, Column, Columns, Sink
from overhand_core.steps.batches import MapBatches, items_in

from .activity import Where
from .running_step import RunningStep


class Batcher:
    """Fill `sink`, and then call `flush`."""

    def __init__(self, step: RunningStep, out: Sink) -> None:
        assert isinstance(step.code, MapBatches)
        self._step, self._code, self._out, self._skipper = step, step.code, out, step.skipper
        self.sink = (
            CallSink(self._take) if self._skipper else BatchSink(self._take, self._take_columns)
        )
        step.is_filling_a_batch = lambda: bool(self._origins)
        self._start_batch()

    def _start_batch(self) -> None:
        self._items: list[Any] = []  # the last of the pieces
        self._pieces: list[Sequence[Any]] = [self._items]  # lists of items, and Columns
        self._room = self._code.batch_size
        # The first is where the batch starts. If items may be skipped, each has one, and a number.
        self._origins: list[tuple[Where, int]] = []

    def _take(self, _: Any, item: Any) -> None:
        if self._skipper:
            if self._skipper.skips_next(item):
                return
            self._origins.append((self._step.activity.origin(), self._skipper.records))
        elif not self._origins:
            self._origins.append((self._step.activity.origin(), 0))
        self._items.append(self._step.copy_item(item))
        self._room -= 1
        if not self._room:
            self.flush()

    def _take_columns(self, columns: Columns) -> int:
        piece = columns[: self._room]
        piece.load()  # while its file is still at that place
        self._items = []
        self._pieces += piece, self._items
        self._origins.append((self._step.activity.origin(), 0))
        self._room -= len(piece)
        if not self._room:
            self.flush()
        return len(piece)

    def flush(self) -> None:
        if self._origins:
            # What comes of a batch can no longer be traced to one record of the input.
            with self._step.activity.reading(), self._step.at_work(takes_origin):
                self._call(list(filter(None, self._pieces)), self._origins)
        self._start_batch()

    def _call(self, pieces: Sequence[Sequence[Any]], origins: list[tuple[Where, int]]) -> None:
        """A batch that fails is halved until the bad items are found, if they may be skipped."""
        made = []
        skipper, (where, number) = self._skipper, origins[0]

        def call() -> None:
            try:
                made.extend(self._code.items_from_batch(pieces, may_be_retried=bool(skipper)))
            except StopIteration as error:  # It could not pass the generator that called this.
                raise RuntimeError("the function raised StopIteration") from error

        def explain(error: BaseException) -> None:
            items = items_in(pieces)
            error.add_note(f"Batch:  {short(items)}")
            if place := where():
                onwards = ", and on from there" if len(items) > 1 else ""
                error.add_note(f"Input:  {place}{onwards}")

        if not skipper:
            with self._step.at_work(explain):
                call()
        else:
            (items,) = pieces
            with self._step.at_work(explain):
                error = skipper.error_of(call)
                if error and len(items) == 1:
                    skipper.skip_failed(number, error, where, items[0])
            if error and len(items) > 1:
                half = len(items) // 2
                self._call([items[:half]], origins[:half])
                self._call([items[half:]], origins[half:])
            skipper.check_state_if_due()
        for piece in made:
            if isinstance(piece, Columns) and isinstance(self._out, BatchSink):
                # The next step holds the piece, and this function may fill its arrays again.
                piece = _copy_of(piece)
            self._out.map(None, None, piece)


def _copy_of(columns: Columns) -> Columns:
    length = len(columns)
    copies = [
        Column(parts) if kind is None else Column.from_buffers(kind, length, 0, parts)
        for kind, parts in columns.arrays()
    ]
    return Columns(length, copies, columns.names)
