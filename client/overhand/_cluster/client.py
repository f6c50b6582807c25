"""Submitting jobs to a cluster."""

import contextlib
import dataclasses
import os
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, Self, TypeVar

from msgspec.structs import replace

from overhand._dataset import sources
from overhand._dataset.dataset import Dataset
from overhand._display import Display, for_library, say_on_terminal
from overhand._packages import plan_packages
from overhand._results.result import Result
from overhand._results.status import JobStatus, WorkerStatus, how_to_resume, public
from overhand._submit.chains import Chain
from overhand._submit.submission import PathLike, Submission, prepare
from overhand_core import machine
from overhand_core.api.job import Job
from overhand_core.code import bundle
from overhand_core.errors import ClusterError, UsageError, short
from overhand_core.formats.base import Format
from overhand_core.terminal import printable_errors

from .handle import JobHandle
from .link import Link
from .local import LocalCluster
from .local_locators import LocalLocator
from .locators import FileLocator, Locator
from .masterless import masterless
from .stored import StoredResults
from .transfer import Delivery

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

T = TypeVar("T")
_SECONDS_WORTH_RESUMING = 5


class Client:
    """A connection to a cluster.

    `cluster` is a LocalCluster, a master's connection file, "compose:NAME", or "local" for a
    temporary cluster that ends with the client. The default is $OVERHAND_CLUSTER, or else the
    Compose cluster that is running on this machine, or else "local", which `must_exist` refuses.

    With "inline", jobs run in this process. With a SparkSession, or "spark:" and a master's URL,
    they run on Spark, whose executors on other machines need a `workspace` that they can all reach.
    """

    def __init__(
        self,
        cluster: "LocalCluster | PathLike | SparkSession | None" = None,
        *,
        must_exist: bool = False,
        workspace: PathLike | None = None,
    ) -> None:
        bundle.refuse_while_importing()
        chosen = cluster or os.environ.get("OVERHAND_CLUSTER") or None
        self._resources = contextlib.ExitStack()
        self._masterless = masterless(chosen, workspace)
        place = self._masterless or self._connect(chosen, must_exist)
        self.description, self.name = place.description, place.name
        if must_exist:
            self._check_has_master()
        if cluster is None:
            say_on_terminal(f"Using {self.description}.")

    def _connect(self, cluster: object, must_exist: bool) -> Locator:
        with contextlib.ExitStack() as stack:
            locator = _locate(cluster, None if must_exist else stack)
            self._link = Link(locator)
            stack.callback(self._link.close)
            self._stored_results = StoredResults(self._link)
            stack.callback(self._stored_results.close)
            self._resources = stack.pop_all()
        return locator

    @property
    def link(self) -> Link:
        self._check_has_master()
        return self._link

    def _check_has_master(self) -> None:
        if self._masterless:
            raise ClusterError(
                f"This needs an Overhand cluster, and this client uses {self.description}."
            )

    @printable_errors()
    def run(
        self,
        job: Job | Chain,
        input: object,
        output: PathLike | None = None,
        *,
        overwrite: bool | str = False,
        **settings: Any,
    ) -> Result:
        """Submit a job, show its progress on a terminal, and wait. Ctrl-C cancels it."""
        return self.run_prepared(prepare(job, input, output, overwrite, settings))

    @printable_errors()
    def submit(
        self,
        job: Job | Chain,
        input: object,
        output: PathLike | None = None,
        *,
        overwrite: bool | str = False,
        **settings: Any,
    ) -> JobHandle:
        """Start a job and return at once. Keywords override its settings of the same names.

        Inline and on Spark this process drives the job, so it has ended when this returns.
        """
        submission = prepare(job, input, output, overwrite, settings)
        if self._masterless:
            return self._masterless.submit(submission)
        with self._cancelling_on_ctrl_c(submission), for_library() as display:
            return self.submit_prepared(submission, display)

    def read(
        self, input: object, format: Format | None = None, *, with_path: bool = False
    ) -> Dataset[Any]:
        """As `overhand.read`, for a pipeline that runs on this client's cluster."""
        return sources.reading(lambda: self, input, format, with_path)

    def from_items(self, items: Iterable[T]) -> Dataset[T]:
        """As `overhand.from_items`, for a pipeline that runs on this client's cluster."""
        return sources.holding(lambda: self, items)

    def run_prepared(self, submission: Submission, display: Display | None = None) -> Result:
        display = display or for_library()
        if self._masterless:
            result = self._masterless.submit(submission).follow(display)
        else:
            with self._cancelling_on_ctrl_c(submission), display:
                result = self.submit_prepared(submission, display).follow(display)
        display.summarise(result)
        return result

    @contextlib.contextmanager
    def _cancelling_on_ctrl_c(self, submission: Submission) -> Iterator[None]:
        began = time.monotonic()
        try:
            yield
        except KeyboardInterrupt as interrupt:
            is_worth_it = time.monotonic() - began > _SECONDS_WORTH_RESUMING
            if JobHandle(self.link, submission.id).abandon() and is_worth_it:
                interrupt.add_note(how_to_resume(submission.id, submission.is_pipeline))
            raise

    def submit_prepared(self, submission: Submission, display: Display) -> JobHandle:
        info, locator = self.link.describe(), self.link.locator
        submission = self._stored_results.holding(submission.identified())
        submission = dataclasses.replace(submission, process=locator.process_settings())
        code, imports = submission.bundle()
        code = replace(code, shared_folders=locator.path_map(info).writable_folders)
        if code.python not in ("", info.python):
            problem = bundle.other_python(code.python, info.python)
            remedy = locator.how_to_get_python(code.python)
            raise UsageError(f"{problem} Or {remedy}")
        package_plans = plan_packages(
            submission,
            imports,
            self.link.environments,
            locator.sees_what_the_client_sees,
            info.store,
            locator.how_to_get_python,
        )
        with tempfile.TemporaryDirectory(prefix="overhand-") as folder:
            spec = Delivery(self.link, info, submission, folder).send(code, package_plans, display)
            self.link.submit(spec)
        handle = JobHandle(self.link, submission.id)
        handle.needs_collecting = any(output.is_in_store for output in spec.outputs)
        handle.stored_results = self._stored_results
        handle.formats = submission.formats
        return handle

    def job(self, job_id: str) -> JobHandle:
        """A job that was submitted earlier, by any client. The start of its id is enough."""
        return JobHandle(self.link, self.link.status(job_id).id)

    def jobs(self) -> list[JobStatus]:
        """The unfinished jobs and the latest finished ones, oldest first."""
        if self._masterless:
            return list(self._masterless.jobs)
        return public(self.link.jobs(), list[JobStatus])

    def workers(self) -> list[WorkerStatus]:
        return public(self.link.workers(), list[WorkerStatus])

    def dashboard(self) -> str:
        """An address that signs a browser in to the dashboard, for the next ten minutes."""
        return self.link.dashboard()

    def close(self) -> None:
        """Jobs go on without their client, unless the cluster is its own temporary one.

        Results that the program still holds are fetched first, except after Ctrl-C.
        """
        with self._resources:
            if not self._masterless and not isinstance(sys.exception(), KeyboardInterrupt):
                self._stored_results.fetch_all()

    def close_at_exit(self) -> None:
        """Nothing is fetched, since nothing is left to read it."""
        self._resources.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Client of {self.description}>"


def _locate(cluster: object, resources: contextlib.ExitStack | None) -> Locator:
    """A temporary cluster ends with `resources`. Without those, none is started."""
    if cluster is None or (isinstance(cluster, str) and cluster.startswith("compose:")):
        from . import compose  # The docker package is slow to import.

        if found := compose.find(cluster and cluster.removeprefix("compose:")):
            return found
        cluster = "local"
    if cluster == "local":
        if resources is None:
            raise ClusterError(
                "This needs a cluster that is already running. Start one with `overhand up`, "
                "or name a master's connection file with --cluster or $OVERHAND_CLUSTER."
            )
        # One worker starts soonest, and its slots shuffle without a network.
        temporary = LocalCluster(workers=1, slots=max(machine.cores(), 2))
        return LocalLocator(resources.enter_context(temporary), is_temporary=True)
    if isinstance(cluster, LocalCluster):
        return LocalLocator(cluster)
    if isinstance(cluster, str | os.PathLike):
        return FileLocator(cluster)
    raise UsageError(
        f"{short(cluster)} is neither a LocalCluster nor a connection file, "
        '"inline" or a SparkSession.'
    )
