"""`overhand up`, `scale` and `down`."""

import argparse
from collections.abc import Callable
from typing import TYPE_CHECKING

from overhand._display import say

if TYPE_CHECKING:
    from overhand._compose.project import Project

Options = argparse.Namespace


def add_to(add_parser: Callable[..., argparse.ArgumentParser]) -> None:
    def add(action: Callable[["Project", Options], None], example: str) -> argparse.ArgumentParser:
        summary, name = action.__doc__ or "", action.__name__.lstrip("_")
        parser = add_parser(
            name,
            help=summary[0].lower() + summary[1:-1],
            description=summary,
            epilog=f"example: overhand {name} {example}",
        )
        parser.add_argument(
            "--cluster",
            metavar="compose:NAME",
            help="default: $OVERHAND_CLUSTER, $COMPOSE_PROJECT_NAME, the one that is running, "
            "or compose:overhand",
        )
        parser.set_defaults(command=lambda options: _with_project(action, options))
        return parser

    up = add(_up, "--workers 3 --data data")
    up.add_argument(
        "--workers",
        type=_count,
        metavar="N",
        help="default: as many as now, or one for each of the engine's cores, within its memory",
    )
    up.add_argument(
        "--data", metavar="DIR", help="a folder whose files are read in place, and not uploaded"
    )
    add(_scale, "8").add_argument("workers", type=_count, metavar="N")
    add(_down, "--volumes").add_argument(
        "--volumes",
        action="store_true",
        help="also delete its jobs, its keys, its cache and its kept work",
    )


def _count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of workers, such as 0 or 8")
    return int(text)


def _with_project(action: Callable[["Project", Options], None], options: Options) -> None:
    from overhand._compose import project  # `overhand --help` need not load Docker's package.

    try:
        action(project.Project(project.chosen_name(options.cluster)), options)
    except KeyboardInterrupt as interrupt:
        interrupt.add_note("Run the same command again to finish.")
        raise


def _up(project: "Project", options: Options) -> None:
    """Start a cluster on Docker Compose, or bring it up to date."""
    from overhand._cluster import compose
    from overhand._cluster.client import Client
    from overhand._compose.project import OWN_PYTHON

    workers = project.up(options.workers, options.data)
    with Client(f"compose:{project.name}") as client:
        _print_size(project, workers)
        print(f"Dashboard: {client.dashboard()}", flush=True)
        python = client.link.describe().python
    if python != OWN_PYTHON:
        say(
            f"The cluster has Python {python} and this is {OWN_PYTHON}, "
            "because BASE_IMAGE or OVERHAND_PYTHON says so."
        )
    if not compose.is_the_default(project.name):
        say(f"For jobs to use this cluster: export OVERHAND_CLUSTER={client.name}")


def _scale(project: "Project", options: Options) -> None:
    """Change the number of workers. Those that leave hand their work over first."""
    project.scale(options.workers)
    _print_size(project, options.workers)


def _down(project: "Project", options: Options) -> None:
    """Stop the cluster and remove its containers."""
    if not project.down(options.volumes):
        print(f"The cluster {project.name} is not running.")
    elif options.volumes:
        print(f"The cluster {project.name} is deleted.")
    else:
        print(
            f"The cluster {project.name} is down. "
            f"Its jobs and kept work are there for the next {project.command('up')}."
        )


def _print_size(project: "Project", workers: int) -> None:
    print(f"The cluster {project.name} has {workers} worker{'s' * (workers != 1)}.")
    if not workers:
        print(f"Jobs will wait until you run {project.command('scale N')}.")
