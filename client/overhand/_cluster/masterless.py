"""What a client has in place of a cluster, when its own process drives the jobs."""

import time
from collections import deque
from collections.abc import Callable, Iterator

from overhand._display import Display
from overhand._results.result import Result
from overhand._results.status import JobStatus, public
from overhand._submit.submission import PathLike, Submission
from overhand_core.errors import UsageError
from overhand_core.messages.status import JobReport, State
from overhand_core.messages.workers import Printed

from .handle import JobHandle

_MOST_REMEMBERED = 100


class EndedHandle(JobHandle):
    """The handle of a job that was over before `submit` returned."""

    def __init__(self, final: JobStatus, ending: Result | Exception) -> None:
        self.id, self._final, self._ending = final.id, final, ending

    def status(self) -> JobStatus:
        return self._final

    def logs(self, follow: bool = False) -> Iterator[Printed]:
        """Nothing is kept: the tasks printed straight to their own streams."""
        return iter(())

    def cancel(self) -> None:
        pass

    def follow(self, display: Display, timeout: float | None = None) -> Result:
        if isinstance(self._ending, Exception):
            raise self._ending
        return self._ending


class Masterless:
    """Runs a client's jobs inline or on Spark, and remembers how the latest ones ended."""

    def __init__(self, name: str, description: str, run: Callable[[Submission], Result]) -> None:
        self.name, self.description, self._run = name, description, run
        self.jobs: deque[JobStatus] = deque(maxlen=_MOST_REMEMBERED)

    def submit(self, submission: Submission) -> JobHandle:
        """Run the job to its end. Only a mistake in the call is raised here, and not by `wait`."""
        started = time.time()
        ending: Result | Exception
        try:
            ending = self._run(submission)
            report = ending.final_status()
        except Exception as error:
            ending = error
            seconds, problem = time.time() - started, f"{type(error).__name__}: {error}"
            report = JobReport(
                submission.id, submission.name, State.FAILED, started, seconds, error=problem
            )
        final = public(report, JobStatus)
        self.jobs.append(final)
        if isinstance(ending, UsageError):
            raise ending
        return EndedHandle(final, ending)


def masterless(cluster: object, workspace: PathLike | None) -> Masterless | None:
    """Return None if `cluster` names a cluster that has a master."""
    is_url = isinstance(cluster, str) and cluster.startswith("spark:")
    if is_url or any(kind.__name__ == "SparkSession" for kind in type(cluster).__mro__):
        from overhand._runners.spark import driver

        # Other clients may share a session, so it is left to end with the process.
        session = driver.session_at(str(cluster)) if is_url else cluster
        url = driver.context_of(session).master
        return Masterless(
            f"spark:{url}",
            f"Spark at {url}",
            lambda submission: driver.run_prepared(session, submission, workspace),
        )
    if workspace is not None:
        raise UsageError("workspace is for Spark only. Leave it out.")
    if cluster == "inline":
        from overhand._runners.inline import run_inline

        return Masterless("inline", "this process", run_inline)
    return None
