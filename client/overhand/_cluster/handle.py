"""A job on a cluster, as its client sees it."""

import contextlib
from collections.abc import Iterator

from overhand._display import Display, say, warn
from overhand._results.result import Result, result_of
from overhand._results.status import JobStatus, how_to_resume, public
from overhand_core.errors import Error, JobCancelled, JobFailed, WaitTimeout
from overhand_core.formats.base import Format
from overhand_core.messages.status import State
from overhand_core.messages.workers import Printed
from overhand_core.terminal import printable_errors

from . import threads, transfer
from .link import AFTER_THE_LOG, Link
from .stored import StoredResult, StoredResults

_CANCEL_SECONDS = 10
_SECONDS_AFTER_CTRL_C = 2.5  # for the master to answer, and again for it to clear the job away
_FETCHED_AT_ONCE_BYTES = 1 << 20


class JobHandle:
    """A job that has been submitted: ask how it is doing, wait for its result, or cancel it."""

    def __init__(self, link: Link, job_id: str) -> None:
        self.id = job_id
        self.formats: list[Format] = []  # of the job's outputs, if they are known
        self.needs_collecting = False  # whether a client has to fetch an output from the store
        # Only the client that submitted the job may leave its result in the store.
        self.stored_results: StoredResults | None = None
        self._link = link
        self._log_cursor = 0
        self._result: Result | None = None

    def status(self) -> JobStatus:
        """This fetches nothing: if the cluster cannot write the output in place, `wait` does."""
        return public(self._link.status(self.id), JobStatus)

    def logs(self, follow: bool = False) -> Iterator[Printed]:
        """What the job's tasks have printed so far or, with `follow`, until the job ends."""
        for update in self._link.watch(self.id, 0, None):
            yield from update.printed
            if not update.printed and not follow:
                return

    def wait(self, timeout: float | None = None) -> Result:
        """Return the result, or raise JobFailed, JobCancelled or TimeoutError."""
        result = self.follow(Display(), timeout)
        warn(result)
        return result

    def cancel(self) -> None:
        """Stop the job, and return once it is cleared away. A job that has ended stays as it is."""
        self._link.cancel(self.id)
        with contextlib.suppress(WaitTimeout):
            for _ in self._link.watch(self.id, AFTER_THE_LOG, _CANCEL_SECONDS):
                pass

    def abandon(self) -> bool:
        """Cancel within seconds whatever the master does, as Ctrl-C has to. Return success."""
        with contextlib.suppress(Error, TimeoutError):  # The job may not be submitted yet.
            try:
                threads.call(lambda: self._link.cancel(self.id), _SECONDS_AFTER_CTRL_C)
            except TimeoutError:
                if self._link.locator.outlives_client:
                    say(
                        f"The master does not answer, so job {self.id} may carry on. "
                        f"Once the master is back, run: overhand cancel {self.id}"
                    )
                return False
            threads.call(self.cancel, _SECONDS_AFTER_CTRL_C)
            return True
        return False

    @printable_errors()
    def follow(self, display: Display, timeout: float | None = None) -> Result:
        if self._result:
            return self._result
        for update in self._link.watch(self.id, self._log_cursor, timeout):
            self._log_cursor = update.cursor
            display.show(update)
        status, outcome = update.status, update.outcome
        if outcome is None:
            for warning in status.warnings:  # Such as why a package that it missed was not sent.
                say(f"Warning: {warning}")
            advice = how_to_resume(self.id, is_pipeline=bool(status.flow))
            error: JobFailed | JobCancelled = JobFailed(f"{status.error}\n\n{advice}")
            if status.state is State.CANCELLED:
                error = JobCancelled(f"Job {self.id} ({status.name}) was cancelled.")
            error.id = self.id
            raise error
        result = result_of(self.id, status.name, status.seconds, outcome, self.formats)
        if outcome.output.name:
            transfer.collect_output(self._link, self.id, outcome, display)
        elif outcome.output.is_cache:
            self._leave_in_store(result)
        else:
            self._collect_pairs(result, display)
        self._result = result
        return result

    def _leave_in_store(self, result: Result) -> None:
        """Any client may read a cache, but only the one that made it may release it."""
        result.stored = StoredResult(self._link, result)
        if self.stored_results:
            self.stored_results.add(result)

    def _collect_pairs(self, result: Result, display: Display) -> None:
        outcome, folder = result.outcome, result.place
        if not transfer.link_pairs(outcome, folder):
            is_large = sum(file.size for file in outcome.files) > _FETCHED_AT_ONCE_BYTES
            will_be_kept = self._link.locator.outlives_client and not outcome.is_collected
            if is_large and will_be_kept and self.stored_results:
                self._leave_in_store(result)
                return
            transfer.download_pairs(self._link, self.id, outcome, folder, display)
        self._link.collected(self.id)

    def __repr__(self) -> str:
        return f"<JobHandle {self.id}>"
