"""Aggregates, for `Dataset.aggregate`, `group_by(...).aggregate`, or a job's `reduce`.

`of` and `by` are fields. All but `count()` and `fold` pass over what is missing: None, pandas' NA,
NaT, and a name that an item lacks. A NaN is a number.
"""

import builtins
import operator
from collections.abc import Callable
from typing import Any, TypeVar

from overhand_core.api import aggregates
from overhand_core.api.aggregates import Aggregate
from overhand_core.api.arguments import checked_field
from overhand_core.api.loop_variables import record_loop_variables
from overhand_core.errors import UsageError, short
from overhand_core.kernel import fields

__all__ = [
    "Aggregate",
    "count",
    "count_distinct",
    "fold",
    "max",
    "mean",
    "min",
    "most_common",
    "quantile",
    "sum",
    "top",
]

State = TypeVar("State")


def count(of: Any = None) -> Aggregate[int]:
    """The number of items or, with `of`, of those where that is not missing.

    >>> overhand.from_items([{"n": 0}, {"n": None}]).aggregate(all=agg.count(), n=agg.count("n"))
    {'all': 2, 'n': 1}
    """
    of = checked_field("of", of)
    return aggregates.Count("count", fields.Constant(1) if of is None else fields.Present(of), of)


def count_distinct(of: Any = None) -> Aggregate[int]:
    """The exact number of different values, which compare as in `distinct`.

    >>> overhand.from_items([1, 1.0, 2, None]).aggregate(agg.count_distinct())
    2
    """
    of = checked_field("of", of)
    return aggregates.CountDistinct("count_distinct", fields.Comparable(of), of)


def sum(of: Any = None) -> Aggregate[Any]:
    """The total of numbers, timedeltas or arrays; 0 if there are none.

    >>> overhand.from_items([2**64, None, 1]).aggregate(agg.sum())
    18446744073709551617
    """
    of = checked_field("of", of)
    return aggregates.Sum("sum", fields.Addend(of), of)


def mean(of: Any = None) -> Aggregate[Any]:
    """The total of the values divided by their number.

    >>> overhand.from_items([1, None, 2]).aggregate(agg.mean())
    1.5
    """
    of = checked_field("of", of)
    return aggregates.Mean("mean", fields.Addend(of), of)


def min(of: Any = None) -> Aggregate[Any]:
    """The smallest value.

    >>> overhand.from_items(["b", None, "a"]).aggregate(agg.min())
    'a'
    """
    return aggregates.Extreme(builtins.min, checked_field("of", of))


def max(of: Any = None) -> Aggregate[Any]:
    """The largest value.

    >>> overhand.from_items(["b", "ccc"]).aggregate(agg.max(len))
    3
    """
    return aggregates.Extreme(builtins.max, checked_field("of", of))


def quantile(q: float, of: Any = None) -> Aggregate[Any]:
    """The exact quantile, interpolated between two values as NumPy does.

    >>> overhand.from_items([4, 1, 3, 2]).aggregate(agg.quantile(0.75))
    3.25
    """
    if not isinstance(q, int | float) or not 0 <= q <= 1:
        raise UsageError(f"q must be from 0 to 1, not {short(q)}. Write agg.quantile(0.95, field).")
    return aggregates.Quantile(q, checked_field("of", of))


def top(n: int, by: Any = None) -> Aggregate[list[Any]]:
    """The `n` largest items, largest first. Of equals, the earliest wins.

    >>> overhand.from_items(["b", "ccc", "a"]).aggregate(agg.top(2, by=len))
    ['ccc', 'b']
    """
    return aggregates.Top(_size("top", n), checked_field("by", by))


def most_common(n: int, of: Any = None) -> Aggregate[list[tuple[Any, int]]]:
    """The `n` commonest values with their counts, commonest first. Of equals, the smallest wins.

    >>> overhand.from_items(list("banana")).aggregate(agg.most_common(2))
    [('a', 3), ('n', 2)]
    """
    return aggregates.MostCommon(_size("most_common", n), checked_field("of", of))


def fold(
    start: Callable[[], State],
    add: Callable[[State, Any], State],
    merge: Callable[[State, State], State],
) -> Aggregate[State]:
    """An aggregate of your own, which is checked as a combiner is. Each function gives a state.

    >>> product = agg.fold(lambda: 1, lambda state, n: state * n, lambda a, b: a * b)
    >>> overhand.from_items([2, 3, 4]).aggregate(product)
    24
    """
    for name, function in {"start": start, "add": add, "merge": merge}.items():
        if not callable(function):
            advice = f" Write lambda: {short(function)}." if name == "start" else ""
            raise UsageError(f"{name} must be a function, not {short(function)}.{advice}")
    return aggregates.Fold(*record_loop_variables([start, add, merge]))


def _size(name: str, n: Any) -> int:
    if not hasattr(n, "__index__") or n < 0:
        raise UsageError(f"n must be a whole number, not {short(n)}. Write agg.{name}(10, field).")
    return operator.index(n)
