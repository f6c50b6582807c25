"""Deciding whether and when a finished task gets an entry in the cache.

With reuse, every task gets one at once. Without it, an entry is only of use if the job fails, so it
is written at once only where that costs little beside the task, and the job is not a quick one.
The other tasks are remembered, and get theirs if the job does fail.
"""

import contextlib
import io
import math
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from overhand_core.digests import digest_of
from overhand_core.files import filesystem
from overhand_core.plan.graph import Phase
from overhand_core.plan.results import TaskResult
from overhand_core.plan.tasks import PartsConfig, StageConfig, Task

from . import keys
from .cache import TASKS, TaskCache
from .dependencies import Dependencies
from .entries import EntryHeader, frame_of, write_blocks
from .folders import STORAGE_ERRORS, Drafts
from .records import JOBS

SECONDS_OF_A_QUICK_JOB = 2
_SECONDS_FOR_AN_ENTRY = 0.002  # roughly
_BYTES_A_SECOND = 200e6
_MOST_SHARE_OF_A_TASK = 0.05
_LARGEST_IN_MEMORY = 1 << 20
_MOST_IN_MEMORY = 32 << 20
_SWEEPS_TO_FILL = 16  # how often the free room is measured, in the course of filling the cache
_SECONDS_TO_STAY_FULL = 10


@dataclass
class FinishedTask:
    config: StageConfig
    task: Task
    result: TaskResult
    seconds: float
    dependencies: Dependencies | None  # only if it may be reused
    files: dict[str, int]  # by path, the sizes of its buckets and then of its result's files
    contents: Sequence[bytes] = ()  # of those files, if they are held in memory

    @property
    def size(self) -> int:
        return sum(self.files.values())

    def cost(self) -> float:
        """Of keeping the task, as a share of running it again."""
        return (_SECONDS_FOR_AN_ENTRY + self.size / _BYTES_A_SECOND) / max(self.seconds, 1e-6)

    def may_lose_its_files(self) -> bool:
        """What a task made for the next stage is deleted before the job's end."""
        return not all(isinstance(to, PartsConfig) and to.is_output for to in self.config.outputs)


class CacheWriter:
    """For one job's tasks, on one worker. `write` and `keep_the_rest` wait for the disk."""

    def __init__(self, cache: TaskCache) -> None:
        self._cache = cache
        self._began = time.monotonic()
        self._cheap: list[FinishedTask] = []  # These wait until the job proves not to be quick,
        self._costly: list[FinishedTask] = []  # and these until it fails.
        self._memory_left = _MOST_IN_MEMORY
        self._allowance = math.inf  # the bytes to write before the room is measured again
        self._full_until = 0.0
        self._measuring = threading.Lock()

    def due_after(self, finished: FinishedTask) -> list[FinishedTask]:
        """Take note of a task, and return those to `write` now."""
        is_hopeless = finished.config.phase is Phase.CONFORM or keys.unknown_input(finished.task)
        if is_hopeless or not self._cache.config.limit:
            return []
        if finished.dependencies:
            return [finished]
        if finished.cost() > _MOST_SHARE_OF_A_TASK:
            self._secure(finished)
            self._costly.append(finished)
            return []
        if time.monotonic() - self._began >= SECONDS_OF_A_QUICK_JOB:
            due, self._cheap = [*self._cheap, finished], []
            return due
        if not self._secure(finished):
            return [finished]
        self._cheap.append(finished)
        return []

    def _secure(self, finished: FinishedTask) -> bool:
        """Return whether the task's files will last, which small ones do by being read now."""
        if not finished.may_lose_its_files():
            return True
        is_small = finished.size <= min(self._memory_left, _LARGEST_IN_MEMORY)
        if is_small and not any(map(filesystem.is_remote, finished.files)):
            self._memory_left -= finished.size
            with contextlib.suppress(OSError):
                finished.contents = [Path(path).read_bytes() for path in finished.files]
        return bool(finished.contents)

    def write(self, due: list[FinishedTask], until: float = math.inf) -> Drafts:
        """Afterwards the tasks' own files may go. The entries count once they are sealed."""
        drafts: Drafts = {}
        for finished in due:
            with contextlib.suppress(*STORAGE_ERRORS):
                if time.monotonic() + finished.size / _BYTES_A_SECOND < until:
                    self._write(finished, drafts)
        return drafts

    def keep_the_rest(self, seconds: float) -> None:
        """The job has failed. The tasks that it would cost most to lose come first."""
        rest = sorted(self._cheap + self._costly, key=FinishedTask.cost)
        until = time.monotonic() + seconds / 2  # Syncing takes as long again.
        self._cache.seal(self.write(rest, until))

    def _write(self, finished: FinishedTask, drafts: Drafts) -> None:
        config, task, result = finished.config, finished.task, finished.result
        dependencies = finished.dependencies
        folder, fingerprint, conditions = f"{JOBS}/{task.attempt.job}", {}, {}
        if dependencies:
            folder, fingerprint = TASKS, config.fingerprint
            conditions = keys.conditions_of(config, task, dependencies, self._cache.config.process)
        header = EntryHeader(
            task.attempt.job,
            config.name,
            TaskResult(result.steps, result.map_output, result.parts, result.sample),
            tuple(finished.files.values()),
            keys.shape_of(config, task),
            fingerprint,
            dependencies,
            conditions,
        )
        stop = result.remainder.cuts[0] if result.remainder else task.span.stop or math.inf
        variant = digest_of(dependencies, conditions)
        name = (
            f"{folder}/{keys.slot_of(config, task)}/{digest_of(header.shape)}."
            f"{keys.version_of(fingerprint)}.{task.span.start}.{stop}.{variant}"
        )
        frame = frame_of(name, header)
        if not self._take_room(len(frame) + finished.size):
            return
        in_memory = map(io.BytesIO, finished.contents)
        sources = in_memory if finished.contents else map(filesystem.open_read, finished.files)
        with self._cache.drafting(name, drafts) as file:
            write_blocks(file, frame, zip(sources, header.sizes, strict=True))

    def _take_room(self, size: int) -> bool:
        with self._measuring:
            usual = self._cache.room() / _SWEEPS_TO_FILL
            self._allowance = min(usual, self._allowance)
            may_fit = size <= self._cache.config.limit and time.monotonic() > self._full_until
            if size > self._allowance and may_fit:
                self._allowance = self._cache.sweep(size)
                if self._allowance < min(size, usual):
                    self._full_until = time.monotonic() + _SECONDS_TO_STAY_FULL
            if size > self._allowance:
                return False
            self._allowance -= size
            return True
