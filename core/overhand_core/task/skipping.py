"""Passing over bad records, whole, and keeping them for the user.

What a bad record has yielded or counted is dropped. What it did to the job's state cannot be, so if
there is any sign of state, the task runs once more and passes over that record without a call.
"""

import contextlib
import json
import traceback
from collections.abc import Callable
from typing import Any, BinaryIO, Self

from overhand_core.api.helpers import running_context
from overhand_core.errors import Error
from overhand_core.files import commit, filesystem
from overhand_core.files.descriptions import OutputFile
from overhand_core.formats.fields import jsonable
from overhand_core.kernel import Holding
from overhand_core.plan.outcome import MOST_NAMED
from overhand_core.steps.base import Enough
from overhand_core.steps.copying import copied_by_encoding

from .activity import Place
from .running_step import RunningStep

_LONGEST_WARNING = 300


class Skipper:
    """Without a `path` for the records, it passes over any number quietly, as a sample should."""

    def __init__(
        self,
        step: RunningStep,
        path: str | None,
        checks_keys: bool,
        known_bad: dict[int, str] | None,
        check_state: Callable[[], object],
    ) -> None:
        """`known_bad` are the `failed` of a run before this one."""
        self._step, self._path, self._checks_keys = step, path, checks_keys
        self._known_bad, self._check_state = known_bad, check_state
        self.records = 0  # that it has been given
        self.failed: dict[int, str] = {}  # by their number, the problem of those whose call raised
        self._next_sample = 1
        self.named: list[str] = []  # the first few
        self.file: OutputFile | None = None  # once it is closed, if any record was skipped
        self._files = contextlib.ExitStack()
        self._file: BinaryIO | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: Any) -> None:
        self._files.__exit__(*details)
        if self._path and self._file and details[0] in (None, Enough):
            size = filesystem.describe(self._path).size
            self.file = OutputFile(commit.SKIPPED_FILE, self._path, size)

    def skip(self, where: Place, record: Any, problem: str) -> bool:
        """Return False if the job may skip no more. The master adds up the tasks' shares."""
        tally = self._step.tally
        if not self._path:
            return True
        if tally["skipped_records"] == self._step.config.settings.skip_bad_records:
            return False
        tally["skipped_records"] += 1
        place = where() or self._step.code.label
        if len(self.named) < MOST_NAMED:
            text = f"{place}: {problem[:_LONGEST_WARNING]}"
            self.named.append(text.encode(errors="backslashreplace").decode())
        self._file = self._file or self._files.enter_context(filesystem.open_write(self._path))
        line = json.dumps(
            {"input": place, "error": problem, "record": _kept(record)}, ensure_ascii=False
        )
        self._file.write(line.encode(errors="backslashreplace") + b"\n")
        return True

    def one_too_many(self, error: Exception) -> Exception:
        limit = self._step.config.settings.skip_bad_records
        error.add_note(f"That is one more bad record than skip_bad_records={limit} allows.")
        return error

    def next_is_known_bad(self) -> Error | None:
        self.records += 1
        problem = self._known_bad and self._known_bad.get(self.records)
        return Error(problem) if problem else None

    def error_of_next(self, call: Callable[..., object], *arguments: Any) -> Exception | None:
        """As `error_of`, for a call that is given one record."""
        if known := self.next_is_known_bad():
            return known
        if error := self.error_of(call, *arguments):
            self.note_failure(self.records, error)
        if self.records >= self._next_sample:
            self.sample_state()
        return error

    def sample_state(self) -> None:
        """Ever more seldom. A buffer that ends as empty as it began shows only on the way."""
        if self.records >= self._next_sample:
            self._next_sample = self.records * 8 + 1
            self._check_state()

    def note_failure(self, number: int, error: Exception) -> None:
        if self._known_bad is not None:
            error.add_note(
                "This record cannot be skipped: it fails only once an earlier bad one is left out, "
                "so the fault lies in state that the function keeps. Check each record before it "
                "changes that state."
            )
            raise error
        if not self.failed:
            self._check_state()
        self.failed[number] = _one_line(error)

    @staticmethod
    def is_a_records_fault(error: BaseException) -> bool:
        is_the_workers = isinstance(error, MemoryError | ModuleNotFoundError)
        return isinstance(error, Exception) and not is_the_workers

    def error_of(self, call: Callable[..., object], *arguments: Any) -> Exception | None:
        """If the call fails by a record's fault, what it has counted is undone."""
        context = running_context() or self._step.context
        counts, context.counts = context.counts, {}
        try:
            call(*arguments)
        except Exception as error:
            if not self.is_a_records_fault(error):
                raise
            return error
        finally:
            counted, context.counts = context.counts, counts
        if counted and counts is not None:
            for name, amount in counted.items():
                counts[name] = counts.get(name, 0) + amount
        return None

    def give_up(self, error: Exception, origin: Callable[[], Place], record: Any) -> None:
        if not self.skip(origin(), record, _one_line(error)):
            raise self.one_too_many(error)

    def guarded(
        self, mapper: Callable[[Any, Any], Any] | None, origin: Callable[[], Place]
    ) -> Callable[[Any, Any], Any]:
        """A `map` that holds a record's pairs and counts back until the record is through."""

        held = Holding(copied_by_encoding, self._checks_keys)

        def guarded_map(key: Any, value: Any) -> Any:
            error = self.error_of_next(held.map, mapper, [key], [value])
            pairs = held.release()
            if not error:
                return pairs
            self.give_up(error, origin, value)
            return None

        return guarded_map


def _one_line(error: Exception) -> str:
    if isinstance(error, Error):
        return str(error)
    text = traceback.TracebackException.from_exception(error, limit=0, lookup_lines=False)
    text.__notes__ = None  # They say where, which is known already.
    return "".join(text.format_exception_only()).strip()


def _kept(record: Any) -> Any:
    if isinstance(record, bytes):
        return record.decode(errors="backslashreplace")
    try:
        return jsonable(record)
    except (Error, ValueError, RecursionError):
        return repr(record)
