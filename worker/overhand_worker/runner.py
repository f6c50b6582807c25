"""Carrying out one attempt: get its files and buckets, run it in a task process, tidy up."""

import asyncio
import contextlib
import errno
import secrets
import shutil
import time
from collections.abc import Callable, Iterable
from pathlib import Path

from msgspec.structs import replace

from overhand_core.errors import SetupError
from overhand_core.files import filesystem
from overhand_core.messages.workers import Adopt, BucketRequest, Location, StageInfo
from overhand_core.packages.sites import Sites
from overhand_core.plan.results import Failure, FailureKind, TaskResult
from overhand_core.plan.tasks import (
    AttemptId,
    PartsConfig,
    ReducePartition,
    StageConfig,
    Task,
)
from overhand_core.profile.model import LiveProfile
from overhand_core.reuse.lookup import Miss
from overhand_core.reuse.writer import FinishedTask
from overhand_core.shuffle.buckets import BucketFile, LostBucket, Run, WantedRuns, mask_of, table_of
from overhand_core.task.assignment import Assignment
from overhand_core.task.failure import failure_of, no_space

from .keeping import to_its_end
from .neighbours import link_outputs
from .packages import Packages
from .sandbox.forker import Preloads
from .sandbox.messages import Hold, ProgressUpdate
from .sandbox.pool import ProcessPool
from .sandbox.printing import OnPrint
from .sandbox.processes import TaskProcess
from .scratch import JobFolder
from .shuffle.fetcher import Fetcher, FetchFailed

OnProgress = Callable[[ProgressUpdate | LiveProfile], object]


class AttemptRunner:
    # These are set when the worker enrols, before it can be given a task.
    fetcher: Fetcher
    worker_id: str

    def __init__(self, slots: int, memory: int, scratch: Path, packages: Packages) -> None:
        self._scratch, self._packages = scratch, packages
        self._slots = asyncio.Semaphore(slots)
        self._slot_memory = memory // slots
        self.pool = ProcessPool(str(scratch), slots)
        self._processes: dict[AttemptId, TaskProcess] = {}

    def shed(self, attempt: AttemptId) -> None:
        if process := self._processes.get(attempt):
            process.tell(attempt)

    def hold(self, is_held: bool) -> None:
        """Whether the calls that `concurrency` limits have to wait, in every task process."""
        for process in self._processes.values():
            process.tell(Hold(is_held))

    async def run(
        self,
        folder: JobFolder,
        info: StageInfo,
        task: Task,
        on_progress: OnProgress,
        on_print: OnPrint,
    ) -> TaskResult | Failure:
        try:
            sites = await self._packages.sites_of(info.job)
            found = await _look_up(folder, info.config, task)
            if isinstance(found, TaskResult):
                return found
            async with self._slots:
                ending = await self._run(folder, info, found.task, sites, on_progress, on_print)
        except SetupError as error:
            return Failure(FailureKind.SETUP, str(error))
        except FetchFailed as error:
            return error.failure
        except LostBucket as error:
            return _with_peer(failure_of(error, []), info)
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                return no_space(error, [str(self._scratch)])
            return Failure(
                FailureKind.ERROR,
                f"The worker cannot set the task up: {error}. "
                "It needs its scratch folder, and the cluster's store at the master's path.",
            )
        if isinstance(ending, Failure):
            return _with_peer(ending, info)
        return found.completed(task, ending)

    async def _run(
        self,
        folder: JobFolder,
        info: StageInfo,
        task: Task,
        sites: Sites,
        on_progress: OnProgress,
        on_print: OnPrint,
    ) -> TaskResult | Failure:
        attempt, config = task.attempt, info.config

        scratch, has_succeeded = "", False
        preloads = Preloads(sites.libraries, config.uses_tables)
        process = self._processes[attempt] = self.pool.take(attempt.job, preloads)
        links = contextlib.ExitStack()
        try:
            scratch = folder.lend_folder()
            bundle = str(await folder.copy_of(config.bundle, "bundle"))
            side_files = {}
            for step in config.steps:
                side_files[step.step] = {
                    file.name: await folder.copy_of(file.path, file.name)
                    for file in step.side_files
                }
            began = time.monotonic()
            runs = [
                await self._gather(folder, info, number, task, scratch, links)
                for number in range(len(config.bucket_inputs))
            ]
            path, seconds = f"{scratch}/buckets", time.monotonic() - began
            assignment = Assignment(
                config, task, scratch, self._slot_memory, side_files, path, runs, seconds, sites
            )
            while True:
                ending = await process.run(bundle, assignment, on_progress, on_print)
                if not ending.bad_records:
                    break
                assignment = assignment._replace(bad_records=ending.bad_records)
                await self.pool.discard(process)
                process = self._processes[attempt] = self.pool.take(attempt.job, preloads)
            result = ending.outcome
            if isinstance(result, Failure):
                return result
            files = {}
            if result.map_output:
                folder.keep(attempt, path)
                buckets = folder.outputs[attempt]
                files[buckets.path] = buckets.size
            files |= {file.path: file.size for file in result.files}
            has_succeeded = True
            if folder.keeping:
                seconds = time.monotonic() - began
                finished = FinishedTask(config, task, result, seconds, ending.dependencies, files)
                await folder.keeping.keep(finished)
            return result
        finally:
            del self._processes[attempt]
            links.close()
            if has_succeeded:
                await self.pool.give_back(process)
                await folder.take_back(scratch)
            else:  # The process and the folder are in an unknown state.
                await self.pool.discard(process)
                await asyncio.to_thread(_remove_traces, scratch, config, attempt)

    async def adopt(self, folder: JobFolder, message: Adopt, attempt: AttemptId) -> bool:
        """Take over a map's buckets from a worker that is leaving. Return whether that worked."""
        maps, serials = (attempt.index,), (attempt.serial,)
        peer = Location(attempt.stage, message.worker, message.address, maps, serials)
        request = BucketRequest(attempt.job, attempt.stage, maps, serials, buckets=())
        partial = f"{folder.path}/adopting-{secrets.token_hex(8)}"
        try:
            folder.path.mkdir(exist_ok=True)
            if linked := await to_its_end(lambda: link_outputs(peer, folder.path, partial)):
                partial = linked[0].path
            else:
                runs = await self.fetcher.fetch(peer, request, partial)
                with open(partial, "ab") as file:
                    file.write(table_of(runs))
            folder.keep(attempt, partial)
        except (FetchFailed, OSError):
            filesystem.remove(partial)
            return False
        return True

    async def _gather(
        self,
        folder: JobFolder,
        info: StageInfo,
        number: int,
        task: Task,
        scratch: str,
        links: contextlib.ExitStack,
    ) -> Iterable[Run]:
        """A task's runs from one of its inputs, in map order."""
        source, work = info.config.bucket_inputs[number], task.work
        buckets = tuple(source.wanted_by(work))
        if not buckets:
            return []
        wanted = mask_of(buckets)

        def takes_map(index: int) -> bool:
            return not isinstance(work, ReducePartition) or work.takes(number, source, index)

        found: list[BucketFile | Run] = []
        distant = []
        for peer in info.locations:
            if peer.stage != source.stage:
                continue
            if peer.worker == self.worker_id:
                files = folder.files(peer)
            else:
                files = await folder.neighbours.outputs_of(peer, links)
            found += (file for file in files if file.mask & wanted and takes_map(_map_of(file)))
            if not files:
                distant.append(_narrowed(peer, takes_map))
        if distant := [peer for peer in distant if peer.maps]:
            if source.table_for is None:
                found += await self._fetch(task.attempt, distant, buckets, scratch)
            else:
                found += await self._fetch_table(folder, task.attempt, distant, buckets)
        return WantedRuns(sorted(found, key=lambda part: source.position_of(_map_of(part))), wanted)

    async def _fetch_table(
        self, folder: JobFolder, attempt: AttemptId, peers: list[Location], buckets: tuple[int, ...]
    ) -> list[Run]:
        """Every task of a stage needs the same, so the worker fetches it once."""
        wanted = attempt.stage, attempt.epoch, tuple(peers), buckets
        async with folder.fetching_table:
            if wanted not in folder.tables:
                folder.tables[wanted] = await self._fetch(attempt, peers, buckets, str(folder.path))
            return folder.tables[wanted]

    async def _fetch(
        self, attempt: AttemptId, peers: list[Location], buckets: tuple[int, ...], scratch: str
    ) -> list[Run]:
        async def take(peer: Location) -> list[Run]:
            request = BucketRequest(attempt.job, peer.stage, peer.maps, peer.serials, buckets)
            return await self.fetcher.fetch(peer, request, f"{scratch}/{secrets.token_hex(8)}")

        # Reducers start at different peers, so that they do not all queue at the first.
        first = attempt.index % len(peers)
        try:
            async with asyncio.TaskGroup() as group:
                takes = [group.create_task(take(peer)) for peer in peers[first:] + peers[:first]]
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
        return [run for taken in takes for run in taken.result()]


def _map_of(part: BucketFile | Run) -> int:
    return part.origin.task if part.origin else 0


async def _look_up(folder: JobFolder, config: StageConfig, task: Task) -> TaskResult | Miss:
    """Work that is found in the cache needs no process, and none of its input."""
    reader = folder.keeping and folder.keeping.reader
    if not (reader and reader.may_have(config, task)):
        return Miss(task)
    scratch = folder.lend_folder()
    path = f"{scratch}/buckets"
    found = await to_its_end(lambda: reader.look_up(config, task, path))
    if isinstance(found, TaskResult) and found.map_output:
        folder.keep(task.attempt, path)
    await folder.take_back(scratch)
    return found


def _narrowed(peer: Location, takes_map: Callable[[int], bool]) -> Location:
    kept = [at for at, index in enumerate(peer.maps) if takes_map(index)]
    maps = tuple(peer.maps[at] for at in kept)
    return replace(peer, maps=maps, serials=tuple(peer.serials[at] for at in kept))


def _with_peer(failure: Failure, info: StageInfo) -> Failure:
    """A task knows which map output it could not read, but not whose that was."""
    lost = failure.lost
    for peer in info.locations:
        if lost and not lost.holder and lost.stage == peer.stage and lost.maps[0] in peer.maps:
            return replace(failure, lost=replace(lost, holder=peer.worker))
    return failure


def _remove_traces(scratch: str, config: StageConfig, attempt: AttemptId) -> None:
    shutil.rmtree(scratch, ignore_errors=True)
    for number, output in enumerate(config.outputs):  # The next attempt may need the room.
        if isinstance(output, PartsConfig) and not filesystem.is_remote(output.folder):
            with contextlib.suppress(OSError):
                filesystem.remove(f"{output.folder}/{attempt}.{number}.0")
