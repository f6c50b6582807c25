"""The half of a job that only task processes see: the user's objects, fresh for each attempt."""

import contextlib
import inspect
import pickle
import re
from collections.abc import Callable, Collection, Iterator
from types import FunctionType, ModuleType
from typing import Any

from overhand_core.steps.base import Step

from . import random_streams
from .lasting import Lasting, manager_in
from .snapshot import IsProgram, Snapshot, names_in

_SEEDS_A_GENERATOR = re.compile(r"(?<!\brandom)\.(seed|setstate|set_state)\(")


# Gives a copy of the step with this number, and every object that was made for that copy.
CopyStep = Callable[[int], tuple[Step, Collection[Any]]]


class Program:
    """A job's steps and the state around them, for attempts that run one after another."""

    def __init__(
        self, copy_step: CopyStep, snapshot: Snapshot, seeds: dict[str, str], is_seeded: bool = True
    ) -> None:
        """`seeds` stand for the client's global random generators, which it may have seeded."""
        self.is_seeded = is_seeded
        self.has_drawn_in_setup = False  # from a stream that is its task's own
        self.stages_not_worth_watching: set[int] = set()  # See `task.carried_state`.
        self.snapshot, self.is_program = snapshot, snapshot.is_program
        self._copy_step, self._seeds = copy_step, seeds
        self._jobs_generators: list[Any] = []
        self._task = ""  # names the running task's streams
        self._is_set_up = False
        self._cached: Snapshot | None = None
        self._is_spoilt = False
        self.lasting = Lasting()
        self._entered_classes: list[type] = []
        self._tables: tuple[object, dict[int, Any]] = None, {}

    def fresh_step(self, number: int) -> Step:
        step, objects = self._copy_step(number)
        self._jobs_generators = random_streams.generators_among(objects)
        return step

    def enter(self, number: int, function: Any) -> None:
        """Between attempts. The state that its class leads to is its own from now on, and lasts."""
        self.snapshot.rewind_generators()
        self.lasting.enter(number, manager := manager_in(function))
        self._entered_classes.append(type(manager))
        self.snapshot, self._cached = self.snapshot.taken_again(self._entered_classes), None

    def set_up(self, job_id: str, task: str, setup: Callable[[], object] | None) -> None:
        """Call `setup`, and put every random generator on this task's stream.

        The job's own generators move only afterwards, since what `setup` draws from them is often
        a table that all tasks must share.
        """
        self._task, self._is_set_up = task, False
        for library, generator in random_streams.global_generators().items():
            random_streams.seed(generator, f"{library} {self._seeds.get(library, job_id)} {task}")
        self.snapshot.rewind_generators()
        seeded: set[int] = set()
        if setup:
            states = [(one, _state_of(one)) for one in self.generators()]
            shared = random_streams.global_generators().values()
            shared_states = list(map(_state_of, shared))
            setup()
            self.has_drawn_in_setup |= shared_states != list(map(_state_of, shared))
            moved = {id(one) for one, state in states if _state_of(one) != state}
            if moved and _seeds_a_generator(setup, self.is_program):
                seeded = moved
        for generator in self.generators():
            if id(generator) not in seeded:
                random_streams.branch(generator, task)
        self._is_set_up = True

    def branch_own_generators(self, task: str) -> None:
        """In place of `set_up`, for a step that shares its task with one that has been set up."""
        for generator in self._jobs_generators:
            random_streams.branch(generator, task)

    def tables_for(self, stage: object) -> dict[int, Any]:
        """Room for what a stage's tasks can share, which lasts until another stage needs it."""
        if stage != self._tables[0]:
            self._tables = stage, {}
        return self._tables[1]

    def generators(self) -> list[Any]:
        every = (*self._jobs_generators, *self.snapshot.generators)
        return list({id(generator): generator for generator in every}.values())

    def restore(self) -> bool:
        """Undo what attempts have done. Return False if only a new process would be as good."""
        changes = self.snapshot.changes()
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
        states = {name: _state_of(one) for name, one in random_streams.global_generators().items()}
        known = len(self.snapshot.generators)
        try:
            yield
        finally:
            if others.changes():  # To undo that would be to undo half of the import.
                self._is_spoilt = True
            self.snapshot.add((), modules() - before)
            self._cached = None
        moving = self.snapshot.generators[known:] if self._is_set_up else []
        for name, generator in random_streams.global_generators().items():
            if states.get(name) != _state_of(generator):  # The module may have seeded it.
                moving.append(generator)
        for generator in moving:
            random_streams.branch(generator, self._task)


def _state_of(generator: Any) -> bytes:
    return pickle.dumps(generator.__getstate__())


def _seeds_a_generator(setup: Callable[[], object], is_program: IsProgram) -> bool:
    """Going by its source, and that of the methods and functions that it calls."""
    owner = type(getattr(setup, "__self__", None))
    waiting, met = [setup], set()
    for one in waiting:
        function = getattr(one, "__func__", one)
        if not isinstance(function, FunctionType) or function in met:
            continue
        met.add(function)
        if is_program(str(function.__globals__.get("__name__"))):
            with contextlib.suppress(OSError):
                if _SEEDS_A_GENERATOR.search(inspect.getsource(function)):
                    return True
            spaces = [function.__globals__, *map(vars, owner.__mro__)]
            waiting += (
                space[name] for space in spaces for name in names_in(function) if name in space
            )
    return False
