"""A profile as it travels, and the few figures that stand for it in a status."""

from collections import Counter
from collections.abc import Iterable, Sequence

from overhand_core.structs import FrozenStruct


class Frame(FrozenStruct):
    function: str  # or a part of the engine, which has no place
    place: str = ""  # such as job.py:12
    source: str = ""  # of that line, if it is the user's own
    is_own: bool = False


class Stack(FrozenStruct):
    frames: tuple[int, ...]  # indices into the profile's, the outermost first
    is_users: bool  # whether a function of the job was running
    busy: float  # seconds
    waiting: float


class Profile(FrozenStruct):
    frames: tuple[Frame, ...] = ()
    stacks: tuple[Stack, ...] = ()
    peak_memory: int = 0  # of a task's process


class LiveProfile(FrozenStruct):
    """A running attempt, as it was last seen."""

    profile: Profile  # since it began
    stack: tuple[Frame, ...] = ()
    still_seconds: float = 0  # since it last read, wrote or counted anything
    carries_state: bool = False  # whether that has kept it from shedding


class HotLine(FrozenStruct):
    place: str
    source: str
    seconds: float  # with all that it called
    waiting: float  # of those


class ProfileSummary(FrozenStruct):
    """Times are in seconds, summed over the stage's attempts."""

    name: str
    functions: float
    engine: float
    waiting: float
    peak_memory: int  # the highest of any task
    hot_lines: tuple[HotLine, ...] = ()
    kept_whole: str = ""  # why slow tasks did not share their work with idle slots


def total_seconds(stages: Iterable[ProfileSummary]) -> float:
    return sum(stage.functions + stage.engine + stage.waiting for stage in stages)


def hot_lines(stages: Sequence[ProfileSummary]) -> list[HotLine]:
    """Over the whole job, the hottest first."""
    return summed_lines(line for stage in stages for line in stage.hot_lines)


def summed_lines(lines: Iterable[HotLine]) -> list[HotLine]:
    """Each distinct line with all its time, the hottest first."""
    seconds, waiting = Counter[tuple[str, str]](), Counter[tuple[str, str]]()
    for line in lines:
        seconds.update({(line.place, line.source): line.seconds})
        waiting.update({(line.place, line.source): line.waiting})
    return [HotLine(*key, total, waiting[key]) for key, total in seconds.most_common()]
