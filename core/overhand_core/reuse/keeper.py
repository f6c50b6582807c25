"""Deciding whether and when a finished task gets an entry.

With reuse, every task gets one at once. Without it, an entry is only of use if the job fails, so it
is written at once only where that costs little beside the task, and the job is not a quick one.
The other tasks are remembered, and get theirs if the job does fail.
"""

import contextlib
import io
import math
import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence
from typing import BinaryIO, NamedTuple

from msgspec.structs import replace

from overhand_core.digests import digest_of
from overhand_core.files import filesystem
from overhand_core.plan.graph import Phase
from overhand_core.plan.results import TaskResult
from overhand_core.plan.tasks import PartsConfig, StageConfig, Task

from . import entries, naming
from .folders import TROUBLE, Draft
from .records import JOBS
from .seen import Seen, stamp_of_variable
from .shelf import TASKS, EntryName, Shelf, version_of

SECONDS_OF_A_QUICK_JOB = 2
_SECONDS_FOR_AN_ENTRY, _BYTES_A_SECOND = 0.002, 200e6  # roughly
_MOST_SHARE_OF_A_TASK = 0.05
# What a task made for the next stage is deleted before the job's end, so small files are copied.
_LARGEST_IN_MEMORY, _MOST_IN_MEMORY = 1 << 20, 32 << 20
_LOOKS_AT_THE_ROOM = 16  # in the course of filling the shelf
_SECONDS_TO_STAY_FULL = 10


class Basis(NamedTuple):
    """What an attempt that was watched has turned out to depend on."""

    seen: Seen | str  # or why that is not known
    circumstances: frozenset[str]


class Finished(NamedTuple):
    config: StageConfig
    task: Task
    result: TaskResult
    seconds: float
    basis: Basis | None
    buckets: tuple[str, int] | None  # their path and size
    contents: Sequence[bytes] = ()  # of its files, if they are held in memory

    @property
    def files(self) -> list[tuple[str, int]]:
        return [*filter(None, [self.buckets]), *((f.path, f.size) for f in self.result.files)]

    @property
    def size(self) -> int:
        return sum(size for _, size in self.files)

    @property
    def cost(self) -> float:
        """Of keeping it, as a share of doing it again."""
        return (_SECONDS_FOR_AN_ENTRY + self.size / _BYTES_A_SECOND) / max(self.seconds, 1e-6)

    @property
    def seen(self) -> Seen | None:
        """Only if it can be reused."""
        seen = self.basis.seen if self.basis and self.config.fingerprint else None
        return seen if isinstance(seen, Seen) else None


class Keeper:
    """For one job's tasks, on one worker. `write`, `seal` and `keep_the_rest` wait for the disk."""

    def __init__(self, shelf: Shelf) -> None:
        self._shelf, self._began = shelf, time.monotonic()
        self._worthy: list[Finished] = []  # until the job proves not to be quick
        self._others: list[Finished] = []
        self._memory_left = _MOST_IN_MEMORY
        self._allowance = math.inf  # to write, before the room is looked at again
        self._full_until = 0.0
        self._looking = threading.Lock()
        self._drafts: deque[Draft] = deque()
        self.has_kept = False

    def due_after(self, finished: Finished) -> list[Finished]:
        """Take note of a task, and return those to `write` now."""
        is_hopeless = finished.config.phase is Phase.CONFORM or naming.unknown_input(finished.task)
        if is_hopeless or not self._shelf.keeping.limit:
            return []
        if finished.seen:
            return [finished]
        if finished.cost > _MOST_SHARE_OF_A_TASK:
            self._others.append(self._in_memory(finished))
            return []
        if time.monotonic() - self._began < SECONDS_OF_A_QUICK_JOB:
            self._worthy.append(finished := self._in_memory(finished))
            return [self._worthy.pop()] if _may_go_early(finished) and not finished.contents else []
        due, self._worthy = [*self._worthy, finished], []
        return due

    def _in_memory(self, finished: Finished) -> Finished:
        is_small = finished.size <= min(self._memory_left, _LARGEST_IN_MEMORY)
        paths = [path for path, _ in finished.files]
        if is_small and _may_go_early(finished) and not any(map(filesystem.is_remote, paths)):
            self._memory_left -= finished.size
            with contextlib.suppress(OSError):
                return finished._replace(contents=list(map(_contents_of, paths)))
        return finished

    def write(self, due: Sequence[Finished], until: float = math.inf) -> None:
        """Afterwards the tasks' own files may go. The entries count once they are sealed."""
        drafts = list[Draft]()
        for finished in due:
            with contextlib.suppress(*TROUBLE):
                if time.monotonic() + finished.size / _BYTES_A_SECOND < until:
                    self._write(finished, drafts)
        self._drafts += drafts

    def seal(self) -> None:
        drafts = []
        with contextlib.suppress(IndexError):  # Other threads may be adding and taking too.
            while True:
                drafts.append(self._drafts.popleft())
        with contextlib.suppress(*TROUBLE):
            self._shelf.folder.seal(drafts)

    def keep_the_rest(self, seconds: float) -> None:
        """The job has failed. The tasks that it would cost most to lose come first."""
        rest = sorted(self._worthy + self._others, key=lambda finished: finished.cost)
        self._worthy, self._others = [], []
        self.write(rest, time.monotonic() + seconds / 2)  # Syncing takes as long again.
        self.seal()

    def _has_room(self, size: int) -> bool:
        with self._looking:
            usual = self._shelf.room() / _LOOKS_AT_THE_ROOM
            self._allowance = min(usual, self._allowance)
            may_fit = size <= self._shelf.keeping.limit and time.monotonic() > self._full_until
            if size > self._allowance and may_fit:
                self._allowance = self._shelf.sweep(size)
                if self._allowance < min(size, usual):
                    self._full_until = time.monotonic() + _SECONDS_TO_STAY_FULL
            if size > self._allowance:
                return False
            self._allowance -= size
            return True

    def _write(self, finished: Finished, drafts: list[Draft]) -> None:
        config, task, result = finished.config, finished.task, finished.result
        header = entries.Header(
            task.attempt.job,
            config.name,
            TaskResult(result.steps, result.map_output, result.parts, result.sample),
            tuple(size for _, size in finished.files),
            naming.shape_of(config, task),
            *_grounds_for_reuse(finished),
        )
        if not self._has_room(entries.size_of(header)):
            return
        stop = result.remainder.cuts[0] if result.remainder else task.span.stop or math.inf
        variant = digest_of(header.circumstances, header.seen)
        version = version_of(header.fingerprint)
        name = EntryName(digest_of(header.shape), version, task.span.start, stop, variant)
        folder = TASKS if version else f"{JOBS}/{task.attempt.job}"
        path = f"{folder}/{naming.slot_of(config, task)}/{name}"
        with self._shelf.folder.drafting(path, drafts) as file:
            entries.write(file, replace(header, filed_as=path), _opened(finished))
        self.has_kept = True


def _grounds_for_reuse(finished: Finished) -> tuple[dict[str, str], dict[str, str], Seen | None]:
    if not (finished.seen and finished.basis):
        return {}, {}, None
    every = naming.circumstances_of(finished.config, finished.task)
    names = sorted(finished.basis.circumstances | {naming.CHECKS})
    assert finished.config.keeping
    process, seen = finished.config.keeping.process, finished.seen
    stamps = {name: stamp_of_variable(name, process) for name in seen.variables}
    relied_on = {name: every[name] for name in names}
    return finished.config.fingerprint, relied_on, replace(seen, variables=stamps)


def _may_go_early(finished: Finished) -> bool:
    outputs = finished.config.outputs
    return not all(isinstance(one, PartsConfig) and one.is_output for one in outputs)


def _contents_of(path: str) -> bytes:
    with open(path, "rb", buffering=0) as file:
        return file.read()


def _opened(finished: Finished) -> Iterator[BinaryIO]:
    """One at a time, since a task may have written thousands."""
    yield from map(io.BytesIO, finished.contents)
    for path, _ in () if finished.contents else finished.files:
        with filesystem.open_read(path) as file:
            yield file
