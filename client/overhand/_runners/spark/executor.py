"""What runs in Spark's Python workers."""

import base64
import contextlib
import multiprocessing
import os
import re
import tempfile
import threading
import time
from collections.abc import Iterable, Iterator
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

from overhand._submit.requirements import unmet_here
from overhand_core import VERSION
from overhand_core.code.loading import load
from overhand_core.plan.results import Failure, FailureKind, TaskResult
from overhand_core.plan.tasks import AttemptId, StageConfig, Task, Work
from overhand_core.profile.sampler import Sampler
from overhand_core.shuffle.buckets import BucketFile, MapId, Run
from overhand_core.task.assignment import Assignment
from overhand_core.task.attempt import Attempt
from overhand_core.task.failure import failure_of

TaskEnding = TaskResult | Failure

_CHUNK_BYTES = 1 << 20
_MEMORY_BYTES = 256 << 20
_CAUSE = "overhand-cause:"


class Payload(NamedTuple):
    """What the driver broadcasts to every executor, once for each job."""

    version: str
    bundle: bytes
    side_files: list[dict[str, bytes]]  # of each step, by name
    requirements: list[str]


class Chunk(NamedTuple):
    """Part of one run of a map output."""

    run: Run  # as it lay on the map's executor
    offset: int
    data: bytes
    input: int = 0  # which of the reading stage's inputs it belongs to


def is_ending(item: TaskEnding | Chunk) -> bool:
    return not isinstance(item, Chunk)


def address(
    input_number: int,
    readers: dict[int, list[int]],
    digests: list[int],
    index: int,
    items: Iterable[TaskEnding | Chunk],
) -> Iterator[tuple[int, Chunk]]:
    """One map's chunks, each for the reducers that read its bucket."""
    for item in items:
        if isinstance(item, Chunk):
            for reducer in readers.get(item.run.bucket, ()):
                yield reducer, item._replace(input=input_number)
        elif (
            isinstance(item, Failure)
            or not item.map_output
            or item.map_output.digest != digests[index]
        ):
            raise _failure(
                f"in map task {index}.\n\nSpark ran it again, and it came out differently, which "
                "could lose or double records. Run the job again."
            )


def run_task(
    broadcast: Any,
    job: str,
    stage: int,
    config: StageConfig,
    shares: dict[str, int],
    fed: Iterable[tuple[int, Work | Chunk]],
) -> Iterator[TaskEnding | Chunk]:
    """`fed` has the task's work and all its chunks, in any order, each with the task's index."""
    from pyspark import TaskContext

    spark_task = TaskContext.get()
    assert spark_task
    payload: Payload = broadcast.value
    if payload.version != VERSION:
        raise _failure(
            f"to start.\n\nThe driver has Overhand {payload.version} and an executor has "
            f"{VERSION}. Install the same version on both."
        )
    if unmet := next(unmet_here(payload.requirements), None):
        raise _failure(
            f"to start.\n\nOn an executor, {unmet}. Overhand sends no packages to Spark, so "
            "install what the job's `requirements` say there."
        )
    index = spark_task.partitionId()
    attempt = AttemptId(job, stage, spark_task.taskAttemptId(), index, spark_task.attemptNumber())
    with _scratch() as scratch:
        began = time.monotonic()
        work, runs = _receive(fed, len(config.bucket_inputs), f"{scratch}/fetched")
        seconds = time.monotonic() - began if config.bucket_inputs else 0
        side_files = _unpack(payload, [step.step for step in config.steps], scratch)
        path, task = f"{scratch}/buckets", Task(attempt, work, shares=shares)
        assignment = Assignment(
            config, task, scratch, _MEMORY_BYTES, side_files, path, runs, seconds
        )
        ending = _run_apart(payload.bundle, assignment)
        yield ending
        if isinstance(ending, TaskResult) and ending.map_output:
            for run in BucketFile(path, MapId(stage, index)).runs():
                for number, data in enumerate(run.stored_bytes(_CHUNK_BYTES)):
                    yield Chunk(run, number * _CHUNK_BYTES, data)


def _receive(
    fed: Iterable[tuple[int, Work | Chunk]], inputs: int, path: str
) -> tuple[Work, list[list[Run]]]:
    placed: list[dict[tuple[MapId | None, int], Run]] = [{} for _ in range(inputs)]
    end = 0
    with open(path, "wb") as file:
        for _, item in fed:
            if not isinstance(item, Chunk):
                work = item
                continue
            run, known = item.run, placed[item.input]
            if (key := (run.origin, run.bucket)) not in known:
                known[key] = run._replace(path=path, start=end, end=end + run.end - run.start)
                end = known[key].end
            file.seek(known[key].start + item.offset)
            file.write(item.data)
    return work, [[known[key] for key in sorted(known)] for known in placed]


def _unpack(payload: Payload, steps: list[int], scratch: str) -> dict[int, dict[str, Path]]:
    """Steps that have the same side files share a folder of them."""
    unpacked = {}
    for step in steps:
        files = payload.side_files[step]
        folder = Path(scratch, f"files-{payload.side_files.index(files)}")
        unpacked[step] = {name: folder / name for name in files}
        if not folder.exists():
            folder.mkdir()
            for name, data in files.items():
                (folder / name).write_bytes(data)
    return unpacked


def _run_apart(bundle: bytes, assignment: Assignment) -> TaskEnding:
    """In a process of its own: Spark reuses its workers, and a job's modules must not linger."""
    receiver, sender = multiprocessing.Pipe(duplex=False)
    process = multiprocessing.get_context("fork").Process(
        target=_work, args=(bundle, assignment, sender)
    )
    with receiver:
        with sender:
            process.start()
        try:
            ending: TaskEnding = receiver.recv()
        except EOFError:
            process.join()
            problem = f"The task's process crashed with status {process.exitcode}."
            ending = Failure(FailureKind.CRASH, problem)
    process.join()
    if isinstance(ending, Failure) and ending.kind is not FailureKind.UNSOUND_COMBINER:
        first = assignment.config.steps[0].step
        step = first if ending.step is None else ending.step
        phase = assignment.config.phase if step == first else "map"
        index = assignment.task.attempt.index
        raise _failure(f"in {phase} task {index} of step {step + 1}.\n\n{ending.message}")
    return ending


def _work(bundle: bytes, assignment: Assignment, sender: Connection) -> None:
    threading.Thread(target=_end_with_parent, daemon=True).start()
    sampler = Sampler()
    sampler.begin(assignment.task.attempt.stage, assignment.seconds_to_fetch)
    try:
        bundle_path = f"{assignment.scratch}/bundle"
        Path(bundle_path).write_bytes(bundle)
        program = load(bundle_path, assignment.scratch)
        with contextlib.closing(program.lasting):
            result = Attempt(assignment, program).run_under(sampler)
        sender.send(result)
    except BaseException as error:
        sender.send(failure_of(error, [assignment.scratch, *assignment.config.folders]))


def _end_with_parent() -> None:
    """Spark stops a task by killing its Python worker, and knows nothing of this process."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _scratch() -> tempfile.TemporaryDirectory[str]:
    spark_folder = os.environ.get("SPARK_LOCAL_DIRS", "").partition(",")[0]
    return tempfile.TemporaryDirectory(prefix="overhand-", dir=spark_folder or None)


def _failure(message: str) -> Exception:
    """Raised so that Spark retries. The encoded copy is what survives Java's stack traces."""
    return RuntimeError(
        f"The job failed {message}\n{_CAUSE}{base64.b64encode(message.encode()).decode()}"
    )


def cause_in(spark_error: str) -> str:
    if found := re.search(rf"{_CAUSE}([A-Za-z0-9+/=]+)", spark_error):
        return base64.b64decode(found[1]).decode()
    if "No module named 'overhand" in spark_error:
        return (
            "on Spark, because its executors do not have Overhand. Install it in their Python, or "
            "set PYSPARK_PYTHON to one that has it before the session starts."
        )
    lines = (line for line in spark_error.splitlines() if not line.startswith("\tat "))
    return "on Spark.\n\n" + "\n".join(lines)[:5000]
