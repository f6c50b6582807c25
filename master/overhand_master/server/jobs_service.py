"""The gRPC service for users. It translates, and leaves every decision to `Master`."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from typing import Any

import grpc
from google.protobuf.empty_pb2 import Empty
from msgspec.structs import replace

from overhand_core import VERSION
from overhand_core.code.bundle import PYTHON
from overhand_core.errors import Error, UsageError, short
from overhand_core.files import commit, filesystem
from overhand_core.files.descriptions import InputFile
from overhand_core.formats.base import Source
from overhand_core.formats.records import Records
from overhand_core.messages.status import ClusterInfo
from overhand_core.packages import environment
from overhand_core.plan.graph import JobSpec
from overhand_core.plan.outcome import Outcome
from overhand_proto.channels import CHUNK_BYTES
from overhand_proto.codec import from_message, to_message
from overhand_proto.v1 import jobs_pb2 as pb
from overhand_proto.v1 import plan_pb2
from overhand_proto.v1.jobs_pb2_grpc import JobsServicer

from .master import Master

Context = grpc.aio.ServicerContext[Any, Any]
_UPDATE_SECONDS = 0.2
_SMALL_FILES_AT_ONCE = 32


@contextlib.asynccontextmanager
async def _explaining(context: Context) -> AsyncIterator[None]:
    """End the call with the status that suits an error, and with the error's message."""
    try:
        yield
    except UsageError as error:
        await context.abort(grpc.StatusCode.INVALID_ARGUMENT, str(error))
    except (Error, OSError) as error:
        await context.abort(grpc.StatusCode.FAILED_PRECONDITION, str(error))


def _is_readable(file: InputFile) -> bool:
    with contextlib.suppress(OSError, UsageError):
        return os.access(file.path, os.R_OK) and filesystem.is_unchanged(file)
    return False


def _definitions(outcome: Outcome) -> set[str]:
    """The classes that a result's pairs need, each as "module:name"."""
    names = set()
    for file in outcome.files:
        if file.name != commit.SKIPPED_FILE:
            with filesystem.open_read(f"{outcome.output.path}/{file.name}") as stream:
                names.update(Records().definitions(Source(stream, file.name)))
    return {f"{module}:{name}" for module, name in names}


def _spec_of(request: plan_pb2.JobSpec) -> JobSpec:
    """A relative path would mean something else in each process of the cluster."""
    spec = from_message(request, JobSpec)
    paths = [spec.bundle, *spec.paths_read()]
    paths += [output.path for output in spec.outputs if output.path or not output.is_in_store]
    for path in paths:
        if "\0" in path or not (path.startswith("/") or filesystem.is_remote(path)):
            raise UsageError(f"The job is malformed: {short(path)} is not a full path.")
    return spec


class JobsService(JobsServicer):
    def __init__(
        self,
        master: Master,
        cluster_id: str,
        shared_folders: tuple[str, ...],
        sign_in: Callable[[], pb.DashboardTicket],
    ) -> None:
        self._master, self._sign_in = master, sign_in
        self._info = ClusterInfo(cluster_id, VERSION, master.store.root, shared_folders, PYTHON)
        self._submitting: dict[str, asyncio.Task[None]] = {}  # by job

    async def Describe(self, request: Empty, context: Context) -> pb.ClusterInfo:
        environments = (worker.environment for worker in self._master.scheduler.workers)
        python = next((found.python for found in environments if found), PYTHON)
        return to_message(replace(self._info, python=python), pb.ClusterInfo)

    async def ListEnvironments(self, request: Empty, context: Context) -> pb.Environments:
        environments = self._master.scheduler.workers.environments()
        environments = environments or [await asyncio.to_thread(environment.here)]
        messages = (to_message(found, plan_pb2.Environment) for found in environments)
        return pb.Environments(environments=messages)

    async def Stored(self, request: pb.Entries, context: Context) -> pb.Names:
        async with _explaining(context):
            lease, sizes = self._master.store.lease, request.sizes.items()
            present = (name for name, size in sizes if lease(request.job, name, size))
            return pb.Names(names=await asyncio.to_thread(list, present))

    async def Readable(self, request: pb.FileList, context: Context) -> pb.Names:
        files = (from_message(file, InputFile) for file in request.files)
        paths = (file.path for file in files if _is_readable(file))
        return pb.Names(names=await asyncio.to_thread(list, paths))

    async def Upload(self, chunks: AsyncIterator[pb.UploadChunk], context: Context) -> Empty:
        store = self._master.store
        received: dict[Path, Path] = {}
        waiting: list[pb.UploadChunk] = []  # the first chunk of each file that is yet to be written
        job = ""
        async with _explaining(context):
            try:
                async for first in chunks:
                    job = first.job
                    waiting.append(first)
                    # A thread for each small file would cost more than writing it.
                    if first.size != len(first.data) or len(waiting) == _SMALL_FILES_AT_ONCE:
                        await self._receive(waiting, chunks, received)
                await self._receive(waiting, chunks, received)
            except BaseException:
                await asyncio.to_thread(store.keep, received)  # They need not be sent again.
                store.end_lease(job)
                raise
            await asyncio.to_thread(store.keep, received)
        return Empty()

    async def _receive(
        self,
        firsts: list[pb.UploadChunk],
        chunks: AsyncIterator[pb.UploadChunk],
        received: dict[Path, Path],
    ) -> None:
        """Write the files that start so, and empty the list. The last may go on in `chunks`."""
        store, loop = self._master.store, asyncio.get_running_loop()

        async def more() -> bytes:
            async for chunk in chunks:
                return chunk.data
            raise UsageError("An upload was cut short.")

        def write_all() -> None:
            for first in firsts:
                with store.receiving(first.job, first.name, first.size, received) as file:
                    size = file.write(first.data)
                    while size < first.size:
                        size += file.write(asyncio.run_coroutine_threadsafe(more(), loop).result())
                    if size > first.size:
                        raise UsageError("An upload is longer than it said.")

        await self._master.sweeper.make_room(sum(first.size for first in firsts))
        await asyncio.to_thread(write_all)
        firsts.clear()

    async def Submit(self, request: plan_pb2.JobSpec, context: Context) -> Empty:
        if request.id not in self._submitting:
            self._submitting[request.id] = asyncio.create_task(self._submit(request))
        async with _explaining(context):
            # A client that goes away at this moment must not leave a job half accepted.
            await asyncio.shield(self._submitting[request.id])
        return Empty()

    async def _submit(self, request: plan_pb2.JobSpec) -> None:
        try:
            await self._master.submit(await asyncio.to_thread(_spec_of, request))
        finally:
            del self._submitting[request.id]

    async def Watch(self, request: pb.JobRequest, context: Context) -> AsyncIterator[pb.Update]:
        cursor = request.cursor
        async with _explaining(context):
            update = self._master.update(request.id)
            job_id = update.status.id  # The request may have only the start of the id.
            while True:
                printed, cursor = self._master.journal.read_log(job_id, cursor)
                if printed:
                    update = replace(update, printed=printed, outcome=None)
                update = replace(update, cursor=cursor)
                if update.outcome:  # An outcome may list a file for each of 200,000 tasks.
                    yield await asyncio.to_thread(to_message, update, pb.Update)
                else:
                    yield to_message(update, pb.Update)
                if not printed:
                    if update.status.state.is_final:
                        return
                    with contextlib.suppress(TimeoutError):
                        await asyncio.wait_for(self._master.wait_for_end(job_id), _UPDATE_SECONDS)
                update = self._master.update(job_id)

    async def GetJob(self, request: pb.JobRequest, context: Context) -> pb.JobReport:
        async with _explaining(context):
            return to_message(self._master.update(request.id).status, pb.JobReport)

    async def ListJobs(self, request: Empty, context: Context) -> pb.JobList:
        async with _explaining(context):
            statuses = self._master.statuses()
        jobs = (to_message(status, pb.JobReport) for status in statuses)
        return await asyncio.to_thread(pb.JobList, jobs=jobs)

    async def Cancel(self, request: pb.JobRequest, context: Context) -> Empty:
        if submitting := self._submitting.get(request.id):  # Ctrl-C can overtake Submit.
            await asyncio.wait([submitting])
        async with _explaining(context):
            self._master.cancel(request.id)
        return Empty()

    async def Download(self, request: pb.JobRequest, context: Context) -> AsyncIterator[pb.Chunk]:
        async with _explaining(context):
            outcome = await self._stored_outcome(request.id)
            for written in outcome.in_store:
                for file in written.files:
                    path = f"{written.output.path}/{file.name}"
                    with await asyncio.to_thread(filesystem.open_read, path) as stream:
                        while data := await asyncio.to_thread(stream.read, CHUNK_BYTES):
                            yield pb.Chunk(data=data)

    async def Definitions(self, request: pb.JobRequest, context: Context) -> pb.Names:
        async with _explaining(context):
            outcome = await self._stored_outcome(request.id)
            return pb.Names(names=await asyncio.to_thread(_definitions, outcome))

    async def _stored_outcome(self, job_id: str) -> Outcome:
        outcome = self._master.update(job_id).outcome
        if outcome and outcome.in_store:
            folder = outcome.in_store[0].output.path
            if await asyncio.to_thread(filesystem.exists, folder):
                return outcome
        raise UsageError(f"The cluster no longer has the result of job {job_id}.")

    async def Collected(self, request: pb.JobRequest, context: Context) -> Empty:
        async with _explaining(context):
            await self._master.collected(request.id)
        return Empty()

    async def Hold(self, request: pb.Holder, context: Context) -> Empty:
        await self._master.keepalives.hold_call(request.id)
        return Empty()

    async def ListWorkers(self, request: Empty, context: Context) -> pb.WorkerList:
        workers = (to_message(worker, pb.WorkerReport) for worker in self._master.workers())
        return pb.WorkerList(workers=workers)

    async def ListKept(self, request: Empty, context: Context) -> pb.Kept:
        return to_message(await self._master.kept.listed(is_clearing=False), pb.Kept)

    async def ClearKept(self, request: Empty, context: Context) -> pb.Kept:
        return to_message(await self._master.kept.listed(is_clearing=True), pb.Kept)

    async def SignIn(self, request: Empty, context: Context) -> pb.DashboardTicket:
        return self._sign_in()
