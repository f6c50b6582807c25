"""gRPC channels and servers, with TLS, the token, and settings that suit a cluster."""

import asyncio
import hmac
import os
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import grpc

from overhand_core import VERSION
from overhand_core.errors import ClusterError, Error, UsageError

from .connection import Connection, bind, join_address

# Certificates name a role, so that they hold wherever a process runs. The master and the workers
# have different keys, so a worker cannot pose as the master.
MASTER, WORKER = "overhand-master", "overhand-worker"
CHUNK_BYTES = 512 << 10
PROBE_SECONDS = 4
RpcError = grpc.RpcError
T = TypeVar("T")

_MOST_IN_A_BATCH = 100
_FORK_SUPPORT = "GRPC_ENABLE_FORK_SUPPORT"
_started_in = 0  # the process in which a blocking channel has started gRPC's threads

_BOTH_ENDS = [
    ("grpc.max_receive_message_length", 512 << 20),  # a job of 200,000 files is one message
    ("grpc.keepalive_time_ms", 5_000),
    ("grpc.keepalive_timeout_ms", 10_000),
    ("grpc.http2.ping_timeout_ms", 10_000),
    ("grpc.http2.max_pings_without_data", 0),
]
_CALLER = [
    *_BOTH_ENDS,
    ("grpc.enable_http_proxy", 0),
    ("grpc.use_local_subchannel_pool", 1),  # A new channel must not inherit an old one's back-off.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1_000),
    ("grpc.min_reconnect_backoff_ms", 5_000),  # despite its name, the time allowed to connect
    ("grpc.service_config_disable_resolution", 1),
]
# Left to itself, gRPC widens the window as a transfer goes on, and the agent's memory with it.
_FIXED_WINDOW = [("grpc.http2.bdp_probe", 0), ("grpc.http2.lookahead_bytes", 4 << 20)]
_SERVER = [
    *_BOTH_ENDS,
    ("grpc.so_reuseport", 0),  # Otherwise two masters share one port without a word.
    ("grpc.http2.max_ping_strikes", 0),
]


def _settings(certificate: str, role: str) -> tuple[grpc.ChannelCredentials, list[tuple[str, Any]]]:
    window = _FIXED_WINDOW if role == WORKER else []
    options = [*_CALLER, *window, ("grpc.ssl_target_name_override", role)]
    return grpc.ssl_channel_credentials(certificate.encode()), options


def has_lost_threads() -> bool:
    """Whether this process was forked after gRPC had started, and so cannot use it."""
    return _started_in not in (0, os.getpid())


def blocking_channel(connection: Connection) -> grpc.Channel:
    """For a user's program, which may fork.

    With its support for forks, gRPC starts threads in each child, and they sometimes crash it. It
    reads the variable once, as it starts. The user's own value wins, and ours does not stay set.
    """
    global _started_in
    # Only the first time: a change to the environment can break another thread's `subprocess`.
    is_ours = not _started_in and _FORK_SUPPORT not in os.environ
    _started_in = os.getpid()
    if is_ours:
        os.environ[_FORK_SUPPORT] = "0"
    try:
        return grpc.secure_channel(connection.address, *_settings(connection.certificate, MASTER))
    finally:
        if is_ours:
            os.environ.pop(_FORK_SUPPORT, None)


def channel(address: str, certificate: str, role: str) -> grpc.aio.Channel:
    return grpc.aio.secure_channel(address, *_settings(certificate, role))


async def reaches(address: str, certificate: str) -> bool:
    """Whether one of the cluster's workers answers there. Nothing is sent but a handshake."""
    async with channel(address, certificate, WORKER) as probe:
        try:
            await asyncio.wait_for(probe.channel_ready(), PROBE_SECONDS)
        except TimeoutError:
            return False
    return True


async def next_batch(outbox: asyncio.Queue[T]) -> list[T]:
    """Wait for a message, and take those that have come with it. A write costs far more."""
    batch = [await outbox.get()]
    while len(batch) < _MOST_IN_A_BATCH and not outbox.empty():
        batch.append(outbox.get_nowait())
    return batch


def server(token: str) -> grpc.aio.Server:
    return grpc.aio.server(interceptors=[_TokenCheck(token)], options=_SERVER)


def listen(server: grpc.aio.Server, host: str, port: int, certificate: str, key: str) -> int:
    """Return the port, which the system chooses if `port` is 0."""
    # gRPC does not say why it cannot bind, and is content with any one of a name's addresses.
    bind(host, port).close()
    address = join_address(host, port)
    credentials = grpc.ssl_server_credentials([(key.encode(), certificate.encode())])
    try:
        return server.add_secure_port(address, credentials)
    except RuntimeError as error:  # Another process has just taken the port.
        raise ClusterError(f"Cannot listen on {address}: {error}.") from None


class _TokenCheck(grpc.aio.ServerInterceptor):
    """Refuses a call by its headers, before any of its messages is parsed."""

    def __init__(self, token: str) -> None:
        self._expected = f"Bearer {token}".encode()

    async def intercept_service(
        self,
        continuation: Callable[[grpc.HandlerCallDetails], Awaitable[Any]],
        handler_call_details: grpc.HandlerCallDetails,
    ) -> Any:
        given = dict(handler_call_details.invocation_metadata or ()).get("authorization", "")
        if hmac.compare_digest(str(given).encode(), self._expected):
            return await continuation(handler_call_details)
        return grpc.stream_stream_rpc_method_handler(_refuse)


async def _refuse(requests: object, context: Any) -> None:
    await context.abort(grpc.StatusCode.UNAUTHENTICATED, "The cluster's token is missing or wrong.")


def is_unreachable(error: grpc.RpcError) -> bool:
    """Whether the same call may work later, or at another address."""
    return error.code() in (
        grpc.StatusCode.UNAVAILABLE,
        grpc.StatusCode.DEADLINE_EXCEEDED,
        grpc.StatusCode.CANCELLED,
        grpc.StatusCode.INTERNAL,
    )


def is_wrong_certificate(error: grpc.RpcError) -> bool:
    return "CERTIFICATE_VERIFY_FAILED" in (error.details() or "")


def error_of(error: grpc.RpcError, address: str) -> Error:
    """What went wrong in a call to the master, for a person."""
    if error.code() is grpc.StatusCode.UNAUTHENTICATED:
        return ClusterError(
            f"The master at {address} refused the token. Use the cluster.json that it wrote."
        )
    if is_wrong_certificate(error):
        return ClusterError(
            f"The server at {address} has another certificate than the one in the connection "
            "file, so it is another cluster. Use the cluster.json that it wrote."
        )
    if error.code() is grpc.StatusCode.UNIMPLEMENTED:
        return ClusterError(
            f"This is Overhand {VERSION}, and the master at {address} speaks the protocol of "
            "another release. Install the same version on both."
        )
    if is_unreachable(error):
        return ClusterError(f"No master answers at {address}. Is it running?")
    if error.code() in (grpc.StatusCode.INVALID_ARGUMENT, grpc.StatusCode.NOT_FOUND):
        return UsageError(error.details())
    return ClusterError(f"The master at {address} reports: {error.details()}")
