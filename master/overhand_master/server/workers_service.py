"""The gRPC service for workers. It translates, and leaves every decision to `Master`."""

import asyncio
import logging
from collections.abc import AsyncIterator
from dataclasses import dataclass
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


@dataclass
class WorkersService(WorkersServicer):
    master: Master
    identity: Identity
    names: WorkerNames

    async def Enrol(self, request: pb.EnrolRequest, context: Context) -> pb.Enrolment:
        keys = self.identity.workers
        return pb.Enrolment(
            version=VERSION,
            certificate=keys.certificate,
            private_key=keys.private_key,
            store=self.master.store.root,
            cluster_id=self.identity.cluster_id,
            worker=self.names.of(request.key, request.worker),
        )

    async def ListPeers(self, request: Empty, context: Context) -> pb.Peers:
        return pb.Peers(addresses=[worker.address for worker in self.master.workers()])

    async def Probe(self, request: Address, context: Context) -> Reached:
        certificate = self.identity.workers.certificate
        return Reached(is_reached=await channels.reaches(request.address, certificate))

    async def Attach(
        self, batches: AsyncIterator[pb.FromWorkerBatch], context: Context
    ) -> AsyncIterator[pb.ToWorkerBatch]:
        opening = await anext(batches, pb.FromWorkerBatch())
        first = next(iter(opening.messages), pb.FromWorker())
        if not (first.hello.worker and first.hello.slots):
            problem = "A worker starts with a Hello that has its id and its slots."
            await context.abort(grpc.StatusCode.INVALID_ARGUMENT, problem)
        # A Hello lists every map output that the worker holds, and so may be slow to convert.
        hello = await asyncio.to_thread(from_message, first.hello, Hello)
        outbox = self.master.attach(hello)
        listening = asyncio.create_task(self._listen(hello.worker, outbox, batches))
        try:
            while True:
                batch = await channels.next_batch(outbox)
                envelopes = [wrap(message, pb.ToWorker) for message in batch if message]
                yield pb.ToWorkerBatch(messages=envelopes)
                if batch[-1] is None:
                    return
        finally:
            listening.cancel()
            self.master.detach(hello.worker, outbox)

    async def _listen(
        self, worker: str, outbox: Outbox, batches: AsyncIterator[pb.FromWorkerBatch]
    ) -> None:
        try:
            async for batch in batches:
                messages = [unwrap(envelope, FromWorker) for envelope in batch.messages]
                self.master.receive(worker, outbox, messages)
        except UsageError as error:
            log.warning("%s is cut off: %s", worker, error)
        finally:
            self.master.detach(worker, outbox)
