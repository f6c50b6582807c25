"""Joins. One side, the *table*, has its items encoded; the other *probes* it.

The table's side is always shuffled. If it turns out small, every task of the other side loads it
and does a `Lookup`. If not, that side is shuffled too, and the two meet in a reduce. The kernel's
`Joiner` makes the pairs either way.

Each side observes the kinds of key that it had, and `join_keys` refuses those that cannot be meant.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from overhand_core.api.job import Context
from overhand_core.kernel import Joiner, JoinKey, JoinKeying, Probing, Sink
from overhand_core.kernel.fields import Constant, Encoded
from overhand_core.observations import Observation, refuse_doubts

from . import join_keys
from .base import Explain, Hooks
from .grouping import Keyed


@dataclass(frozen=True)
class JoinRules:
    keeps_lone_probes: bool = False
    keeps_lone_entries: bool = False  # of the table
    is_swapped: bool = False  # whether the table is the left side
    wants_match: bool | None = None  # for semi and anti joins, which give only the probing item


# What stands for a key with a missing part, if its item is kept. They differ, so as not to match.
_NO_TABLE_KEY, _NO_PROBE_KEY = ("\0no key", "table"), ("\0no key", "probe")
_KIND = "kind of key"


class _Side(Keyed):
    """`keys` are the fields of the left side and of the right."""

    is_table = False

    def __init__(self, keys: Sequence[Any], rules: JoinRules) -> None:
        super().__init__(keys[self.is_table != rules.is_swapped])
        self._rules = rules
        self._spellings = list(map(join_keys.spelling_of, keys))

    def attach(self, context: Context) -> None:
        super().attach(context)
        self._join_key = JoinKey(self._watcher.watch(self.key))

    def observations(self) -> Iterator[Observation]:
        yield from super().observations()
        yield from (Observation(_KIND, "", kind) for kind in self._join_key.kinds)

    def _kinds_seen_by(self, steps: Sequence[int]) -> list[bytes]:
        return [seen.value for seen in self.observed(steps) if seen.kind == _KIND]

    def _verdict(self, probing: list[bytes]) -> list[Observation]:
        """The first of `observed_steps` is the table's side."""
        kinds = [probing, self._kinds_seen_by(self.observed_steps[:1])]
        if self._rules.is_swapped:
            kinds.reverse()
        return list(join_keys.verdict(kinds, self._spellings))


class TableSide(_Side):
    is_table = True

    def sink(self, out: Sink, explain: Explain) -> Sink:
        value = Encoded(None) if self._rules.wants_match is None else Constant(b"")
        no_key = _NO_TABLE_KEY if self._rules.keeps_lone_entries else None
        return JoinKeying(out, explain, self._join_key, value, no_key)

    def hooks(self) -> Hooks:
        if self._rules.wants_match is None:
            return {}
        return {"combine": lambda key, values: [(key, b"")]}


class Lookup(_Side):
    has_key = False

    def sink(self, out: Sink, explain: Explain) -> Sink:
        return Probing(out, explain, self._join_key, self._rules, self.table)

    def observations(self) -> Iterator[Observation]:
        yield from super().observations()
        yield from self._verdict(list(self._join_key.kinds))


class ProbeSide(_Side):
    """Each value is an item in a tuple. In the reduce, these come after the table's values."""

    def attach(self, context: Context) -> None:
        super().attach(context)
        # The sides may run at the same time, so the reduce is the first that is sure to know both.
        if context.task.phase == "reduce":
            refuse_doubts(self._verdict(self._kinds_seen_by(self.observed_steps[1:])), self.label)

    def sink(self, out: Sink, explain: Explain) -> Sink:
        is_kept = self._rules.keeps_lone_probes or self._rules.wants_match is False
        return JoinKeying(out, explain, self._join_key, [None], _NO_PROBE_KEY if is_kept else None)

    def hooks(self) -> Hooks:
        return {"reduce": Joiner(self._rules)}
