"""The thread that records, some twenty times a second, what an attempt is doing.

Each sample stands for all the time since the one before. A thread can see a stack only while it
holds the GIL, which would favour some lines, so two things are corrected:

- A task that often lets go of the GIL would keep the sampler waiting for as long as it did so. The
  switch interval is shortened to prevent that: see `threads.prompt_switching`.
- The kernel cannot be interrupted, so the GIL is handed over at the entry of the next function that
  it calls. That function has not yet run, and is left out of the sample.
"""

import contextlib
import random
import sys
import threading
from collections.abc import Iterable, Sequence
from itertools import islice
from time import monotonic, thread_time
from types import FrameType
from typing import Any, Protocol

from overhand_core.names import is_entry

from . import stacks, threads
from .meters import BusyClock, MemoryGauge
from .model import Frame, Profile
from .threads import FrameCopy
from .totals import CallPath, ProfileTotals

_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.015, 0.05  # The pause grows with the attempt's age.
_LARGEST_OVERHEAD = 0.005  # the share of a core that sampling may take
# Samples are costly while modules are imported, and a short task must not fall between two.
_LONGEST_GAP = 0.15
_SECONDS_BETWEEN_MEMORY_CHECKS = 0.25
_ENGINE_THREADS = 4  # the most that the engine adds to a task's process, this one included
_MOST_CALLS = 8  # of those in flight under `concurrency`, in one sample
_MOST_THREADS = 64  # that are searched for those calls
_random = random.Random()  # The global generator is the job's.


class SampledAttempt(Protocol):
    """What the sampler needs to know of an attempt. It asks from its own thread."""

    def is_program(self, module: str) -> bool: ...
    def step_functions(self) -> Sequence[tuple[str, str, Any]]: ...
    def coroutines(self) -> Sequence[Any]: ...


class Sampler:
    """Make it on the thread that runs the attempts, and put `begin` and `end` around each."""

    def __init__(self) -> None:
        self.stack: tuple[Frame, ...] = ()  # of the latest sample
        self._thread_id = threading.get_ident()
        self._most_threads = threading.active_count() + _ENGINE_THREADS
        self._labeller = stacks.StackLabeller()
        self._clock, self._memory = BusyClock(), MemoryGauge()
        self._lock, self._closing = threading.Lock(), threading.Event()
        self._root: FrameType | None = None  # during an attempt, the frame that began it
        self._attempt: SampledAttempt | None = None
        self._stage: object = None
        self._totals = ProfileTotals()
        self._latest: list[CallPath] = []  # They share the time of the latest sample equally.
        self._busy_share = 1.0  # of that time
        self._began = self._sampled_at = self._memory_checked_at = 0.0
        self._uncounted_seconds = 0.0
        self._thread = threading.Thread(target=self._run, name="overhand-profile", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closing.set()
        self._thread.join()

    def begin(self, stage: object, seconds_to_fetch: float = 0) -> None:
        with self._lock:
            self._totals, self._latest, self.stack = ProfileTotals(), [], ()
            if seconds_to_fetch:
                self._totals.add(CallPath((stacks.FETCHING,), False), 0, seconds_to_fetch)
            if stage != self._stage:
                self._stage, self._uncounted_seconds = stage, 0
            self._clock.restart()
            self._memory.restart()
            self._began = self._sampled_at = monotonic()
            self._root, self._attempt = sys._getframe(1), None

    def follow(self, attempt: SampledAttempt) -> None:
        """Call this once the attempt's code has been loaded."""
        self._attempt, self._labeller.is_program = attempt, attempt.is_program

    def so_far(self) -> Profile:
        with self._lock:
            return self._totals.profile()

    def end(self) -> Profile:
        """An attempt too short to be sampled leaves its time to the stage's next one that is."""
        with self._lock:
            self._root = self._attempt = None
            self._labeller = stacks.StackLabeller()  # The old one keeps the attempt's buffers.
            self._uncounted_seconds += monotonic() - self._sampled_at
            if self._latest:
                self._count()
            self._totals.peak_memory = self._memory.peak()
            return self._totals.profile()

    def _run(self) -> None:
        cost = 0.0  # a moving average of the processor time that a sample takes
        with contextlib.ExitStack() as prompt:
            prompt.enter_context(threads.prompt_switching())
            while True:
                used = thread_time()
                pause = min(max((monotonic() - self._began) / 10, _SHORTEST_PAUSE), _LONGEST_PAUSE)
                pause = min(max(pause, cost / _LARGEST_OVERHEAD), _LONGEST_GAP)
                # An even pace could fall into step with a loop in the task.
                if self._closing.wait(pause * _random.uniform(0.8, 1.2)):
                    return
                if threading.active_count() > self._most_threads:
                    prompt.close()  # It would slow down a job whose own threads want the GIL.
                # A profile is not worth a failure.
                with contextlib.suppress(Exception), self._lock:
                    if self._root:
                        self._sample(threads.stacks_of([self._thread_id], self._root)[0])
                cost += (thread_time() - used - cost) / 8

    def _sample(self, frames: list[FrameCopy]) -> None:
        if is_entry(frames[-1].code, frames[-1].offset):
            frames.pop()
        self._latest = self._paths_of(frames)
        self.stack = self._latest[0].frames
        now = monotonic()
        seconds, self._sampled_at = now - self._sampled_at, now
        self._busy_share = self._clock.share_of(seconds)
        self._uncounted_seconds += seconds
        self._count()
        if now > self._memory_checked_at + _SECONDS_BETWEEN_MEMORY_CHECKS:
            self._memory_checked_at, self._totals.peak_memory = now, self._memory.peak()

    def _count(self) -> None:
        """Give the time that is not yet counted to the latest sample."""
        seconds = self._uncounted_seconds / len(self._latest)
        self._uncounted_seconds = 0
        busy = seconds * self._busy_share
        for path in self._latest:
            self._totals.add(path, busy, seconds - busy)

    def _paths_of(self, frames: list[FrameCopy]) -> list[CallPath]:
        if self._attempt and not self._labeller.steps:
            self._labeller.expect(self._attempt.step_functions())
        path = self._labeller.path(frames)
        if self._attempt and path.frames == (stacks.CALLING,):
            return self._calls_in_flight(self._attempt) or [path]
        return [path]

    def _calls_in_flight(self, attempt: SampledAttempt) -> list[CallPath]:
        """Some of the calls that the attempt is waiting for, chosen at random.

        Those on threads come first, because a coroutine that is running, and so is on the event
        loop's thread, keeps all the others from running.
        """
        others = list({thread.ident for thread in threading.enumerate()} - {self._thread_id})
        on_threads = threads.stacks_of(_random.sample(others, min(len(others), _MOST_THREADS)))
        coroutines = attempt.coroutines()
        suspended = map(threads.awaiting_frames, _random.sample(coroutines, len(coroutines)))
        return self._users_paths(on_threads) or self._users_paths(suspended)

    def _users_paths(self, candidates: Iterable[list[FrameCopy]]) -> list[CallPath]:
        paths = map(self._labeller.path, filter(stacks.is_a_call, candidates))
        return list(islice((path for path in paths if path.is_users), _MOST_CALLS))
