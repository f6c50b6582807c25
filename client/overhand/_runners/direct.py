"""A job's way from its plan to its commit when there is no master: inline, or on Spark."""

import contextlib
import dataclasses
import os
import tempfile
import time
from collections.abc import Iterator

from msgspec.structs import replace

from overhand._results.result import Result, result_of
from overhand._submit import requirements
from overhand._submit.submission import Submission
from overhand_core.errors import JobFailed
from overhand_core.files import commit, filesystem
from overhand_core.files.descriptions import InputFile, OutputFile, output_id
from overhand_core.plan.graph import Capacity, JobSpec
from overhand_core.plan.progress import Progress, StageRunner, run_in_order
from overhand_core.terminal import printable_errors


@printable_errors()
def run_directly(
    submission: Submission,
    runner: StageRunner,
    workspace: str | None = None,
    is_spread: bool = False,
    earlier_counters: dict[str, int] | None = None,
    memory: int = 0,
) -> Result:
    """`is_spread` says that tasks may run on other machines. `memory` is a task's, if known.

    Temporary files go beside the output, or else in `workspace`, which all tasks can reach.
    """
    started = time.monotonic()
    unmet = requirements.unmet_here(requirements.of_the_script())
    warnings = tuple(f"The script's block was not followed: {phrase}." for phrase in unmet)
    submission = dataclasses.replace(submission, warnings=submission.warnings + warnings)
    for earlier in submission.input.earlier_results.values():
        earlier.fetch()
    with contextlib.ExitStack() as cleaning:
        outputs = list(submission.outputs)
        if not submission.output.path:
            folder = workspace or cleaning.enter_context(
                tempfile.TemporaryDirectory(prefix="overhand-")
            )
            path = f"{filesystem.resolve(folder)}/result-{submission.id}"
            cleaning.callback(filesystem.remove, path)
            outputs[0] = replace(submission.output, path=path)
        for number, output in enumerate(outputs):
            staging = commit.staging_for(output.path, output_id(submission.id, number))
            outputs[number] = replace(output, staging=staging)
            cleaning.callback(commit.clean_up, outputs[number])
            commit.prepare(outputs[number])
        first = outputs[0]
        files = _within_reach(submission, first.staging) if is_spread else submission.input.files
        spec = replace(submission.spec(files, *outputs), workspace=first.staging)
        spec = replace(spec, capacity=spec.capacity and Capacity(slot_memory=memory))
        progress = Progress(spec, earlier_counters)
        with _explaining_loss(spec):
            run_in_order(progress, runner)
        outcome = progress.outcome()
        commit.publish(*((written.output, written.files) for written in outcome.written))
        seconds = time.monotonic() - started
        result = result_of(spec.id, spec.name, seconds, outcome, submission.formats)
        if not first.name:
            _bring_home(first.path, outcome.files, result.folder)
    return result


@contextlib.contextmanager
def _explaining_loss(spec: JobSpec) -> Iterator[None]:
    try:
        yield
    except (FileNotFoundError, JobFailed) as error:
        if isinstance(error, JobFailed):
            error.id = spec.id
        for staging in (output.staging for output in spec.outputs):
            if not filesystem.is_remote(staging) and not os.path.exists(staging):
                failure = JobFailed(f"{spec.name} failed: {commit.explain_loss(staging)}")
                failure.id = spec.id
                raise failure from None
        raise


def _within_reach(submission: Submission, staging: str) -> list[InputFile]:
    """The input, with copies in `staging` of the temporary files that only this machine has."""
    listing = submission.input
    files = list(listing.files)
    for number, file in enumerate(files):
        if file.path in listing.from_memory or file.path in listing.earlier_results:
            copy = f"{staging}/input-{number}"
            filesystem.join([file.path], copy)
            files[number] = replace(file, path=copy, stamp=0)
    return files


def _bring_home(path: str, files: tuple[OutputFile, ...], folder: str) -> None:
    """Link or copy the files of a job without `output` into its Result's own folder."""
    for file in files:
        source, target = f"{path}/{file.name}", f"{folder}/{file.name}"
        os.makedirs(os.path.dirname(target), exist_ok=True)
        try:
            os.link(source, target)
        except OSError:
            filesystem.join([source], target)
