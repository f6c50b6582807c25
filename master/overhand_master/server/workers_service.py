"""The gRPC service for workers. It translates, and leaves every decision to `Master`."""

import asyncio
import logging
from collections.abc import AsyncIterator
from typing import Any

import grpc
from google.protobuf.empty_pb2 import Empty

from overhand_core import VERSION
from overhand_core.errors import UsageError
from overhand_core.messages.workers import FromWorker, Hello
from overhand_proto import channels
from overhand_proto.codec import from_message, unwrap, wrap
from overhand_proto.v1 import workers_pb2 as pb
from overhand_proto.v1.shuffle_pb2 import Address, Reached
from overhand_proto.v1.workers_pb2_grpc import WorkersServicer

from .connections import Outbox
from .identity import Identity
from .master import Master
from .names import WorkerNames

log = logging.getLogger(__name__)

Context = grpc.aio.ServicerContext[Any, Any]
_MOST_IN_POST = 100


class WorkersService(WorkersServicer):
    def __init__(self, master: Master, identity: Identity, names: WorkerNames) -> None:
        self._master, self._identity, self._names = master, identity, names

    async def Enrol(self, request: pb.Applicant, context: Context) -> pb.Enrolment:
        keys = self._identity.workers
        return pb.Enrolment(
            version=VERSION,
            certificate=keys.certificate,
            private_key=keys.private_key,
            store=self._master.store.root,
            cluster_id=self._identity.cluster_id,
            worker=self._names.of(request.key, request.worker),
        )

    async def ListPeers(self, request: Empty, context: Context) -> pb.Peers:
        statuses = self._master.scheduler.workers.statuses(self._master.now())
        return pb.Peers(addresses=[status.address for status in statuses])

    async def Probe(self, request: Address, context: Context) -> Reached:
        certificate = self._identity.workers.certificate
        return Reached(is_reached=await channels.reaches(request.address, certificate))

    async def Attach(
        self, messages: AsyncIterator[pb.FromWorker], context: Context
    ) -> AsyncIterator[pb.Post]:
        first = await anext(messages, pb.FromWorker())
        if not (first.hello.worker and first.hello.slots):
            problem = "A worker starts with a Hello that has its id and its slots."
            await context.abort(grpc.StatusCode.INVALID_ARGUMENT, problem)
        hello = await asyncio.to_thread(from_message, first.hello, Hello)  # It lists every output.
        outbox = self._master.attach(hello)
        listening = asyncio.create_task(self._listen(hello.worker, outbox, messages))
        try:
            while True:
                waiting = [await outbox.get()]
                waiting += [outbox.get_nowait() for _ in range(min(outbox.qsize(), _MOST_IN_POST))]
                yield pb.Post(
                    messages=[wrap(message, pb.ToWorker) for message in waiting if message]
                )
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
                self._master.receive(worker, outbox, unwrap(envelope, FromWorker))
        except UsageError as error:
            log.warning("%s is cut off: %s", worker, error)
        finally:
            self._master.detach(worker, outbox)
