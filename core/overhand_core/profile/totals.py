"""Adding samples and profiles up, in bounded memory."""

from collections.abc import Iterable
from typing import NamedTuple

from .model import Frame, HotLine, Profile, ProfileSummary, Stack, summed_lines

MOST_STACKS = 200
_MOST_HOT_LINES = 20


class CallPath(NamedTuple):
    """A stack as the user is shown it."""

    frames: tuple[Frame, ...]  # the outermost first
    is_users: bool  # whether a function of the job was running


class ProfileTotals:
    def __init__(self, profiles: Iterable[Profile | None] = ()) -> None:
        self.peak_memory = 0
        self._seconds: dict[CallPath, tuple[float, float]] = {}  # busy, and waiting
        for profile in filter(None, profiles):
            self.include(profile)

    def add(self, path: CallPath, busy: float, waiting: float) -> None:
        if len(self._seconds) > 2 * MOST_STACKS:
            self._trim()
        before = self._seconds.get(path, (0, 0))
        self._seconds[path] = before[0] + busy, before[1] + waiting

    def include(self, profile: Profile) -> None:
        self.peak_memory = max(self.peak_memory, profile.peak_memory)
        for stack in profile.stacks:
            frames = tuple(profile.frames[index] for index in stack.frames)
            self.add(CallPath(frames, stack.is_users), stack.busy, stack.waiting)

    def _trim(self) -> None:
        """The lightest stacks lose their innermost frames, so their time stays with the callers."""
        while len(self._seconds) > MOST_STACKS:
            excess = len(self._seconds) - MOST_STACKS
            paths = (path for path in self._seconds if path.frames)
            lightest = sorted(paths, key=lambda path: sum(self._seconds[path]))[:excess]
            for path, seconds in [(path, self._seconds.pop(path)) for path in lightest]:
                self.add(CallPath(path.frames[:-1], path.is_users), *seconds)

    def profile(self) -> Profile:
        self._trim()
        indices: dict[Frame, int] = {}
        stacks = []
        for path, (busy, waiting) in self._seconds.items():
            frames = tuple(indices.setdefault(frame, len(indices)) for frame in path.frames)
            stacks.append(Stack(frames, path.is_users, busy, waiting))
        return Profile(tuple(indices), tuple(stacks), self.peak_memory)

    def of_stage(self, name: str) -> ProfileSummary:
        every = self._seconds.items()
        functions = sum(busy for path, (busy, _) in every if path.is_users)
        engine = sum(busy for path, (busy, _) in every if not path.is_users)
        waiting = sum(waiting for _, waiting in self._seconds.values())
        return ProfileSummary(name, functions, engine, waiting, self.peak_memory, self._hot_lines())

    def _hot_lines(self) -> tuple[HotLine, ...]:
        lines = []
        for path, (busy, waiting) in self._seconds.items():
            # From the inside, so that a line comes before a caller that has no other time.
            own = ((frame.place, frame.source) for frame in reversed(path.frames) if frame.is_own)
            for line in dict.fromkeys(own):  # once each, even in a recursion
                lines.append(HotLine(*line, busy + waiting, waiting))
        return tuple(summed_lines(lines)[:_MOST_HOT_LINES])
