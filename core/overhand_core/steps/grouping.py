"""The steps that bring the items of a key together."""

import contextlib
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from operator import itemgetter
from typing import Any

from overhand_core.api.aggregates import Aggregate, Counted, Counts, Merged, counts_in
from overhand_core.api.job import Context, Pairs
from overhand_core.errors import short
from overhand_core.kernel import (
    Folding,
    ForManyValues,
    ItemsOf,
    Keying,
    Limiting,
    Sink,
    first_part,
    rules,
)
from overhand_core.kernel.fields import (
    Comparable,
    Constant,
    Countable,
    Known,
    UnlessPlain,
    Within,
    leaves,
    with_leaves,
)
from overhand_core.kernel.sequences import SpooledValues
from overhand_core.observations import KnownColumns, Observation, of_columns

from .base import Enough, Explain, Hooks, Step
from .counting import Tally
from .watching import FieldWatcher

_ROWS_AT_ONCE = 2_000
_CHUNKS_AT_ONCE = 16


class Keyed(Step):
    """Gives each item a key. With no hooks, this is a sort: the shuffle puts the keys in order."""

    has_key = True
    keeps_columns = True

    def __init__(self, key: Any, value: Any = None) -> None:
        self.key, self.value = key, value

    @property
    def ordering_fields(self) -> Any:
        return self.key

    @property
    def orders_by_name(self) -> bool:
        """If so, its `observed_steps` are the pipeline's sources, for their columns' types."""
        return any(isinstance(leaf, str) for leaf in leaves(self.ordering_fields))

    def attach(self, context: Context) -> None:
        super().attach(context)
        self._watcher = FieldWatcher(self)

    def observations(self) -> Iterable[Observation]:
        return self._watcher.observations()

    def sink(self, out: Sink, explain: Explain) -> Sink:
        return Keying(out, explain, self._as_key(self.key, gives_order=True), self.value)

    def _as_key(self, field: Any, gives_order: bool = False) -> Any:
        """Whatever is missing is one key, None."""
        return with_leaves(self._watcher.watch(field, gives_order, allows_blanks=True), Known)

    def advice_for(self, item: Any) -> str:
        if self.key is not None or not isinstance(item, dict):
            return ""
        return f"Name the fields that make the key, as in {short(list(item))}."

    def note_on_key(self, hook: str, key: Any) -> str:
        return "" if isinstance(self.key, Constant) else f"Key:    {short(key)}"


class Distinct(Keyed):
    """An item that is its own key travels only as that, if the key can give it back."""

    orders_by_name = False

    def sink(self, out: Sink, explain: Explain) -> Sink:
        key = with_leaves(self._watcher.watch(self.key), Comparable)
        return Keying(out, explain, key, UnlessPlain(None) if self.key is None else None)

    def hooks(self) -> Hooks:
        return {"combine": lambda key, values: [(key, values[0])], "reduce": self._first}

    def _first(self, key: Any, values: Sequence[Any], /) -> Pairs:
        item = values[0]
        return [(None, key if item is None and self.key is None else item)]


class Limit(Step):
    """Each task stops at `n` items. A single reducer then keeps the first `n` of them all."""

    keeps_columns = True
    may_be_cut = False
    has_one_group = True
    stops_early = True
    may_skip_items = False

    def __init__(self, n: int) -> None:
        self._n = n

    def hooks(self) -> Hooks:
        return {"reduce": ItemsOf(lambda key, values: itertools.islice(values, self._n))}

    def sink(self, out: Sink, explain: Explain) -> Sink:
        chances = itertools.count()

        def stop_if_allowed(item: Any) -> None:
            # Asking is slow, so it is done after ever more items.
            if next(chances).bit_count() < 2 and self.may_stop_early():
                raise Enough

        sink = Limiting(out, lambda error, item: None, stop_if_allowed)
        sink.most = self._n
        return sink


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

    @property
    def ordering_fields(self) -> Any:
        return self.key[1:] if self._is_ordered else []

    def sink(self, out: Sink, explain: Explain) -> Sink:
        key = self._as_key(self.key[0] if self._is_ordered else self.key)
        order = self._as_key(self.ordering_fields, gives_order=True)
        return Keying(
            out, explain, [key, *order] if order else key, self._watcher.watch(self.value)
        )

    def hooks(self) -> Hooks:
        hooks: Hooks = {"reduce": ItemsOf(self.function)}
        if self._is_ordered:
            hooks["group"] = first_part
        return hooks

    def what_matters(self, only_maps: bool) -> object:
        return self.parameters() | {"function": None if only_maps else self.function}


class Aggregating(Keyed):
    """Gives `(key, result)` or, with `names` for the results, a dict.

    What the aggregates take from an item goes under its key: alone if there is only a merged one,
    and otherwise in a *row*, a tuple in which the merged ones come first. With counted aggregates,
    the combiner turns many rows into one list, which has distinct values and their counts.
    """

    keeps_columns = False
    describes_columns = True
    gives_its_keys = True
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
        self._order, self.has_one_group = order, isinstance(key, Constant)
        self.trusts_combiner = all(aggregate.is_trusted for aggregate in self._merged)
        super().__init__(key, value)

    def key_makers(self) -> object:
        return self.key, self._order, self._counted and (self.value, self._counted)

    @property
    def ordering_fields(self) -> Any:
        ordering = [each for each in self._aggregates if each.gives_order]
        return [*self._order, *map(self._field_of, ordering)]

    def _field_of(self, aggregate: Aggregate[Any]) -> Any:
        """What an aggregate takes from the item."""
        return self.value if aggregate.of is None else _within(self.value, aggregate.of)

    def observations(self) -> Iterable[Observation]:
        return [*super().observations(), *of_columns(self._columns_of_results())]

    def _columns_of_results(self) -> KnownColumns:
        given = self.given_columns()
        parts = self.key if isinstance(self.key, list) else [self.key]
        has_named_key = self._key_names == self.key

        def types_of(field: Any) -> list[bytes]:
            return given.get(field, []) if isinstance(field, str) else []

        results = [each.types(types_of(self._field_of(each))) for each in self._aggregates]
        if not has_named_key:
            # In a table, a pair's columns depend on its shape, which a function alone may know.
            key: KnownColumns = {"key": []} if self._names and self._key_names else {}
            return key | dict(zip(self._names, results, strict=False))
        if self._names:
            names = [*parts, *self._names]
        elif not self.trusts_combiner:
            return {}  # A fold's result may have any shape too.
        elif isinstance(self.key, list):
            names = [*(f"key_{number}" for number, _ in enumerate(parts, 1)), "value"]
        else:
            names = ["key", "value"]
        return dict(zip(names, [*map(types_of, parts), *results], strict=True))

    def hooks(self) -> Hooks:
        if self._counted:
            hooks: Hooks = {"combine": ForManyValues(self._combine), "reduce": self._reduce}
        else:
            hooks = {"combine": self._folded(self._combine), "reduce": self._folded(self._reduce)}
        if self._order:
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
        key, order = self._as_key(self.key), self._as_key(self._order, gives_order=True)
        # An aggregate of the whole value, such as max(), orders by the value's own field.
        is_ordered = any(each.gives_order and each.of is None for each in self._aggregates)
        value = self._watcher.watch(self.value, is_ordered)
        taken = [self._watcher.watch(each.field, each.gives_order) for each in self._merged]
        taken += [Countable(self._watcher.watch(each.field)) for each in self._counted]
        row = _within(value, taken[0] if self._is_alone else taken)
        return Keying(out, explain, [key, *order] if order else key, row)

    def _combine(self, key: Any, values: Sequence[Any], /) -> Pairs:
        if self._is_alone:
            return [(key, self._merged[0].merge(values))]
        if not self._counted:
            return [(key, self._merge(values))]
        return ((key, row) for row in self._with_counts(values, is_merging=True))

    def _with_counts(self, values: Sequence[Any], is_merging: bool) -> Iterator[list[Any]]:
        """The values, with a list in place of each run of rows."""
        first = len(self._merged)
        for batch in _batches(values):
            for kind, rows in itertools.groupby(batch, type):
                if kind is list:
                    yield from rows
                    continue
                columns: list[Any] = list(zip(*rows, strict=True))
                for number, aggregate in enumerate(self._merged if is_merging else ()):
                    columns[number] = aggregate.merge(columns[number])
                yield [*columns[:first], *map(counts_in, columns[first:])]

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
        if self._counted and not isinstance(values, list):
            rows = map(itemgetter(slice(len(self._merged))), values) if self._merged else []
        columns = self._columns(rows)
        with contextlib.ExitStack() as files:
            merged, counted = iter(columns), iter(self._counts(values, columns, files))
            return [
                aggregate.result(next(merged if isinstance(aggregate, Merged) else counted))  # type: ignore[attr-defined]
                for aggregate in self._aggregates
            ]

    def _counts(
        self, values: Sequence[Any], columns: list[Sequence[Any]], files: contextlib.ExitStack
    ) -> list[Counts]:
        """For each counted aggregate. Only a large group needs files."""
        first = len(self._merged)
        if not self._counted or (isinstance(values, list) and list not in map(type, values)):
            return list(map(Counted.counts_of, self._counted, columns[first:]))
        memory = self.scratch.memory // 2 // len(self._counted)  # The merge has the other half.
        tallies = [Tally(self.scratch, memory) for _ in self._counted]
        for tally in tallies:
            files.callback(tally.close)
        for row in self._with_counts(values, is_merging=False):
            for tally, counts in zip(tallies, row[first:], strict=True):
                tally.add(*counts)
        return [tally.totals for tally in tallies]


def _within(value: Any, field: Any) -> Any:
    return field if value is None else Within(value, field)


def _batches(values: Sequence[Any]) -> Iterator[Iterable[Any]]:
    """A group's values, a megabyte or two at a time."""
    if not isinstance(values, SpooledValues):
        yield values
        return
    chunks = values.chunks()
    while batch := list(itertools.islice(chunks, _CHUNKS_AT_ONCE)):
        yield itertools.chain.from_iterable(batch)
