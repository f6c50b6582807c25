"""Shedding: when slots are idle, the attempts with the most left to do are asked to stop early.

Workers say in their heartbeats which attempts have enough left to be worth it. So a job whose tasks
are all quick never comes here.
"""

import heapq
from collections import Counter

from overhand_core.messages.workers import Shed
from overhand_core.plan.tasks import AttemptId

from .job import JobRun
from .stage import MOST_TASKS_THAT_SHED, ShedRequest


def ask_to_shed(job: JobRun, promised: int, now: float) -> int:
    """`promised` of the idle slots are waiting for pieces already. Return how many more now are."""
    # Each slot goes to the attempt whose pieces would otherwise be the longest. An entry has the
    # negative of that length, the attempt, its whole backlog, and the most pieces that it can use.
    longest = []
    for stage in job.needed:
        for attempt, backlog in stage.backlogs.items():
            if len(stage.tasks) < MOST_TASKS_THAT_SHED and attempt not in stage.shed_requests:
                most_pieces = job.resources.most_pieces(stage, attempt, backlog.pieces, now)
                if most_pieces > 1:
                    longest.append((-backlog.seconds, attempt, backlog.seconds, most_pieces))
    if not longest:
        return 0
    heapq.heapify(longest)
    spare = job.idle_slots(now) - promised
    slots: Counter[AttemptId] = Counter()
    while longest and spare > 0:
        _, attempt, seconds, most_pieces = heapq.heappop(longest)
        slots[attempt] += 1
        spare -= 1
        pieces = slots[attempt] + 1  # The attempt's own slot takes one.
        if pieces < most_pieces:
            heapq.heappush(longest, (-seconds / pieces, attempt, seconds, most_pieces))
    for attempt, count in slots.items():
        stage = job.stages[attempt.stage]
        stage.shed_requests[attempt] = ShedRequest(count, now)
        job.effects.send(stage.running[attempt].worker, Shed(attempt))
    return slots.total()
