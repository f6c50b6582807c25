"""Running one attempt at one task, in this process."""

from overhand_core.model.task import Phase

from .attempt import Assignment, Attempt
from .conform import ConformAttempt
from .map import MapAttempt, MapOnlyAttempt
from .reduce import ReduceAttempt
from .sample import SampleAttempt

__all__ = ["Assignment", "Attempt", "attempt_type"]


def attempt_type(assignment: Assignment) -> type[Attempt]:
    if assignment.brief.phase is Phase.MAP:
        return MapAttempt if assignment.brief.buckets else MapOnlyAttempt
    others = {
        Phase.SAMPLE: SampleAttempt,
        Phase.REDUCE: ReduceAttempt,
        Phase.CONFORM: ConformAttempt,
    }
    return others[assignment.brief.phase]
