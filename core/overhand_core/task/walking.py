"""Keeping a map task's place in its split, so that it can start and stop at any record.

Records are counted from the start of their range. That needs nothing of a format but that it reads
the same file in the same way twice, and it costs a piece the reading of what comes before it.
"""

import contextlib
import time
from collections.abc import Callable, Iterator

from overhand_core.files.descriptions import FileRange
from overhand_core.formats.base import Batch, Unreadable
from overhand_core.kernel import Sink
from overhand_core.plan.tasks import Split, place_of

from .reading import RangeReader
from .shedding import SECONDS_TO_SURVEY, Gauge, Shedder

_NEVER = 1 << 62


class _RangeProgress:
    """How much of one range has been read."""

    def __init__(self, number: int, part: FileRange) -> None:
        self.number, self.part = number, part
        self.records = self.bytes = 0
        self.seconds = 0.0
        self.is_over = False
        self._records_when_bytes_grew = 0

    def note(self, records: int, position: int) -> None:
        self.records += records
        if (used := min(position, self.part.end) - self.part.start) > self.bytes:
            self.bytes, self._records_when_bytes_grew = used, self.records

    def expected_records(self) -> int:
        if self.is_over:
            return self.records
        unread = self.part.end - self.part.start - self.bytes
        by_size = self.records * unread // self.bytes if self.bytes else 0
        # A format that is working from a buffer may have as much again as it has given from it.
        return self.records + max(by_size, self.records - self._records_when_bytes_grew)


class SplitWalk:
    """Read each of `ranges` through `batches`, and pass every batch to `give`, until `is_over`."""

    def __init__(self, split: Split, shedder: Shedder, sink: Sink) -> None:
        self._split, self._shedder, self._sink = split, shedder, sink
        self._start, self._stop = shedder.span.start, shedder.span.stop or _NEVER
        self._place = 0  # of the next record
        self._done = 0
        self._is_mapping = self._has_stopped = False
        self._readings: list[_RangeProgress] = []
        shedder.follow(self)

    @property
    def is_over(self) -> bool:
        return self._has_stopped or self._place >= self._stop

    def ranges(self) -> Iterator[FileRange]:
        for number, part in enumerate(self._split.ranges):
            if self.is_over or place_of(number, 0) >= self._stop:
                return
            if place_of(number + 1, 0) > self._start:
                self._place = place_of(number, 0)
                self._readings.append(_RangeProgress(number, part))
                yield part

    def batches(self, reader: RangeReader) -> Iterator[Batch | Unreadable]:
        batches = self._measured(reader)
        for batch in batches:
            yield batch
            if self.is_over:
                break
        if self._has_stopped:
            self._count_the_rest(batches)
            self._shedder.leave(self.gauge())

    def _measured(self, reader: RangeReader) -> Iterator[Batch | Unreadable]:
        reading, began = self._readings[-1], time.monotonic()
        for batch in reader.batches(reader.source):
            reading.note(_length(batch), reader.stored.tell())
            reading.seconds += time.monotonic() - began
            yield batch
            began = time.monotonic()
        reading.is_over = True

    def _count_the_rest(self, batches: Iterator[Batch | Unreadable]) -> None:
        until = time.monotonic() + SECONDS_TO_SURVEY
        with contextlib.suppress(Exception):  # The task that gets that far will report it.
            for _ in batches:
                if time.monotonic() > until:
                    break

    def give(self, batch: Batch | Unreadable, take: Callable[[Batch | Unreadable], int]) -> None:
        """Have `take` map the records that are this task's. `take` returns how many it mapped."""
        first, end = self._place, self._place + _length(batch)
        self._place = min(max(first, self._start), end)
        while self._place < end and not self.is_over:
            if self._shedder.should_stop():
                self._has_stopped = True
                return
            stride = self._shedder.stride_from(self._place) or _NEVER
            stop = min(end, self._stop, self._place + stride)
            own = _sliced(batch, self._place - first, stop - first)
            self._is_mapping = True
            taken = take(own)
            self._is_mapping = False
            self._place += taken
            self._done += taken

    def set_pausing(self, is_pausing: bool) -> None:
        self._sink.is_pausing = is_pausing

    def gauge(self) -> Gauge:
        if not (readings := self._readings[:]):
            return Gauge(0, (), 0, 0)
        current, in_hand = readings[-1], self._sink.position if self._is_mapping else 0
        records, size = (
            sum(reading.records for reading in readings),
            sum(reading.bytes for reading in readings),
        )
        place = max(self._place + in_hand, self._start)
        ahead = [range(place, place_of(current.number, current.expected_records()))]
        for number in range(current.number + 1, len(self._split.ranges)):
            part = self._split.ranges[number]
            are_whole_files = records == len(readings)
            expected = 1 if are_whole_files else (part.end - part.start) * records // max(size, 1)
            ahead.append(range(place_of(number, 0), place_of(number, max(expected, 1))))
        own = [range(places.start, min(places.stop, self._stop)) for places in ahead]
        seconds_to_read = sum(reading.seconds for reading in readings) / max(records, 1)
        return Gauge(self._done + in_hand, own, seconds_to_read, current.seconds)


def _length(batch: Batch | Unreadable) -> int:
    return 1 if isinstance(batch, Unreadable) else len(batch.marks)


def _sliced(batch: Batch | Unreadable, start: int, stop: int) -> Batch | Unreadable:
    if isinstance(batch, Unreadable) or stop - start == len(batch.marks):
        return batch
    return Batch(batch.keys[start:stop], batch.values[start:stop], batch.marks[start:stop])
