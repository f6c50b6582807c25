"""Joins. One side, the *table*, has its items encoded; the other *probes* it.

The table's side is always shuffled. If it turns out small, every task of the other side loads it
and does a `Lookup`. If not, that side is shuffled too, and the two meet in a reduce. The kernel's
`Joiner` makes the pairs either way.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from overhand_core import kernel
from overhand_core.kernel import Joiner, Sink
from overhand_core.kernel.fields import Constant, Encoded, Otherwise

from .grouping import Keyed
from .operator import Explain, Operator

Table = dict[bytes, list[bytes]]  # by encoded key


@dataclass(frozen=True)
class Rules:
    keeps_lone_probes: bool = False
    keeps_lone_entries: bool = False  # of the table
    is_swapped: bool = False  # whether the table is the left side
    wants_match: bool | None = None  # for semi and anti joins, which give only the probing item


def _key_that_matches_nothing(side: str) -> tuple[str, str]:
    return "\0no key", side


class Tabling(Keyed):
    def __init__(self, key: Any, rules: Rules) -> None:
        self._only_keys = rules.wants_match is not None
        value = Constant(b"") if self._only_keys else Encoded(None)
        super().__init__(Otherwise(key, _key_that_matches_nothing("table")), value)

    def hook_for(self, name: str) -> Callable[..., Any] | None:
        if name == "combine" and self._only_keys:
            return lambda key, values: [(key, b"")]
        return None


class Lookup(Operator):
    table: Table  # given by the task

    def __init__(self, key: Any, rules: Rules) -> None:
        self._key, self._rules = key, rules

    def sink(self, out: Sink, explain: Explain) -> Sink:
        return kernel.Probing(out, explain, self._key, self._rules, self.table)


class Probing(Keyed):
    """Its values are tuples of one item, and come after the table's."""

    def __init__(self, key: Any, rules: Rules) -> None:
        super().__init__(Otherwise(key, _key_that_matches_nothing("probe")), [None])
        self._rules = rules

    def hook_for(self, name: str) -> Any:
        return Joiner(self._rules) if name == "reduce" else None
