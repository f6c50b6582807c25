"""Pulling a reducer's buckets from the workers that hold them."""

import asyncio
import functools
from collections.abc import Iterable

import grpc

from overhand_core import retry
from overhand_core.messages.workers import BucketRequest, Location
from overhand_core.plan.results import Failure, FailureKind, LostOutputs
from overhand_core.shuffle.buckets import MapId, Run
from overhand_proto import channels
from overhand_proto.codec import to_message
from overhand_proto.v1 import shuffle_pb2 as pb
from overhand_proto.v1.shuffle_pb2_grpc import ShuffleStub

from .service import LOST_MAPS

_PATIENCE_SECONDS = 0.3  # with a peer that refuses or breaks the connection
_STALL_SECONDS = (5, 10)  # The second is on a new connection.
_PEERS_AT_ONCE = 4
_MOST_CHANNELS = 256


class FetchFailed(Exception):
    def __init__(self, peer: Location, why: str, maps: Iterable[int] = ()) -> None:
        message = f"Buckets could not be fetched from {peer.worker} at {peer.address}: {why}"
        lost = LostOutputs(peer.stage, peer.worker, tuple(maps))
        self.failure = Failure(FailureKind.LOST_BUCKET, message, lost=lost)


class Fetcher:
    def __init__(self, certificate: str, metadata: tuple[tuple[str, str], ...]) -> None:
        self._certificate, self._metadata = certificate, metadata
        self._channels: dict[str, grpc.aio.Channel] = {}
        self._turns = asyncio.Semaphore(_PEERS_AT_ONCE)

    async def fetch(self, peer: Location, request: BucketRequest, path: str) -> list[Run]:
        """Everything from one peer comes in one stream, and goes into one file."""

        def may_pass(error: BaseException) -> bool:
            if not isinstance(error, grpc.aio.AioRpcError):
                return False
            if error.code() is grpc.StatusCode.DATA_LOSS:
                lost_maps = str(error.trailing_metadata()[LOST_MAPS]).split(",")
                raise FetchFailed(peer, str(error.details()), map(int, lost_maps)) from None
            self._channels.pop(peer.address, None)
            return True

        async with self._turns:
            for seconds in _STALL_SECONDS:
                stream = functools.partial(self._stream, peer.address, request, path, seconds)
                try:
                    return await retry.persist_async(stream, may_pass, _PATIENCE_SECONDS)
                except TimeoutError:
                    self._channels.pop(peer.address, None)
                except grpc.aio.AioRpcError as error:
                    raise FetchFailed(peer, str(error.details())) from None
        raise FetchFailed(peer, f"nothing came for {seconds} s.")

    async def _stream(
        self, address: str, request: BucketRequest, path: str, patience: float
    ) -> list[Run]:
        stub = ShuffleStub(self._channel(address))
        call = stub.Fetch(to_message(request, pb.BucketRequest), metadata=self._metadata)
        runs: list[Run] = []
        end = 0
        try:
            with open(path, "wb") as file:
                while True:
                    async with asyncio.timeout(patience):
                        chunk = await call.read()
                    if not isinstance(chunk, pb.BucketChunk):
                        return runs
                    await asyncio.to_thread(file.write, chunk.data)
                    for run in chunk.runs:
                        origin = MapId(request.stage, run.map)
                        start, end = end, end + run.length
                        runs.append(
                            Run(path, origin, run.bucket, start, end, run.size, run.largest_block)
                        )
        finally:
            call.cancel()

    def _channel(self, address: str) -> grpc.aio.Channel:
        """A channel that drops out of the table closes once its calls have ended."""
        if address not in self._channels:
            if len(self._channels) >= _MOST_CHANNELS:
                del self._channels[next(iter(self._channels))]
            self._channels[address] = channels.channel(address, self._certificate, channels.WORKER)
        return self._channels[address]
