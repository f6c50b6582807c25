"""The stages that a join becomes."""

from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from overhand._submit.checks.jobs import shuffle_of
from overhand_core.plan.graph import Phase, Side, Stage, Table
from overhand_core.plan.joins import LARGEST_TABLE
from overhand_core.steps import joins

from .builder import Branch, Branches, GraphBuilder, size_of, then
from .nodes import is_placed
from .recipe import Node

_MOST_BRANCHES = 6  # before a join, which doubles them


@dataclass(eq=False)
class Join(Node):
    keys: tuple[Any, Any]
    how: str

    def compile(self, builder: GraphBuilder, given: list[Branches]) -> Branches:
        """Both ways of joining, of which the table's measured size leaves one without tasks."""
        how, call = self.how, self.call
        (probes, entries), (key, table_key) = given, self.keys
        is_swapped = how == "right" or (how == "inner" and self._left_is_the_better_table(*given))
        if is_swapped:
            probes, entries, key, table_key = entries, probes, table_key, key
        rules = joins.JoinRules(
            keeps_lone_probes=how in ("left", "right", "outer"),
            keeps_lone_entries=how == "outer",
            is_swapped=is_swapped,
            wants_match={"semi": True, "anti": False}.get(how),
        )
        code = joins.TableSide(table_key, rules)
        target = shuffle_of(code, None, builder.reducers)
        stored = builder.buckets(entries, builder.step(code, call), target)
        broadcast, too_large = Branches(), tuple[Table, ...]()
        if how != "outer":  # Only the reducer that has a key can tell that nothing matches it.
            if len(probes) > _MOST_BRANCHES:
                probes = builder.kept(probes, call)
            table = Table(builder.step(joins.Lookup(key, rules), call), stored)
            broadcast = [
                branch.where(tables=(*branch.stage.tables, table))
                for branch in then(probes, table.step)
            ]
            probes = [branch.where(too_large=(*branch.stage.too_large, table)) for branch in probes]
            too_large = (table,)
        step = builder.step(joins.ProbeSide(key, rules), call)
        # To divide the keys of a semi or an anti join's table would give its items twice.
        table_side = Side.RIGHT if rules.wants_match is None else None
        inputs = [replace(source, side=table_side) for source in stored]
        inputs += [
            replace(source, side=Side.LEFT) for source in builder.buckets(probes, step, target)
        ]
        meeting = Stage(Phase.REDUCE, (step,), tuple(inputs), (), too_large=too_large)
        # A semi or an anti join gives some of the left items, and any other gives pairs.
        builder.columns_from = () if table_side else builder.describers[self.parents[0]]
        return [*broadcast, Branch(meeting, size_of(entries if broadcast else entries + probes))]

    def _left_is_the_better_table(self, left: Branches, right: Branches) -> bool:
        """The smaller, unless that would move items which could stay where they are."""
        if max(size_of(left), size_of(right)) <= LARGEST_TABLE:
            is_left_placed, is_right_placed = map(is_placed, (left, right), self.keys)
            if is_left_placed != is_right_placed:
                return is_right_placed
        return size_of(left) < size_of(right)
