"""The arguments that several commands take."""

import argparse
from collections.abc import Callable
from typing import Any

AddParser = Callable[..., argparse.ArgumentParser]  # adds a command to `overhand`
Options = argparse.Namespace


def add_command(
    add_parser: AddParser, name: str, summary: str, example: str
) -> argparse.ArgumentParser:
    """`summary` is a sentence, which the list of commands shows without its capital and stop."""
    return add_parser(
        name,
        help=summary[0].lower() + summary[1:-1],
        description=summary,
        epilog=f"example: overhand {name} {example}",
    )


def add_cluster_argument(parser: Any) -> None:
    parser.add_argument(
        "--cluster",
        metavar="FILE",
        help="a connection file, compose:NAME or local "
        "(default: $OVERHAND_CLUSTER, or the Compose cluster that is up)",
    )


def add_running_arguments(parser: argparse.ArgumentParser) -> Any:
    """For `run` and `streaming`. Return the group of options that say where to run."""
    parser.add_argument("--overwrite", action="store_true", help="replace an earlier job's output")
    parser.add_argument(
        "--reuse", action="store_true", help="run only the tasks whose input or code has changed"
    )
    parser.add_argument(
        "--resume", metavar="ID", help="go on from the finished tasks of a job that failed"
    )
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--inline", action="store_true", help="run in this process, for debugging")
    add_cluster_argument(where)
    return where


def add_job_arguments(parser: argparse.ArgumentParser) -> None:
    """For `run` and `check`."""
    parser.add_argument(
        "job", metavar="FILE.py[:NAME]", help="the name is needed if there are several"
    )
    inputs = parser.add_argument(
        "input", nargs="+", default=[], metavar="INPUT", help="files, folders or globs"
    )
    inputs.required = False  # With nargs="*", they could not come after an option.
    parser.add_argument("--reducers", type=int, metavar="N", help="0 for map only")
    parser.add_argument(
        "-p",
        dest="parameters",
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="a parameter or setting; may be repeated",
    )


def settings_in(options: Options) -> dict[str, Any]:
    """The settings that were given by options of their own, rather than by -p."""
    given = {"reducers": options.reducers, "reuse": options.reuse or None, "resume": options.resume}
    return {name: value for name, value in given.items() if value is not None}
