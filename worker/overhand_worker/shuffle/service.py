"""Serving buckets to other workers."""

import asyncio
from collections.abc import AsyncIterator, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import grpc

from overhand_core.messages.workers import BucketRequest
from overhand_core.shuffle.buckets import EVERY_BUCKET, LostBucket, WantedRuns, mask_of
from overhand_proto.channels import CHUNK_BYTES, reaches
from overhand_proto.codec import from_message
from overhand_proto.v1 import shuffle_pb2 as pb
from overhand_proto.v1.shuffle_pb2_grpc import ShuffleServicer
from overhand_worker.scratch import JobFolder

LOST_MAPS = "lost-maps"  # the trailer that names the maps at fault
_MOST_NAMED = 500  # Trailers have to be small.


@dataclass
class ShuffleService(ShuffleServicer):
    folders: Mapping[str, JobFolder]  # by job
    certificate: str

    async def Probe(self, request: pb.Address, context: object) -> pb.Reached:
        return pb.Reached(is_reached=await reaches(request.address, self.certificate))

    async def Fetch(
        self, message: pb.BucketRequest, context: grpc.aio.ServicerContext[Any, Any]
    ) -> AsyncIterator[pb.BucketChunk]:
        request = from_message(message, BucketRequest)
        folder = self.folders.get(request.job)
        if not folder:
            await context.abort(grpc.StatusCode.NOT_FOUND, "It has nothing of this job.")
        chunks = _chunks(folder, request)
        try:
            while chunk := await asyncio.to_thread(next, chunks, None):
                yield chunk
        except LostBucket as error:
            assert error.origin
            lost = [error.origin.task, *await asyncio.to_thread(folder.missing, request)]
            trailer = (LOST_MAPS, ",".join(map(str, lost[:_MOST_NAMED])))
            await context.abort(grpc.StatusCode.DATA_LOSS, str(error), (trailer,))


def _chunks(folder: JobFolder, request: BucketRequest) -> Iterator[pb.BucketChunk]:
    """Small runs share a chunk, because gRPC is several times faster with large messages."""
    headers = []
    parts = []
    filled = 0
    for run in WantedRuns(folder.files(request), mask_of(request.buckets) or EVERY_BUCKET):
        assert run.origin
        headers.append(
            pb.RunHeader(
                map=run.origin.task,
                bucket=run.bucket,
                length=run.end - run.start,
                size=run.size,
                largest_block=run.largest_block,
            )
        )
        for part in run.stored_bytes(CHUNK_BYTES):
            parts.append(part)
            filled += len(part)
            if filled >= CHUNK_BYTES:
                yield pb.BucketChunk(runs=headers, data=b"".join(parts))
                headers, parts, filled = [], [], 0
    if parts:
        yield pb.BucketChunk(runs=headers, data=b"".join(parts))
