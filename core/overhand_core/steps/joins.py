"""Joins. One side, the *table*, has its items encoded; the other *probes* it.

The table's side is always shuffled. If it turns out small, every task of the other side loads it
and does a `Lookup`. If not, that side is shuffled too, and the two meet in a reduce. The kernel's
`Joiner` makes the pairs either way.
"""

from dataclasses import dataclass
from typing import Any

from overhand_core import kernel
from overhand_core.kernel import Joiner, Sink
from overhand_core.kernel.fields import Constant, Encoded, Otherwise

from .base import Explain, Hooks, Step
from .grouping import Keyed


@dataclass(frozen=True)
class JoinRules:
    keeps_lone_probes: bool = False
    keeps_lone_entries: bool = False  # of the table
    is_swapped: bool = False  # whether the table is the left side
    wants_match: bool | None = None  # for semi and anti joins, which give only the probing item


# The keys of items that have none. They differ, so that such items match nothing.
_NO_TABLE_KEY, _NO_PROBE_KEY = ("\0no key", "table"), ("\0no key", "probe")


class TableSide(Keyed):
    def __init__(self, key: Any, rules: JoinRules) -> None:
        self._only_keys = rules.wants_match is not None
        value = Constant(b"") if self._only_keys else Encoded(None)
        super().__init__(Otherwise(key, _NO_TABLE_KEY), value)

    def hooks(self) -> Hooks:
        return {"combine": lambda key, values: [(key, b"")]} if self._only_keys else {}


class Lookup(Step):
    def __init__(self, key: Any, rules: JoinRules) -> None:
        self.key, self._rules = key, rules

    def sink(self, out: Sink, explain: Explain) -> Sink:
        return kernel.Probing(out, explain, self.key, self._rules, self.table)


class ProbeSide(Keyed):
    """Each value is an item in a tuple. In the reduce, these come after the table's values."""

    def __init__(self, key: Any, rules: JoinRules) -> None:
        super().__init__(Otherwise(key, _NO_PROBE_KEY), [None])
        self._rules = rules

    def hooks(self) -> Hooks:
        return {"reduce": Joiner(self._rules)}
