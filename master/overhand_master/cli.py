"""The `overhand-master` program."""

import argparse
import asyncio
import contextlib
import fcntl
import logging
import os
import shutil
import socket
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
from grpc_health.v1 import health, health_pb2_grpc

from overhand_core import limits
from overhand_core.errors import ClusterError
from overhand_core.files import store
from overhand_core.files.filesystem import durable
from overhand_core.plan.graph import KeptWorkConfig
from overhand_core.reuse import cache
from overhand_proto import channels, connection, daemon
from overhand_proto.v1.jobs_pb2_grpc import add_JobsServicer_to_server
from overhand_proto.v1.workers_pb2_grpc import add_WorkersServicer_to_server

from .dashboard import USUAL_PORT, Dashboard
from .dashboard.auth import Authenticator
from .journal import Journal
from .server.identity import Identity, load_or_create
from .server.jobs_service import JobsService
from .server.master import Master
from .server.names import WorkerNames
from .server.store import Store
from .server.workers_service import WorkersService

log = logging.getLogger(__name__)


def main() -> None:
    parser = daemon.parser("overhand-master", "Run the master of an Overhand cluster.")
    parser.add_argument(
        "--state",
        required=True,
        type=Path,
        metavar="DIR",
        help="the folder for its journal, its store, and the connection file cluster.json",
    )
    parser.add_argument(
        "--listen",
        metavar="HOST:PORT",
        help="default: 127.0.0.1, on the port that it had last time or any that is free",
    )
    parser.add_argument(
        "--advertise", metavar="HOST", help="the host in cluster.json, if not that of --listen"
    )
    parser.add_argument(
        "--dashboard",
        metavar="HOST:PORT",
        help=f"default: 127.0.0.1, on port {USUAL_PORT} or any that is free",
    )
    parser.add_argument(
        "--announce", type=Path, metavar="FILE", help="write the connection file here as well"
    )
    parser.add_argument(
        "--store",
        metavar="DIR",
        help="a folder or s3:// path for code, uploads and results, which every worker must "
        "reach (default: in --state)",
    )
    parser.add_argument(
        "--share",
        action="append",
        metavar="DIR",
        help="a folder that the master and every worker can use (default: all of them)",
    )
    parser.add_argument(
        "--cache",
        type=daemon.size,
        default="10GB",
        metavar="SIZE",
        help="how much uploaded input to keep for later jobs (default: %(default)s)",
    )
    parser.add_argument(
        "--keep",
        metavar="SIZE",
        help="how much finished work to keep for reuse and resume, or 0 "
        f"(default: ${cache.LIMIT_VARIABLE}, or {cache.USUAL_LIMIT})",
    )
    options = daemon.options_of(parser)
    daemon.run(parser.prog, lambda: _serve(options))


async def _serve(options: argparse.Namespace) -> None:
    # Every job may be sitting out an outage of S3 in a thread. Threads start only when needed.
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(2 * limits.LIVE_JOBS))
    state = options.state.resolve()
    journal_file, connection_file = state / "journal.sqlite", state / "cluster.json"
    with (
        _claimed(journal_file),
        contextlib.closing(Journal(str(journal_file), options.temporary)) as journal,
    ):
        identity = load_or_create(state / "identity.json")
        root = options.store or str(state / "store")
        cluster_store = Store(root, identity.cluster_id, options.cache, options.temporary)
        kept = cache.users_folder() if options.temporary else cluster_store.path(store.KEPT)
        master = Master(
            journal, cluster_store, KeptWorkConfig(kept, cache.parse_limit(options.keep))
        )
        server = channels.server(identity.token)
        shared = tuple(map(os.path.abspath, options.share or ["/"]))
        auth = Authenticator(identity.cluster_id, identity.token)
        dashboard = Dashboard(master, auth, options.dashboard)
        jobs = JobsService(master, identity.cluster_id, shared, dashboard.sign_in)
        add_JobsServicer_to_server(jobs, server)
        names = WorkerNames(state / "last-worker")
        add_WorkersServicer_to_server(WorkersService(master, identity, names), server)
        health_pb2_grpc.add_HealthServicer_to_server(health.aio.HealthServicer(), server)
        address = _listen(server, identity, options, connection_file)
        running = asyncio.create_task(master.run())
        if options.temporary:
            daemon.on_signal(master.wind_down)
            daemon.on_end_of_stdin(master.wind_down)
        else:
            daemon.on_signal(running.cancel)
        await server.start()
        details = connection.Connection(address, identity.token, identity.master.certificate)
        for path in filter(None, (connection_file, options.announce)):
            connection.write_private(path, details)
        daemon.show_health(options.health_file, lambda: not running.done())
        log.info("listening at %s; the connection file is %s", address, connection_file)
        try:
            with contextlib.suppress(asyncio.CancelledError):
                await running
        finally:
            await server.stop(None)
    if options.temporary:
        shutil.rmtree(state, ignore_errors=True)


@contextlib.contextmanager
def _claimed(journal_file: Path) -> Iterator[None]:
    """Create the journal's file and its folder if need be, and keep other masters out of them."""
    state = journal_file.parent
    state.mkdir(parents=True, exist_ok=True)
    journal_file.touch(0o600)  # It holds users' data, as does the store.
    durable.sync([state, state.parent])
    with (state / "lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise ClusterError(f"Another master is already running on {state}.") from None
        yield


def _listen(
    server: grpc.aio.Server, identity: Identity, options: argparse.Namespace, last_file: Path
) -> str:
    """Start listening, and return the address for callers."""
    keys = identity.master.certificate, identity.master.private_key
    host, port = connection.split_address(options.listen or "127.0.0.1:0")
    bound = 0
    if port == 0:
        # On the same port as before, copies of the connection file go on working.
        with contextlib.suppress(ClusterError):
            _, last_port = connection.split_address(connection.read(last_file).address)
            bound = channels.listen(server, host, last_port, *keys)
    bound = bound or channels.listen(server, host, port, *keys)
    if host in ("0.0.0.0", "::"):
        host = socket.gethostname()
    return connection.join_address(options.advertise or host, bound)
