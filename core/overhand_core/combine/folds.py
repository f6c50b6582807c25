"""Putting the kernel in place of a job's hooks, where it is certain to give the same."""

from typing import Any

from overhand_core.api.aggregates import Merged
from overhand_core.kernel import Folding, first_part

from . import bytecode


def fold_in_kernel(hooks: dict[str, Any]) -> bool:
    """Replace those of `hooks` that the kernel can stand in for.

    Return whether `combine` and `reduce` are both the plain sum, which needs no check.
    """
    combine, reduce = hooks["combine"], hooks["reduce"]
    if bytecode.takes_first_part(hooks["group"]):
        hooks["group"] = first_part
    if isinstance(reduce, Merged) and reduce.merges_items and reduce.fold:
        hooks["reduce"] = Folding(reduce, [reduce.fold])
        if combine == reduce.combine:
            hooks["combine"] = Folding(combine, [reduce.fold])
    elif bytecode.adds_up(reduce):
        # A count takes only ints, and so leaves it to Python to refuse a None.
        hooks["reduce"] = Folding(reduce, ["count"])
        if bytecode.adds_up(combine):
            hooks["combine"] = Folding(combine, ["count"])
            return True
    return False
