"""Submitting jobs to a cluster."""

import contextlib
import os
import tempfile
from pathlib import Path
from typing import Any, Self

from overhand_core import bundle
from overhand_core.errors import Error, UsageError, brief
from overhand_core.job import Job
from overhand_core.model.status import JobStatus, WorkerStatus

from . import display as displays
from .bundling import build_bundle
from .display import Display
from .handle import JobHandle
from .link import Link
from .local import LocalCluster
from .result import Result
from .submission import PathLike, Submission, prepare
from .transfer import Delivery, SharedFolders


class Client:
    """A connection to a cluster: a LocalCluster, or the path of a master's connection file.

    Without one it uses $OVERHAND_CLUSTER (such a path, or "local"), or else a temporary local
    cluster, which ends with the client.
    """

    def __init__(self, cluster: LocalCluster | PathLike | None = None) -> None:
        bundle.refuse_while_importing()
        if not isinstance(cluster, LocalCluster | str | os.PathLike | None):
            raise UsageError(f"{brief(cluster)} is neither a LocalCluster nor a connection file.")
        chosen = cluster or os.environ.get("OVERHAND_CLUSTER") or "local"
        with contextlib.ExitStack() as stack:
            if chosen == "local":
                chosen = stack.enter_context(LocalCluster())
                self.description = "a temporary local cluster"
            elif isinstance(chosen, LocalCluster):
                self.description = "a local cluster"
            else:
                self.description = f"the cluster of {chosen}"
            place = (
                chosen if isinstance(chosen, LocalCluster) else Path(chosen).expanduser().absolute()
            )
            self._link = stack.enter_context(Link(place))
            self._resources = stack.pop_all()
        if cluster is None:
            displays.say_on_terminal(f"Using {self.description}.")

    def run(
        self,
        job: Job,
        input: object,
        output: PathLike | None = None,
        *,
        overwrite: bool = False,
        **settings: Any,
    ) -> Result:
        """Submit a job, show its progress on a terminal, and wait. Ctrl-C cancels it."""
        return self.run_prepared(prepare(job, input, output, overwrite, settings))

    def submit(
        self,
        job: Job,
        input: object,
        output: PathLike | None = None,
        *,
        overwrite: bool = False,
        **settings: Any,
    ) -> JobHandle:
        """Start a job and return at once. Keywords override its settings of the same names."""
        submission = prepare(job, input, output, overwrite, settings)
        with displays.for_library() as display:
            return self.submit_prepared(submission, display)

    def run_prepared(self, submission: Submission, display: Display | None = None) -> Result:
        display = display or displays.for_library()
        try:
            with display:
                result = self.submit_prepared(submission, display).follow(display)
        except KeyboardInterrupt:
            with contextlib.suppress(Error):  # It may not have been submitted yet.
                JobHandle(self._link, submission.id).cancel()
            raise
        display.summarise(result)
        return result

    def submit_prepared(self, submission: Submission, display: Display) -> JobHandle:
        info = self._link.describe()
        code = build_bundle(submission.steps, submission.input.definitions())
        if code.python not in ("", info.python):
            raise UsageError(f"{bundle.other_python(code.python, info.python)}.")
        delivery = Delivery(self._link, info, SharedFolders.of(info), submission.id)
        with tempfile.TemporaryDirectory(prefix="overhand-") as folder:
            (path := Path(folder, "bundle")).write_bytes(code.to_bytes())
            self._link.submit(delivery.spec(submission, str(path), display.uploading))
        handle = JobHandle(self._link, submission.id)
        handle.output_format = submission.steps[-1].output_format
        return handle

    def job(self, job_id: str) -> JobHandle:
        """A job that was submitted earlier, by any client."""
        return JobHandle(self._link, self._link.status(job_id).id)

    def jobs(self) -> list[JobStatus]:
        """The unfinished jobs and the latest finished ones, oldest first."""
        return self._link.jobs()

    def workers(self) -> list[WorkerStatus]:
        return self._link.workers()

    def close(self) -> None:
        """Jobs go on without their client, unless the cluster is its own temporary one."""
        self._resources.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Client of {self.description}>"
