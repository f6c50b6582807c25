"""`Groups`: a `group_by` that waits to be told what to make of each group."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, NoReturn, TypeVar, overload

import overhand  # for the type of what it gives, since a Dataset gives Groups in turn
from overhand._submit.compiler import nodes
from overhand._submit.compiler.call import Call
from overhand._submit.compiler.recipe import Node
from overhand_core.api.aggregates import Aggregate
from overhand_core.api.loop_variables import record_loop_variables
from overhand_core.api.partitioners import Partitioner
from overhand_core.errors import UsageError
from overhand_core.steps import grouping

from .arguments import checked_aggregates, checked_function, label_of

U = TypeVar("U")
if TYPE_CHECKING:  # A field that is not a function leaves its type unknown.
    import typing_extensions

    K = typing_extensions.TypeVar("K", default=Any)
    V = typing_extensions.TypeVar("V", default=Any)
else:
    K, V = TypeVar("K"), TypeVar("V")

_OF_VALUES_ALONE = ("sum", "min", "max", "len", "list")


@dataclass(eq=False)
class Groups(Generic[K, V]):
    """What `group_by` gives."""

    _parent: Node
    _dataset_of: Callable[[Node], "overhand.Dataset[Any]"]
    _call: Call
    _key: Any
    _value: Any
    _order: list[Any]
    _reducers: int | None
    _partitioner: Partitioner | None

    def _grouped(
        self, call: Call, step: grouping.Keyed, key_in_result: Any
    ) -> "overhand.Dataset[Any]":
        call = Call(f"{self._call.label}.{call.label}", self._call.place)
        step = record_loop_variables(step)  # Its fields may have been made before the loop.
        node = nodes.Grouping(
            call, (self._parent,), step, self._key, key_in_result, self._reducers, self._partitioner
        )
        return self._dataset_of(node)

    def reduce(self, f: Callable[[K, Sequence[V]], Iterable[U] | None]) -> "overhand.Dataset[U]":
        """All the items that `f(key, values)` yields, or returns in a list, for each group.

        >>> visits = overhand.from_items([("ann", 9), ("ann", 3)])
        >>> times = visits.group_by(0, value=1, order_by=1)
        >>> list(times.reduce(lambda name, times: [(name, times[-1] - times[0])]))
        [('ann', 6)]
        """
        if getattr(f, "__module__", "") == "builtins" and f.__name__ in _OF_VALUES_ALONE:
            raise UsageError(
                "reduce calls its function with (key, values). Write aggregate(agg.sum()) or the "
                f"like, or reduce(lambda key, values: [(key, {f.__name__}(values))])."
            )
        f = checked_function("reduce", f, ["key", "values"])
        step = grouping.Reduce(self._key, self._value, self._order, f)
        return self._grouped(Call.to("reduce", f), step, ())

    @overload
    def aggregate(self, single: Aggregate[U], /) -> "overhand.Dataset[tuple[K, U]]": ...
    @overload
    def aggregate(self, /, **named: Aggregate[Any]) -> "overhand.Dataset[dict[str, Any]]": ...
    def aggregate(
        self, single: Aggregate[Any] | None = None, /, **named: Aggregate[Any]
    ) -> "overhand.Dataset[Any]":
        """`(key, result)` for each group or, with names, a dict of its key and its results.

        >>> sales = overhand.from_items([{"shop": "A", "n": 2}, {"shop": "A", "n": 3}])
        >>> list(sales.group_by("shop").aggregate(sold=agg.sum("n"), sales=agg.count()))
        [{'shop': 'A', 'sold': 5, 'sales': 2}]
        """
        key = self._key
        is_named = all(isinstance(part, str) for part in (key if isinstance(key, list) else [key]))
        key_names = key if is_named else "key"
        for name in named.keys() & ([key_names] if isinstance(key_names, str) else key_names):
            raise UsageError(f"The key is already called {name!r}. Give the result another name.")
        step = grouping.Aggregating(
            self._key,
            self._value,
            self._order,
            checked_aggregates(single, named),
            list(named),
            key_names,
        )
        return self._grouped(Call(label_of(single, named), ""), step, key_names if named else 0)

    def __iter__(self) -> NoReturn:
        raise UsageError(
            "Groups have no items yet. Follow group_by with .aggregate() or .reduce()."
        )

    def __repr__(self) -> str:
        return f"<Groups: {self._call.label}>"
