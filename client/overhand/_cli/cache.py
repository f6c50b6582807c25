"""`overhand cache`."""

import os

from overhand import _display as display
from overhand_core.messages.status import Kept, KeptWork
from overhand_core.plan.graph import KeptWorkConfig
from overhand_core.sizes import format_size
from overhand_core.terminal import printable

from .arguments import AddParser, Options, add_cluster_argument
from .jobs import local_time, print_table


def add_to(add_parser: AddParser) -> None:
    parser = add_parser(
        "cache",
        help="list or clear the work that is kept for reuse and resume",
        description="List the finished tasks that the cluster keeps for reuse and resume or, if no "
        "cluster is running, those that are kept on this machine.",
        epilog="example: overhand cache clear",
    )
    parser.add_argument(
        "action",
        nargs="?",
        choices=["clear"],
        help="drop all that no running job is using, and the wheels that were fetched for workers",
    )
    parser.add_argument("--json", action="store_true", help="print JSON, for scripts")
    add_cluster_argument(parser)
    parser.set_defaults(command=_cache)


def _cache(options: Options) -> None:
    kept = _kept(options.cluster or os.environ.get("OVERHAND_CLUSTER"), bool(options.action))
    if options.action:
        from overhand._packages import index

        index.clear_cache()
    if options.json:
        display.print_json(kept)
        return
    if options.action:
        print(f"Cleared {format_size(kept.cleared_bytes)}.")
    folder, size = printable(kept.folder), format_size(sum(work.size for work in kept.work))
    if not kept.work:
        print(f"Nothing is kept in {folder}.")
        return
    print_table(("NAME", "KEPT FOR", "TASKS", "SIZE", "LAST USED"), list(map(_row, kept.work)))
    print(f"{size} of at most {format_size(kept.limit)}, in {folder}")


def _row(work: KeptWork) -> tuple[object, ...]:
    purpose = f"--resume {work.job}" if work.job else "--reuse"
    return (
        work.name,
        f"running job {work.job}" if work.is_running else purpose,
        f"{work.tasks:,}",
        format_size(work.size),
        local_time(work.used_at),
    )


def _kept(cluster: str | None, is_clearing: bool) -> Kept:
    """List, or clear, the kept work that the next job would use."""
    from overhand._cluster import compose  # `overhand --help` need not load these.
    from overhand._cluster.client import Client
    from overhand_core.reuse import cache

    if cluster in ("local", "inline") or not (cluster or compose.find(None)):
        config = KeptWorkConfig(cache.users_folder(), cache.parse_limit())
        return cache.TaskCache(config).listed(is_clearing)
    with Client(cluster, must_exist=True) as client:
        return client.link.kept(is_clearing)
