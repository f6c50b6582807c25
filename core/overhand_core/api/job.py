"""The class that users subclass, and what its hooks can ask of the running task."""

import dataclasses
import operator
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from overhand_core.annotations import annotations_of
from overhand_core.errors import Error, short
from overhand_core.files.descriptions import FileRange
from overhand_core.formats.base import Format
from overhand_core.formats.text import Text
from overhand_core.kernel import stable_hash
from overhand_core.observations import KnownColumns, Observation

from . import counters
from .partitioners import Partitioner

HOOKS = (
    "map",
    "partition",
    "combine",
    "group",
    "reduce",
    "setup",
    "finish_map",
    "finish_reduce",
    "folder",
)
HELPERS = ("count", "file", "task", "counters")

Pairs = Iterable[tuple[Any, Any]] | None


@dataclasses.dataclass
class TaskInfo:
    """`self.task`. Outside a task, such as in a unit test, it has these defaults."""

    phase: str = "map"
    index: int = 0
    attempt: int = 0
    input_path: str | None = None

    was_read = False  # whether the job has asked for something that depends on the task's place


def noting_reads(fields: Iterable[str]) -> type[TaskInfo]:
    """A class for one task. The note is kept on the class, where it is no state of the job's."""
    noted = {*fields, "__dict__"}

    def get(task: TaskInfo, name: str) -> Any:
        if name in noted:
            type(task).was_read = True
        return object.__getattribute__(task, name)

    return type(TaskInfo.__name__, (TaskInfo,), {"__getattribute__": get})


@dataclasses.dataclass
class Context:
    """What a task puts behind the helpers of one step, such as `count` and `file`."""

    task: TaskInfo = dataclasses.field(default_factory=TaskInfo)
    # None in a map that runs while the step before is still counting.
    counters: Counter[str] | None = dataclasses.field(default_factory=Counter)
    files: Mapping[str, Path] = dataclasses.field(default_factory=dict)
    counts: dict[str, int] | None = None  # None while nothing is to be counted
    count_calls: int = 0
    index: int = 0  # of the task, for the engine's own use
    job_id: str = ""
    range: FileRange | None = None  # that is being read
    has_read_counters: bool = False
    columns: KnownColumns = dataclasses.field(default_factory=dict)  # of the files read so far
    observed: Callable[[], Iterable[Observation]] = tuple  # by the steps that this one names

    def count(self, name: str, amount: int) -> None:
        self.count_calls += 1
        if (counts := self.counts) is None:
            return
        if type(amount) is not int:
            if not hasattr(amount, "__index__"):
                raise Error(f"Counters hold whole numbers; {name!r} was given {short(amount)}.")
            amount = operator.index(amount)
        try:
            counts[name] += amount
        except KeyError:
            counters.check_new_name(name, len(counts))
            counts[name] = amount

    def file(self, name: str) -> Path:
        if name not in self.files:
            known = ", ".join(self.files) or "none"
            raise Error(f"There is no side file called {name!r}. The job's files are: {known}.")
        return self.files[name]


class _FromContext:
    """Unlike a property it can be assigned to, so that submit can explain the clash."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, job: "Job | None", owner: type) -> Any:
        if job is None:
            return self
        found = getattr(context := context_of(job), self._name)
        if self._name == "counters":
            context.has_read_counters = True
        if found is None:
            raise Error(
                f"{owner.__name__} reads self.counters in a way that could not be seen at submit, "
                "so it did not wait for them. Read self.counters in one of its own methods."
            )
        return found


class Job:
    """A MapReduce job. Every hook is optional, and may be a method or a staticmethod."""

    __module__ = "overhand"

    # Each of these has a row in `overhand_core.settings`.
    reducers: int | None = None
    partitioner: Partitioner | None = None
    input_format: Format = Text()
    output_format: Format = Text()
    compression: str | None = None
    files: Sequence[str | PathLike[str]] = ()
    requirements: Sequence[str | PathLike[str]] = ()
    split_size: int | str | None = None
    max_attempts: int = 4
    task_timeout: float = 600
    backup_attempts: bool = True
    skip_bad_records: int = 0
    check_combiner: bool = True
    reuse: bool = False
    resume: str | None = None

    task = _FromContext()
    counters = _FromContext()
    _overhand_context: Context | None = None

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        # @dataclass would take an inherited hook for the default of a field of the same name,
        # and then fail with a puzzling message before submit could give a clear one.
        for name in annotations_of(cls).keys() & {*HOOKS, *HELPERS} - vars(cls).keys():
            setattr(cls, name, dataclasses.field())

    def setup(self) -> None:
        """Prepare for one attempt at one task."""

    def map(self, key: Any, value: Any) -> Pairs:
        """Make pairs from one input record."""
        return [(key, value)]

    def finish_map(self) -> Pairs:
        """Make any last pairs, after a map task's last record."""
        return None

    def partition(self, key: Any, value: Any, n: int) -> int:
        """Choose the reducer, from 0 to n - 1, for one pair from `map`."""
        return stable_hash(self.group(key)) % n

    def combine(self, key: Any, values: Sequence[Any], /) -> Pairs:
        """Shrink some of one key's values before they are shuffled."""
        return ((key, value) for value in values)

    def group(self, key: Any) -> Any:
        """The part of a key that decides which keys share a call of `reduce`."""
        return key

    def reduce(self, key: Any, values: Sequence[Any], /) -> Pairs:
        """Make pairs from one key and all its values."""
        return ((key, value) for value in values)

    def finish_reduce(self) -> Pairs:
        """Make any last pairs, after a reduce task's last key."""
        return None

    def folder(self, key: Any, value: Any) -> str | PathLike[str]:
        """The subfolder of the output for one output pair."""
        return ""

    def count(self, name: str, amount: int = 1) -> None:
        """Add to one of the job's counters. Only the attempt that wins a task is counted."""
        if (context := self._overhand_context) is not None:
            context.count(name, amount)

    def file(self, name: str) -> Path:
        """The local path of the side file with this base name."""
        if (context := self._overhand_context) is None:
            context = Context(files={Path(path).name: Path(path) for path in self.files})
        return context.file(name)


def context_of(job: Job) -> Context:
    return job._overhand_context or Context()
