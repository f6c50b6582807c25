"""What a dataset is made from: a graph of the calls that built it.

Steps share a stage until a shuffle, or until two other nodes need the same one's items.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from overhand._submit.seeding import take_seeds
from overhand_core.steps.base import Seeds, callables_in

from .builder import Branches, GraphBuilder
from .call import Call


@dataclass(eq=False)
class Node:
    call: Call
    parents: tuple["Node", ...]
    seeds: Seeds | None = field(init=False)

    def __post_init__(self) -> None:
        functions = callables_in(list(vars(self).values()))
        self.seeds = take_seeds(functions, getattr(self, "job", None))

    def compile(self, builder: GraphBuilder, given: list[Branches]) -> Branches:
        """Add this node's steps, given the branches of each parent. Return its own."""
        raise NotImplementedError

    def is_cheap_to_repeat(self, builder: GraphBuilder) -> bool:
        return False


def compile_recipe(builder: GraphBuilder, ends: Sequence[Node]) -> list[Branches]:
    """Add all that leads to these nodes, and return the branches of each."""
    nodes = list(parents_first(ends))
    uses = Counter([*ends, *(parent for node in nodes for parent in node.parents)])
    made: dict[Node, Branches] = {}
    for node in nodes:
        # Branches list all their steps so far, so a long chain must not keep those of every node.
        given = [made[parent] if uses[parent] > 1 else made.pop(parent) for parent in node.parents]
        builder.take_columns_from(node.parents)
        if node.seeds:
            given = [builder.without_draws(branches, node.call) for branches in given]
        builder.seeds = node.seeds
        made[node] = node.compile(builder, given)
        builder.seeds = None
        builder.describers[node] = builder.columns_from
        if uses[node] > 1 and not node.is_cheap_to_repeat(builder):
            made[node] = builder.kept(made[node], node.call)
    return [made[end] for end in ends]


def parents_first(ends: Sequence[Node]) -> Iterator[Node]:
    """Each node once. A loop can make a recipe too deep for recursion."""
    done: set[Node] = set()
    waiting = [(end, False) for end in reversed(ends)]
    while waiting:
        node, has_its_parents = waiting.pop()
        if node in done:
            continue
        if has_its_parents:
            done.add(node)
            yield node
        else:
            waiting += [(node, True), *((parent, False) for parent in reversed(node.parents))]
