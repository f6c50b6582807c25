"""`overhand up`, `scale` and `down`."""

import argparse

from .arguments import AddParser, Options, add_command


def add_to(add_parser: AddParser) -> None:
    def add(name: str, summary: str, example: str) -> argparse.ArgumentParser:
        parser = add_command(add_parser, name, summary, example)
        parser.add_argument(
            "--cluster",
            metavar="compose:NAME",
            help="default: $OVERHAND_CLUSTER, $COMPOSE_PROJECT_NAME, the one that is running, "
            "or compose:overhand",
        )
        parser.set_defaults(command=_change_cluster, action=name)
        return parser

    summary = "Start a cluster on Docker Compose, or bring it up to date."
    up = add("up", summary, "--workers 3 --data data")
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
    add("scale", summary, "8").add_argument("workers", type=_count, metavar="N")
    add("down", "Stop the cluster and remove its containers.", "--volumes").add_argument(
        "--volumes",
        action="store_true",
        help="also delete its jobs, its keys, its cache and its kept work",
    )


def _count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of workers, such as 0 or 8")
    return int(text)


def _change_cluster(options: Options) -> None:
    # `overhand --help` need not load Docker's package.
    from overhand._compose.project import advising, opened

    again = "Run the same command again to finish."
    with advising(again, KeyboardInterrupt), opened(options.cluster) as project:
        if options.action == "up":
            project.up(options.workers, options.data)
        elif options.action == "scale":
            project.scale(options.workers)
        else:
            project.down(options.volumes)
