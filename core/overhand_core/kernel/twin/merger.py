"""Merging sorted runs, and handing each key's values to a hook."""

import heapq
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from operator import attrgetter
from typing import Any

from overhand_core import limits

from .. import rules, values
from ..sequences import SpooledValues, Values
from .entries import Entry, read_entries, write_blocks
from .sinks import Sink, checked_pairs


class Merger:
    """Reads runs as one, once. Of equal keys, those of an earlier run come first.

    `groups` and `records` count what has been read. `key` and `values` are what a hook is at work
    on; `values` is None between hooks. `largest` has the size and key of the largest few groups.

    `watch(key, values)` is shown some of the full keys before their hook is: those whose values
    are not all alike, and those with eight times more values than any that it was shown before. It
    answers with how many of the first kind to pass over next. `unwatched` and `most_watched` keep
    count, and can be carried on to another Merger.

    `combine` is spared the keys with one value once `lone_trials` is 0. That counts down with each
    such value that comes back as it was, and becomes -1 if one does not.
    """

    def __init__(
        self,
        runs: Sequence[Iterable[bytes]],
        spool_folder: str,
        watch: Callable[[Any, Any], int] | None = None,
    ) -> None:
        self._entries = heapq.merge(*map(read_entries, runs), key=attrgetter("key"))
        self._spool_folder = spool_folder
        self._watch = watch
        self.unwatched = self.most_watched = 0
        self.largest: list[tuple[int, Any]] = []
        self.lone_trials = -1
        self.lone_values = 0  # that `combine` was spared
        self.groups = 0
        self.records = 0
        self.key: Any = None
        self.values: Values | SpooledValues | None = None

    def blocks(self) -> Iterator[tuple[bytes, int]]:
        """The merged run, as (block, records)."""
        return write_blocks(self._entries)

    def combine(self, combine: Callable[[Any, Any], Any]) -> Iterator[tuple[bytes, int]]:
        """The merged run, with the values of each full key replaced by what `combine` gives."""
        return write_blocks(self._combined(combine))

    def reduce(self, reduce: Callable[[Any, Any], Any] | None, sink: Sink) -> None:
        """Give `sink` what `reduce` makes of each group or, without one, every pair."""
        for _, entries in itertools.groupby(self._entries, Entry.group):
            self.groups += 1
            if reduce:
                self._gather(entries, Entry.decode_group)
                rules.note_large(self.largest, len(self.values or ()), self.key)
                sink.extend("reduce", reduce(self.key, self.values))
            else:
                self._pass_on(entries, sink)
            self.values = None

    def _pass_on(self, group: Iterator[Entry], sink: Sink) -> None:
        for _, entries in itertools.groupby(group, attrgetter("key")):
            before = self.records
            for number, entry in enumerate(entries):
                if number == 0:
                    self.key = entry.decode_key()
                self.records += entry.records
                self.values = Values(values.decode_values(entry.values))
                sink.extend("reduce", [(self.key, value) for value in self.values])
            rules.note_large(self.largest, self.records - before, self.key)

    def _combined(self, combine: Callable[[Any, Any], Any]) -> Iterator[Entry]:
        for _, entries in itertools.groupby(self._entries, attrgetter("key")):
            self.groups += 1
            leading = list(itertools.islice(entries, 2))
            is_lone = [entry.records for entry in leading] == [1]
            if is_lone and self.lone_trials == 0:
                self.records += 1
                self.lone_values += 1
                yield leading[0]
                continue
            first = self._gather(itertools.chain(leading, entries), Entry.decode_key)  # noqa: B031
            combined = list(first.holding(self._encode(combine(self.key, self.values))))
            self.values = None
            if is_lone and self.lone_trials > 0:
                self.lone_trials = self.lone_trials - 1 if combined == leading else -1
            yield from combined

    def _encode(self, combined: Any) -> Iterator[bytes]:
        for key, value in checked_pairs("combine", combined):
            if key is not self.key:
                rules.check_same_key(self.key, key)
            data = values.encode_value(value)
            if len(data) > limits.RECORD_BYTES:
                raise rules.too_large(0, len(data))
            yield data

    def _gather(self, entries: Iterator[Entry], decode: Callable[[Entry], Any]) -> Entry:
        first = next(entries)
        self.key = decode(first)
        head: list[Any] = []
        spooled = None
        size = of_first_key = 0
        for entry in itertools.chain([first], entries):
            self.records += entry.records
            if size < rules.VALUES_IN_MEMORY_BYTES:
                head += values.decode_values(entry.values)
                of_first_key = len(head) if entry.key == first.key else of_first_key
            else:
                spooled = spooled or SpooledValues(head, self._spool_folder, values.decode_values)
                spooled.add_chunk(entry.values, entry.records)
            size += len(entry.values)
        self.values = spooled or Values(head)
        if self._watch:
            self._show(self._watch, first, head[:of_first_key])
        return first

    def _show(self, watch: Callable[[Any, Any], int], first: Entry, shown: list[Any]) -> None:
        if len(shown) > 8 * self.most_watched:
            self.most_watched = len(shown)
            watch(first.decode_key(), shown)
        elif not _are_alike(shown):
            self.unwatched -= 1
            if self.unwatched < 0:
                self.unwatched = watch(first.decode_key(), shown)


def _are_alike(items: list[Any]) -> bool:
    kind = type(items[0])
    is_plain = kind in (int, float, str, bytes, bool, type(None))
    return all(is_plain and type(item) is kind and item == items[0] for item in items[1:])
