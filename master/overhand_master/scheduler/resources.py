"""Sharing out a step's resources among its attempts, over the whole cluster.

A *resource* is a name and a whole amount, which a step declares: `concurrency=20` is 20 of "calls".
Only the step knows what the name means. An attempt is granted its *share* as it starts, and keeps
it to its end, so no task waits for the master. Shares move to other slots as tasks end or shed.
"""

from collections import Counter
from collections.abc import Sequence

from overhand_core.plan.graph import JobSpec
from overhand_core.plan.tasks import AttemptId

from .stage import StageRun


class Resources:
    """Amounts are by `resource_id`. A step, and so its resources, may be in several stages."""

    def __init__(self, spec: JobSpec, stages: Sequence[StageRun]) -> None:
        self._totals = [spec.resources_of(stage.number) for stage in stages]
        self._users = [stage for stage in stages if self._totals[stage.number]]

    def free(self, stage: StageRun, now: float) -> dict[str, int]:
        """How much is free of each resource that the stage needs."""
        totals = self._totals[stage.number]
        if not totals:
            return {}
        held: Counter[str] = Counter()
        for user in self._users:
            for shares in user.shares_held(now):
                held.update(shares)
        return {resource: total - held[resource] for resource, total in totals.items()}

    def has_room(self, stage: StageRun, now: float) -> bool:
        return all(amount > 0 for amount in self.free(stage, now).values())

    def grant(self, stage: StageRun, starting: int, now: float) -> dict[str, int]:
        """The shares of the first of so many attempts that could start now."""
        free = self.free(stage, now)
        attempts = min([starting, *free.values()])
        return {resource: -(-amount // attempts) for resource, amount in free.items()}

    def most_pieces(self, stage: StageRun, attempt: AttemptId, wanted: int, now: float) -> int:
        """Of those `wanted`, how many could run at once in place of a running attempt."""
        own, free = stage.running[attempt].shares, self.free(stage, now)
        return min([wanted, *(own[resource] + free[resource] for resource in free)])
