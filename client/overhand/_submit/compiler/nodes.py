"""The kinds of node in a recipe, and the stages that each becomes.

A new step needs no new kind if it works within a task (`Narrow`) or on groups (`Grouping`).
"""

from dataclasses import dataclass
from typing import Any

from overhand._submit.checks.jobs import resolve, shuffle_of
from overhand._submit.inputs import ByName, list_input
from overhand_core.api.job import Job
from overhand_core.api.loop_variables import restore_loop_variables
from overhand_core.api.partitioners import Partitioner
from overhand_core.formats.base import Format
from overhand_core.formats.records import Records
from overhand_core.formats.whole_files import WholeFiles
from overhand_core.kernel.keys import Descending
from overhand_core.observations import KnownColumns
from overhand_core.plan.graph import Placement, ToBuckets
from overhand_core.plan.planner import ONE_TASK
from overhand_core.settings import SETTINGS
from overhand_core.steps import grouping, items
from overhand_core.steps.base import Step

from .builder import Branch, Branches, GraphBuilder, then
from .recipe import Node, parents_first

_FEW_ITEMS = 10_000


@dataclass(eq=False)
class Read(Node):
    input: object
    format: Format | None = None
    with_path: bool = False
    holds_items: bool = False  # whether it is Records with an item for each value, and no keys
    columns: KnownColumns | None = None  # of those items

    def compile(self, builder: GraphBuilder, given: list[Branches]) -> Branches:
        input_format = self.format or builder.overrides.get("input_format") or ByName()
        listing = list_input(self.input, input_format)
        formats = tuple(listing.formats)
        keyed = {n for n, format in enumerate(formats) if isinstance(format, Records | WholeFiles)}
        code = items.ReadItems(() if self.holds_items else keyed, self.with_path, self.columns)
        return then(builder.read(listing), builder.step(code, self.call, input_formats=formats))

    def is_cheap_to_repeat(self, builder: GraphBuilder) -> bool:
        """Files are as quickly read again, but their bad records must be counted only once."""
        return self.holds_items or not builder.defaults.settings.skip_bad_records


@dataclass(eq=False)
class Narrow(Node):
    step: Step

    def compile(self, builder: GraphBuilder, given: list[Branches]) -> Branches:
        return then(given[0], builder.step(self.step, self.call))


class Union(Node):
    def compile(self, builder: GraphBuilder, given: list[Branches]) -> Branches:
        return [branch._replace(placed_by=None) for branches in given for branch in branches]


@dataclass(eq=False)
class Grouping(Node):
    step: grouping.Keyed
    key: Any  # the field by which items meet
    key_in_result: Any = ()  # where that is in the items that come out; () if it is not known
    reducers: int | None = None
    partitioner: Partitioner | None = None

    def compile(self, builder: GraphBuilder, given: list[Branches]) -> Branches:
        (branches,) = given
        sources = self._sources(builder) if self.step.orders_by_name else ()
        if is_placed(branches, self.key) and not (self.reducers or self.partitioner):
            (branch,) = then(branches, builder.step(self.step, self.call, observed_steps=sources))
        else:
            partitioner = self.partitioner or builder.partitioner
            target = shuffle_of(self.step, partitioner, self.reducers or builder.reducers)
            if target.placement is Placement.SAMPLED and not builder.can_be_sampled(branches):
                branches = builder.kept(branches, self.call)
            step = builder.step(
                self.step, self.call, partitioner=partitioner, observed_steps=sources
            )
            (branch,) = builder.shuffled(branches, step, target)
        size = branch.size // self.step.shrinks_by
        return [Branch(branch.stage, size, _fields_in(self.key_in_result))]

    def _sources(self, builder: GraphBuilder) -> tuple[int, ...]:
        """The steps that can tell that a column of numerals was declared to be text.

        Those that read can. So can a merge, which may have renamed the column, unless a batch has
        given its own types to all the columns.
        """
        earlier = parents_first(self.parents)
        codes = {
            step: builder.steps[step].code for node in earlier for step in builder.describers[node]
        }
        has_batch = any(code.batch_size for code in codes.values())
        return tuple(step for step, code in codes.items() if code.reads_input or not has_batch)


@dataclass(eq=False)
class First(Node):
    n: int
    is_preview: bool = False  # If so, it may give more, and should read as little as it can.

    def compile(self, builder: GraphBuilder, given: list[Branches]) -> Branches:
        before = tuple(number for branch in given[0] for number in branch.stage.steps)
        step, branches = builder.step(grouping.Limit(self.n), self.call, observed_steps=before), []
        for branch in given[0]:
            earlier = [builder.steps[number].code for number in branch.stage.steps]
            is_quick = self.n <= _FEW_ITEMS and all(code.keeps_count for code in earlier)
            # A step that draws gives the same items only from the same tasks.
            may_be_one_task = not any(code.holds_generator for code in earlier)
            is_one_task = may_be_one_task and (is_quick or self.is_preview)
            branches.append(branch.where(split_size=ONE_TASK) if is_one_task else branch)
        if self.is_preview:
            return then(branches, step)
        (branch,) = builder.shuffled(branches, step, ToBuckets(Placement.FIXED, 1))
        return [branch._replace(size=0)]


@dataclass(eq=False)
class Apply(Node):
    job: Job
    recorded: Any  # what `record_loop_variables` made of the job

    def compile(self, builder: GraphBuilder, given: list[Branches]) -> Branches:
        restore_loop_variables(self.recorded, self.call.title)  # For a job, this can only refuse.
        overrides = {
            name: value
            for name, value in builder.overrides.items()
            if SETTINGS[name].overrides_applied_jobs
        }
        if builder.reducers and self.job.reducers is None:
            overrides["reducers"] = builder.reducers
        job = resolve(self.job, overrides).with_code(seeds=self.seeds)
        job = job._replace(
            side_files=builder.defaults.side_files | job.side_files,
            requirements=builder.defaults.requirements + job.requirements,
        )
        pairs = then(given[0], builder.step(items.ToPairs(), self.call._replace(label="pairs")))
        return then(
            builder.apply(pairs, job),
            builder.step(items.FromPairs(), self.call._replace(label="items")),
        )


def _fields_in(key: Any) -> frozenset[Any] | None:
    """None unless they are all plain. A function may answer otherwise when it is asked again."""
    if isinstance(key, Descending):
        return _fields_in(key.value)
    if isinstance(key, list):
        parts = list(map(_fields_in, key))
        return None if None in parts else frozenset().union(*filter(None, parts))
    return frozenset([key]) if key is None or isinstance(key, str | int) else None


def is_placed(branches: Branches, key: Any) -> bool:
    placed_by, wanted = branches[0].placed_by, _fields_in(key)
    return len(branches) == 1 and bool(
        placed_by and wanted and (None in wanted or wanted >= placed_by)
    )
