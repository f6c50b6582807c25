"""A job's profile as its page shows it: a flame graph, the hot lines, and stuck tasks."""

import heapq
from collections.abc import Sequence
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any, NamedTuple

from overhand_core.messages.status import JobReport
from overhand_core.profile.model import Frame, Profile, hot_lines, total_seconds
from overhand_master.scheduler.job import JobRun

_STUCK_SECONDS = 5
_MOST_STUCK, _MOST_HOT_LINES = 3, 5
_NARROWEST = 0.003  # of the graph's width


class JobProfiles(NamedTuple):
    profiles: Sequence[Profile]  # for each stage of the status
    stuck: Sequence[dict[str, Any]] = ()


@dataclass
class _Box:
    frame: Frame
    kind: str
    seconds: float = 0
    waiting: float = 0
    inner: dict[Frame, "_Box"] = field(default_factory=dict)


def live(job: JobRun) -> JobProfiles:
    still = (
        {
            "attempt": str(attempt),
            "phase": stage.spec.phase,
            "worker": stage.running[attempt].worker,
            "seconds": live_profile.still_seconds,
            "stack": live_profile.stack,
        }
        for stage in job.needed
        for attempt, live_profile in stage.profiler.live_profiles.items()
        if live_profile.still_seconds >= _STUCK_SECONDS
    )
    return JobProfiles(job.profiles(), heapq.nlargest(_MOST_STUCK, still, itemgetter("seconds")))


def view(status: JobReport, snapshot: JobProfiles) -> dict[str, Any]:
    stages = map(_stage_box, (stage.name for stage in status.profile), snapshot.profiles)
    return {
        "flames": _drawn(list(stages), _NARROWEST * total_seconds(status.profile)),
        "hot_lines": hot_lines(status.profile)[:_MOST_HOT_LINES],
        "stuck": snapshot.stuck,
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


def _drawn(boxes: list[_Box], least_seconds: float) -> list[dict[str, Any]]:
    """Inner boxes go by name, so that they keep their places while the job runs."""
    return [
        vars(box) | {"inner": _drawn(sorted(box.inner.values(), key=_order), least_seconds)}
        for box in boxes
        if box.seconds > least_seconds
    ]


def _order(box: _Box) -> tuple[object, ...]:
    return box.kind == "engine", box.frame.function, box.frame.place
