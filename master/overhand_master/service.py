"""The master's gRPC service. It translates, and leaves every decision to `Master`."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator
from contextlib import AbstractContextManager
from typing import Any, BinaryIO

import grpc
from msgspec.structs import replace

from overhand_core import VERSION, storage
from overhand_core.bundle import PYTHON
from overhand_core.errors import Error, UsageError
from overhand_core.model.messages import Hello
from overhand_core.model.spec import InputFile, JobSpec
from overhand_core.model.status import ClusterInfo
from overhand_proto import channels
from overhand_proto import overhand_pb2 as pb
from overhand_proto.channels import CHUNK_BYTES
from overhand_proto.convert import from_message, to_message, unwrap, wrap

from .dashboard import Dashboard
from .dashboard.passes import TICKET_SECONDS
from .identity import Identity
from .master import Master, Outbox

Context = grpc.aio.ServicerContext[Any, Any]
_UPDATE_SECONDS = 0.2
_MOST_IN_POST = 100


@contextlib.asynccontextmanager
async def _explaining(context: Context) -> AsyncIterator[None]:
    try:
        yield
    except UsageError as error:
        await context.abort(grpc.StatusCode.INVALID_ARGUMENT, str(error))
    except (Error, OSError) as error:
        await context.abort(grpc.StatusCode.FAILED_PRECONDITION, str(error))


@contextlib.asynccontextmanager
async def _in_threads(manager: AbstractContextManager[BinaryIO]) -> AsyncIterator[BinaryIO]:
    """Opening and closing a file on S3 take too long for the scheduler's thread."""
    file = await asyncio.to_thread(manager.__enter__)
    try:
        yield file
    except BaseException as error:
        await asyncio.to_thread(manager.__exit__, type(error), error, error.__traceback__)
        raise
    await asyncio.to_thread(manager.__exit__, None, None, None)


def _is_readable(file: InputFile) -> bool:
    with contextlib.suppress(OSError, UsageError):
        return os.access(file.path, os.R_OK) and storage.is_unchanged(file)
    return False


class MasterService:
    def __init__(
        self, master: Master, identity: Identity, shared: tuple[str, ...], dashboard: Dashboard
    ) -> None:
        self._dashboard = dashboard
        self._master, self._identity, self._shared = master, identity, shared

    async def Describe(self, request: pb.Nothing, context: Context) -> pb.ClusterInfo:
        hellos = (worker.hello for worker in self._master.scheduler.workers)
        python = next((hello.python for hello in hellos if hello), PYTHON)
        store = self._master.store.root
        info = ClusterInfo(self._identity.cluster_id, VERSION, store, self._shared, python)
        return to_message(info, pb.ClusterInfo)

    async def Stored(self, request: pb.Names, context: Context) -> pb.Names:
        async with _explaining(context):
            present = filter(self._master.store.lease, request.names)
            return pb.Names(names=await asyncio.to_thread(list, present))

    async def Readable(self, request: pb.FileList, context: Context) -> pb.Names:
        files = (from_message(file, InputFile) for file in request.files)
        paths = (file.path for file in files if _is_readable(file))
        return pb.Names(names=await asyncio.to_thread(list, paths))

    async def Upload(self, chunks: AsyncIterator[pb.UploadChunk], context: Context) -> pb.Nothing:
        """Takes any number of files. The first chunk of each has its name and size."""
        async with _explaining(context):
            async for first in chunks:
                async with _in_threads(self._master.store.receiving(first.name)) as file:
                    received = await asyncio.to_thread(file.write, first.data)
                    while received < first.size and (chunk := await anext(chunks, None)):
                        received += await asyncio.to_thread(file.write, chunk.data)
                    if received != first.size:
                        raise UsageError("An upload was cut short.")
        return pb.Nothing()

    async def Submit(self, request: pb.JobSpec, context: Context) -> pb.Nothing:
        async with _explaining(context):
            # A client that goes away at this moment must not leave a job half accepted.
            await asyncio.shield(self._master.submit(from_message(request, JobSpec)))
        return pb.Nothing()

    async def Watch(self, request: pb.JobRequest, context: Context) -> AsyncIterator[pb.Update]:
        """Ends once the job has ended and all of its log has been sent."""
        cursor = request.cursor
        async with _explaining(context):
            while True:
                update = self._master.update(request.id)
                printed, cursor = self._master.journal.read_log(request.id, cursor)
                if printed:
                    update = replace(update, printed=printed, outcome=None)
                yield to_message(replace(update, cursor=cursor), pb.Update)
                if not printed:
                    if update.status.state.is_final:
                        return
                    with contextlib.suppress(TimeoutError):
                        async with asyncio.timeout(_UPDATE_SECONDS):
                            await self._master.ending_of(request.id).wait()

    async def GetJob(self, request: pb.JobRequest, context: Context) -> pb.JobStatus:
        async with _explaining(context):
            return to_message(self._master.status(request.id), pb.JobStatus)

    async def ListJobs(self, request: pb.Nothing, context: Context) -> pb.JobList:
        return pb.JobList(jobs=[to_message(job, pb.JobStatus) for job in self._master.statuses()])

    async def Cancel(self, request: pb.JobRequest, context: Context) -> pb.Nothing:
        async with _explaining(context):
            self._master.cancel(request.id)
        return pb.Nothing()

    async def Download(self, request: pb.JobRequest, context: Context) -> AsyncIterator[pb.Chunk]:
        async with _explaining(context):
            outcome = self._master.update(request.id).outcome
            if not outcome or not await asyncio.to_thread(storage.exists, outcome.output.path):
                raise UsageError(f"The cluster no longer has the result of job {request.id}.")
            for file in outcome.files:
                with await asyncio.to_thread(
                    storage.open_read, f"{outcome.output.path}/{file.name}"
                ) as stream:
                    while data := await asyncio.to_thread(stream.read, CHUNK_BYTES):
                        yield pb.Chunk(data=data)

    async def Collected(self, request: pb.JobRequest, context: Context) -> pb.Nothing:
        async with _explaining(context):
            await self._master.collected(request.id)
        return pb.Nothing()

    async def ListWorkers(self, request: pb.Nothing, context: Context) -> pb.WorkerList:
        statuses = self._master.scheduler.workers.statuses(self._master.now())
        return pb.WorkerList(workers=[to_message(status, pb.WorkerStatus) for status in statuses])

    async def SignIn(self, request: pb.Nothing, context: Context) -> pb.DashboardTicket:
        dashboard = self._dashboard
        ticket = dashboard.passes.issue("ticket", TICKET_SECONDS)
        return pb.DashboardTicket(host=dashboard.host, port=dashboard.port, ticket=ticket)

    async def Enrol(self, request: pb.Nothing, context: Context) -> pb.Enrolment:
        keys = self._identity.workers
        return pb.Enrolment(
            version=VERSION,
            certificate=keys.certificate,
            private_key=keys.private_key,
            store=self._master.store.root,
            cluster_id=self._identity.cluster_id,
        )

    async def Probe(self, request: pb.Address, context: Context) -> pb.Reached:
        certificate = self._identity.workers.certificate
        return pb.Reached(is_reached=await channels.reaches(request.address, certificate))

    async def Attach(
        self, messages: AsyncIterator[pb.FromWorker], context: Context
    ) -> AsyncIterator[pb.Post]:
        first = await anext(messages, None)
        hello = unwrap(first) if first else None
        if not isinstance(hello, Hello):
            await context.abort(grpc.StatusCode.INVALID_ARGUMENT, "A worker starts with Hello.")
        outbox = self._master.attach(hello)
        listening = asyncio.create_task(self._listen(hello.worker, outbox, messages))
        try:
            while True:
                waiting = [await outbox.get()]
                waiting += [outbox.get_nowait() for _ in range(min(outbox.qsize(), _MOST_IN_POST))]
                yield pb.Post(messages=[wrap(one, pb.ToWorker) for one in waiting if one])
                if waiting[-1] is None:
                    return
        finally:
            listening.cancel()
            self._master.detach(hello.worker, outbox)

    async def _listen(
        self, worker: str, outbox: Outbox, messages: AsyncIterator[pb.FromWorker]
    ) -> None:
        try:
            async for envelope in messages:
                self._master.receive(worker, outbox, unwrap(envelope))
        finally:
            self._master.detach(worker, outbox)
