"""Dividing work among reducers, from a sample of keys or from the sizes of buckets.

A *load* stands for the time that some records take to reduce, counted in bytes.
"""

import heapq
import math
import struct
from collections import defaultdict
from collections.abc import Iterable, Sequence

from .model.task import Sample

RECORD_LOAD = 100  # Handling a record costs about as much as moving this many bytes.
_SMALL_REDUCER, _LARGE_REDUCER = 16 << 20, 512 << 20
_USUAL_REDUCERS = 8


def load_of(records: float, size: float) -> int:
    return int(records * RECORD_LOAD + size)


def pack_loads(loads: Sequence[int]) -> bytes:
    return struct.pack(f"<{len(loads)}Q", *loads)


class LoadTotals:
    """The sum of each bucket's load over all maps.

    It is one long integer with 64 bits to a bucket, so that adding a map is a single addition.
    """

    def __init__(self, buckets: int) -> None:
        self._buckets = buckets
        self._sums = 0

    def add(self, packed: bytes) -> None:
        self._sums += int.from_bytes(packed, "little")

    def packed(self) -> bytes:
        return self._sums.to_bytes(8 * self._buckets, "little")

    def by_bucket(self) -> tuple[int, ...]:
        return struct.unpack(f"<{self._buckets}Q", self.packed())


def reducers_for(load: int) -> int:
    """One for a small job, enough for a laptop's cores soon after, and more only for large ones."""
    few = min(math.ceil(load / _SMALL_REDUCER), _USUAL_REDUCERS)
    return max(1, few, math.ceil(load / _LARGE_REDUCER))


def pack_buckets(loads: Sequence[int], reducers: int) -> list[tuple[int, ...]]:
    """Each reducer's buckets: the largest bucket first, always onto the lightest reducer."""
    lightest = [(0, 0, reducer) for reducer in range(reducers)]
    packed: list[list[int]] = [[] for _ in range(reducers)]
    for bucket in sorted(range(len(loads)), key=lambda bucket: -loads[bucket]):
        # Empty buckets are placed too: a map that runs again may fill them.
        load, count, reducer = lightest[0]
        packed[reducer].append(bucket)
        heapq.heapreplace(lightest, (load + loads[bucket], count + 1, reducer))
    return [tuple(sorted(buckets)) for buckets in packed]


def choose_cuts(samples: Iterable[Sample], reducers: int) -> tuple[bytes, ...]:
    """At most `reducers - 1` keys that divide the sampled records evenly."""
    records: defaultdict[bytes, float] = defaultdict(float)
    for sample in samples:
        for key in sample.keys:
            records[key] += sample.records_per_key
    # A key cannot be divided, so one that fills a reducer counts as exactly one reducer's worth.
    full = _fair_share(records.values(), reducers)
    weights = [(key, min(count, full)) for key, count in sorted(records.items())]
    cuts: list[bytes] = []
    left, filled = sum(weight for _, weight in weights), 0.0
    for key, weight in weights:
        overflows = filled + weight / 2 > left / (reducers - len(cuts)) or weight == full
        if overflows and filled and len(cuts) < reducers - 1:
            cuts.append(key)
            left, filled = left - filled, 0.0
        filled += weight
    return tuple(cuts)


def _fair_share(weights: Iterable[float], reducers: int) -> float:
    """What each reducer gets once the keys that are larger than that have a reducer each."""
    descending = sorted(weights, reverse=True)
    left = sum(descending)
    for weight in descending:
        if reducers == 1 or weight <= left / reducers or weight >= left:
            break
        left, reducers = left - weight, reducers - 1
    return left / reducers
