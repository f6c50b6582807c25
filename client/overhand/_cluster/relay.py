"""Calls to the master from a forked child, where gRPC has lost its threads.

gRPC can start them again at each fork, but that sometimes crashes the child, even one that is only
about to run another program. So the client turns that off (`channels.blocking_channel`), and a
child that wants the master has a fresh Python make its calls. Each call has a pipe of its own:

    to the relay    the connection, method, options and request; for an upload, its chunks and None
    from the relay  each answer; then None, or an error's code and details
"""

import contextlib
import functools
import multiprocessing
import os
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection as Pipe
from typing import Any

import grpc

from overhand_proto import channels
from overhand_proto.connection import Connection
from overhand_proto.v1.jobs_pb2 import DESCRIPTOR
from overhand_proto.v1.jobs_pb2_grpc import JobsStub


class RelayedError(grpc.RpcError):
    """Takes a status code and its details."""

    def code(self) -> Any:
        return self.args[0]

    def details(self) -> Any:
        return self.args[1]


def method_of(connection: Connection, method: str) -> Callable[..., Any]:
    """What a `JobsStub` has under that name."""
    answers = functools.partial(_answers, connection, method)
    if DESCRIPTOR.services_by_name["Jobs"].methods_by_name[method].server_streaming:
        return answers
    return lambda request, **options: next(answers(request, **options))


def _answers(connection: Connection, method: str, request: Any, **options: Any) -> Iterator[Any]:
    """The answers to one call. Closing this cancels the call at its next answer."""
    ours, theirs = multiprocessing.Pipe()
    is_stream = isinstance(request, Iterator)
    with ours:
        # A send fails if the call or the relay has ended. What is then received says which.
        with contextlib.suppress(ConnectionError):
            with theirs:
                socket.send_fds(_running_relay(), [b"."], [theirs.fileno()])
            ours.send((connection, method, options, None if is_stream else request))
            if is_stream:
                for message in request:
                    ours.send(message)
                ours.send(None)
        try:
            for answer in iter(ours.recv, None):
                if isinstance(answer, tuple):
                    raise RelayedError(*answer)
                yield answer
        except (EOFError, OSError):  # As when the master is away, the caller tries again.
            raise RelayedError(grpc.StatusCode.UNAVAILABLE, "the relay has ended") from None


def _running_relay() -> socket.socket:
    if _relay_of(os.getpid())[1].poll() is not None:
        _relay_of.cache_clear()
    return _relay_of(os.getpid())[0]


@functools.cache
def _relay_of(process: int) -> tuple[socket.socket, "subprocess.Popen[bytes]"]:
    """A socket to the relay, and its process, which ends when the socket is closed."""
    ours, theirs = socket.socketpair()
    with theirs:
        command = [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"]
        return ours, subprocess.Popen(command, stdin=theirs.fileno(), start_new_session=True)


def serve() -> None:
    client = socket.socket(fileno=sys.stdin.fileno())
    while descriptors := socket.recv_fds(client, 1, 1)[1]:
        threading.Thread(target=_make_call, args=[Pipe(descriptors[0])], daemon=True).start()


def _make_call(pipe: "Pipe[Any, Any]") -> None:
    with pipe, contextlib.suppress(EOFError, ConnectionError):  # The caller has given up.
        connection, method, options, request = pipe.recv()
        with channels.blocking_channel(connection) as channel:
            try:
                call = getattr(JobsStub(channel), method)
                answered = call(iter(pipe.recv, None) if request is None else request, **options)
                for answer in answered if isinstance(answered, Iterator) else [answered]:
                    pipe.send(answer)
                pipe.send(None)
            except grpc.RpcError as error:
                pipe.send((error.code(), error.details()))
