"""Each stage of the plan as Spark jobs. Only whole sorted runs go through Spark's shuffle."""

import contextlib
import functools
import os
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from overhand._results.result import Result
from overhand._submit.checks.jobs import RESUME_VARIABLE
from overhand._submit.submission import PathLike, Submission
from overhand_core import VERSION
from overhand_core.errors import (
    ClusterError,
    JobFailed,
    UnsoundCombiner,
    UsageError,
    blame,
    needs_extra,
)
from overhand_core.plan import placement
from overhand_core.plan.graph import JobSpec
from overhand_core.plan.progress import Progress
from overhand_core.plan.results import Failure, FinishedStage
from overhand_core.plan.tasks import BucketInput, StagePlan
from overhand_core.settings import SETTINGS, Settings

from ..direct import run_directly
from . import executor

_SECONDS_TO_STOP = 15


def run_prepared(spark: Any, submission: Submission, workspace: PathLike | None = None) -> Result:
    context = context_of(spark)
    for step in submission.steps:
        _check_settings(step.settings)
    _check_settings(Settings(resume=os.environ.get(RESUME_VARIABLE, "")))
    read = functools.cache(Path.read_bytes)  # Pickle then sends a file that steps share only once.
    side_files = [
        {name: read(path) for name, path in step.side_files.items()} for step in submission.steps
    ]
    code, _ = submission.bundle()
    if not context.master.startswith("local"):
        code = replace(code, shared_folders=())
    payload = executor.Payload(VERSION, code.to_bytes(), side_files, submission.requirements)
    with contextlib.closing(_SparkRunner(context, payload)) as runner:
        return run_directly(submission, runner, os.fspath(workspace or ""), is_spread=True)


def _check_settings(settings: Settings) -> None:
    for name, value in settings.where(lambda setting: setting.refusal_on_spark).items():
        if value != getattr(Settings(), name):
            raise UsageError(
                f"{name} cannot be honoured on Spark, {SETTINGS[name].refusal_on_spark}"
            )


def session_at(name: str, application: str = "Overhand") -> Any:
    """The session for `name`, which is "spark:" and a master's URL."""
    with needs_extra("spark", "Spark"):
        from pyspark.sql import SparkSession

    url = name if name.startswith("spark://") else name.removeprefix("spark:")
    if url.startswith("local"):
        os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    try:
        return SparkSession.builder.master(url).appName(application).getOrCreate()
    except Exception as error:
        reason = " ".join(str(error).splitlines()[:2])
        raise ClusterError(
            f"Spark did not start at {url}. It needs Java 17 or later. {reason}"
        ) from None


def context_of(spark: Any) -> Any:
    try:
        return spark.sparkContext
    except (AttributeError, NotImplementedError):  # Spark Connect raises the second before 4.0.
        raise UsageError(
            f"Overhand needs a classic SparkSession, and this {type(spark).__name__} has no "
            "sparkContext. Spark Connect cannot run RDDs: make the session with "
            "SparkSession.builder.master(...), not .remote(...), and without $SPARK_REMOTE."
        ) from None


@contextlib.contextmanager
def _leaving_no_tasks(context: Any, tag: str) -> Iterator[None]:
    """A task that outlived a failure could write to S3 after the job had been cleared away."""
    context.addJobTag(tag)
    try:
        yield
    except BaseException:
        with contextlib.suppress(Exception):  # Spark itself may be what has failed.
            context.cancelJobsWithTag(tag)
            deadline = time.monotonic() + _SECONDS_TO_STOP
            while _has_running_tasks(context, tag) and time.monotonic() < deadline:
                time.sleep(0.1)
        raise
    finally:
        with contextlib.suppress(Exception):
            context.removeJobTag(tag)


def _has_running_tasks(context: Any, tag: str) -> bool:
    tracker = context.statusTracker()
    job_ids = context._jsc.sc().statusTracker().getJobIdsForTag(tag)  # Only Scala's has that.
    jobs = list(filter(None, map(tracker.getJobInfo, job_ids)))
    # The tracker lags. Until it has seen a job end, it may not have seen all its tasks start.
    if any(job.status == "RUNNING" for job in jobs):
        return True
    stages = (tracker.getStageInfo(stage) for job in jobs for stage in job.stageIds)
    return any(stage.numActiveTasks for stage in stages if stage)


class _SparkRunner:
    def __init__(self, context: Any, payload: executor.Payload) -> None:
        self._context, self._payload = context, context.broadcast(payload)
        self._outputs: dict[int, Any] = {}  # by stage, an RDD of its tasks' endings and chunks

    def close(self) -> None:
        for number in list(self._outputs):
            self.release(number)
        self._payload.destroy()

    def release(self, number: int) -> None:
        if outputs := self._outputs.pop(number, None):
            outputs.unpersist()

    def run(self, number: int, plan: StagePlan, progress: Progress) -> FinishedStage:
        from pyspark import StorageLevel

        spec, config, tasks = progress.spec, plan.config, len(plan.tasks)
        self.release(number)
        if not tasks:
            return FinishedStage(plan, [], [0] * config.buckets)
        fed = self._context.parallelize(list(enumerate(plan.tasks)), tasks)
        if config.bucket_inputs:
            chunks = [
                self._addressed(position, source, plan, progress)
                for position, source in enumerate(config.bucket_inputs)
                if source.stage in self._outputs
            ]
            fed = self._context.union([fed, *chunks]).partitionBy(tasks, int)
        # Spark knows nothing of resources, so tasks that need any run in waves, with equal shares.
        resources, at_once = spec.resources_of(number), tasks
        if resources:
            at_once = min(tasks, int(self._context.defaultParallelism), *resources.values())
        shares = {resource: amount // at_once for resource, amount in resources.items()}
        run = functools.partial(executor.run_task, self._payload, spec.id, number, config, shares)
        endings = fed.mapPartitions(run)
        if config.buckets:  # Placement may depend on the results, so the buckets wait for those.
            self._outputs[number] = endings.persist(StorageLevel.DISK_ONLY)
            endings = endings.filter(executor.is_ending)
        with _leaving_no_tasks(self._context, f"overhand-{spec.id}-{number}"):
            waves = (
                range(first, min(first + at_once, tasks)) for first in range(0, tasks, at_once)
            )
            results = [result for wave in waves for result in self._collect(spec, endings, wave)]
        return FinishedStage(plan, results, placement.total_loads(config.buckets, results))

    def _addressed(
        self, number: int, source: BucketInput, plan: StagePlan, progress: Progress
    ) -> Any:
        readers = defaultdict(list)
        for reducer, work in enumerate(plan.tasks):
            for bucket in source.wanted_by(work):
                readers[bucket].append(reducer)
        results = progress.finished[source.stage].results
        digests = [result.map_output.digest for result in results if result.map_output]
        address = functools.partial(executor.address, number, dict(readers), digests)
        return self._outputs[source.stage].mapPartitionsWithIndex(address)

    def _collect(self, spec: JobSpec, endings: Any, tasks: range) -> list[Any]:
        from py4j.protocol import Py4JJavaError
        from pyspark.errors import PySparkException

        try:
            results: list[Any] = self._context.runJob(endings, iter, list(tasks))
        except (Py4JJavaError, PySparkException) as error:
            raise JobFailed(f"{spec.name} failed {executor.cause_in(str(error))}") from None
        for result in results:
            if isinstance(result, Failure):
                flaw = UnsoundCombiner(result.message)
                blame(flaw, result.step or 0)
                raise flaw
        return results
