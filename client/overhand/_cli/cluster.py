"""`overhand up`, `scale` and `down`."""

import argparse
from collections.abc import Callable
from typing import TYPE_CHECKING

from overhand._display import say
from overhand._results.summary import counted

from .run import add_command

if TYPE_CHECKING:
    from overhand._compose.project import Project

Options = argparse.Namespace
Action = Callable[["Project", Options], None]


def add_to(add_parser: Callable[..., argparse.ArgumentParser]) -> None:
    def add(name: str, action: Action, summary: str, example: str) -> argparse.ArgumentParser:
        parser = add_command(add_parser, name, summary, example)
        parser.add_argument(
            "--cluster",
            metavar="compose:NAME",
            help="default: $OVERHAND_CLUSTER, $COMPOSE_PROJECT_NAME, the one that is running, "
            "or compose:overhand",
        )
        parser.set_defaults(command=lambda options: _with_project(action, options))
        return parser

    summary = "Start a cluster on Docker Compose, or bring it up to date."
    up = add("up", _up, summary, "--workers 3 --data data")
    up.add_argument(
        "--workers",
        type=_count,
        metavar="N",
        help="default: as many as now, or one for each of the engine's cores, within its memory",
    )
    up.add_argument(
        "--data", metavar="DIR", help="a folder whose files are read in place, and not uploaded"
    )
    summary = "Change the number of workers. Those that leave hand their work over first."
    add("scale", _scale, summary, "8").add_argument("workers", type=_count, metavar="N")
    add("down", _down, "Stop the cluster and remove its containers.", "--volumes").add_argument(
        "--volumes",
        action="store_true",
        help="also delete its jobs, its keys, its cache and its kept work",
    )


def _count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of workers, such as 0 or 8")
    return int(text)


def _with_project(action: Action, options: Options) -> None:
    from overhand._compose import project  # `overhand --help` need not load Docker's package.

    try:
        with project.opened(options.cluster) as chosen:
            action(chosen, options)
    except KeyboardInterrupt as interrupt:
        interrupt.add_note("Run the same command again to finish.")
        raise


def _up(project: "Project", options: Options) -> None:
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
            f"The cluster has Python {python} and this is {OWN_PYTHON}. Most jobs run anyway. "
            f"For the others, {client.link.locator.how_to_get_python(OWN_PYTHON)}"
        )
    if not compose.is_the_default(project.name):
        say(f"For jobs to use this cluster: export OVERHAND_CLUSTER={client.name}")


def _scale(project: "Project", options: Options) -> None:
    project.scale(options.workers)
    _print_size(project, options.workers)


def _down(project: "Project", options: Options) -> None:
    if not project.down(options.volumes):
        state = "does not exist" if options.volumes else "is not running"
        print(f"The cluster {project.name} {state}.")
    elif options.volumes:
        print(f"The cluster {project.name} is deleted.")
    else:
        print(
            f"The cluster {project.name} is down. "
            f"Its jobs and kept work are there for the next {project.command('up')}."
        )


def _print_size(project: "Project", workers: int) -> None:
    print(f"The cluster {project.name} has {counted(workers, 'worker')}.")
    if not workers:
        print(f"Jobs will wait until you run {project.command('scale N')}.")
