"""Passing over bad records, whole, and keeping them for the user.

What a bad record has yielded or counted is dropped. What it did to the job's state cannot be, so if
there is any sign of state, the task runs once more and passes over that record without a call.
"""

import contextlib
import json
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, BinaryIO

from overhand_core.api.helpers import running_context, served_context
from overhand_core.api.job import Context
from overhand_core.errors import Error
from overhand_core.files import commit, filesystem
from overhand_core.files.descriptions import OutputFile
from overhand_core.formats.fields import jsonable
from overhand_core.plan.outcome import MOST_NAMED

from .activity import Activity, Where

_LONGEST_WARNING = 300


@dataclass
class Skipper:
    """The bad records of one step in one attempt."""

    limit: int  # for the whole job. The master adds up the tasks' shares.
    label: str  # the step's
    context: Context
    activity: Activity
    path: str | None  # for the records. With none, any number are skipped, as suits a sample.
    files: contextlib.ExitStack  # which closes that file
    checks_keys: bool  # whether the step's pairs go to a shuffle
    known_bad: dict[int, str] | None  # `failed` of the run before, if this is the second
    check_state: Callable[[], object]

    def __post_init__(self) -> None:
        self.records = self.skipped = 0  # `records` counts all that the step has been given.
        self.failed: dict[int, str] = {}  # the problem of each whose call raised, by its number
        self.warnings: list[str] = []  # on the first few
        self.next_state_check = 1
        self._file: BinaryIO | None = None
        self.served = served_context.get  # The kernel asks this first, as it is quick.

    def closed_file(self) -> OutputFile | None:
        if not (self.path and self._file):
            return None
        return OutputFile(commit.SKIPPED_FILE, self.path, filesystem.describe(self.path).size)

    def skip(self, error: Exception, where: Where, record: Any, problem: str = "") -> None:
        """Raise the error if the job may skip no more. `problem` says it in one line."""
        if not self.path:
            return
        if self.skipped == self.limit:
            error.add_note(
                f"That is one more bad record than skip_bad_records={self.limit} allows."
            )
            raise error
        self.skipped += 1
        place, problem = where() or self.label, problem or _one_line(error)
        if self.skipped <= MOST_NAMED:
            text = f"{place}: {problem[:_LONGEST_WARNING]}"
            self.warnings.append(text.encode(errors="backslashreplace").decode())
        self._file = self._file or self.files.enter_context(filesystem.open_write(self.path))
        line = json.dumps(
            {"input": place, "error": problem, "record": _as_json(record)}, ensure_ascii=False
        )
        self._file.write(line.encode(errors="backslashreplace") + b"\n")

    def skips_next(self, record: Any) -> bool:
        """Count a record, and skip it if it failed in the run before."""
        self.records += 1
        if not (self.known_bad and self.records in self.known_bad):
            return False
        self.skip(Error(self.known_bad[self.records]), self.activity.origin(), record)
        return True

    def skip_failed(self, number: int, error: Exception, where: Where, record: Any) -> None:
        """Skip a record whose call has raised, and so may have changed the state."""
        if self.known_bad is not None:
            error.add_note(
                "This record cannot be skipped: the function keeps state, and it failed only when "
                "the task ran again without an earlier bad one. Check each record before it "
                "changes that state, or catch an error that comes and goes."
            )
            raise error
        if not self.failed:
            self.check_state()
        self.failed[number] = _one_line(error)
        self.skip(error, where, record)

    def check_state_if_due(self) -> None:
        """The checks grow ever rarer. A buffer that is filled and emptied shows only on the way."""
        if self.records >= self.next_state_check:
            self.next_state_check = self.records * 8 + 1
            self.check_state()

    def context_in_use(self) -> Context:
        return running_context() or self.context

    def error_of(self, call: Callable[[], object]) -> Exception | None:
        """Make a call. If a record causes it to fail, undo what it counted and return the error."""
        before = dict(self.context_in_use().counts or {})
        try:
            call()
        except Exception as error:
            if not self.undoes(error, before):
                raise
            return error
        return None

    def undoes(self, error: Exception, counts_before: dict[str, int] | None) -> bool:
        """Put the counters back as they were, and return whether a record may be at fault."""
        if (counts := self.context_in_use().counts) is not None:
            counts.clear()
            counts.update(counts_before or {})
        return is_skippable(error)


def is_skippable(error: Exception) -> bool:
    """Whether a record may be at fault, as opposed to the worker."""
    return not isinstance(error, MemoryError | ModuleNotFoundError)


def _one_line(error: Exception) -> str:
    if isinstance(error, Error):
        return str(error)
    text = traceback.TracebackException.from_exception(error, limit=0, lookup_lines=False)
    text.__notes__ = None  # They say where, which is known already.
    return "".join(text.format_exception_only()).strip()


def _as_json(record: Any) -> Any:
    if isinstance(record, bytes):
        return record.decode(errors="backslashreplace")
    try:
        return jsonable(record)
    except (Error, ValueError, RecursionError):
        return repr(record)
