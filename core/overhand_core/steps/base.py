"""What every step is, and all that the rest of the engine may ask of one."""

import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from overhand_core.api.job import Context, Job
from overhand_core.api.partitioners import Partitioner
from overhand_core.files import compression
from overhand_core.formats.base import Format
from overhand_core.formats.records import Records
from overhand_core.kernel import ItemSink, JoinTable, Sink
from overhand_core.kernel.keys import Descending
from overhand_core.observations import KnownColumns, Observation, columns_in, standing_doubts
from overhand_core.shuffle.scratch import Scratch

Explain = Callable[[BaseException, Any], object]  # takes an error and the item that led to it
Hooks = dict[str, Any]  # functions, or the kernel's objects that stand for them

# These attributes say where a step stands in its job, and not what it does.
_SURROUNDINGS = (
    "label",
    "place",
    "partitioner",
    "input_formats",
    "output",
    "context",
    "table",
    "scratch",
    "seeds",
    "columns_from",
    "observed_steps",
)


@dataclass(frozen=True)
class PartStyle:
    """How part files are written and named. The default is for those that a later stage reads."""

    format: Format = field(default_factory=Records)
    compression: str = ""
    has_folders: bool = False  # whether they are the user's output, and so go by `folder`
    stem: str = "part-{:05}"
    needs_folders: bool = False  # whether `folder` may not leave a pair in the output's top one

    def name_of(self, index: int) -> str:
        suffixes = self.format.suffix + compression.SUFFIXES.get(self.compression, "")
        return self.stem.format(index) + suffixes


@dataclass
class Seeds:
    """What a step took from the random generators as it was added. See `code.random_streams`."""

    shared: dict[str, str]  # from those behind `random` and `numpy.random`, by library
    own: list[tuple[Any, Any]]  # each generator that its code holds, with the state that it had
    holds_generator: bool  # whether its code shows that it may draw
    needs_numpy: bool  # whose generator has to be imported before it can be seeded
    drawn: int = 0  # a digest of what its tasks drew in the latest action


class Step:
    """The defaults are those of a step that passes each item on as it is.

    Every attempt gets a fresh copy, so a step may keep state for the length of one task.
    """

    # Where the step stands. The client sets these.
    label = ""  # the call that added it, such as map(parse), or the name of its job
    place = ""  # the file and line of that call
    partitioner: Partitioner | None = None  # if it ends a stage with a shuffle
    input_formats: tuple[Format, ...] = ()  # if it starts a stage that reads the user's files
    output = PartStyle()  # if it ends a stage with part files
    columns_from: tuple[int, ...] = ()  # the steps that describe the columns of what it takes
    observed_steps: tuple[int, ...] = ()  # any others whose observations it reads

    # The user's code.
    job: Job | None = None
    key: Any = None  # the field that gives each item its key, if it gives keys or looks them up
    seeds: Seeds | None = None  # if it has code that could draw random numbers
    # Called for each item, batch or group. If it is a context manager, each process enters it.
    function: Any = None
    may_differ_on_resume: tuple[str, ...] = ()  # the attributes that a resumed job may alter

    # What the compiler may do with the step.
    may_be_fused = True  # whether it may run in the tasks of the step before
    may_be_cut = True  # whether its task may stop between records, and leave the rest to others
    packs_files = True  # whether small files may share a task that it starts
    keeps_count = False  # whether it gives exactly one item for each that it takes
    has_one_group = False  # whether all its items share one key, and so need just one reducer
    shrinks_by = 1  # a guess at how many times smaller its output is
    is_implicit = False  # whether the compiler adds it, as opposed to a call of the user's
    keeps_columns = False  # whether the items that it gives are some of those that it takes
    describes_columns = False  # whether it observes the columns of the items that it gives
    gives_its_keys = False  # whether those items have their groups' keys, where None is data
    has_fixed_names = False  # whether they all have the same names, in every task

    # How a task runs the step.
    takes_pairs = False  # If so, a `map` hook gets them. If not, `sink` gets items.
    # The kernel's sink that does the step's work, given its `function` if it has one.
    sink_type: type[ItemSink] | None = None
    reads_input = False  # whether the items that it takes count as `map_input_records`
    has_key = False  # whether its sink gives each item a key, for its `reduce` hook
    batch_size = 0  # if it takes items in batches
    stops_early = False  # whether it may raise `Enough`
    may_skip_items = True  # whether an error is the fault of one item, which can be passed over
    may_reuse_objects = False  # whether it may fill one object again for each item that it gives
    makes_items = False  # whether the user's function makes the items that it gives
    # Whether Overhand's own errors here are about the items that it takes, and so name their maker.
    refuses_its_input = True
    trusts_combiner = True  # whether its combiner needs no check
    runs_programs = False  # whether it starts other programs, whose reads Python cannot see

    # What a task gives the step before asking for its sink.
    context: Context
    table: JoinTable  # if its stage has one for it
    scratch: Scratch  # if it sorts or merges

    def hooks(self) -> Hooks:
        """The step's hooks, named as `Job`'s are. The kernel does any others without Python.

        A step that hands records to another program may also have these:

            map_batch(keys, values)     in place of `map`; its pairs may be of any record so far
            combine_group(key, values)  in place of `combine`, for each key of a sorted bucket
            finish_combining()          after that bucket's last key
        """
        return {}

    def sink(self, out: Sink, explain: Explain) -> Sink:
        """A sink that takes this step's items, and fills `out`."""
        if self.sink_type is None:
            return out
        arguments = [] if self.function is None else [self.function]
        return self.sink_type(out, explain, *arguments)

    def attach(self, context: Context) -> None:
        self.context = context

    def observations(self) -> Iterable[Observation]:
        """What it has seen so far in this task. See `observations.py`."""
        return ()

    def observed(self, steps: Sequence[int]) -> list[Observation]:
        """What these steps saw in earlier stages, and have seen so far earlier in this task.

        They have to be among its `columns_from` and `observed_steps`.
        """
        return [seen for seen in self.context.observed() if seen.step in steps]

    def given_columns(self) -> KnownColumns:
        """Of the items that it takes, as far as they are known. More may follow in this task."""
        return columns_in(self.observed(self.columns_from))

    def may_stop_early(self) -> bool:
        """Whether `observed_steps` have no doubt that the task's further items could answer."""
        return not standing_doubts(self.observed(self.observed_steps))

    @property
    def is_concurrent(self) -> bool:
        """Whether the function is called on other threads or on the event loop."""
        return False

    @property
    def holds_generator(self) -> bool:
        return self.seeds is not None and self.seeds.holds_generator

    @property
    def holds_items(self) -> bool:
        """Whether the step may pass an item on after later ones have been read."""
        return self.takes_pairs or self.is_concurrent or self.batch_size > 0

    @property
    def uses_tables(self) -> bool:
        """Whether the step is sure to import pyarrow."""
        return any(format.uses_tables for format in (*self.input_formats, self.output.format))

    @property
    def modules(self) -> Sequence[str]:
        """The modules that the step imports as it runs, which the user's code need not name."""
        return ()

    @property
    def resources(self) -> dict[str, int]:
        """Of each named resource, how much all the step's attempts together may hold at once."""
        return {}

    def parameters(self) -> dict[str, Any]:
        """The attributes that say what the step does."""
        return {name: value for name, value in vars(self).items() if name not in _SURROUNDINGS}

    def functions(self) -> Iterator[Any]:
        """The functions among the parameters, also those inside fields and aggregates."""
        return callables_in(list(self.parameters().values()))

    def what_matters(self, only_maps: bool) -> object:
        """For `reuse`: all that the results depend on. With `only_maps`, leave out the reduce."""
        return self.parameters()

    def key_makers(self) -> object:
        """For `resume`: the fields that go into its keys. A change restarts its stage."""
        return self.key

    def outline(self) -> object:
        """For `resume`: what kind of step this is, which has to stay as it was."""
        parameters = self.parameters()
        for name in self.may_differ_on_resume:
            del parameters[name]
        return type(self).__name__, parameters

    def advice_for(self, item: Any) -> str:
        """What the user should write instead, if Overhand itself has refused this item."""
        return ""

    def note_on_key(self, hook: str, key: Any) -> str:
        """The note for an error that the named hook met on the values of this key."""
        return ""

    def replace(self, **changes: Any) -> Self:
        """A copy with these attributes changed."""
        changed = copy.copy(self)
        vars(changed).update(changes)
        return changed


class Enough(BaseException):
    """Ends a task's input early. The step that raises it catches it, past all earlier steps."""


def callables_in(value: Any) -> Iterator[Any]:
    """The functions in a value. This looks into lists and our own objects, not the user's."""
    if isinstance(value, list | tuple):
        for part in value:
            yield from callables_in(part)
    elif type(value).__module__.startswith("overhand_core") and hasattr(value, "__dict__"):
        yield from callables_in(list(vars(value).values()))
    elif isinstance(value, Descending):
        yield from callables_in(value.value)
    elif callable(value):
        yield value
