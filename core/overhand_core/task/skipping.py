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

from overhand_core.api.helpers import running_context
from overhand_core.api.job import Context
from overhand_core.errors import Error
from overhand_core.files import commit, filesystem
from overhand_core.files.descriptions import OutputFile
from overhand_core.formats.fields import jsonable
from overhand_core.kernel import Holding, Sink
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
        self._next_state_check = 1
        self._file: BinaryIO | None = None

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
        if self.records >= self._next_state_check:
            self._next_state_check = self.records * 8 + 1
            self.check_state()

    def error_of(self, call: Callable[..., object], *arguments: Any) -> Exception | None:
        """Make a call. If a record causes it to fail, undo what it counted and return the error."""
        context = running_context() or self.context
        counts, context.counts = context.counts, {}
        try:
            call(*arguments)
        except Exception as error:
            if not is_skippable(error):
                raise
            return error
        finally:
            counted, context.counts = context.counts, counts
        if counted and counts is not None:
            for name, amount in counted.items():
                counts[name] = counts.get(name, 0) + amount
        return None

    def guarded(
        self, hook: Callable[[Any, Any], Any] | None, sink: Sink, held: Holding
    ) -> Callable[[Any, Any], Any]:
        """A `map` that gives all of a record's pairs or, if the record is bad, none.

        It has `sink` map the record with `hook`. That sink is `held`, or else fills it.
        """

        def guarded_map(key: Any, value: Any) -> Any:
            if self.skips_next(value):
                return None
            error = self.error_of(sink.map, hook, [key], [value])
            pairs = held.release()
            if error:
                self.skip_failed(self.records, error, self.activity.origin(), value)
            if self.records >= self._next_state_check:  # This spares most records a call.
                self.check_state_if_due()
            return None if error else pairs

        return guarded_map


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
