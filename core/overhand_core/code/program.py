"""A job's steps in a task's process: the user's objects, fresh for each attempt."""

import contextlib
import importlib
from collections.abc import Callable, Iterator, Mapping
from types import ModuleType
from typing import Any

from overhand_core.steps.base import Seeds, Step

from . import entropy
from .lasting import Lasting, manager_in
from .left_files import LeftFiles
from .random_streams import TaskStreams, rewind
from .snapshot import Change, Snapshot


class Program:
    """A job's steps and the state around them, for attempts that run one after another."""

    streams: TaskStreams  # of the latest attempt
    left_files: LeftFiles | None = None  # on a worker whose disk the client does not see
    tasks_share_globals = False  # They do inline, where nothing is undone between them.

    def __init__(self, copy_step: Callable[[int], Step], snapshot: Snapshot) -> None:
        self.fresh_step = copy_step  # takes the step's number
        self.stages_not_worth_watching: set[int] = set()  # See `task.state`.
        self.snapshot, self.is_program = snapshot, snapshot.is_program
        self._changes: list[Change] | None = None  # if they have been found since the last attempt
        self._cached: Snapshot | None = None
        self._is_spoilt = False
        self._cache_misses, self._cached_draws = 0, set[str]()
        self.lasting = Lasting()
        self._entered_classes: list[type] = []
        self._tables: tuple[object, dict[int, Any]] = None, {}

    def enter(self, number: int, function: Any) -> None:
        """Between attempts. The state that its class leads to is its own from now on, and lasts."""
        rewind(self.snapshot.generator_states)
        self.lasting.enter(number, manager := manager_in(function))
        self._entered_classes.append(type(manager))
        self.snapshot, self._cached = self.snapshot.taken_again(self._entered_classes), None

    def set_up(
        self,
        stage_seeds: Mapping[str, str],
        task: str,
        seeds: Seeds | None,
        setup: Callable[[], object] | None,
    ) -> None:
        """Put every random generator on this task's stream, and call `setup`."""
        if seeds and seeds.needs_numpy:
            with contextlib.suppress(ImportError):  # The step's own import will say so.
                importlib.import_module("numpy.random")
        self._changes = None
        rewind(self.snapshot.generator_states)
        entropy.watch(self.is_program)
        self.streams = TaskStreams(stage_seeds, task, self.snapshot.generators)
        self.streams.branch_own(seeds.own if seeds else [], setup)

    def chance_relied_on(self) -> set[str]:
        """At a task's end: what it drew from, with what the tasks that filled a cache drew from."""
        drawn = self.streams.drawn_from() | ({entropy.NAME} if entropy.was_taken else set())
        misses = sum(cache.cache_info().misses for cache in self.snapshot.caches)
        if misses != self._cache_misses:
            self._cache_misses = misses
            self._cached_draws |= drawn
        return drawn | self._cached_draws

    def tables_for(self, stage: object) -> dict[int, Any]:
        """Room for what a stage's tasks can share, which lasts until another stage needs it."""
        if stage != self._tables[0]:
            self._tables = stage, {}
        return self._tables[1]

    def changes_at_the_end(self) -> list[Change]:
        """Once an attempt's code has all run. `restore` then need not find them again."""
        self._changes = self.snapshot.changes()
        return self._changes

    def restore(self) -> bool:
        """Undo what attempts have done. Return False if only a new process would be as good."""
        changes = self.snapshot.changes() if self._changes is None else self._changes
        self._changes = None
        for change in changes:
            if change.undo:
                change.undo()
        if changes and not self._cached:
            self._cached = Snapshot(self.is_program)
            self._cached.add(self.snapshot.caches)
        # A cached function that fills a global would not be called again to refill it.
        return not self._is_spoilt and all(
            change.undo and self._cached and not self._cached.reaches(change) for change in changes
        )

    @contextlib.contextmanager
    def importing_late(self, modules: Callable[[], set[ModuleType]]) -> Iterator[None]:
        """Around a hook's import of one of the program's `modules`, which then stays imported."""
        others = Snapshot(self.is_program)
        others.add((), before := modules())
        is_set_up = hasattr(self, "streams")
        with self.streams.importing() if is_set_up else contextlib.nullcontext():
            try:
                yield
            finally:
                if others.changes():  # To undo that would be to undo half of the import.
                    self._is_spoilt = True
                self.snapshot.add((), modules() - before)
                self._cached = None
