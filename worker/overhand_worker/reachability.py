"""Telling a worker, as it joins, what would keep it from doing its share."""

import asyncio
import logging
from typing import TYPE_CHECKING

import grpc
from google.protobuf.empty_pb2 import Empty

from overhand_core.errors import ClusterError
from overhand_core.files import store
from overhand_proto import channels
from overhand_proto.connection import Connection
from overhand_proto.v1.shuffle_pb2 import Address
from overhand_proto.v1.shuffle_pb2_grpc import ShuffleStub
from overhand_proto.v1.workers_pb2 import Enrolment

if TYPE_CHECKING:
    from overhand_proto.v1.workers_pb2_grpc import WorkersAsyncStub

log = logging.getLogger(__name__)

_PEERS_ASKED = 2
_CALL_SECONDS = 3 * channels.PROBE_SECONDS


async def check_store(enrolment: Enrolment) -> None:
    try:
        if await asyncio.to_thread(store.owner_of, enrolment.store) == enrolment.cluster_id:
            return
        problem = "it is not there"
    except OSError as error:
        problem = str(error.strerror)
    raise ClusterError(
        f"This worker cannot read the cluster's store, {enrolment.store}: {problem}. Workers on "
        "other machines need a master with --store s3://..., and AWS credentials of their own."
    )


async def check_peers(
    stub: "WorkersAsyncStub", master: Connection, certificate: str, address: str
) -> None:
    """Log an error if peers cannot reach this worker. It stays, since jobs are then only slower."""
    request, metadata = Address(address=address), master.metadata

    async def ask(peer: str) -> bool | None:
        async with channels.channel(peer, certificate, channels.WORKER) as channel:
            call = ShuffleStub(channel).Probe(request, metadata=metadata, timeout=_CALL_SECONDS)
            try:
                return (await call).is_reached
            except grpc.RpcError:
                log.warning("this worker cannot reach its peer at %s", peer)
                return None

    try:
        listed = await stub.ListPeers(Empty(), metadata=metadata, timeout=_CALL_SECONDS)
        peers = [peer for peer in listed.addresses if peer != address]
        asked = await asyncio.gather(*map(ask, peers[:_PEERS_ASKED]))
        answers = [answer for answer in asked if answer is not None]
        if not answers:
            reached = await stub.Probe(request, metadata=metadata, timeout=_CALL_SECONDS)
            answers = [reached.is_reached]
    except grpc.RpcError:
        return  # The master has gone, and this is asked again when it is back.
    if not all(answers):
        log.error(
            "other workers cannot reach this one at %s, so its map output would be of no use. "
            "Give --advertise a host that they can reach, and open the port of --listen to them.",
            address,
        )
