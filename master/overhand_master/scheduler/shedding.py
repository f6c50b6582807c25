"""Shedding: when slots are idle, the attempts with the most left to do are asked to stop early.

Workers say in their heartbeats which attempts have enough left to be worth it. So a job whose tasks
are all quick never comes here.
"""

import heapq
from collections import Counter

from msgspec.structs import replace

from overhand_core.messages.workers import Shed
from overhand_core.plan.results import Outlook
from overhand_core.plan.tasks import AttemptId

from .job import JobRun
from .stage import MOST_TASKS_THAT_SHED, Ask, StageRun


def ask_to_shed(job: JobRun, promised: int, now: float) -> int:
    """`promised` of the idle slots are waiting for pieces already. Return how many more now are."""
    stages = (stage for stage in job.needed if len(stage.tasks) < MOST_TASKS_THAT_SHED)
    outlooks = {
        attempt: _within_its_calls(job, stage, attempt, outlook, now)
        for stage in stages
        for attempt, outlook in stage.outlooks.items()
        if attempt not in stage.asks
    }
    outlooks = {attempt: outlook for attempt, outlook in outlooks.items() if outlook.pieces > 1}
    if not outlooks:
        return 0
    # Each slot goes to the attempt whose pieces would otherwise be the longest.
    longest = [(-outlook.seconds, attempt) for attempt, outlook in outlooks.items()]
    heapq.heapify(longest)
    spare, slots = job.idle_slots(now) - promised, Counter(dict.fromkeys(outlooks, 0))
    while longest and spare > 0:
        _, attempt = heapq.heappop(longest)
        slots[attempt] += 1
        spare -= 1
        if (pieces := slots[attempt] + 1) < outlooks[attempt].pieces:
            heapq.heappush(longest, (-outlooks[attempt].seconds / pieces, attempt))
    for attempt, count in (+slots).items():
        stage = job.stages[attempt.stage]
        stage.asks[attempt] = Ask(count, now)
        job.effects.send(stage.running[attempt].worker, Shed(attempt))
    return slots.total()


def _within_its_calls(
    job: JobRun, stage: StageRun, attempt: AttemptId, outlook: Outlook, now: float
) -> Outlook:
    own = stage.running[attempt].calls
    return replace(outlook, pieces=job.allowances.most_pieces(stage, own, outlook.pieces, now))
