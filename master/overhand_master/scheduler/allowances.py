"""Sharing out the calls that a step with `concurrency` may make at once, over the whole cluster.

An attempt is given its share as it starts, and keeps it to its end. The calls move to other slots
as tasks end or shed.
"""

from collections import Counter
from collections.abc import Sequence

from overhand_core.plan.graph import JobSpec

from .stage import StageRun


class Allowances:
    def __init__(self, spec: JobSpec, stages: Sequence[StageRun]) -> None:
        self._limits = {
            n: step.concurrency for n, step in enumerate(spec.steps) if step.concurrency
        }
        self._stages = [one for one in stages if not self._limits.keys().isdisjoint(one.spec.steps)]

    def free(self, stage: StageRun, now: float) -> dict[int, int]:
        """For each of the stage's steps that has a limit."""
        steps = [step for step in stage.spec.steps if step in self._limits]
        taken: Counter[int] = Counter()
        for one in self._stages if steps else ():
            for calls in one.calls_taken(now):
                taken.update(calls)
        return {step: self._limits[step] - taken[step] for step in steps}

    def has_room(self, stage: StageRun, now: float) -> bool:
        return all(calls > 0 for calls in self.free(stage, now).values())

    def share(self, stage: StageRun, starting: int, now: float) -> dict[int, int]:
        """For the first of so many attempts that could start now."""
        free = self.free(stage, now)
        attempts = min([starting, *free.values()])
        return {step: -(-calls // attempts) for step, calls in free.items()}

    def most_pieces(self, stage: StageRun, own: dict[int, int], wanted: int, now: float) -> int:
        """Of those `wanted`, how many could run at once in place of an attempt that has `own`."""
        return min([wanted, *(own[step] + calls for step, calls in self.free(stage, now).items())])
