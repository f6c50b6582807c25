"""Whether a task's records have changed any state, which later records or the driver might use.

Every attempt starts afresh, so three things follow from such a change:

- The task may not be cut. If every piece ends in the state that it started in, then together they
  have done just what one task would. A piece that finds a change has its stage start again, whole.
  So does a task that was fitted to the slots, whose stage then gets the usual plan.
  The same goes for a task that has drawn a random number, or read its own index.
- A record that was skipped may have spoilt the state, so the task runs once more without it.
- If the state is outside the job, its author most likely expects it to last, and is warned.
"""

import io
import sys
import time
from collections.abc import Sequence

from overhand_core.code.program import Program
from overhand_core.code.snapshot import Snapshot
from overhand_core.errors import StateWasCarried
from overhand_core.plan.tasks import Span, Task

from .running_step import RunningStep

_COSTLY_SNAPSHOT_SECONDS = 0.02
_QUICK_TASK_SECONDS = 1
_THE_JOBS_OWN = "the job's own state"


class TaskState:
    """Make one when the steps have been set up.

    To copy a large state takes time. Once that has proved a waste in a stage, its later tasks leave
    out the steps' own state, unless they need it. They are not `is_thorough`, and stay whole.
    """

    def __init__(
        self, steps: Sequence[RunningStep], program: Program, task: Task, is_fitted: bool
    ) -> None:
        began = time.monotonic()
        self._steps, self._program, self._stage = steps, program, task.attempt.stage
        self.is_thorough = (
            self._stage not in program.stages_not_worth_watching
            or task.span != Span()
            or is_fitted
            or any(step.config.settings.skip_bad_records for step in steps)
        )
        self._own = Snapshot(program.is_program)  # of what this attempt has its own copy of
        self._set_up = set[str]()  # the globals that `setup` has changed
        if any(step.hooks["setup"] for step in steps):
            self._set_up = {change.name for change in program.snapshot.changes()}
        # The program's snapshot saves going through its globals again, unless `setup` changed them.
        if not self._set_up:
            self._own.leave_to(program.snapshot)
        self._function_labels = set[str]()
        if self.is_thorough:
            self._add_the_steps()
        # To set these up for every piece would count, or overwrite, more than once.
        has_counted = any(step.context.counts for step in steps)
        self._is_once_only = has_counted or any(map(_is_an_open_file, self._own.objects().values()))
        self._was_changed = False
        self._made_at = time.monotonic()
        self._was_costly = self._made_at - began > _COSTLY_SNAPSHOT_SECONDS

    def _add_the_steps(self) -> None:
        self._own.add(self._steps[0].code.input_formats, label=_THE_JOBS_OWN)
        for step in self._steps:
            if step.code.job is not None:
                self._own.add([step.code.job], label=_THE_JOBS_OWN)
            elif step.config.enters is None:  # The state of a context manager lasts as it is.
                label = f"the function of {step.code.label}"
                self._function_labels.add(label)
                self._own.add(step.functions, label=label)

    def note_if_wasted(self) -> None:
        """Call this when a task has ended whole. If it was quick, the stage's others will be."""
        if self._was_costly and time.monotonic() - self._made_at < _QUICK_TASK_SECONDS:
            self._program.stages_not_worth_watching.add(self._stage)

    def has_changed(self) -> bool:
        """Whether a change shows now or has shown before: a buffer may be filled and emptied."""
        try:
            self._was_changed = self._was_changed or bool(
                self._own.changes() or (not self._set_up and self._program.snapshot.changes())
            )
        except Exception:  # A key's own __hash__, say.
            self._was_changed = True
        return self._was_changed

    def allows_a_cut(self, is_last: bool = False) -> bool:
        """A piece has another index than the whole task would, and so other random numbers.

        No records follow the last piece, so the state that it leaves makes no difference.
        """
        # Concurrent calls draw in no fixed order, so a cut takes nothing from them.
        is_concurrent = any(step.code.is_concurrent for step in self._steps)
        has_read_index = any(step.context.task.was_read for step in self._steps)
        if has_read_index or (self._program.streams.drawn_from() and not is_concurrent):
            return False
        return is_last or not (self._is_once_only or self.has_changed())

    def insist_on_a_cut(self, is_last: bool = False) -> None:
        if not self.allows_a_cut(is_last):
            raise StateWasCarried("The job keeps state from one record to the next.")

    def names_changed(self) -> tuple[str, ...]:
        """The variables to warn of, at the task's end."""
        names = {change.name for change in self._program.changes_at_the_end()} - self._set_up
        hooks = (step.hooks["finish_map"] or step.hooks["finish_reduce"] for step in self._steps)
        if any(hooks) and not self._program.tasks_share_globals:
            return ()  # Such a job means its state to be each task's own.
        if self._function_labels:
            names |= self._function_labels & {change.name for change in self._own.changes()}
        return tuple(sorted(filter(None, names)))


def _is_an_open_file(thing: object) -> bool:
    return issubclass(type(thing), io.IOBase) and thing not in (sys.stdout, sys.stderr)
