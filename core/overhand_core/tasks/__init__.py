"""Running one attempt at one task, in this process."""

from overhand_core.model.task import Phase

from .attempt import Assignment, Attempt
from .map import MapAttempt, MapOnlyAttempt
from .reduce import ReduceAttempt
from .sample import SampleAttempt

__all__ = ["Assignment", "Attempt", "attempt_type"]


def attempt_type(assignment: Assignment) -> type[Attempt]:
    if assignment.brief.phase is Phase.MAP:
        return MapAttempt if assignment.brief.buckets else MapOnlyAttempt
    return SampleAttempt if assignment.brief.phase is Phase.SAMPLE else ReduceAttempt
