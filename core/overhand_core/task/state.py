"""Whether a task's records have changed any state, which later records or the driver might use.

Every attempt starts afresh, so three things follow from such a change:

- The task may not be cut. If every piece ends in the state that it started in, then together they
  have done just what one task would. A piece that finds a change has its stage start again, whole.
- A record that was skipped may have spoilt the state, so the task runs once more without it.
- If the state is outside the job, its author most likely expects it to last, and is warned.
"""

import io
import sys
import time
from collections.abc import Sequence

from overhand_core.code.program import Program
from overhand_core.code.snapshot import Snapshot

from .running_step import RunningStep

_COSTLY_SNAPSHOT_SECONDS = 0.02
_QUICK_TASK_SECONDS = 1
_THE_JOBS_OWN = "the job's own state"


class TaskState:
    """Make one when the steps have been set up. Unless it `is_thorough`, it can only warn."""

    def __init__(self, steps: Sequence[RunningStep], program: Program, is_thorough: bool) -> None:
        began = time.monotonic()
        self._steps, self._program = steps, program
        self._own = Snapshot(program.is_program)  # of what this attempt has its own copy of
        has_setup = any(step.hooks["setup"] for step in steps)
        self._set_up = (
            {change.name for change in program.snapshot.changes()} if has_setup else set()
        )
        # The program's snapshot saves going through its globals again, unless `setup` changed them.
        if not self._set_up:
            self._own.leave_to(program.snapshot)
        if is_thorough:
            self._own.add(steps[0].code.input_formats, label=_THE_JOBS_OWN)
        self._callables: set[str] = set()
        for step in steps if is_thorough else ():
            if step.code.job is not None:
                self._own.add([step.code.job], label=_THE_JOBS_OWN)
            elif step.config.enters is None:  # The state of a context manager lasts as it is.
                self._callables.add(label := f"the function of {step.code.label}")
                self._own.add(step.code.functions(), label=label)
        # To set these up for every piece would count, or overwrite, more than once.
        has_counted = any(step.context.counts for step in steps)
        self._is_once_only = has_counted or any(map(_is_an_open_file, self._own.objects().values()))
        self._was_changed = False
        self._made_at = time.monotonic()
        self._seconds_to_make = self._made_at - began

    def was_wasted(self) -> bool:
        """Whether the state is large and its task was quick, as the stage's others likely are."""
        was_quick = time.monotonic() - self._made_at < _QUICK_TASK_SECONDS
        return was_quick and self._seconds_to_make > _COSTLY_SNAPSHOT_SECONDS

    def has_changed(self) -> bool:
        """Now, or when it was last asked: a buffer may be filled and then emptied."""
        try:
            self._was_changed = self._was_changed or bool(
                self._own.changes() or (not self._set_up and self._program.snapshot.changes())
            )
        except Exception:  # A key's own __hash__, say.
            self._was_changed = True
        return self._was_changed

    def allows_a_cut(self, is_last: bool = False) -> bool:
        """A piece has another index than its task, and so other random numbers.

        No records follow the last piece, so the state that it leaves makes no difference.
        """
        drawn_from = self._program.streams.drawn_from()
        # Calls that are made at once draw in no fixed order, so a cut takes nothing from them.
        if any(step.code.calls_apart for step in self._steps):
            drawn_from = set()
        has_read_index = any(step.context.task.was_read for step in self._steps)
        if drawn_from or has_read_index:
            return False
        return is_last or not (self._is_once_only or self.has_changed())

    def names_changed(self) -> tuple[str, ...]:
        """At the task's end. A job with a finishing hook means its state to be each task's own."""
        names = {change.name for change in self._program.changes_at_the_end()} - self._set_up
        if any(step.hooks["finish_map"] or step.hooks["finish_reduce"] for step in self._steps):
            return ()
        if self._callables:
            names |= self._callables & {change.name for change in self._own.changes()}
        return tuple(sorted(filter(None, names)))


def _is_an_open_file(thing: object) -> bool:
    return issubclass(type(thing), io.IOBase) and thing not in (sys.stdout, sys.stderr)
