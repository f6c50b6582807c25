"""What a worker does with the master's messages. It keeps working while the master is away."""

import asyncio
import contextlib
import logging
import os
import shutil
import time
from collections.abc import Coroutine, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from overhand_core.errors import SetupError
from overhand_core.files import commit, filesystem
from overhand_core.files.filesystem import durable
from overhand_core.messages.workers import (
    Adopt,
    Adopted,
    AttemptProgress,
    Dismiss,
    Forget,
    Forgotten,
    FromWorker,
    Heartbeat,
    Hello,
    Install,
    Installed,
    Kill,
    Leaving,
    Printed,
    Receipt,
    Release,
    Report,
    Shed,
    StageInfo,
    ToWorker,
)
from overhand_core.plan.graph import Phase
from overhand_core.plan.results import Failure, FailureKind, TaskResult
from overhand_core.plan.tasks import AttemptId, Task
from overhand_core.profile.model import LiveProfile

from .keeping import JobKeeping
from .packages import Packages
from .runner import AttemptRunner
from .sandbox.messages import ProgressUpdate
from .scratch import JobFolder, remove_all

log = logging.getLogger(__name__)

_GIVEN_BACK = Failure(FailureKind.CANCELLED, "The worker is leaving.")
_SECONDS_TO_SHOW_PROGRESS = 2
_SECONDS_TO_SHED = 0.5  # for the attempts of a job that has failed
_SECONDS_TO_KEEP_AT_EXIT = 1


class _RunningAttempt(NamedTuple):
    task: asyncio.Task[None]
    started_at: float


class Agent:
    def __init__(
        self, slots: int, memory: int, scratch: Path, package_bytes: int, is_temporary: bool
    ) -> None:
        self.id = ""  # The master names the worker as it enrols.
        self.slots, self.memory = slots, memory
        self._packages = Packages(scratch / "packages", package_bytes)
        self.runner = AttemptRunner(slots, memory, scratch, self._packages)
        self.folders: dict[str, JobFolder] = {}
        self.outbox: asyncio.Queue[FromWorker | None] | None = None  # while there is a master
        self.is_leaving = False
        self.store = ""  # the cluster's, once the worker has enrolled
        self.dismissed = asyncio.Event()
        self._scratch, self._is_temporary = scratch, is_temporary
        self._running: dict[AttemptId, _RunningAttempt] = {}
        # The latest update from each running attempt that is still to be reported.
        self._progress: dict[AttemptId, ProgressUpdate] = {}
        self._live_profiles: dict[AttemptId, LiveProfile] = {}  # for the next heartbeat
        self._shedding: set[AttemptId] = set()  # those asked to, because the worker is leaving
        self._unacknowledged: dict[AttemptId, Report] = {}  # those that have had no Receipt
        # Each with the job whose end cancels it, if there is one.
        self._background_tasks: dict[asyncio.Task[None], str | None] = {}

    def send(self, message: FromWorker) -> None:
        """With no master, the message is dropped. The next Hello makes up for it."""
        if self.outbox:
            self.outbox.put_nowait(message)

    def say_hello(self, address: str) -> None:
        self.send(
            Hello(
                self.id,
                address,
                self.slots,
                self.memory,
                (*self._progress, *self._unacknowledged),
                tuple(attempt for folder in self.folders.values() for attempt in folder.outputs),
                tuple(self.folders),
                self.is_leaving,
                None if self._is_temporary else self._packages.announce(),
            )
        )
        self.send(self.heartbeat())
        for report in self._unacknowledged.values():
            self.send(report)

    def heartbeat(self) -> Heartbeat:
        profiles, self._live_profiles = self._live_profiles, {}
        progress = tuple(
            AttemptProgress(
                attempt, update.fraction, update.backlog, update.is_loading, profiles.get(attempt)
            )
            for attempt, update in self._progress.items()
        )
        held = sum(folder.held_bytes for folder in self.folders.values())
        free = shutil.disk_usage(self._scratch).free if self._scratch.exists() else 0
        return Heartbeat(progress, held, free)

    def handle(self, message: ToWorker) -> None:
        match message:
            case Install(job, shipments):
                self._folder(job)  # so that the next Hello lists the job
                self._packages.expect(job, shipments)
                self._in_background(self._install(job))
            case StageInfo(job, stage, config):
                folder = self._folder(job)
                folder.stages[stage] = message
                if config.keeping and not folder.keeping:
                    folder.keeping = JobKeeping(config.keeping)
            case Task(attempt) if self.is_leaving:
                self._report(attempt, _GIVEN_BACK)
            case Task(attempt):
                if attempt not in self._running and attempt not in self._unacknowledged:
                    self._start(message)
            case Receipt(attempt, keep):
                self._unacknowledged.pop(attempt, None)
                if not keep:
                    self._drop([attempt])
            case Kill(attempt):
                self._kill(attempt)
            case Shed(attempt):
                self.runner.shed(attempt)
            case Release(attempts):
                self._drop(attempts)
            case Forget(job, is_over, seconds_to_keep):
                self._forget(job, is_over, seconds_to_keep)
            case Adopt():
                for attempt in message.attempts:
                    adopting = self._adopt(self._folder(attempt.job), message, attempt)
                    self._in_background(adopting, attempt.job)
            case Dismiss():
                self.dismissed.set()

    def _folder(self, job: str) -> JobFolder:
        if job not in self.folders:
            self.folders[job] = JobFolder(self._scratch, job, self.id)
        return self.folders[job]

    def leave(self) -> None:
        self.is_leaving = True
        self.send(Leaving())

    def give_back_slow_attempts(self, seconds_left: float) -> None:
        """Give up the attempts that will not finish in time. Any that can shed keeps its work."""
        for attempt, (fraction, backlog, *_) in list(self._progress.items()):
            elapsed = time.monotonic() - self._running[attempt].started_at
            is_slow = elapsed * (1 - fraction) > seconds_left * fraction
            if is_slow and backlog:
                self._shedding.add(attempt)
                self.runner.shed(attempt)
            is_hopeless = is_slow and elapsed > _SECONDS_TO_SHOW_PROGRESS
            if seconds_left <= 0 or (is_hopeless and attempt not in self._shedding):
                self._kill(attempt)
                self._report(attempt, _GIVEN_BACK)

    async def _install(self, job: str) -> None:
        try:
            await self._packages.sites_of(job)
        except (SetupError, OSError) as error:  # The first task tries again, and reports it.
            log.warning("job=%s has no packages: %s", job, error)
        finally:
            self.send(Installed(job))

    async def _adopt(self, folder: JobFolder, message: Adopt, attempt: AttemptId) -> None:
        is_held = await self.runner.adopt(folder, message, attempt)
        self.send(Adopted(attempt, is_held))

    def _start(self, task: Task) -> None:
        attempt = task.attempt
        self._progress[attempt] = ProgressUpdate(0, None)
        folder = self.folders[attempt.job]
        running = asyncio.create_task(self._run(folder, folder.stages[attempt.stage], task))
        running.add_done_callback(lambda _: self._running.pop(attempt))
        self._running[attempt] = _RunningAttempt(running, time.monotonic())

    async def _run(self, folder: JobFolder, info: StageInfo, task: Task) -> None:
        attempt = task.attempt

        def progressed(update: ProgressUpdate | LiveProfile) -> None:
            if isinstance(update, LiveProfile):
                self._live_profiles[attempt] = update
            elif before := self._progress.get(attempt):
                self._progress[attempt] = update
                if update.backlog and not before.backlog:  # Slots may be waiting for this.
                    self.send(self.heartbeat())

        def printed(text: str, is_stderr: bool) -> None:
            if info.config.phase is not Phase.SAMPLE:  # The map stage will print it all again.
                self.send(Printed(attempt, text, is_stderr))

        try:
            ending = await self.runner.run(folder, info, task, progressed, printed)
            staging = info.config.skipped_to  # the output's, whichever step this is
            if isinstance(ending, TaskResult):
                await self._sync_output(ending, staging)
            else:
                ending = _with_loss_explained(ending, staging)
        except Exception as error:
            # Without a report, the master would wait for this attempt for ever.
            log.exception("%s: the agent failed", attempt.in_full)
            ending = Failure(FailureKind.ERROR, f"The worker failed: {error!r}")
        outcome = ending.kind if isinstance(ending, Failure) else "succeeded"
        log.info("%s %s: %s", attempt.in_full, info.config.phase, outcome)
        if self._progress.pop(attempt, None):
            self._report(attempt, ending)

    async def _sync_output(self, result: TaskResult, staging: str) -> None:
        paths = [file.path for file in result.files if not filesystem.is_remote(file.path)]
        if not paths:
            return
        if not self._is_temporary:
            # After a power cut, the master will trust the files that its journal names.
            await asyncio.to_thread(durable.sync, [*paths, *set(map(os.path.dirname, paths))])
        elif paths[0].startswith(staging) and not staging.startswith(f"{self.store}/"):
            self._in_background(asyncio.to_thread(_sync_ahead, paths))

    def _report(self, attempt: AttemptId, ending: TaskResult | Failure) -> None:
        report = self._unacknowledged[attempt] = Report(attempt, ending)
        self.send(report)

    def _kill(self, attempt: AttemptId) -> None:
        if self._progress.pop(attempt, None):
            self._running[attempt].task.cancel()
        self._unacknowledged.pop(attempt, None)
        self._drop([attempt])

    def _drop(self, attempts: Sequence[AttemptId]) -> None:
        """Delete the map outputs of these attempts, which are all of one job."""
        folder = self.folders.get(attempts[0].job) if attempts else None
        if folder and (paths := folder.drop(attempts)):
            self._in_background(asyncio.to_thread(remove_all, paths))

    def _forget(self, job: str, is_over: bool = False, seconds_to_keep: float = 0) -> None:
        folder = self._folder(job)
        del self.folders[job]
        shedding = self._ask_to_shed(job) if seconds_to_keep else []
        ending = [running.task for attempt, running in self._running.items() if attempt.job == job]
        for attempt in [*self._progress, *self._unacknowledged]:
            if attempt.job == job:
                self._kill(attempt)
        for task, its_job in self._background_tasks.items():
            if its_job == job:
                task.cancel()
                ending.append(task)

        async def clear_away() -> None:
            if shedding:
                _, too_slow = await asyncio.wait(shedding, timeout=_SECONDS_TO_SHED)
                for task in too_slow:
                    task.cancel()
            await asyncio.gather(*ending, return_exceptions=True)
            if folder.keeping:
                await folder.keeping.close(seconds_to_keep)
            warnings = await self.runner.pool.forget(job)
            await asyncio.to_thread(shutil.rmtree, folder.path, ignore_errors=True)
            if is_over:
                # On S3, a worker that was cut off can write on after the job's folders have gone.
                paths = {path for info in folder.stages.values() for path in info.config.folders}
                with contextlib.suppress(OSError):
                    await asyncio.to_thread(remove_all, filter(filesystem.is_remote, paths))
            await self._packages.forget(job)
            self.send(Forgotten(job, warnings))

        self._in_background(clear_away())

    def _ask_to_shed(self, job: str) -> list[asyncio.Task[None]]:
        """Have the job's slow attempts stop, so that their work is kept. They go unreported."""
        tasks = []
        for attempt, update in list(self._progress.items()):
            if attempt.job == job and update.fraction:
                del self._progress[attempt]
                self.runner.shed(attempt)
                tasks.append(self._running[attempt].task)
        return tasks

    def _in_background(self, work: Coroutine[Any, Any, None], job: str | None = None) -> None:
        task = asyncio.create_task(work)
        self._background_tasks[task] = job
        task.add_done_callback(self._background_tasks.pop)

    async def close(self) -> None:
        for job in list(self.folders):
            self._forget(job, seconds_to_keep=_SECONDS_TO_KEEP_AT_EXIT)
        await asyncio.gather(*self._background_tasks, return_exceptions=True)
        self.runner.pool.close()


def _sync_ahead(paths: list[str]) -> None:
    """Sync output files while other tasks run, so that publishing has little to wait for."""
    try:
        durable.sync(paths)
    except FileNotFoundError:
        pass  # They are published already, or the job is over.
    except OSError as error:
        # The system reports a failed write only once, so publishing would take the file for sound.
        log.error("an output file could not be written: %s", error)
        remove_all(paths)


def _with_loss_explained(failure: Failure, staging: str) -> Failure:
    """If the attempt failed because the output's staging folder has gone, say so plainly."""
    if filesystem.is_remote(staging) or staging not in failure.message or os.path.exists(staging):
        return failure
    otherwise = "Or else this worker does not share that folder with the master."
    return Failure(FailureKind.ERROR, f"{commit.explain_loss(staging)} {otherwise}")
