"""Keeping a map task's place in its split, so that it can start and stop at any record.

A record's *place* is the number of its range, with the number of records before it in that range.
A run of small files counts as one range. That needs nothing of a format but that it reads the same
file in the same way twice. The price is that a task which starts within a range has to read the
records before its own.
"""

import contextlib
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from overhand_core.files.descriptions import FileRange
from overhand_core.formats.base import Batch, Unreadable
from overhand_core.plan.tasks import Split, place_of

from .map import length_of
from .reading import FileMapper, Piece, Take
from .shedding import NO_LIMIT, SECONDS_TO_COUNT_THE_REST, Estimate, Shedder


@dataclass
class _RangeProgress:
    """How much of one range has been read."""

    number: int
    size: int  # in bytes
    records = bytes = 0
    seconds = 0.0
    expected_records = 0  # in the whole range
    _records_when_bytes_grew = 0

    def note(self, records: int, bytes_read: int) -> None:
        self.records += records
        if min(bytes_read, self.size) > self.bytes:
            self.bytes, self._records_when_bytes_grew = min(bytes_read, self.size), self.records
        by_size = self.records * self.size // self.bytes if self.bytes else 0
        # A format that is working from a buffer may have as much again as it has given from it.
        self.expected_records = max(by_size, 2 * self.records - self._records_when_bytes_grew)


class SplitCursor:
    def __init__(self, split: Split, shedder: Shedder, mapper: FileMapper) -> None:
        self._ranges = list(mapper.groups(split.ranges))
        self._shedder, self._mapper = shedder, mapper
        self._start, self._stop = shedder.span.start, shedder.span.stop or NO_LIMIT
        self._place = 0  # of the next record
        self._done = 0
        self._is_in_a_batch = False  # If so, the sink's position says how many more are done.
        self._has_shed = False
        self._progress: list[_RangeProgress] = []

    def run(self) -> None:
        """Map the records of the task's span, or as many as come before it is asked to shed."""
        self._shedder.start(self._estimate, self._mapper.sink)
        for number, parts in enumerate(self._ranges):
            if self._is_over() or place_of(number, 0) >= self._stop:
                break
            if place_of(number + 1, 0) > self._start:
                self._place = place_of(number, 0)
                self._progress.append(_RangeProgress(number, _size_of(parts)))
                with contextlib.closing(self._mapper.pieces_of(parts)) as pieces:
                    self._map_range(self._measured(pieces))
        self._shedder.finish()
        self._mapper.step.finish("finish_map")

    def _is_over(self) -> bool:
        return self._has_shed or self._place >= self._stop

    def _map_range(self, pieces: Iterator[Piece]) -> None:
        for batch, take, _ in pieces:
            self._map_batch(batch, take)
            if self._is_over():
                break
        if self._has_shed:  # Read on for a moment, for a better estimate of what is left.
            until = time.monotonic() + SECONDS_TO_COUNT_THE_REST
            with contextlib.suppress(Exception):  # The task that gets that far will report it.
                for _ in pieces:
                    if time.monotonic() > until:
                        break
            self._shedder.leave_the_rest(self._estimate())

    def _measured(self, pieces: Iterator[Piece]) -> Iterator[Piece]:
        progress, began = self._progress[-1], time.monotonic()
        for batch, take, bytes_read in pieces:
            progress.note(length_of(batch), bytes_read)
            progress.seconds += time.monotonic() - began
            yield batch, take, bytes_read
            began = time.monotonic()
        progress.expected_records = progress.records

    def _map_batch(self, batch: Batch | Unreadable, take: Take) -> None:
        """Map those of the batch's records that are this task's."""
        first, end = self._place, self._place + length_of(batch)
        self._place = min(max(first, self._start), end)
        while self._place < end and not self._is_over():
            allowed = self._shedder.records_to_take(self._place)
            if not allowed:
                self._has_shed = True
                return
            stop = min(end, self._stop, self._place + allowed)
            own = batch
            if isinstance(batch, Batch) and (self._place, stop) != (first, end):
                own = Batch(*(column[self._place - first : stop - first] for column in batch))
            self._is_in_a_batch = allowed > 1
            taken = take(own)
            self._is_in_a_batch = False
            self._place += taken
            self._done += taken

    def _estimate(self) -> Estimate:
        begun = self._progress.copy()  # Another thread may be adding to it.
        if not begun:
            return Estimate(0, (), 0, 0)
        current = begun[-1]
        in_hand = self._mapper.sink.position if self._is_in_a_batch else 0
        records = sum(progress.records for progress in begun)
        size = sum(progress.bytes for progress in begun)
        seconds = sum(progress.seconds for progress in begun)
        place = max(self._place + in_hand, self._start)
        ahead = [range(place, place_of(current.number, current.expected_records))]
        are_whole_files = records == len(begun)
        for number in range(current.number + 1, len(self._ranges)):
            parts = self._ranges[number]
            by_size = _size_of(parts) * records // max(size, 1)
            expected = len(parts) if are_whole_files or len(parts) > 1 else by_size
            ahead.append(range(place_of(number, 0), place_of(number, max(expected, 1))))
        own = [range(places.start, min(places.stop, self._stop)) for places in ahead]
        return Estimate(self._done + in_hand, own, seconds / max(records, 1), current.seconds)


def _size_of(parts: Sequence[FileRange]) -> int:
    return sum(part.end - part.start for part in parts)
