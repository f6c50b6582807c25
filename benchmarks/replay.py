"""How long some stages would take on a number of slots, given each task's seconds."""

import heapq
from typing import NamedTuple


class Stage(NamedTuple):
    parents: list[int]
    tasks: list[float]


def replay(stages, slots, queues=()):
    """`stages` is by number. Those that are ready first get the slots first.

    Each of `queues` is the seconds that a serial process spends on a task. A task holds its slot
    while it passes through each in turn.
    """
    free_at, queues_free_at, ended_at = [0.0] * slots, [0.0] * len(queues), {}
    while len(ended_at) < len(stages):
        ready_at, number = min(
            (max((ended_at[parent] for parent in stage.parents), default=0.0), number)
            for number, stage in stages.items()
            if number not in ended_at and ended_at.keys() >= set(stage.parents)
        )
        ended_at[number] = ready_at
        for seconds in stages[number].tasks:
            now = max(heapq.heappop(free_at), ready_at)
            for queue, cost in enumerate(queues):
                now = queues_free_at[queue] = max(now, queues_free_at[queue]) + cost
            heapq.heappush(free_at, now + seconds)
            ended_at[number] = max(ended_at[number], now + seconds)
    return max(ended_at.values())
