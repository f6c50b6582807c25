"""`overhand run`."""

import argparse
import contextlib
from collections.abc import Callable, Iterator

from overhand_core.errors import JobFailed, UsageError
from overhand_core.tasks.failure import explain

from .. import display
from ..inline import run_inline
from ..submission import Submission, prepare
from .loading import load_job

_EXAMPLES = """examples:
  overhand run wordcount.py books/ -o counts
  overhand run jobs.py:Grep 'logs/*.txt' -o matches -p word=ERROR --overwrite
"""


def add_to(add_parser: Callable[..., argparse.ArgumentParser]) -> None:
    parser = add_parser(
        "run",
        help="run a job and wait for it",
        description="Run the job in a Python file, show its progress, and wait for it.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add_job_arguments(parser)
    parser.add_argument("-o", "--output", required=True, help="the folder to write")
    parser.add_argument("--overwrite", action="store_true", help="replace an earlier job's output")
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--inline", action="store_true", help="run in this process, for debugging")
    where.add_argument("--cluster", metavar="FILE", help="a connection file, or 'local'")
    parser.set_defaults(command=_run)


def add_job_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "job", metavar="FILE.py[:Class]", help="the class is needed if there are several"
    )
    parser.add_argument("input", nargs="+", metavar="INPUT", help="files, folders or globs")
    parser.add_argument("--reducers", type=int, metavar="N", help="0 for map only")
    parser.add_argument(
        "-p",
        dest="parameters",
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="a parameter or setting of the job; may be repeated",
    )


def prepared(options: argparse.Namespace) -> Submission:
    job, settings = load_job(options.job, options.parameters)
    if options.reducers is not None:
        settings["reducers"] = options.reducers
    return prepare(job, options.input, options.output, options.overwrite, settings)


@contextlib.contextmanager
def explaining_failure(submission: Submission) -> Iterator[None]:
    """For hooks that run in this process: tell their errors as a cluster would."""
    try:
        yield
    except UsageError:
        raise
    except (Exception, SystemExit) as error:
        raise JobFailed(f"{submission.name} failed.\n\n{explain(error)}") from None


def _run(options: argparse.Namespace) -> None:
    submission = prepared(options)
    if options.inline:
        with explaining_failure(submission):
            result = run_inline(submission)
        display.for_command_line().summarise(result)
        return
    from ..client import Client  # Only now, so that a mistake above is reported at once.

    with Client(options.cluster) as client:
        client.run_prepared(submission, display.for_command_line())
