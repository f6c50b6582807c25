"""Where to look for the type of a column that a function may have passed on."""

from overhand_core.steps.merging import Merge, Select

from .builder import GraphBuilder
from .recipe import Node, parents_first


def last_describers(builder: GraphBuilder, end: Node) -> tuple[int, ...]:
    """On each path to this node, the last step that gives its items' columns their types."""
    last: dict[Node, tuple[int, ...]] = {}
    for node in parents_first([end]):
        earlier = dict.fromkeys(step for parent in node.parents for step in last[parent])
        inherited = {step for parent in node.parents for step in builder.describers[parent]}
        last[node] = tuple(
            step
            for step in builder.describers[node]
            if step not in inherited and not isinstance(builder.steps[step].code, Merge | Select)
        ) or tuple(earlier)
    return last[end]
