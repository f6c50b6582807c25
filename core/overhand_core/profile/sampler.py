"""The thread that looks, some twenty times a second, at what an attempt is doing."""

import contextlib
import random
import sys
import threading
from collections.abc import Sequence
from time import monotonic, sleep, thread_time
from types import FrameType
from typing import Any, Protocol

from . import stacks, threads
from .meters import BusyClock, MemoryGauge
from .model import Frame, Profile
from .threads import Spot
from .totals import Path, Totals

_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.015, 0.05  # It grows with the attempt's age.
_LONGEST_GLANCE = 0.005
_LATE_SECONDS = 0.02
_MOST_OF_THE_TIME = 0.005  # that sampling may take, however many threads there are
_SECONDS_BETWEEN_WEIGHINGS = 0.25
_KERNELS_SECONDS_A_RECORD = 1e-6  # at the most, for records of a usual size
_MOST_SECONDS_DUE = 1  # so that a quick stretch does not hide a slow one
_MOST_CALLS = 8  # of those in flight, in one sample
_MOST_THREADS = 64  # that are searched for them
_random = random.Random()  # The global generator is the job's.


class Subject(Protocol):
    """What the sampler needs of an attempt. Any thread may ask."""

    def records_moved(self) -> int: ...
    def is_program(self, module: str) -> bool: ...
    def step_functions(self) -> Sequence[tuple[str, str, Any]]: ...
    def coroutines(self) -> Sequence[Any]: ...


class Sampler:
    """Make it on the thread that runs the attempts, and put `begin` and `end` around each."""

    def __init__(self) -> None:
        self.stack: tuple[Frame, ...] = ()  # the latest that was seen
        self._thread_id = threading.get_ident()
        self._reader, self._clock, self._memory = stacks.StackReader(), BusyClock(), MemoryGauge()
        self._lock, self._closing = threading.Lock(), threading.Event()
        self._root: FrameType | None = None  # during an attempt, the frame that began it
        self._subject: Subject | None = None
        self._stage: object = None
        self._totals = Totals()
        self._latest: list[tuple[Path, float]] = []  # with their shares of the last sample
        self._began = self._sampled_at = self._weighed_at = self._cost = self._unsampled = 0.0
        self._records, self._kernels_due, self._busy_share = 0, 0.0, 1.0
        self._thread = threading.Thread(target=self._run, name="overhand-profile", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closing.set()
        self._thread.join()

    def begin(self, stage: object, seconds_to_fetch: float = 0) -> None:
        with self._lock:
            self._totals, self._latest, self.stack, self._records = Totals(), [], (), 0
            if seconds_to_fetch:
                self._totals.add(Path((stacks.FETCHING,), False), 0, seconds_to_fetch)
            if stage != self._stage:
                self._stage, self._unsampled, self._kernels_due = stage, 0, 0
            self._clock.restart()
            self._memory.restart()
            self._began = self._sampled_at = monotonic()
            self._root, self._subject = sys._getframe(1), None

    def follow(self, subject: Subject) -> None:
        """Once the code has been loaded."""
        self._subject, self._reader.is_program = subject, subject.is_program

    def so_far(self) -> Profile:
        with self._lock:
            return self._totals.profile()

    def end(self) -> Profile:
        """An attempt too short to be sampled leaves its time to the next one that is."""
        with self._lock:
            self._root = self._subject = None
            self._reader = stacks.StackReader()  # The old one would keep the attempt's buffers.
            self._unsampled += monotonic() - self._sampled_at
            if self._latest:
                self._count(0)
            self._totals.peak_memory = self._memory.peak()
            return self._totals.profile()

    def _run(self) -> None:
        while True:
            age = monotonic() - self._began
            pause = min(max(age / 10, _SHORTEST_PAUSE), _LONGEST_PAUSE)
            pause = max(pause, self._cost / _MOST_OF_THE_TIME)
            due = monotonic() + pause
            if self._closing.wait(pause):
                return
            if not self._root:
                continue
            began = thread_time()
            with contextlib.suppress(Exception):  # A profile is not worth a failure.
                frames = self._glance(is_late=monotonic() > due + _LATE_SECONDS)
                with self._lock:
                    if self._root and frames:
                        self._sample(frames)
            self._cost += (thread_time() - began - self._cost) / 8

    def _glance(self, is_late: bool) -> list[Spot]:
        """If it is late, a long call has held the GIL, and now is the time to see which."""
        with contextlib.nullcontext() if is_late else threads.prompt_switching():
            if not is_late:
                sleep(_random.uniform(0, _LONGEST_GLANCE))
            root = self._root
            return threads.stacks_of([self._thread_id], root)[0] if root else []

    def _sample(self, frames: list[Spot]) -> None:
        now = monotonic()
        entered = frames.pop() if stacks.has_just_been_entered(frames[-1]) else None
        seconds, self._sampled_at = now - self._sampled_at, now
        self._latest = self._shares(frames, entered, seconds)
        self.stack = max(self._latest, key=lambda one: one[1])[0].frames
        self._busy_share = self._clock.share_of(seconds)
        self._count(seconds)
        if now > self._weighed_at + _SECONDS_BETWEEN_WEIGHINGS:
            self._weighed_at, self._totals.peak_memory = now, self._memory.peak()

    def _count(self, seconds: float) -> None:
        seconds, self._unsampled = seconds + self._unsampled, 0
        busy = seconds * self._busy_share
        for path, share in self._latest:
            self._totals.add(path, share * busy, share * (seconds - busy))

    def _shares(
        self, frames: list[Spot], entered: Spot | None, seconds: float
    ) -> list[tuple[Path, float]]:
        if not (subject := self._subject):
            return [(self._reader.path(frames), 1)]
        if not self._reader.steps:
            self._reader.expect(subject.step_functions())
        before, self._records = self._records, subject.records_moved()
        due = self._kernels_due + max(self._records - before, 0) * _KERNELS_SECONDS_A_RECORD
        self._kernels_due = min(due, _MOST_SECONDS_DUE)
        if (path := self._reader.path(frames)).is_users:
            return [(path, 1)]
        if path.frames == (stacks.CALLING,) and (calls := self._calls(subject)):
            return [(call, 1 / len(calls)) for call in calls]
        # What the kernel cannot have needed for so few records went on the job's functions.
        if not (suspects := self._reader.suspects(frames, entered)):
            return [(path, 1)]
        kernels = min(self._kernels_due / seconds, 1)
        self._kernels_due -= kernels * seconds
        shares = [(path, kernels), *((one, (1 - kernels) / len(suspects)) for one in suspects)]
        return [(path, share) for path, share in shares if share > 0]

    def _calls(self, subject: Subject) -> list[Path]:
        """Some of the calls that the attempt is waiting for. Those on threads come first, because
        a coroutine that is running keeps all the others from doing so."""
        reader, paths = self._reader, list[Path]()
        others = {one.ident for one in threading.enumerate()} - {self._thread_id}
        for frames in threads.stacks_of(_random.sample([*others], min(len(others), _MOST_THREADS))):
            if any(map(stacks.is_making_calls, frames)):
                path = reader.path(frames)
                paths += [path] if path.is_users else reader.suspects(frames, None)
            if len(paths) >= _MOST_CALLS:
                break
        if paths:
            return paths
        every = subject.coroutines()
        for coroutine in _random.sample(every, len(every)):
            frames = threads.awaiting_frames(coroutine)
            is_a_call = frames and stacks.is_making_calls(frames[0])
            if is_a_call and (path := reader.path(frames)).is_users:
                paths.append(path)
            if len(paths) >= _MOST_CALLS:
                break
        return paths
