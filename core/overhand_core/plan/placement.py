"""Dividing work among reducers, from a sample of keys or from the sizes of buckets.

A *load* stands for the time that some records take to reduce, counted in bytes.
"""

import heapq
import itertools
import math
import struct
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from operator import attrgetter
from typing import NamedTuple

from overhand_core import limits
from overhand_core.kernel.rules import RECORD_LOAD

from .results import KeySample, TaskResult
from .tasks import KeyFilter, ReducePartition

_LOAD = struct.Struct("<IQ")
_HEAVY_KEY = struct.Struct("<QIQ")
_bucket_of = attrgetter("bucket")
_SMALL_REDUCER, _LARGE_REDUCER = 16 << 20, 512 << 20
_USUAL_REDUCERS = 8


def load_of(records: float, size: float) -> int:
    return int(records * RECORD_LOAD + size)


def pack_loads(loads: Mapping[int, int]) -> bytes:
    """`loads` are by bucket, and leave out the empty ones."""
    return b"".join(itertools.starmap(_LOAD.pack, loads.items()))


def add_loads(totals: list[int], packed: bytes) -> None:
    for bucket, load in _LOAD.iter_unpack(packed):
        totals[bucket] += load


def total_loads(buckets: int, results: Iterable[TaskResult]) -> list[int]:
    totals = [0] * buckets
    for result in results:
        if result.map_output:
            add_loads(totals, result.map_output.loads)
    return totals


def reducers_for(load: int, slots: int = 0) -> int:
    """One reducer for a small job, one for each slot soon after, and more for large jobs."""
    few = min(math.ceil(load / _SMALL_REDUCER), max(slots, _USUAL_REDUCERS))
    return min(max(1, few, math.ceil(load / _LARGE_REDUCER)), limits.REDUCERS)


class HeavyKey(NamedTuple):
    """One of the largest groups that a map has made."""

    load: int
    bucket: int
    hash: int


def pack_heavy_keys(keys: Iterable[HeavyKey], most: int) -> bytes:
    return b"".join(_HEAVY_KEY.pack(*key) for key in heapq.nlargest(most, keys))


def heavy_keys_in(result: TaskResult, buckets: range) -> Iterator[HeavyKey]:
    """The heavy keys of some buckets, which are numbered from the start of that range."""
    packed = result.map_output.heavy_keys if result.map_output else b""
    for load, bucket, hashed in _HEAVY_KEY.iter_unpack(packed):
        if bucket in buckets:
            yield HeavyKey(load, bucket - buckets.start, hashed)


class _Unit(NamedTuple):
    """What cannot be divided further: one heavy key, or a bucket without its heavy keys."""

    load: int
    bucket: int
    filter: KeyFilter | None = None


def balance(
    bucket_loads: Sequence[int],
    heavy_keys: Iterable[HeavyKey],
    reducers: int,
    is_exact: bool,
    sets_hot_keys_apart: bool,
) -> tuple[list[ReducePartition], list[ReducePartition]]:
    """Each reducer's partition: the largest unit first, always onto the lightest reducer.

    Unless the number `is_exact`, there are fewer reducers where some would have nothing to do.
    If hot keys are set apart, the second list has a partition for each key that is too much for
    one reducer. The caller can then divide those.
    """
    mean = sum(bucket_loads) / reducers
    units, too_large = [], []
    for unit in _units(bucket_loads, heavy_keys, mean):
        if sets_hot_keys_apart and unit.filter and unit.filter.keep and unit.load > mean:
            too_large.append(_partition_of([unit]))
        else:
            units.append(unit)
    if not is_exact:
        reducers = min(reducers, max(sum(unit.load > 0 for unit in units), 1))
    shares: list[list[_Unit]] = [[] for _ in range(reducers)]
    # Empty units are placed too: a map that runs again may fill them.
    lightest = [(0, 0, reducer) for reducer in range(reducers)]
    for unit in sorted(units, key=lambda unit: -unit.load):
        load, count, reducer = lightest[0]
        shares[reducer].append(unit)
        heapq.heapreplace(lightest, (load + unit.load, count + 1, reducer))
    return list(map(_partition_of, shares)), too_large


def _units(bucket_loads: Sequence[int], heavy_keys: Iterable[HeavyKey], mean: float) -> list[_Unit]:
    """A bucket that is divided has to be fetched twice, so only a large one is divided."""
    totals: defaultdict[tuple[int, int], int] = defaultdict(int)
    for load, bucket, hashed in heavy_keys:
        if bucket_loads[bucket] > mean / 2:
            totals[bucket, hashed] += load
    units = [_Unit(load, bucket) for bucket, load in enumerate(bucket_loads)]
    for (bucket, hashed), load in sorted(item for item in totals.items() if item[1] > mean / 8):
        rest = units[bucket]
        taken = (*(rest.filter.hashes if rest.filter else ()), hashed)
        units[bucket] = _Unit(
            max(rest.load - load, 0), bucket, KeyFilter(bucket, taken, keep=False)
        )
        units.append(_Unit(load, bucket, KeyFilter(bucket, (hashed,), keep=True)))
    return units


def _partition_of(units: list[_Unit]) -> ReducePartition:
    filters = []
    for bucket, group in itertools.groupby(sorted(units, key=_bucket_of), _bucket_of):
        own = [unit.filter for unit in group if unit.filter]
        kept = {hashed for chosen in own if chosen.keep for hashed in chosen.hashes}
        rest = next((chosen for chosen in own if not chosen.keep), None)
        hashes = set(rest.hashes) - kept if rest else kept
        if hashes:
            filters.append(KeyFilter(bucket, tuple(sorted(hashes)), keep=not rest))
    buckets = sorted(set(map(_bucket_of, units)))
    return ReducePartition(tuple(buckets), tuple(filters), sum(unit.load for unit in units))


def choose_cuts(samples: Iterable[KeySample], reducers: int) -> tuple[bytes, ...]:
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
