"""Shedding: when slots are idle, the attempts with the most left to do are asked to stop early.

Workers say in their heartbeats which attempts have enough left to be worth it. So a job whose tasks
are all quick never comes here.
"""

import heapq
from collections import Counter

from msgspec.structs import replace

from overhand_core.messages.workers import Shed
from overhand_core.plan.results import Backlog
from overhand_core.plan.tasks import AttemptId

from .job import JobRun
from .stage import MOST_TASKS_THAT_SHED, Ask, StageRun


def ask_to_shed(job: JobRun, promised: int, now: float) -> int:
    """`promised` of the idle slots are waiting for pieces already. Return how many more now are."""
    stages = (stage for stage in job.needed if len(stage.tasks) < MOST_TASKS_THAT_SHED)
    backlogs = {
        attempt: _within_its_resources(job, stage, attempt, backlog, now)
        for stage in stages
        for attempt, backlog in stage.backlogs.items()
        if attempt not in stage.asks
    }
    backlogs = {attempt: backlog for attempt, backlog in backlogs.items() if backlog.pieces > 1}
    if not backlogs:
        return 0
    # Each slot goes to the attempt whose pieces would otherwise be the longest.
    longest = [(-backlog.seconds, attempt) for attempt, backlog in backlogs.items()]
    heapq.heapify(longest)
    spare, slots = job.idle_slots(now) - promised, Counter(dict.fromkeys(backlogs, 0))
    while longest and spare > 0:
        _, attempt = heapq.heappop(longest)
        slots[attempt] += 1
        spare -= 1
        if (pieces := slots[attempt] + 1) < backlogs[attempt].pieces:
            heapq.heappush(longest, (-backlogs[attempt].seconds / pieces, attempt))
    for attempt, count in (+slots).items():
        stage = job.stages[attempt.stage]
        stage.asks[attempt] = Ask(count, now)
        job.effects.send(stage.running[attempt].worker, Shed(attempt))
    return slots.total()


def _within_its_resources(
    job: JobRun, stage: StageRun, attempt: AttemptId, backlog: Backlog, now: float
) -> Backlog:
    own = stage.running[attempt].shares
    return replace(backlog, pieces=job.resources.most_pieces(stage, own, backlog.pieces, now))
