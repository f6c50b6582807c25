"""Planning a join: whether a side is small enough to send whole, and the dividing of hot keys."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from .graph import JobSpec, Side
from .placement import HeavyKey
from .tasks import Portion, ReducePartition

# As loads. A table takes no more than that of a task's memory.
SMALL_TABLE, LARGEST_TABLE = 16 << 20, 256 << 20
_PAST_EVERY_MAP = 1 << 62

_LoadsByMap = dict[int, int]  # of one key on one side, by the maps' ordinals, in order


def largest_table(spec: JobSpec) -> int:
    """A job's tables share half of a slot's usual memory, or of less if a worker has less."""
    if not spec.capacity:
        return min(SMALL_TABLE, LARGEST_TABLE)
    tables = {table.step for stage in spec.stages for table in stage.tables}
    room = min(spec.capacity.slot_memory // 2, LARGEST_TABLE) // len(tables)
    return min(max(room, SMALL_TABLE), LARGEST_TABLE)


class MapReport(NamedTuple):
    side: Side | None
    ordinal: int  # see `map_ordinal`
    heavy_keys: Iterable[HeavyKey]


def divided(
    reports: Iterable[MapReport], wholes: Sequence[ReducePartition], mean: float
) -> Iterator[ReducePartition]:
    """Partitions of about the `mean` load, in place of these, which each have a single key."""
    by_key = {(whole.buckets[0], whole.filters[0].hashes[0]): whole for whole in wholes}
    loads = {key: defaultdict[Side, _LoadsByMap](dict) for key in by_key}
    for side, ordinal, heavy_keys in reports:
        for load, bucket, hashed in heavy_keys:
            if side and (bucket, hashed) in loads:
                loads[bucket, hashed][side][ordinal] = load
    for key, whole in by_key.items():
        yield from _portions(whole, loads[key], mean) if loads[key] else [whole]


def _portions(
    whole: ReducePartition, sides: Mapping[Side, _LoadsByMap], mean: float
) -> list[ReducePartition]:
    """Each portion gets some of the larger side, so none takes the other side for unmatched."""
    side = max(sides, key=lambda side: sum(sides[side].values()))
    own = sum(sides[side].values())
    repeated = whole.load - own
    # Where the other side alone fills a reducer, smaller portions would mostly repeat it.
    share = own / math.ceil(own / max(mean - repeated, mean / 2))
    starts, loads, filled = [0], [repeated], 0
    for ordinal, load in sides[side].items():
        if filled and filled + load / 2 > share * len(starts):
            starts.append(ordinal)
            loads.append(repeated)
        filled += load
        loads[-1] += load
    stops = [*starts[1:], _PAST_EVERY_MAP]
    return [
        replace(whole, load=load, portion=Portion(side, start, stop))
        for load, start, stop in zip(loads, starts, stops, strict=True)
    ]
