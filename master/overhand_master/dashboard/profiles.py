"""A job's profile as its page shows it: a flame graph, the hot lines, and stuck tasks."""

import heapq
from collections.abc import Iterable, Sequence
from operator import itemgetter
from typing import Any

from msgspec import Struct, structs

from overhand_core.messages.status import JobReport
from overhand_core.profile.model import Frame, Profile, hot_lines, total_seconds
from overhand_master.scheduler.job import JobRun

_STUCK_SECONDS = 5
_MOST_STUCK, _MOST_HOT_LINES = 3, 5
_NARROWEST = 0.003  # of the graph's width


class _Box(Struct):
    """Of the flame graph: a frame, and the frames that it called."""

    frame: Frame
    kind: str
    seconds: float = 0
    waiting: float = 0
    inner: dict[Frame, "_Box"] = {}


def stuck_attempts(job: JobRun) -> list[dict[str, Any]]:
    """The few running attempts that have made no progress for the longest."""
    stuck = (
        {
            "attempt": str(attempt),
            "phase": stage.spec.phase,
            "worker": stage.running[attempt].worker,
            "seconds": live.still_seconds,
            "stack": live.stack,
        }
        for stage in job.needed
        for attempt, live in stage.profiler.live_profiles.items()
        if live.still_seconds >= _STUCK_SECONDS
    )
    return heapq.nlargest(_MOST_STUCK, stuck, itemgetter("seconds"))


def view(status: JobReport, profiles: Sequence[Profile]) -> dict[str, Any]:
    """There is a profile for each stage of the status."""
    stages = map(_stage_box, (stage.name for stage in status.profile), profiles)
    return {
        "flames": _drawn(stages, _NARROWEST * total_seconds(status.profile)),
        "hot_lines": hot_lines(status.profile)[:_MOST_HOT_LINES],
    }


def _stage_box(name: str, profile: Profile) -> _Box:
    root = _Box(Frame(name), "stage")
    for stack in profile.stacks:
        boxes = [root]
        for frame in (profile.frames[index] for index in stack.frames):
            kind = "own" if frame.is_own else "library" if frame.place else "engine"
            boxes.append(boxes[-1].inner.setdefault(frame, _Box(frame, kind)))
        for box in boxes:
            box.seconds += stack.busy + stack.waiting
            box.waiting += stack.waiting
    return root


def _drawn(boxes: Iterable[_Box], least_seconds: float) -> list[dict[str, Any]]:
    """Inner boxes are sorted by name, so that they keep their places while the job runs."""
    return [
        structs.asdict(box)
        | {"inner": _drawn(sorted(box.inner.values(), key=_order), least_seconds)}
        for box in boxes
        if box.seconds > least_seconds
    ]


def _order(box: _Box) -> tuple[object, ...]:
    return box.kind == "engine", box.frame.function, box.frame.place
