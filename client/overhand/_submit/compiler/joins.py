"""The stages that a join or a merge becomes."""

import contextlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from overhand._submit.checks.jobs import shuffle_of
from overhand_core.errors import Error
from overhand_core.files.descriptions import FileRange, InputFile
from overhand_core.formats.base import Format
from overhand_core.formats.csv import Csv
from overhand_core.formats.parquet import Parquet
from overhand_core.observations import KnownColumns
from overhand_core.plan.graph import InputFiles, Phase, Side, Stage, Table
from overhand_core.plan.joins import SMALL_TABLE
from overhand_core.steps import joins, merging
from overhand_core.task.reading import RangeReader

from .builder import Branch, Branches, GraphBuilder, size_of, then
from .nodes import is_placed
from .recipe import Node

_MOST_BRANCHES = 6  # before a join, which doubles them


@dataclass(eq=False)
class Join(Node):
    keys: tuple[Any, Any]
    how: str

    def compile(self, builder: GraphBuilder, given: list[Branches]) -> Branches:
        return self._joined(builder, given, self._left_is_the_table(*given))

    def _joined(self, builder: GraphBuilder, given: list[Branches], is_swapped: bool) -> Branches:
        """Both ways of joining, of which the table's measured size leaves one without tasks."""
        how, call = self.how, self.call
        probes, entries = reversed(given) if is_swapped else given
        rules = joins.JoinRules(
            keeps_lone_probes=how in ("left", "right", "outer"),
            keeps_lone_entries=how == "outer",
            is_swapped=is_swapped,
            wants_match={"semi": True, "anti": False}.get(how),
        )
        code = joins.TableSide(self.keys, rules)
        target = shuffle_of(code, None, builder.reducers)
        table_step = builder.step(code, call)
        stored = builder.buckets(entries, table_step, target)
        broadcast, too_large = Branches(), tuple[Table, ...]()
        if how != "outer":  # Only the reducer that has a key can tell that nothing matches it.
            if len(probes) > _MOST_BRANCHES:
                probes = builder.kept(probes, call)
            lookup = joins.Lookup(self.keys, rules)
            table = Table(builder.step(lookup, call, observed_steps=(table_step,)), stored)
            broadcast = [
                branch.where(tables=(*branch.stage.tables, table))
                for branch in then(probes, table.step)
            ]
            probes = [branch.where(too_large=(*branch.stage.too_large, table)) for branch in probes]
            too_large = (table,)
        both_sides = table_step, len(builder.steps)
        step = builder.step(joins.ProbeSide(self.keys, rules), call, observed_steps=both_sides)
        # To divide the keys of a semi or an anti join's table would give its items twice.
        table_side = Side.RIGHT if rules.wants_match is None else None
        inputs = [replace(source, side=table_side) for source in stored]
        inputs += [
            replace(source, side=Side.LEFT) for source in builder.buckets(probes, step, target)
        ]
        meeting = Stage(Phase.REDUCE, (step,), tuple(inputs), (), too_large=too_large)
        # A semi or an anti join gives left items. In a table, a pair has both sides' columns.
        builder.take_columns_from(self.parents if table_side else self.parents[:1])
        return [*broadcast, Branch(meeting, size_of(entries if broadcast else entries + probes))]

    def _left_is_the_table(self, left: Branches, right: Branches) -> bool:
        """In an inner join the smaller is, unless that would move items which could stay."""
        if self.how != "inner":
            return self.how == "right"
        if max(size_of(left), size_of(right)) <= SMALL_TABLE:
            is_left_placed, is_right_placed = map(is_placed, (left, right), self.keys)
            if is_left_placed != is_right_placed:
                return is_right_placed
        return size_of(left) < size_of(right)


@dataclass(eq=False)
class Merge(Join):
    suffix: str

    def compile(self, builder: GraphBuilder, given: list[Branches]) -> Branches:
        is_swapped = self._left_is_the_table(*given)
        sides, observers = [], []
        for number, (branches, parent) in enumerate(zip(given, self.parents, strict=True)):
            # Any other side is shuffled, and so has been read whole before a row is merged.
            may_stream = number == is_swapped and self.how != "outer"
            must_wait = may_stream and not _has_fixed_names(builder, branches)
            noting = builder.step(merging.NoteNames(), self.call)
            noted = then(branches, noting)
            sides.append(builder.kept(noted, self.call) if must_wait else noted)
            observers.append((*builder.describers[parent], noting))
        pairs = self._joined(builder, sides, is_swapped)
        code = merging.Merge(self._key_names(), self.how, self.suffix, len(observers[0]))
        return then(pairs, builder.step(code, self.call, observed_steps=sum(observers, ())))

    def _key_names(self) -> dict[str, str]:
        """The left's name for each part of the key that both sides name, by the right's."""
        left, right = self.keys
        are_lists = isinstance(left, list) and isinstance(right, list)
        parts = zip(right, left, strict=True) if are_lists else [(right, left)]
        return dict(part for part in parts if all(isinstance(name, str) for name in part))


def _has_fixed_names(builder: GraphBuilder, branches: Branches) -> bool:
    """Whether all the items have the same names, so that any task's first tells them."""
    makers = {_maker_of_items(builder, branch.stage) for branch in branches}
    maker = makers.pop()
    if makers or maker is None:
        return False
    code = builder.steps[maker].code
    if not code.reads_input:
        return code.has_fixed_names
    (source,) = branches[0].stage.inputs
    assert isinstance(source, InputFiles)
    files = builder.input.files[source.start : source.stop]
    formats = [code.input_formats[file.format or 0] for file in files]
    if not all(isinstance(format, Csv) for format in formats):
        # One Parquet reader gives every row the columns of all its files.
        return isinstance(formats[0], Parquet) and all(other is formats[0] for other in formats)
    # A file that cannot be read is for a task to report.
    with contextlib.suppress(Error, OSError), ThreadPoolExecutor() as pool:
        return len(set(filter(None, pool.map(_header_of, files, formats)))) == 1
    return False


def _maker_of_items(builder: GraphBuilder, stage: Stage) -> int | None:
    steps = reversed(stage.steps)
    return next((step for step in steps if not builder.steps[step].code.keeps_columns), None)


def _header_of(file: InputFile, csv: Format) -> tuple[str, ...]:
    columns: KnownColumns = {}
    with contextlib.ExitStack() as files:
        reader = RangeReader(FileRange(file, 0, 1), csv, files, columns)
        next(reader.batches(reader.source), None)
    return tuple(columns)
