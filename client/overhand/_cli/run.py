"""`overhand run`."""

import argparse
import contextlib
import os
import signal
import subprocess
import sys

from overhand import _display as display
from overhand._dataset import explaining
from overhand._results.result import Result
from overhand._run import shared_client
from overhand._submit.checks.jobs import RESUME_VARIABLE, REUSE_VARIABLE
from overhand._submit.submission import Submission
from overhand_core.errors import JobFailed, UsageError
from overhand_core.settings import checked

from . import loading, pipelines
from .arguments import AddParser, Options, add_job_arguments, add_running_arguments

_EXAMPLES = """examples:
  overhand run wordcount.py books/ -o counts
  overhand run jobs.py:Grep 'logs/*.txt' -o matches -p word=ERROR --overwrite
  overhand run wordcount.py books/ -o counts --detach
  overhand run report.py:daily orders/ shops.csv -o daily --format csv
  overhand run script.py --inline -- --day monday
"""


def add_to(add_parser: AddParser) -> None:
    parser = add_parser(
        "run",
        help="run a job or a pipeline and wait for it",
        description="Run a job, a function from datasets to a dataset, or a dataset, and write\n"
        "what it gives. Without -o, run a script that writes for itself, and pass it the INPUTs.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add_job_arguments(parser)
    parser.add_argument("-o", "--output", help="the folder to write")
    parser.add_argument(
        "--format", choices=pipelines.FORMATS, help="of a pipeline's output (default: by name)"
    )
    add_running_arguments(parser).add_argument(
        "--spark", metavar="URL", help="run on this Spark master, such as 'local[2]'"
    )
    parser.add_argument(
        "--overwrite-partitions",
        dest="overwrite",
        action="store_const",
        const="partitions",
        help="replace only the folders that a job writes",
    )
    parser.add_argument(
        "-d", "--detach", action="store_true", help="print the job's id, and return at once"
    )
    parser.add_argument("--json", action="store_true", help="print the result as JSON, for scripts")
    parser.add_argument("--explain", action="store_true", help="print the stages, and run none")
    parser.set_defaults(command=_run)


def _run(options: Options) -> None:
    if options.detach and (options.inline or options.spark):
        raise UsageError(
            "--detach needs an Overhand cluster, since this process drives the others."
        )
    if place := _place(options):  # for the actions that the file itself takes
        os.environ["OVERHAND_CLUSTER"] = os.path.abspath(place) if os.path.isfile(place) else place
    if options.reuse:
        os.environ[REUSE_VARIABLE] = "1"
    if options.output is None and pipelines.is_script(options.job):
        if options.resume is not None:
            os.environ[RESUME_VARIABLE] = checked("resume", options.resume)
        _run_script(options)
    with _keeping_stdout(options):
        submission = _prepared(options)
    if options.explain:
        _print_answer("plan", str(explaining.explain(submission)), options)
    elif options.detach:
        _print_answer("id", detach(submission, options.cluster), options)
    else:
        result = run_to_the_end(submission, options)
        if options.json:
            display.print_json(display.as_json(result.final_status(), result.outcome))


def _run_script(options: Options) -> None:
    """Python takes this process's place, so that the script runs exactly as it would by itself."""
    flags = {"-p": options.parameters, "--reducers": options.reducers is not None}
    for name in ("overwrite", "format", "detach", "json", "explain"):
        flags[f"--{name}"] = getattr(options, name)
    flag = next(filter(flags.get, flags), None)
    if flag:
        raise UsageError(
            f"{options.job} is a script, which decides for itself what {flag} would. Its own "
            f"options go after --. To use {flag}, name a function or a dataset in it: "
            f"{options.job}:NAME."
        )
    os.execv(sys.executable, [sys.executable, "--", options.job, *options.input])


def _print_answer(name: str, text: str, options: Options) -> None:
    if options.json:
        display.print_json({name: text})
    else:
        print(text)


def _prepared(options: Options) -> Submission:
    file = loading.load_file(options.job)
    pipeline = pipelines.find(file, options)
    if options.output is None and not options.explain:
        raise UsageError("Name the folder to write with -o/--output.")
    if pipeline is not None:
        return pipelines.prepared(pipeline, options)
    if options.format:
        raise UsageError("--format is for pipelines. A job has its output_format.")
    return loading.prepared_job(file, options)


def _place(options: Options) -> str:
    """Where to run, as a Client takes it."""
    if options.spark:
        return f"spark:{options.spark}"
    return "inline" if options.inline else options.cluster or os.environ.get("OVERHAND_CLUSTER", "")


def _keeping_stdout(options: Options) -> contextlib.AbstractContextManager[object]:
    """With --json, send the job's prints to stderr, so that stdout has only the JSON."""
    return contextlib.redirect_stdout(sys.stderr if options.json else sys.stdout)


def run_to_the_end(submission: Submission, options: Options) -> Result:
    progress, place = display.for_command_line(), _place(options)
    is_on_spark = place.startswith("spark:")
    if is_on_spark or place == "inline":  # No master is there to clear the job away.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
    with _keeping_stdout(options):
        if is_on_spark:
            from overhand._runners.spark import driver

            with driver.session_at(place, submission.name) as session:
                result = driver.run_prepared(session, submission)
        elif place == "inline":
            from overhand._runners.inline import run_inline

            with loading.users_code(f"{submission.name} failed.", JobFailed, passing=(UsageError,)):
                result = run_inline(submission)
        elif submission.input.earlier_results:  # They are caches on the shared client's cluster.
            return shared_client().run_prepared(submission, progress)
        else:
            # gRPC is loaded only now, so that an earlier mistake is reported at once.
            from overhand._cluster.client import Client

            with Client(options.cluster) as client:
                return client.run_prepared(submission, progress)
    progress.summarise(result)
    return result


def detach(submission: Submission, cluster: str | None) -> str:
    from overhand._cluster.client import Client

    if submission.input.earlier_results:
        raise UsageError("A pipeline that calls cache() cannot be detached: its cache would go.")
    with Client(cluster, must_exist=True) as client, display.for_command_line() as progress:
        handle = client.submit_prepared(submission, progress)
    if handle.needs_collecting:  # A background process waits for the job, and fetches its output.
        subprocess.Popen(
            [sys.executable, "-P", "-m", "overhand", "wait", handle.id, "--cluster", client.name],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
    return handle.id
