"""The steps that bring the items of a key together."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from operator import itemgetter
from typing import Any

from overhand_core.api.aggregates import Aggregate, Counted, Merged
from overhand_core.api.job import Pairs
from overhand_core.errors import short
from overhand_core.kernel import (
    CallSink,
    Field,
    Folding,
    Forking,
    ItemsOf,
    Keying,
    Mapping,
    Sink,
    Tallying,
    first_part,
    rules,
)
from overhand_core.kernel.fields import Constant, Within, calls_a_function

from .base import Enough, Explain, Hooks, Step

_ROWS_AT_ONCE = 2_000


class Keyed(Step):
    """Gives each item a key. With no hooks, this is a sort: the shuffle puts the keys in order."""

    has_key = True
    keeps_columns = True

    def __init__(self, key: Any, value: Any = None) -> None:
        self.key, self.value = key, value

    def sink(self, out: Sink, explain: Explain) -> Sink:
        return Keying(out, explain, self.key, self.value)

    def advice_for(self, item: Any) -> str:
        if self.key is not None or not isinstance(item, dict):
            return ""
        return f"Name the fields that make the key, as in {short(list(item))}."

    def note_on_key(self, hook: str, key: Any) -> str:
        return "" if isinstance(self.key, Constant) else f"Key:    {short(key)}"


class Distinct(Keyed):
    def __init__(self, key: Any) -> None:
        super().__init__(key, Constant(None) if key is None else None)

    def hooks(self) -> Hooks:
        return {
            "combine": lambda key, values: [(key, values[0])],
            "reduce": lambda key, values: [(None, key if self.key is None else values[0])],
        }


class Limit(Step):
    """Each task stops at `n` items. A single reducer then keeps the first `n` of them all."""

    keeps_columns = True
    may_be_cut = False
    stops_early = True
    may_skip_items = False

    def __init__(self, n: int) -> None:
        self._n = n

    def hooks(self) -> Hooks:
        return {"reduce": ItemsOf(lambda key, values: itertools.islice(values, self._n))}

    def sink(self, out: Sink, explain: Explain) -> Sink:
        def take(_: Any, item: Any) -> None:
            if out.records < self._n:
                out.map(None, [None], [item])
            if out.records == self._n:
                raise Enough

        return CallSink(take)


class Reduce(Keyed):
    """Calls the user's function with each key and its values, sorted by any `order`."""

    may_differ_on_resume = ("function",)
    keeps_columns = False
    may_reuse_objects = True
    makes_items = True

    def __init__(
        self, key: Any, value: Any, order: list[Any], function: Callable[..., Any]
    ) -> None:
        super().__init__([key, *order] if order else key, value)
        self.function, self._is_ordered = function, bool(order)

    def hooks(self) -> Hooks:
        hooks: Hooks = {"reduce": ItemsOf(self.function)}
        if self._is_ordered:
            hooks["group"] = first_part
        return hooks

    def what_matters(self, only_maps: bool) -> object:
        return self.parameters() | {"function": None if only_maps else self.function}


class Aggregating(Keyed):
    """Gives `(key, result)` or, with `names` for the results, a dict.

    What the merged aggregates take from an item goes under its key: alone if there is only one,
    and otherwise in a tuple. With counted aggregates, the pairs are these:

        (key, 0, order)     (0, the tuple)
        (key, slot, value)  count               for each counted aggregate, from slot 1

    The reducer gets the latter as (slot, value, count), once for each value.
    """

    keeps_columns = False
    shrinks_by = 10

    def __init__(
        self,
        key: Any,
        value: Any,
        order: list[Any],
        aggregates: Sequence[Aggregate[Any]],
        names: Sequence[str] = (),
        key_names: str | Sequence[str] = (),
    ) -> None:
        self._aggregates, self._names, self._key_names = aggregates, names, key_names
        self._merged = [aggregate for aggregate in aggregates if isinstance(aggregate, Merged)]
        self._counted = [aggregate for aggregate in aggregates if isinstance(aggregate, Counted)]
        self._is_alone = len(aggregates) == 1 and not self._counted
        self._order = order
        self.trusts_combiner = all(aggregate.is_trusted for aggregate in self._merged)
        super().__init__(key, value)

    def key_makers(self) -> object:
        return self.key, self._order, self._counted and (self.value, self._counted)

    def hooks(self) -> Hooks:
        if self._counted:
            hooks: Hooks = {
                "combine": Folding(self._combine, ["count"]),
                "reduce": Tallying(self._reduce),
            }
        else:
            hooks = {"combine": self._folded(self._combine), "reduce": self._folded(self._reduce)}
        if self._counted or self._order:
            hooks["group"] = first_part
        return hooks

    def _folded(self, hook: Callable[..., Pairs]) -> Callable[..., Any]:
        """The kernel does the hook's work on plain numbers, if it can fold every aggregate."""
        kinds = [aggregate.fold for aggregate in self._merged]
        if not all(kinds) or len(kinds) > rules.MOST_FOLDS:
            return hook
        return Folding(
            hook,
            kinds,
            in_tuples=not self._is_alone,
            gives_items=True,
            names=self._names,
            key_names=self._key_names,
        )

    def sink(self, out: Sink, explain: Explain) -> Sink:
        taken = [aggregate.field for aggregate in self._merged]
        merged = _within(self.value, taken[0] if self._is_alone else taken)
        if not self._counted:
            return Keying(
                out, explain, [self.key, *self._order] if self._order else self.key, merged
            )
        counted = [_within(self.value, aggregate.field) for aggregate in self._counted]
        picked = [self.key, self._order, merged, *counted]
        if not calls_a_function(picked):
            return self._counting(out, explain, *picked)
        # The key is in several pairs, and its function is to be called only once.
        counting = self._counting(out, lambda error, item: None, *range(len(picked)))
        return Mapping(counting, explain, Field(picked))

    def _counting(self, out: Sink, explain: Explain, *picked: Any) -> Sink:
        key, order, merged, *counted = picked
        counts = (
            Keying(out, explain, [key, Constant(slot), value], Constant(1), skips_none=True)
            for slot, value in enumerate(counted, 1)
        )
        # With nothing to merge, this pair still makes a group of a key whose values are all None.
        first = [Constant(0), merged] if self._merged else Constant(0)
        return Forking([Keying(out, explain, [key, Constant(0), order], first), *counts])

    def _combine(self, key: Any, values: Sequence[Any], /) -> Pairs:
        if self._is_alone:
            return [(key, self._merged[0].merge(values))]
        if not self._counted:
            return [(key, self._merge(values))]
        is_a_count = key[1] > 0 or not self._merged
        if is_a_count:
            return [(key, sum(values))]
        return [(key, (0, self._merge(map(itemgetter(1), values))))]

    def _merge(self, rows: Any) -> tuple[Any, ...]:
        columns = self._columns(rows)
        return tuple(
            [
                aggregate.merge(column)
                for aggregate, column in zip(self._merged, columns, strict=True)
            ]
        )

    def _columns(self, rows: Any) -> list[Sequence[Any]]:
        """The values of each aggregate. Rows that are too many to hold are merged as they come."""
        if isinstance(rows, list):
            return list(zip(*rows, strict=False))
        rows = iter(rows)
        chunk = list(itertools.islice(rows, _ROWS_AT_ONCE))
        while more := list(itertools.islice(rows, _ROWS_AT_ONCE - 1)):
            chunk = [self._merge(chunk), *more]
        return list(zip(*chunk, strict=True))

    def _reduce(self, key: Any, values: Sequence[Any], /) -> Pairs:
        results = [self._merged[0].result(values)] if self._is_alone else self._results(values)
        if not self._names:
            return [(None, (key, results[0]))]
        if isinstance(self._key_names, str):
            row = {self._key_names: key}
        else:
            row = dict(zip(self._key_names, key or (), strict=False))
        row.update(zip(self._names, results, strict=True))
        return [(None, row)]

    def _results(self, values: Sequence[Any]) -> list[Any]:
        rows: Any = values
        if not self._merged:
            rows = []
        elif self._counted:
            rows = map(itemgetter(1), itertools.takewhile(lambda value: not value[0], values))
        columns, slots = iter(self._columns(rows)), itertools.count(1)
        results = []
        for aggregate in self._aggregates:
            if isinstance(aggregate, Merged):
                results.append(aggregate.result(next(columns)))
            elif isinstance(aggregate, Counted):
                results.append(aggregate.result(functools.partial(_counts, values, next(slots))))
        return results


def _within(value: Any, field: Any) -> Any:
    return field if value is None else Within(value, field)


def _counts(values: Sequence[Any], slot: int) -> Iterator[tuple[Any, int]]:
    """The distinct values of one counted aggregate, each with its count."""
    from_slot = itertools.dropwhile(lambda value: value[0] < slot, values)
    return map(itemgetter(1, 2), itertools.takewhile(lambda value: value[0] == slot, from_slot))
