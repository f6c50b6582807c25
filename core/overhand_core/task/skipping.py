"""Passing over bad records, whole, and keeping them for the user."""

import contextlib
import inspect
import json
import traceback
from collections.abc import Callable
from typing import Any, BinaryIO, Self

from overhand_core.api.helpers import running_context
from overhand_core.code.snapshot import IsProgram
from overhand_core.errors import Error
from overhand_core.files import commit, filesystem
from overhand_core.files.descriptions import OutputFile
from overhand_core.formats.fields import jsonable
from overhand_core.kernel import Holding, Sink
from overhand_core.plan.outcome import MOST_NAMED
from overhand_core.steps.base import Enough
from overhand_core.steps.copying import copied_by_encoding

from .activity import Place
from .held_records import HeldRecords
from .running_step import RunningStep

_LONGEST_WARNING = 300


class Skipper:
    """Without a `path` for the records, it passes over any number quietly, as a sample should."""

    def __init__(
        self,
        step: RunningStep,
        path: str | None,
        checks_keys: bool,
        is_program: IsProgram,
    ) -> None:
        self._step, self._path, self._checks_keys = step, path, checks_keys
        self.named: list[str] = []  # the first few
        self.file: OutputFile | None = None  # once it is closed, if any record was skipped
        self._files = contextlib.ExitStack()
        self._file: BinaryIO | None = None
        held = (
            HeldRecords(step.code, is_program)
            if path and step.hooks["map"] and step.code.takes_pairs
            else None
        )
        self._held = held if held and held.may_hold_any else None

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

    def _takes_others(self, error: Exception, gave_pairs: bool, sink: Sink) -> bool:
        hooks = self._step.hooks
        gives_pairs = sink.records > 0 or inspect.isgeneratorfunction(hooks["map"])
        may_flush = gives_pairs and hooks["finish_map"] is not None
        name = self._held and self._held.lost(gave_pairs, may_flush)
        if name:
            error.add_note(
                f"This record cannot be skipped: earlier records that map kept in {name} could be "
                "lost with it. Check each record before it changes the job's state."
            )
        return bool(name)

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
        self, mapper: Callable[[Any, Any], Any] | None, origin: Callable[[], Place], sink: Sink
    ) -> Callable[[Any, Any], Any]:
        """A `map` that holds a record's pairs and counts back until the record is through."""

        held = Holding(copied_by_encoding, self._checks_keys)

        def guarded_map(key: Any, value: Any) -> Any:
            if self._held:
                self._held.look()
            error = self.error_of(held.map, mapper, [key], [value])
            pairs = held.release()
            if not error:
                return pairs
            if self._takes_others(error, bool(pairs), sink):
                raise error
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
