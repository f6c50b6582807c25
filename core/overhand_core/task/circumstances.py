"""Noting whether a task relies on where it stands in its job.

A new file can give the tasks of the old ones other indices, and so other random streams, and can
change the counters of earlier steps. Few tasks can tell, and only those have to run again.
"""

import pickle
import sys
from typing import Any

from overhand_core.api.job import Context, TaskInfo
from overhand_core.code import random_streams
from overhand_core.code.program import Program

INDEX, COUNTERS = "the task's place among the others", "an earlier step's counter"
# These look into every job's objects, or choose what to check, and pass nothing on to the output.
_ONLOOKERS = ("overhand_core.code.", "overhand_core.combine.", "overhand_core.profile.")


class Circumstances:
    """Call `task_info` and `follow` for each step, and `begin` once they are all set up."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._contexts: list[Context] = []
        self._generators: list[Any] = []
        self._streams: list[bytes] = []
        self._has_read_its_index = False

    def task_info(self, info: TaskInfo, reads_users_files: bool) -> TaskInfo:
        """In place of `info`. An earlier step's files are named by the indices of its tasks."""
        harmless = {"__class__", "phase", "attempt", *["input_path"] * reads_users_files}

        def read(watched: TaskInfo, name: str) -> Any:
            if name not in harmless:
                reader = str(sys._getframe(1).f_globals.get("__name__"))
                self._has_read_its_index |= not reader.startswith(_ONLOOKERS)
            return getattr(info, name)

        members = {"__getattribute__": read, "__setattr__": staticmethod(info.__setattr__)}
        return object.__new__(type(TaskInfo.__name__, (TaskInfo,), members))

    def follow(self, context: Context) -> None:
        self._contexts.append(context)
        self._generators += self._program.generators()

    def begin(self) -> None:
        self._streams = self._streams_now()

    def relied_on(self) -> frozenset[str]:
        has_drawn = self._program.has_drawn_in_setup or self._streams_now() != self._streams
        has_counted = any(context.has_read_counters for context in self._contexts)
        found = {INDEX: self._has_read_its_index or has_drawn, COUNTERS: has_counted}
        return frozenset(filter(found.__getitem__, found))

    def _streams_now(self) -> list[bytes]:
        generators = [*self._generators, *self._program.snapshot.generators]
        generators += random_streams.global_generators().values()
        return [pickle.dumps(generator.__getstate__()) for generator in generators]
