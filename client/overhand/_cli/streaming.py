"""`overhand streaming`, with Hadoop's options and Hadoop's exit statuses."""

import argparse
import dataclasses
import sys
import tempfile
from pathlib import Path
from typing import NoReturn

from overhand._hadoop import shipping, translation
from overhand._hadoop.job import StreamingJob
from overhand._results.status import RUN_AGAIN_WITH, how_to_resume
from overhand._submit.submission import Submission, prepare
from overhand_core.errors import Error, JobCancelled, JobFailed, UsageError

from .arguments import Options, add_running_arguments
from .run import detach, run_to_the_end

WRONG_USAGE_OR_FAILED, NOT_LAUNCHED = 1, 5
SUMMARY = "run a Hadoop Streaming job, given the options of hadoop-streaming.jar"
_UNREADABLE_CODECS = (".snappy", ".lz4", ".lzo")
_EXAMPLE = """example:
  overhand streaming -files mapper.py,reducer.py -input books -output counts \\
      -mapper mapper.py -reducer reducer.py -numReduceTasks 4
"""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. See overhand streaming -help.")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="overhand streaming",
        description=f"{SUMMARY.capitalize()}.",
        epilog=_EXAMPLE,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("-help", "-info", action="help", help=argparse.SUPPRESS)
    many = {"action": "extend", "nargs": "+", "default": []}
    repeated = {"action": "append", "default": []}
    for names, metavar, meaning, how in (
        ("-input", "PATH", "files, folders or globs", many | {"required": True}),
        ("-output", "DIR", "the folder to write", {"required": True}),
        ("-mapper", "COMMAND", "default: pass each offset and line on", {}),
        ("-reducer", "COMMAND", "or NONE, or aggregate; default: pass each line on", {}),
        ("-combiner", "COMMAND", "run on sorted map output", {}),
        ("-numReduceTasks", "N", "default: 1", {}),
        ("-file", "PATH", "a file for the commands' working folder", many),
        ("-files -cacheFile", "PATH[#NAME],...", "several such files", repeated),
        ("-archives -cacheArchive", "PATH[#NAME],...", "unpacked there", repeated),
        ("-cmdenv", "NAME=VALUE", "an environment variable", repeated),
        ("-partitioner", "CLASS", "KeyFieldBasedPartitioner", {}),
        ("-inputformat", "CLASS", "TextInputFormat or KeyValueTextInputFormat", {}),
        ("-outputformat", "CLASS", "TextOutputFormat", {}),
        ("-D -jobconf", "NAME=VALUE", "a property", repeated | {"dest": "properties"}),
    ):
        parser.add_argument(*names.split(), metavar=metavar, help=meaning, **how)
    parser.add_argument("-background", action="store_true", help="print the job's id and return")
    parser.add_argument("-verbose", "-debug", action="store_true", help=argparse.SUPPRESS)
    add_running_arguments(parser)
    parser.set_defaults(json=False, spark=None)
    return parser


def main(arguments: list[str]) -> None:
    status = WRONG_USAGE_OR_FAILED
    try:
        options, others = _parser().parse_known_args(arguments)
        if others:
            raise UsageError(f"{others[0]} is not supported. See overhand streaming -help.")
        with tempfile.TemporaryDirectory(prefix="overhand-") as folder:
            inputs = translation.inputs_of(options)
            job = translation.make_job(options, inputs, Path(folder))
            status = NOT_LAUNCHED
            submission = _prepare(job, inputs, options)
            if options.background:
                print(detach(submission, options.cluster))
            else:
                run_to_the_end(submission, options)
    except Error as error:
        message = str(error)
        if isinstance(error, JobFailed | JobCancelled):
            status = WRONG_USAGE_OR_FAILED
            # The usual advice is for a job that is written in Python.
            usual = how_to_resume(error.id, is_pipeline=False)
            message = message.replace(usual, f"{RUN_AGAIN_WITH} --resume {error.id}")
        print(f"overhand: {message}", file=sys.stderr)
        sys.exit(status)


def _prepare(job: StreamingJob, inputs: list[str], options: Options) -> Submission:
    output = shipping.local_path(options.output)
    settings = {"reuse": options.reuse, "resume": options.resume}
    submission = prepare(job, inputs, output, options.overwrite, settings)
    for file in submission.input.files:
        if file.name.endswith(_UNREADABLE_CODECS):
            raise UsageError(f"{file.name} cannot be read. Use gzip, bzip2, xz or zstd.")
    name = job.properties["mapreduce.job.name"].encode(errors="replace").decode()
    stem = "part-{:05}.deflate" if job.codec == "deflate" else "part-{:05}"
    (step,) = submission.steps
    style = dataclasses.replace(step.code.output, stem=stem, compression=job.codec)
    step = step.with_code(label=name, output=style)
    return dataclasses.replace(submission, name=name, steps=[step])
