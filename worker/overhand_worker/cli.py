"""The `overhand-worker` program."""

import argparse
import asyncio
import contextlib
import tempfile
from pathlib import Path

from overhand_core import machine
from overhand_proto import daemon

from .agent import Agent
from .sandbox.forker import Preloads
from .scratch import claim_folder
from .session import Session


def main() -> None:
    parser = daemon.parser("overhand-worker", "Run tasks for an Overhand cluster.")
    parser.add_argument(
        "--cluster", required=True, type=Path, metavar="FILE", help="the master's cluster.json"
    )
    parser.add_argument(
        "--slots",
        type=int,
        metavar="N",
        help="how many tasks to run at once (default: one per core)",
    )
    parser.add_argument(
        "--memory",
        type=daemon.size,
        metavar="SIZE",
        help="for the engine's buffers, over all slots (default: 512MB a slot, or half of all)",
    )
    parser.add_argument(
        "--scratch",
        type=Path,
        default=Path(tempfile.gettempdir()),
        metavar="DIR",
        help="where to keep spills and buckets (default: %(default)s)",
    )
    parser.add_argument(
        "--packages",
        type=daemon.size,
        default="10GB",
        metavar="SIZE",
        help="how much of the packages that came with earlier jobs to keep (default: %(default)s)",
    )
    parser.add_argument(
        "--advertise",
        metavar="HOST[:PORT]",
        help="where other workers find this one (default: its address facing the master)",
    )
    parser.add_argument(
        "--listen",
        metavar="HOST:PORT",
        help="where to serve buckets (default: a free port of that address)",
    )
    parser.add_argument(
        "--grace",
        type=float,
        default=30,
        metavar="SECONDS",
        help="after SIGTERM, how long to spend on passing work to peers (default: %(default)s)",
    )
    parser.add_argument(
        "--tables", action="store_true", help="import pyarrow ahead of the first job"
    )
    options = daemon.options_of(parser)
    if options.slots is not None and options.slots < 1:
        parser.error("--slots must be at least 1")
    daemon.run(parser.prog, lambda: _work(options))


async def _work(options: argparse.Namespace) -> None:
    slots = options.slots or machine.cores()
    memory = options.memory or machine.default_memory(slots)
    agent = Agent(slots, memory, claim_folder(options.scratch), options.packages, options.temporary)
    try:
        agent.runner.pool.server_for(Preloads(has_tables=options.tables))
        session = Session(agent, options.cluster, options.listen, options.advertise)
        connected = asyncio.create_task(session.stay_connected())
        daemon.show_health(options.health_file, lambda: bool(agent.outbox))
        draining: asyncio.Task[None] | None = None

        def stop() -> None:
            if not connected.cancelling():
                connected.cancel()

        def leave() -> None:
            nonlocal draining
            if draining:  # A second signal means now, even if peers are still fetching.
                connected.cancel()
            else:
                draining = asyncio.create_task(session.drain(options.grace))
                draining.add_done_callback(lambda _: stop())

        daemon.on_signal(leave)
        if options.temporary:
            daemon.on_end_of_stdin(stop)
        with contextlib.suppress(asyncio.CancelledError):
            await connected
    finally:
        await agent.close()
