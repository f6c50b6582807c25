"""Keeping the records that a slow task has done, when the next one fails.

Between its records, a slow task notes a *boundary*: its place, and what each step has counted. If a
record then fails and nothing has reached the output since, the task takes those counts back and
ends as if it had shed there. Another task starts at the record that failed.
"""

import copy
from collections.abc import Sequence

from .running_step import RunningStep
from .shedding import Shedder


def note_boundary(steps: Sequence[RunningStep], place: int | None) -> None:
    """`place` is None if the task is not slow. While a batch is filling, the boundary stays."""
    activity = steps[0].activity
    if place is None:
        activity.boundary = None
    elif _have_caught_up(steps):
        counts = [
            (copy.copy(step.context.counts), step.tally.copy(), step.out.records) for step in steps
        ]
        activity.boundary = place, counts


def _have_caught_up(steps: Sequence[RunningStep]) -> bool:
    """Have the steps work on the blocks that wait for them. Return whether no batch waits."""
    for step in steps:
        step.flush()
    return not any(step.is_filling_a_batch() for step in steps)


def roll_back(steps: Sequence[RunningStep], shedder: Shedder) -> bool:
    """After a failure, go back to the latest boundary. Return False if that cannot be done."""
    boundary = steps[0].activity.boundary
    if not boundary or any(step.skipper and step.skipper.skipped for step in steps):
        return False
    place, counts = boundary
    concurrent = [number for number, step in enumerate(steps) if step.code.is_concurrent]
    if concurrent:
        # Results are passed on in order, so only the steps before the call have gone past it.
        number, *others = concurrent
        counts = counts[:number]
        is_only_failure = steps[number].has_failed_call and not others
        is_untouched = is_only_failure and _have_caught_up(steps[number:])
    else:
        _, _, records = counts[-1]
        is_untouched = steps[-1].out.records == records
    if not (is_untouched and shedder.stop_at(place)):
        return False
    for step, counted in zip(steps, counts, strict=False):
        step.context.counts, step.tally, step.records_kept = counted
    return True
