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

from .operator import Enough, Explain, Operator

NO_KEYS = itertools.repeat(None)
_ROWS_AT_ONCE = 2_000


class Keyed(Operator):
    """As it stands it sorts, since the shuffle's order is then the only thing that it does."""

    def __init__(self, key: Any, value: Any = None) -> None:
        self.key, self.value = key, value

    def sink(self, out: Sink, explain: Explain) -> Sink:
        return Keying(out, explain, self.key, self.value)

    def advice_for(self, item: Any) -> str:
        if self.key is not None or not isinstance(item, dict):
            return ""
        return f"Name the fields that make the key, as in {short(list(item))}."


class Distinct(Keyed):
    def __init__(self, key: Any) -> None:
        super().__init__(key, Constant(None) if key is None else None)

    def combine(self, key: Any, values: Sequence[Any], /) -> Pairs:
        return [(key, values[0])]

    def reduce(self, key: Any, values: Sequence[Any], /) -> Pairs:
        return [(None, key if self.key is None else values[0])]


class Limit(Operator):
    """Each task stops at `n` items. If there is more than one, a single reducer does so again."""

    takes_one_item = False

    def __init__(self, n: int) -> None:
        self._n = n

    def sink(self, out: Sink, explain: Explain) -> Sink:
        def take(_: Any, item: Any) -> None:
            if out.records < self._n:
                out.map(None, [None], [item])
            if out.records == self._n:
                raise Enough

        return CallSink(take)

    def reduce(self, key: Any, values: Sequence[Any], /) -> Pairs:
        return zip(NO_KEYS, itertools.islice(values, self._n), strict=False)


class Reduce(Keyed):
    def __init__(
        self, key: Any, value: Any, order: list[Any], function: Callable[..., Any]
    ) -> None:
        super().__init__([key, *order] if order else key, value)
        self.function, self._is_ordered = function, bool(order)

    def hook_for(self, name: str) -> Callable[..., Any] | None:
        if name == "reduce":
            return ItemsOf(self.function)
        return first_part if name == "group" and self._is_ordered else None


class Aggregating(Keyed):
    """Gives `(key, result)` or, with `names` for the results, a dict.

    What the merged aggregates take from an item goes under its key: alone if there is only one,
    and otherwise in a tuple. With counted aggregates, the pairs are these:

        (key, 0, order)     (0, the tuple)
        (key, slot, value)  count               for each counted aggregate, from slot 1

    The reducer gets the latter as (slot, value, count), once for each value.
    """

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
        self._merged = [one for one in aggregates if isinstance(one, Merged)]
        self._counted = [one for one in aggregates if isinstance(one, Counted)]
        self._is_alone = len(aggregates) == 1 and not self._counted
        self._order = order
        self.is_trusted = all(one.is_trusted for one in self._merged)
        super().__init__(key, value)

    def hook_for(self, name: str) -> Any:
        if name == "group" and (self._counted or self._order):
            return first_part
        if not (hook := {"combine": self._combine, "reduce": self._reduce}.get(name)):
            return None
        kinds = [one.fold for one in self._merged]
        if self._counted:
            return Folding(hook, ["count"]) if name == "combine" else Tallying(hook)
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
        taken = [one.field for one in self._merged]
        merged = _within(self.value, taken[0] if self._is_alone else taken)
        if not self._counted:
            return Keying(
                out, explain, [self.key, *self._order] if self._order else self.key, merged
            )
        counted = [_within(self.value, one.field) for one in self._counted]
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
        if key[1] or not self._merged:
            return [(key, sum(values))]
        return [(key, (0, self._merge(map(itemgetter(1), values))))]

    def _merge(self, rows: Any) -> tuple[Any, ...]:
        columns = self._columns(rows)
        return tuple([one.merge(column) for one, column in zip(self._merged, columns, strict=True)])

    def _columns(self, rows: Any) -> list[Sequence[Any]]:
        """Merged as they are read, if they are too many to hold."""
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
        for one in self._aggregates:
            if isinstance(one, Merged):
                results.append(one.result(next(columns)))
            elif isinstance(one, Counted):
                results.append(one.result(functools.partial(_counts, values, next(slots))))
        return results


def _within(value: Any, field: Any) -> Any:
    return field if value is None else Within(value, field)


def _counts(values: Sequence[Any], slot: int) -> Iterator[tuple[Any, int]]:
    from_slot = itertools.dropwhile(lambda value: value[0] < slot, values)
    return map(itemgetter(1, 2), itertools.takewhile(lambda value: value[0] == slot, from_slot))
