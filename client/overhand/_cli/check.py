"""`overhand check`."""

import textwrap

from overhand._submit.submission import Submission
from overhand_core.errors import JobFailed, SetupError, UsageError
from overhand_core.settings import whole_number
from overhand_core.sizes import counted

from . import loading, pipelines
from .arguments import AddParser, Options, add_job_arguments

_ABOUT_PIPELINES = (
    "{0} is a pipeline, and check tries only a Job's hooks. If it applies a job, check that as "
    "FILE.py:Class. A fold is checked whenever it runs. To try the pipeline in this process, use "
    "`overhand run {0} --inline`; for a function or a dataset, --explain shows the stages."
)


def add_to(add_parser: AddParser) -> None:
    parser = add_parser(
        "check",
        help="look for mistakes that would give a wrong result without an error",
        description="Run a job on a sample in this process, over several split sizes and "
        "numbers of reducers, and explain any difference.",
        epilog="example: overhand check wordcount.py books/",
    )
    add_job_arguments(parser)
    parser.add_argument(
        "--records", type=int, default=5000, metavar="N", help="the sample's size (default: 5000)"
    )
    parser.set_defaults(command=_check, output=None, overwrite=False, reuse=False, resume=None)


def _prepared(options: Options) -> Submission:
    refusal = UsageError(_ABOUT_PIPELINES.format(options.job))
    is_script = pipelines.is_script(options.job)
    try:
        file = loading.load_file(options.job)
    except UsageError as error:
        if is_script and isinstance(error.__context__, SetupError | IndexError):
            raise refusal from None  # The script runs actions, or reads arguments, on import.
        raise
    if is_script and not loading.jobs_in(file.module):
        raise refusal
    if pipelines.find(file, options) is not None:
        raise refusal
    return loading.prepared_job(file, options)


def _check(options: Options) -> None:
    from overhand._runners.checking.trials import check  # Other commands need not load it.

    submission, problems = _prepared(options), 0
    with loading.users_code(f"{submission.name} failed.", JobFailed, passing=(UsageError,)):
        for subject, problem in check(
            submission, whole_number("--records", options.records, 1, 10**7)
        ):
            print("PROBLEM  Not true:" if problem else "ok      ", subject, flush=True)
            if problem:
                problems += 1
                print(textwrap.indent(problem, " " * 9))
    if problems:
        raise JobFailed(f"{submission.name} has {counted(problems, 'problem')}.")
