"""Turning a recipe into stages. Steps are fused until a shuffle, or until two others need one."""

import dataclasses
from collections import Counter
from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from overhand._submit import fusion, settings
from overhand._submit.inputs import ByName, list_input
from overhand_core.api.partitioners import RangePartitioner
from overhand_core.code.program import PartStyle
from overhand_core.combine import bytecode
from overhand_core.formats.records import Records
from overhand_core.formats.whole_files import WholeFiles
from overhand_core.kernel.keys import Descending
from overhand_core.pipeline import joins
from overhand_core.pipeline.grouping import Aggregating, Keyed, Limit
from overhand_core.pipeline.items import Filter, FromPairs, Map, Read, ToPairs
from overhand_core.plan.graph import InputFiles, Phase, Placement, Side, Stage, Table, ToBuckets
from overhand_core.plan.joins import LARGEST_TABLE
from overhand_core.plan.planner import ONE_TASK
from overhand_core.settings import SETTINGS, checked

from . import recipe
from .builder import Branch, Builder, size_of
from .recipe import Call, Node

Branches = list[Branch]

_FEW_ITEMS = 10_000
_MOST_BRANCHES = 6  # before a join, which doubles them
_SHRINKING = 10  # a guess at what aggregating does to the size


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
                return self._narrow(node, *given)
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
        return [dataclasses.replace(one, placed_by=None) for ones in given for one in ones]

    def _read(self, node: recipe.Reading) -> Branch:
        builder = self._builder
        listing = list_input(
            node.input, node.format or builder.overrides.get("input_format") or ByName()
        )
        formats = tuple(listing.formats)
        keyed = {n for n, one in enumerate(formats) if isinstance(one, Records | WholeFiles)}
        operator = node.call.of(Read(() if node.holds_items else keyed, node.with_path))
        first = len(builder.input.files)
        builder.input.include(listing)
        files = InputFiles(first, len(builder.input.files))
        branch = builder.start([files], sum(file.size for file in listing.files))
        return branch.then(builder.step(operator, input_formats=formats))

    def _narrow(self, node: recipe.Narrow, branches: Branches) -> Branches:
        operator, step = node.operator, self._builder.step(node.operator)
        if isinstance(operator, Filter) and bytecode.changes_nothing(operator.function):
            return [
                dataclasses.replace(one.then(step), placed_by=one.placed_by) for one in branches
            ]
        return [one.then(step) for one in branches]

    def _group(self, node: recipe.Grouping, branches: Branches) -> Branches:
        placed_by = _fields_in(node.key_in_result)
        if _is_placed(branches, node.key) and not (node.reducers or node.partitioner):
            branch = branches[0].then(self._builder.step(node.operator))
        else:
            partitioner = node.partitioner or checked(
                "partitioner", self._builder.overrides.get("partitioner")
            )
            reducers = node.reducers or self._reducers
            branch = self._shuffle(node.call, branches, node.operator, partitioner, reducers)
        size = branch.size // (_SHRINKING if isinstance(node.operator, Aggregating) else 1)
        return [Branch(branch.stage, size, placed_by)]

    def _sort(self, node: recipe.Sorting, branches: Branches) -> Branches:
        operator = node.call.of(Keyed(node.key))
        branch = self._shuffle(node.call, branches, operator, RangePartitioner(), self._reducers)
        return [dataclasses.replace(branch, placed_by=_fields_in(node.key))]

    def _shuffle(
        self,
        call: Call,
        branches: Branches,
        operator: Keyed,
        partitioner: Any,
        reducers: int | None,
    ) -> Branch:
        builder, target = self._builder, settings.shuffle_of(operator, partitioner, reducers)
        assert target
        if target.placement is Placement.SAMPLED and not builder.can_be_sampled(branches):
            branches = [builder.kept(branches, call)]
        return builder.shuffled(branches, builder.step(operator, partitioner=partitioner), target)

    def _join(self, node: recipe.Joining, *sides: Branches) -> Branches:
        builder, how = self._builder, node.how
        is_swapped = how == "right" or (how == "inner" and _left_is_the_better_table(node, *sides))
        (probes, key), (entries, table_key) = list(zip(sides, node.keys, strict=True))[
            :: -1 if is_swapped else 1
        ]
        rules = joins.Rules(
            keeps_lone_probes=how in ("left", "right", "outer"),
            keeps_lone_entries=how == "outer",
            is_swapped=is_swapped,
            wants_match={"semi": True, "anti": False}.get(how),
        )
        tabling = node.call.of(joins.Tabling(table_key, rules))
        target = settings.shuffle_of(tabling, None, self._reducers)
        assert target
        stored = builder.buckets(entries, builder.step(tabling), target)
        looking, too_large = Branches(), tuple[Table, ...]()
        if how != "outer":  # Only the reducer that has a key can tell that nothing matches it.
            if len(probes) > _MOST_BRANCHES:
                probes = [builder.kept(probes, node.call)]
            table = Table(builder.step(node.call.of(joins.Lookup(key, rules))), tuple(stored))
            looking = [
                one.then(table.step).where(tables=(*one.stage.tables, table)) for one in probes
            ]
            probes = [one.where(too_large=(*one.stage.too_large, table)) for one in probes]
            too_large = (table,)
        step = builder.step(node.call.of(joins.Probing(key, rules)))
        # To divide the keys of a semi or an anti join's table would give its items twice.
        table_side = Side.RIGHT if rules.wants_match is None else None
        inputs = [replace(one, side=table_side) for one in stored]
        inputs += [replace(one, side=Side.LEFT) for one in builder.buckets(probes, step, target)]
        meeting = Stage(Phase.REDUCE, (step,), tuple(inputs), (), too_large=too_large)
        return [*looking, Branch(meeting, size_of(entries) + (0 if looking else size_of(probes)))]

    def _limit(self, node: recipe.Limiting, branches: Branches) -> Branches:
        builder = self._builder
        step = builder.step(node.call.of(Limit(node.n)))

        def in_few_tasks(branch: Branch) -> Branch:
            jobs = (builder.steps[one].code.job for one in branch.stage.steps)
            is_quick = node.n <= _FEW_ITEMS and all(isinstance(job, Read | Map) for job in jobs)
            return branch.where(split_size=ONE_TASK) if is_quick or node.is_a_look else branch

        branches = list(map(in_few_tasks, branches))
        if node.is_a_look:
            return [one.then(step) for one in branches]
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
        prepared = settings.resolve(job, overrides).with_code(input_formats=(), output=PartStyle())
        prepared = dataclasses.replace(
            prepared,
            side_files=builder.defaults.side_files | prepared.side_files,
            requirements=builder.defaults.requirements + prepared.requirements,
        )
        pairing = Call("pairs", node.call.place).of(ToPairs())
        is_sampled = prepared.shuffle and prepared.shuffle.placement is Placement.SAMPLED
        earlier = [builder.steps[one] for branch in branches for one in branch.stage.steps]
        if earlier and not is_sampled and fusion.can_join(earlier, prepared):
            before = builder.step(pairing)
            branches = [one.then(before) for one in branches]
        else:
            split_size = prepared.settings.split_size or builder.defaults.settings.split_size
            branches = [builder.kept(branches, node.call, pairing).where(split_size=split_size)]
        step = builder.add(prepared)
        if prepared.shuffle:
            branches = [builder.shuffled(branches, step, prepared.shuffle)]
        else:
            branches = [one.then(step) for one in branches]
        after = builder.step(Call("items", node.call.place).of(FromPairs()))
        return [one.then(after) for one in branches]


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
