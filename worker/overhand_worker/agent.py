"""What a worker does with the master's messages. It keeps working while the master is away."""

import asyncio
import logging
import shutil
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import Any

from overhand_core import storage
from overhand_core.bundle import PYTHON
from overhand_core.model.messages import (
    Briefing,
    Forget,
    Forgotten,
    FromWorker,
    Heartbeat,
    Hello,
    Kill,
    Progress,
    Receipt,
    Release,
    Report,
    ToWorker,
)
from overhand_core.model.task import AttemptId, Failure, FailureKind, Task

from .runner import Runner
from .scratch import JobFolder

log = logging.getLogger(__name__)


class Agent:
    def __init__(self, worker_id: str, slots: int, memory: int, scratch: Path) -> None:
        self.id, self.slots, self.memory = worker_id, slots, memory
        self.runner = Runner(worker_id, slots, memory, scratch)
        self.folders: dict[str, JobFolder] = {}
        self.send: Callable[[FromWorker], object] = lambda message: None
        self._scratch = scratch
        self._briefings: dict[str, dict[int, Briefing]] = {}
        self._running: dict[AttemptId, asyncio.Task[None]] = {}
        self._fractions: dict[AttemptId, float] = {}  # of the attempts that are still wanted
        self._unreceipted: dict[AttemptId, Report] = {}
        self._chores: set[asyncio.Task[None]] = set()

    def greet(self, address: str) -> None:
        attempts = (*self._fractions, *self._unreceipted)
        outputs = tuple(kept for f in self.folders.values() for kept in f.outputs.values())
        jobs = tuple(self.folders)
        self.send(Hello(self.id, address, self.slots, self.memory, PYTHON, attempts, outputs, jobs))
        for report in self._unreceipted.values():
            self.send(report)

    def heartbeat(self) -> Heartbeat:
        return Heartbeat(tuple(Progress(*item) for item in self._fractions.items()))

    def handle(self, message: ToWorker) -> None:
        match message:
            case Briefing(job, stage):
                self.folders.setdefault(job, JobFolder(self._scratch, job))
                self._briefings.setdefault(job, {})[stage] = message
            case Task(attempt):
                self._start(message)
            case Receipt(attempt, keep):
                self._unreceipted.pop(attempt, None)
                if not keep:
                    self._drop(attempt.job, [attempt])
            case Kill(attempt):
                self._kill(attempt)
            case Release(job, stage) if job in self.folders:
                outputs = self.folders[job].outputs.values()
                self._drop(job, [attempt for attempt in outputs if attempt.stage == stage])
            case Forget(job):
                self._forget(job)

    def _start(self, task: Task) -> None:
        attempt = task.attempt
        folder, briefing = self.folders[attempt.job], self._briefings[attempt.job][attempt.stage]
        self._fractions[attempt] = 0
        self._running[attempt] = running = asyncio.create_task(self._run(folder, briefing, task))
        running.add_done_callback(lambda _: self._running.pop(attempt))

    async def _run(self, folder: JobFolder, briefing: Briefing, task: Task) -> None:
        attempt = task.attempt

        def progressed(fraction: float) -> None:
            self._fractions[attempt] = fraction

        try:
            ending = await self.runner.run(
                folder, briefing, task, progressed, lambda printed: self.send(printed)
            )
        except Exception as error:
            # Without a report, the master would wait for this attempt for ever.
            log.exception("job %s attempt %s: the agent failed", attempt.job, attempt)
            ending = Failure(FailureKind.ERROR, f"The worker failed: {error!r}")
        if isinstance(ending, Failure):
            log.info("job %s attempt %s: %s", attempt.job, attempt, ending.kind)
            report = Report(attempt, failure=ending)
        else:
            report = Report(attempt, result=ending)
        if self._fractions.pop(attempt, None) is not None:
            self._unreceipted[attempt] = report
            self.send(report)

    def _kill(self, attempt: AttemptId) -> None:
        if self._fractions.pop(attempt, None) is not None:
            self._running[attempt].cancel()
        self._unreceipted.pop(attempt, None)
        self._drop(attempt.job, [attempt])

    def _drop(self, job: str, attempts: list[AttemptId]) -> None:
        if job in self.folders and (paths := self.folders[job].drop(attempts)):
            self._in_background(asyncio.to_thread(_remove_all, paths))

    def _forget(self, job: str) -> None:
        self.folders.pop(job, None)
        self._briefings.pop(job, None)
        ending = [running for attempt, running in self._running.items() if attempt.job == job]
        for attempt in [*self._fractions, *self._unreceipted]:
            if attempt.job == job:
                self._kill(attempt)

        async def clear_away() -> None:
            await asyncio.gather(*ending, return_exceptions=True)
            await self.runner.pool.forget(job)
            await asyncio.to_thread(shutil.rmtree, self._scratch / job, ignore_errors=True)
            self.send(Forgotten(job))

        self._in_background(clear_away())

    def _in_background(self, chore: Coroutine[Any, Any, None]) -> None:
        self._chores.add(task := asyncio.create_task(chore))
        task.add_done_callback(self._chores.remove)

    async def close(self) -> None:
        for job in list(self.folders):
            self._forget(job)
        await asyncio.gather(*self._chores)
        self.runner.pool.close()


def _remove_all(paths: list[str]) -> None:
    for path in paths:
        storage.remove(path)
