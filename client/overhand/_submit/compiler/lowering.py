"""Turning a recipe into stages. Steps are fused until a shuffle, or until two others need one."""

import dataclasses
from collections import Counter
from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from overhand._submit.checks.jobs import resolve, shuffle_of
from overhand._submit.inputs import ByName, list_input
from overhand_core.api.partitioners import RangePartitioner
from overhand_core.formats.records import Records
from overhand_core.formats.whole_files import WholeFiles
from overhand_core.kernel.keys import Descending
from overhand_core.plan.graph import Phase, Placement, Side, Stage, Table, ToBuckets
from overhand_core.plan.joins import LARGEST_TABLE
from overhand_core.plan.planner import ONE_TASK
from overhand_core.settings import SETTINGS, checked
from overhand_core.steps import joins
from overhand_core.steps.grouping import Keyed, Limit
from overhand_core.steps.items import FromPairs, Read, ToPairs
from overhand_core.steps.part_style import PartStyle

from . import recipe
from .builder import Branch, Builder, size_of
from .recipe import Call, Node

Branches = list[Branch]

_FEW_ITEMS = 10_000
_MOST_BRANCHES = 6  # before a join, which doubles them


def compile_recipe(builder: Builder, ends: Sequence[Node]) -> list[Branches]:
    """Add all that leads to these nodes, and return the branches of each."""
    nodes = list(recipe.parents_first(ends))
    uses = Counter([*ends, *(parent for node in nodes for parent in node.parents)])
    compiler, made = _Compiler(builder), dict[Node, Branches]()
    for node in nodes:
        made[node] = compiler.branches_of(node, *(made[parent] for parent in node.parents))
        # Files are as quickly read again, but their bad records must be counted only once.
        is_rereadable = isinstance(node, recipe.Reading) and (
            node.holds_items or not builder.defaults.settings.skip_bad_records
        )
        if uses[node] > 1 and not is_rereadable:
            made[node] = [builder.kept(made[node], node.call)]
    return [made[end] for end in ends]


class _Compiler:
    def __init__(self, builder: Builder) -> None:
        self._builder = builder
        self._reducers = checked("reducers", builder.overrides.get("reducers")) or None

    def branches_of(self, node: Node, *given: Branches) -> Branches:
        match node:
            case recipe.Reading():
                return [self._read(node)]
            case recipe.Narrow():
                step = self._builder.step(node.code)
                return [branch.then(step) for branch in given[0]]
            case recipe.Grouping():
                return self._group(node, *given)
            case recipe.Sorting():
                return self._sort(node, *given)
            case recipe.Joining():
                return self._join(node, *given)
            case recipe.Limiting():
                return self._limit(node, *given)
            case recipe.Applying():
                return self._apply(node, *given)
        return [dataclasses.replace(branch, placed_by=None) for side in given for branch in side]

    def _read(self, node: recipe.Reading) -> Branch:
        builder = self._builder
        listing = list_input(
            node.input, node.format or builder.overrides.get("input_format") or ByName()
        )
        formats = tuple(listing.formats)
        keyed = {n for n, format in enumerate(formats) if isinstance(format, Records | WholeFiles)}
        code = node.call.of(Read(() if node.holds_items else keyed, node.with_path))
        return builder.read(listing).then(builder.step(code, input_formats=formats))

    def _group(self, node: recipe.Grouping, branches: Branches) -> Branches:
        placed_by = _fields_in(node.key_in_result)
        if _is_placed(branches, node.key) and not (node.reducers or node.partitioner):
            branch = branches[0].then(self._builder.step(node.code))
        else:
            partitioner = node.partitioner or checked(
                "partitioner", self._builder.overrides.get("partitioner")
            )
            reducers = node.reducers or self._reducers
            branch = self._shuffle(node.call, branches, node.code, partitioner, reducers)
        size = branch.size // node.code.shrinks_by
        return [Branch(branch.stage, size, placed_by)]

    def _sort(self, node: recipe.Sorting, branches: Branches) -> Branches:
        code = node.call.of(Keyed(node.key))
        branch = self._shuffle(node.call, branches, code, RangePartitioner(), self._reducers)
        return [dataclasses.replace(branch, placed_by=_fields_in(node.key))]

    def _shuffle(
        self,
        call: Call,
        branches: Branches,
        code: Keyed,
        partitioner: Any,
        reducers: int | None,
    ) -> Branch:
        builder, target = self._builder, shuffle_of(code, partitioner, reducers)
        assert target
        if target.placement is Placement.SAMPLED and not builder.can_be_sampled(branches):
            branches = [builder.kept(branches, call)]
        return builder.shuffled(branches, builder.step(code, partitioner=partitioner), target)

    def _join(self, node: recipe.Joining, *sides: Branches) -> Branches:
        builder, how = self._builder, node.how
        is_swapped = how == "right" or (how == "inner" and _left_is_the_better_table(node, *sides))
        (probes, entries), (key, table_key) = sides, node.keys
        if is_swapped:
            probes, entries, key, table_key = entries, probes, table_key, key
        rules = joins.JoinRules(
            keeps_lone_probes=how in ("left", "right", "outer"),
            keeps_lone_entries=how == "outer",
            is_swapped=is_swapped,
            wants_match={"semi": True, "anti": False}.get(how),
        )
        tabling = node.call.of(joins.TableSide(table_key, rules))
        target = shuffle_of(tabling, None, self._reducers)
        assert target
        stored = builder.buckets(entries, builder.step(tabling), target)
        looking, too_large = Branches(), tuple[Table, ...]()
        if how != "outer":  # Only the reducer that has a key can tell that nothing matches it.
            if len(probes) > _MOST_BRANCHES:
                probes = [builder.kept(probes, node.call)]
            table = Table(builder.step(node.call.of(joins.Lookup(key, rules))), tuple(stored))
            looking = [
                branch.then(table.step).where(tables=(*branch.stage.tables, table))
                for branch in probes
            ]
            probes = [branch.where(too_large=(*branch.stage.too_large, table)) for branch in probes]
            too_large = (table,)
        step = builder.step(node.call.of(joins.ProbeSide(key, rules)))
        # To divide the keys of a semi or an anti join's table would give its items twice.
        table_side = Side.RIGHT if rules.wants_match is None else None
        inputs = [replace(source, side=table_side) for source in stored]
        inputs += [
            replace(source, side=Side.LEFT) for source in builder.buckets(probes, step, target)
        ]
        meeting = Stage(Phase.REDUCE, (step,), tuple(inputs), (), too_large=too_large)
        return [*looking, Branch(meeting, size_of(entries) + (0 if looking else size_of(probes)))]

    def _limit(self, node: recipe.Limiting, branches: Branches) -> Branches:
        builder = self._builder
        step = builder.step(node.call.of(Limit(node.n)))

        def in_few_tasks(branch: Branch) -> Branch:
            steps = (builder.steps[number].code for number in branch.stage.steps)
            is_quick = node.n <= _FEW_ITEMS and all(code.keeps_count for code in steps)
            return branch.where(split_size=ONE_TASK) if is_quick or node.is_preview else branch

        branches = list(map(in_few_tasks, branches))
        if node.is_preview:
            return [branch.then(step) for branch in branches]
        return [Branch(builder.shuffled(branches, step, ToBuckets(Placement.FIXED, 1)).stage, 0)]

    def _apply(self, node: recipe.Applying, branches: Branches) -> Branches:
        builder, job = self._builder, node.job
        overrides = {
            name: value
            for name, value in builder.overrides.items()
            if SETTINGS[name].overrides_applied_jobs
        }
        if self._reducers and job.reducers is None:
            overrides["reducers"] = self._reducers
        prepared = resolve(job, overrides).with_code(input_formats=(), output=PartStyle())
        prepared = dataclasses.replace(
            prepared,
            side_files=builder.defaults.side_files | prepared.side_files,
            requirements=builder.defaults.requirements + prepared.requirements,
        )
        before = builder.step(Call("pairs", node.call.place).of(ToPairs()))
        branches = builder.apply([branch.then(before) for branch in branches], prepared)
        after = builder.step(Call("items", node.call.place).of(FromPairs()))
        return [branch.then(after) for branch in branches]


def _fields_in(key: Any) -> frozenset[Any] | None:
    """None unless they are all plain. A function may answer otherwise when it is asked again."""
    if isinstance(key, Descending):
        return _fields_in(key.value)
    if isinstance(key, list):
        parts = list(map(_fields_in, key))
        return None if None in parts else frozenset().union(*filter(None, parts))
    return frozenset([key]) if key is None or isinstance(key, str | int) else None


def _is_placed(branches: Branches, key: Any) -> bool:
    placed_by, wanted = branches[0].placed_by, _fields_in(key)
    return len(branches) == 1 and bool(
        placed_by and wanted and (None in wanted or wanted >= placed_by)
    )


def _left_is_the_better_table(node: recipe.Joining, left: Branches, right: Branches) -> bool:
    """The smaller, unless that would move items which could stay where they are."""
    if max(size_of(left), size_of(right)) <= LARGEST_TABLE:
        is_placed = _is_placed(left, node.keys[0]), _is_placed(right, node.keys[1])
        if is_placed[0] != is_placed[1]:
            return is_placed[1]
    return size_of(left) < size_of(right)
