"""The map's output buffer: groups pairs by key as they come, and gives them back sorted."""

import bisect
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from overhand_core import limits

from .. import keys, rules, values
from .entries import Entry, write_blocks
from .sinks import Sink

# What CPython spends on a key and on a value here, beyond their bytes.
_KEY_OVERHEAD, _VALUE_OVERHEAD = 500, 50


def _encode(key: Any, portable: bool = False) -> tuple[bytes, int]:
    out = bytearray()
    flags = keys.append_key(out, key, portable)
    return bytes(out), flags


def encode_key(key: Any) -> bytes:
    """Bytes that sort and compare as the key does."""
    return _encode(key)[0]


def stable_hash(key: Any) -> int:
    """A 64-bit hash that is the same for equal keys, in every process, job and release."""
    return keys.hash_bytes(_encode(key, portable=True)[0])


class Buffer(Sink):
    """Calls `spill`, which must `drain` it, whenever it holds `limit_bytes`.

    A pair's bucket comes from the first of these that is given: `partition(key, value, buckets)`,
    `place(group)`, the encoded `cuts`, or else the group's hash. `group` and `place` are called
    once for each distinct key that the buffer holds.
    """

    def __init__(
        self,
        buckets: int,
        limit_bytes: int,
        spill: Callable[[], object],
        group: Callable[[Any], Any] | None = None,
        partition: Callable[[Any, Any, int], Any] | None = None,
        place: Callable[[Any], int] | None = None,
        cuts: Sequence[bytes] | None = None,
    ) -> None:
        super().__init__()
        self._buckets, self._limit_bytes, self._spill = buckets, limit_bytes, spill
        self._group, self._partition, self._place, self._cuts = group, partition, place, cuts
        self._held: dict[tuple[int | None, bytes], tuple[int, Entry, list[bytes]]] = {}
        self._held_bytes = 0

    def _put(self, key: Any, value: Any) -> None:
        key_bytes, flags = _encode(key)
        value_bytes = values.encode_value(value)
        if len(key_bytes) > limits.KEY_BYTES or len(value_bytes) > limits.RECORD_BYTES:
            raise rules.too_large(len(key_bytes), len(value_bytes))
        chosen = None
        if self._partition:
            answer = self._partition(keys.plain(key), value, self._buckets)
            chosen = rules.checked_partition(answer, key, value, self._buckets)
        if (chosen, key_bytes) not in self._held:
            self._held[chosen, key_bytes] = *self._admit(key, key_bytes, flags, chosen), []
        self._held[chosen, key_bytes][2].append(value_bytes)
        self._held_bytes += len(value_bytes) + _VALUE_OVERHEAD
        if self._held_bytes >= self._limit_bytes:
            self._spill()

    def _admit(
        self, key: Any, key_bytes: bytes, flags: int, bucket: int | None
    ) -> tuple[int, Entry]:
        spelled = group = key = keys.plain(key)
        group_bytes = b""
        if self._group:
            group = self._group(key)
            group_bytes, group_flags = _encode(group)
            flags |= group_flags
            group = keys.plain(group)
            spelled = (group, key)
        spelling = values.encode_value(spelled) if flags & keys.SPELLED else b""
        if len(group_bytes) > limits.KEY_BYTES or len(spelling) > limits.RECORD_BYTES:
            raise rules.too_large(len(group_bytes), len(spelling))
        entry = Entry(group_bytes + key_bytes, len(group_bytes), spelling)
        self._held_bytes += 2 * len(entry.key) + len(spelling) + _KEY_OVERHEAD
        if bucket is not None:
            return bucket, entry
        if self._place:
            return self._place(group), entry
        if self._cuts is not None:
            return bisect.bisect_right(self._cuts, entry.group()), entry
        return stable_hash(group) % self._buckets, entry

    def drain(self) -> Iterator[tuple[int, bytes, int]]:
        """Empty the buffer, as (bucket, block, records): one run for each bucket in use."""
        held = sorted(self._held.values(), key=lambda item: (item[0], item[1].key))
        self._held, self._held_bytes = {}, 0
        for bucket, items in itertools.groupby(held, lambda item: item[0]):
            entries = (part for _, entry, encoded in items for part in entry.holding(encoded))
            for block, records in write_blocks(entries):
                yield bucket, block, records
