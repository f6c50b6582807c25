"""Dividing work among reducers, from a sample of keys or from the sizes of buckets.

A *load* stands for the time that some records take to reduce, counted in bytes.
"""

import heapq
import itertools
import math
import struct
from collections import defaultdict
from collections.abc import Iterable, Sequence
from operator import attrgetter
from typing import NamedTuple

from .kernel.rules import RECORD_LOAD
from .model.task import Sample, Share, Sieve

_HEAVY_KEY = struct.Struct("<QIQ")
_bucket_of = attrgetter("bucket")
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


class HeavyKey(NamedTuple):
    load: int
    bucket: int
    hash: int


def pack_heavy_keys(keys: Iterable[HeavyKey], most: int) -> bytes:
    return b"".join(_HEAVY_KEY.pack(*key) for key in heapq.nlargest(most, keys))


class _Lot(NamedTuple):
    """What cannot be divided further: one heavy key, or a bucket without its heavy keys."""

    load: int
    bucket: int
    sieve: Sieve | None = None


def balance(
    bucket_loads: Sequence[int], heavy_keys: Iterable[bytes], reducers: int, is_exact: bool
) -> list[tuple[Share, int]]:
    """Each reducer's share and load: the largest lot first, always onto the lightest reducer.

    Unless the number `is_exact`, there are fewer reducers where some would have nothing to do.
    """
    lots = _lots(bucket_loads, heavy_keys, sum(bucket_loads) / reducers)
    if not is_exact:
        reducers = min(reducers, max(sum(lot.load > 0 for lot in lots), 1))
    shares: list[list[_Lot]] = [[] for _ in range(reducers)]
    # Empty lots are placed too: a map that runs again may fill them.
    lightest = [(0, 0, reducer) for reducer in range(reducers)]
    for lot in sorted(lots, key=lambda lot: -lot.load):
        load, count, reducer = lightest[0]
        shares[reducer].append(lot)
        heapq.heapreplace(lightest, (load + lot.load, count + 1, reducer))
    return [(_share_of(lots), sum(lot.load for lot in lots)) for lots in shares]


def _lots(bucket_loads: Sequence[int], heavy_keys: Iterable[bytes], mean: float) -> list[_Lot]:
    """A bucket that is divided is fetched twice, so only a large one is."""
    totals: defaultdict[tuple[int, int], int] = defaultdict(int)
    for packed in heavy_keys:
        for load, bucket, hashed in _HEAVY_KEY.iter_unpack(packed):
            totals[bucket, hashed] += load
    lots = [_Lot(load, bucket) for bucket, load in enumerate(bucket_loads)]
    for (bucket, hashed), load in sorted(totals.items()):
        if load > mean / 8 and bucket_loads[bucket] > mean / 2:
            rest = lots[bucket]
            taken = (*(rest.sieve.hashes if rest.sieve else ()), hashed)
            lots[bucket] = _Lot(max(rest.load - load, 0), bucket, Sieve(bucket, taken, keep=False))
            lots.append(_Lot(load, bucket, Sieve(bucket, (hashed,), keep=True)))
    return lots


def _share_of(lots: list[_Lot]) -> Share:
    sieves = []
    for bucket, group in itertools.groupby(sorted(lots, key=_bucket_of), _bucket_of):
        own = [lot.sieve for lot in group if lot.sieve]
        kept = {hashed for sieve in own if sieve.keep for hashed in sieve.hashes}
        rest = next((sieve for sieve in own if not sieve.keep), None)
        hashes = set(rest.hashes) - kept if rest else kept
        if hashes:
            sieves.append(Sieve(bucket, tuple(sorted(hashes)), keep=not rest))
    return Share(buckets=tuple(sorted(set(map(_bucket_of, lots)))), sieves=tuple(sieves))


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
    after_full_key = None
    for key, weight in weights:
        overflows = filled + weight / 2 > left / (reducers - len(cuts)) or weight == full
        if (overflows or after_full_key) and filled and len(cuts) < reducers - 1:
            cuts.append(after_full_key or key)
            left, filled = left - filled, 0.0
        filled += weight
        # The very next bytes, so that keys which the sample missed do not join it.
        after_full_key = key + b"\0" if weight == full else None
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
