"""Whether a task's records have left anything behind that later records could use.

Every piece of a task starts afresh. If each ends in the state that it started in, then together
they have done just what one task would have. So a task stops early only if nothing has changed, and
a piece that finds a change when it ends has its stage start again with whole tasks.
"""

import io
import pickle
import sys
import time
from collections.abc import Sequence

from overhand_core.code import random_streams
from overhand_core.code.program import Program
from overhand_core.code.snapshot import Snapshot

from .running_step import RunningStep

_COSTLY_LOOK_SECONDS = 0.02
_QUICK_TASK_SECONDS = 1


class CarriedState:
    """Make one when the steps have been set up."""

    def __init__(self, steps: Sequence[RunningStep], program: Program) -> None:
        began, own = time.monotonic(), Snapshot(program.is_program)
        self._snapshots = [own]
        # The program's snapshot saves looking at its globals again, unless `setup` changed them.
        if not (any(step.hooks["setup"] for step in steps) and program.snapshot.changes()):
            own.leave_to(program.snapshot)
            self._snapshots.append(program.snapshot)
        formats = steps[0].code.input_formats
        own.add(formats)
        for step in steps:
            if step.config.enters is not None:  # Its state lasts from task to task as it is.
                continue
            own.add(step.code.functions() if step.code.job is None else [step.code.job])
        # Unseeded draws are as good from any stream, unless they decide which records there are.
        has_own_format = not all(type(one).__module__.startswith("overhand") for one in formats)
        self._minds_global_draws = program.is_seeded or has_own_format
        self._streams = self._streams_now()
        # To set these up for every piece would count, or overwrite, more than once.
        has_counted = any(step.context.counts for step in steps)
        self._is_once_only = has_counted or any(map(_is_an_open_file, own.objects().values()))
        self._made_at = time.monotonic()
        self._seconds_to_make = self._made_at - began

    def was_wasted(self) -> bool:
        """Whether the state is large and its task was quick, as the stage's others likely are."""
        was_quick = time.monotonic() - self._made_at < _QUICK_TASK_SECONDS
        return was_quick and self._seconds_to_make > _COSTLY_LOOK_SECONDS

    def has_changed(self) -> bool:
        try:
            has_moved = self._streams_now() != self._streams
            return self._is_once_only or has_moved or any(one.changes() for one in self._snapshots)
        except Exception:  # A key's own __hash__, say.
            return True

    def _streams_now(self) -> list[bytes]:
        generators = [one for snapshot in self._snapshots for one in snapshot.generators]
        if self._minds_global_draws:
            generators += random_streams.global_generators().values()
        return [pickle.dumps(generator.__getstate__()) for generator in generators]


def _is_an_open_file(thing: object) -> bool:
    return issubclass(type(thing), io.IOBase) and thing not in (sys.stdout, sys.stderr)
