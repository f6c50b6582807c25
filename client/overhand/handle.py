"""A job on a cluster, as its client sees it."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from overhand_core.errors import JobCancelled, JobFailed, WaitTimeout
from overhand_core.formats.base import Format
from overhand_core.model.messages import Printed
from overhand_core.model.status import JobStatus, Outcome, State

from . import transfer
from .display import Display
from .link import AFTER_THE_LOG, Link
from .result import Result

_CANCEL_SECONDS = 10


class JobHandle:
    def __init__(self, link: Link, job_id: str) -> None:
        self.id = job_id
        self.output_format: Format | None = None
        self.needs_collecting = False
        self._link = link
        self._log_cursor = 0
        self._outcome: Outcome | None = None
        self._result: Result | None = None

    def status(self) -> JobStatus:
        """A job that is seen to have succeeded has its output in place."""
        status = self._link.status(self.id)
        if status.state is State.SUCCEEDED:
            self.outcome()
        return status

    def outcome(self) -> Outcome | None:
        """Wait for the end. If the job has succeeded, its output is then in place."""
        if not self._outcome and (outcome := self._link.outcome(self.id)):
            transfer.collect_output(self._link, self.id, outcome, Display().downloading)
            self._outcome = outcome
        return self._outcome

    def logs(self, follow: bool = False) -> Iterator[Printed]:
        """What its tasks have printed so far or, with `follow`, until it ends."""
        for update in self._link.watch(self.id, 0, None):
            yield from update.printed
            if not update.printed and not follow:
                return

    def wait(self, timeout: float | None = None) -> Result:
        """Return the result, or raise JobFailed, JobCancelled or TimeoutError."""
        return self.follow(Display(), timeout)

    def cancel(self) -> None:
        """Stop the job, and return once it is cleared away. A job that has ended stays as it is."""
        self._link.cancel(self.id)
        with contextlib.suppress(WaitTimeout):
            for _ in self._link.watch(self.id, AFTER_THE_LOG, _CANCEL_SECONDS):
                pass

    def follow(self, display: Display, timeout: float | None = None) -> Result:
        if self._result:
            return self._result
        for update in self._link.watch(self.id, self._log_cursor, timeout):
            self._log_cursor = update.cursor
            display.show(update)
        status, outcome = update.status, update.outcome
        if status.state is State.CANCELLED:
            raise JobCancelled(f"Job {self.id} ({status.name}) was cancelled.")
        if outcome is None:
            raise JobFailed(status.error)
        result = Result(self.id, status.name, status.seconds, outcome)
        result.format = self.output_format or result.format
        if outcome.output.name:
            transfer.collect_output(self._link, self.id, outcome, display.downloading)
        else:
            folder = Path(result.folder)
            transfer.collect_pairs(self._link, self.id, outcome, folder, display.downloading)
        self._outcome, self._result = outcome, result
        return result

    def __repr__(self) -> str:
        return f"<JobHandle {self.id}>"
