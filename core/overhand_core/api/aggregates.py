"""Aggregates: what is taken from each item, how that shrinks, and the result that it gives.

Most are *merged*: any run of a key's values can be replaced by one that stands for them, again and
again, and where the two differ in form that one is a list. The others are *counted*: they need
every distinct value, with its count, and get those as a stream, since they may not fit in memory.
"""

import decimal
import functools
import heapq
import math
import operator
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Generic, TypeVar

from overhand_core.errors import Error, short
from overhand_core.formats import column_types
from overhand_core.kernel import Field, encode_key, fields
from overhand_core.kernel.keys import plain

from .helpers import running_context
from .job import Context

_MOST_UNMERGED = 10_000
_PLAIN_NUMBERS = (int, float, bool)
_EXACT_NUMBERS = (decimal.Decimal, int)
# By NumPy's codes for its types.
_WIDER = dict.fromkeys("?bBhHiIlLqQ", "int64") | {"e": "float64", "f": "float64", "F": "complex128"}
_WIDE_TYPES = [column_types.INT], [column_types.FLOAT]
_HALF_OF_INT64 = 2**62
_UNROUNDED = decimal.Context(decimal.MAX_PREC, Emin=decimal.MIN_EMIN, Emax=decimal.MAX_EMAX)
_DIGITS_FOR_A_FRACTION = 6  # that a mean has beyond those of its total
_RANK_OF_NAN = encode_key(math.nan)

_known, _addend = Field(fields.Known(None)), Field(fields.Addend(None))

R_co = TypeVar("R_co", covariant=True)
Counts = Callable[[], Iterator[tuple[Any, int]]]  # gives the distinct values in order, with counts


class Aggregate(Generic[R_co]):
    """One of the results in `overhand.agg`. It can also be a job's `reduce`."""

    __module__ = "overhand.agg"
    gives_order = False  # whether its field decides which item or value wins
    watches: Sequence[fields.Watched] = ()  # of its named fields, while it is a job's `reduce`

    def __init__(self, name: str, field: Any, *shown: Any) -> None:
        self.field, self.of = field, shown[-1]  # for the kernel, and as the user gave it
        self._label = (
            f"{name}({', '.join(fields.label(part) for part in shown if part is not None)})"
        )

    def __repr__(self) -> str:
        return self._label

    def of_items(self, items: Sequence[Any]) -> R_co:
        raise NotImplementedError

    def types(self, given: list[bytes]) -> list[bytes]:
        """Those of its result, if they follow from those of its field."""
        return []

    def __call__(self, key: Any, values: Sequence[Any], /) -> list[tuple[Any, R_co]]:
        return [(key, self.of_items(values))]


class _Merging(tuple[Any, ...]):
    """Tells what a job's combiner has made from what its map gave, which can be anything.

    After the merged value come the findings of each watch, since the reducer cannot see the items.
    """


class Merged(Aggregate[R_co]):
    is_trusted = True  # whether merging is known to make no difference
    fold = ""  # the kind of kernel.Folding that merges its plain numbers, if there is one

    def merge(self, values: Sequence[Any]) -> Any:
        raise NotImplementedError

    def result(self, values: Sequence[Any]) -> R_co:
        merged: R_co = self.merge(values)
        return merged

    def of_items(self, items: Sequence[Any]) -> R_co:
        return self.result(self._taken_from(items))

    def combine(self, key: Any, values: Sequence[Any]) -> list[tuple[Any, Any]]:
        merged = self.merge(self._taken_from(values))
        if not self.merges_items:
            merged = _Merging((merged, *(watch.findings() for watch in self.watches)))
        return [(key, merged)]

    @property
    def merges_items(self) -> bool:
        return False

    def _taken_from(self, items: Sequence[Any]) -> Sequence[Any]:
        if self.merges_items:
            return items
        field, taken = Field(self.field), []
        if isinstance(items, list) and _Merging not in set(map(type, items)):
            return [field(item) for item in items]
        for item in items:
            if type(item) is _Merging:
                taken.append(item[0])
                for watch, findings in zip(self.watches, item[1:], strict=True):
                    watch.add(findings)
            else:
                taken.append(field(item))
            if len(taken) > _MOST_UNMERGED:
                taken = [self.merge(taken)]
        return taken


def _present(values: Iterable[Any]) -> Iterator[Any]:
    return filter(functools.partial(operator.is_not, None), map(_known, values))


def _total(values: Sequence[Any]) -> Any:
    """None if there is nothing to add."""
    if values and type(values[0]) in _PLAIN_NUMBERS:
        try:
            if type(total := sum(values)) in _PLAIN_NUMBERS:
                return total
        except (TypeError, OverflowError):
            pass  # There is a None among them, or one of NumPy's numbers beside a long int.
    total = None
    for value in map(_addend, values):
        if value is not None:
            total = _added(total, value)
    return total


def _added(total: Any, value: Any) -> Any:
    """The sum, in a type that is wide enough for it. A `total` of None has nothing in it yet."""
    if type(value) in _PLAIN_NUMBERS:
        if total is None:
            return 0 + value  # As Python's sum starts, which makes True 1 and -0.0 0.0.
        if type(total) in _PLAIN_NUMBERS:
            return total + value
    value = _widened(value)
    if total is None:
        return value
    has_decimal = isinstance(total, decimal.Decimal) or isinstance(value, decimal.Decimal)
    if has_decimal and isinstance(total, _EXACT_NUMBERS) and isinstance(value, _EXACT_NUMBERS):
        return _UNROUNDED.add(total, value)
    result = _widened(total) + value
    if type(result).__module__ == "numpy" and result.dtype.kind == "m":
        zero = result.dtype.type(0)
        if ((result < total) & (value > zero) | (result > total) & (value < zero)).any():
            raise Error(f'The total overflows {result.dtype}. Convert with .astype("m8[us]").')
    return result


def _widened(value: Any) -> Any:
    """An array, Series or DataFrame in types with room for the sum of two such.

    They add in their own types, however narrow, and take + between bools for `or`.
    """
    if type(value).__name__ == "DataFrame" and type(value).__module__.startswith("pandas"):
        return value.apply(_widened)
    dtype = getattr(value, "dtype", None)
    wider = _WIDER.get(getattr(getattr(dtype, "numpy_dtype", dtype), "char", ""))
    if not wider:
        return value
    if wider == "int64" and value.size:
        extremes = _present([value.min(), value.max()])
        if any(abs(int(extreme)) >= _HALF_OF_INT64 for extreme in extremes):
            return value.astype(object)  # Python's ints have no limit.
    # pandas' types that can hold NA are called Int64 and Float64.
    return value.astype(wider.title() if hasattr(dtype, "numpy_dtype") else wider)


class Count(Merged[int]):
    fold = "count"

    def merge(self, values: Sequence[Any]) -> Any:
        return sum(values)

    def types(self, given: list[bytes]) -> list[bytes]:
        return [column_types.INT]


class Sum(Merged[Any]):
    fold = "sum"
    merge = staticmethod(_total)

    def types(self, given: list[bytes]) -> list[bytes]:
        return given if given in _WIDE_TYPES else []

    def result(self, values: Sequence[Any]) -> Any:
        return 0 if (total := _total(values)) is None else total

    @property
    def merges_items(self) -> bool:
        return self.of is None


class Mean(Merged[Any]):
    fold = "mean"

    def types(self, given: list[bytes]) -> list[bytes]:
        return [column_types.FLOAT] if given in _WIDE_TYPES else []

    def merge(self, values: Sequence[Any]) -> Any:
        total, count = None, 0
        for value in values:
            if type(value) is list:
                count += value[1]
                value = value[0]
            elif value is not None:
                count += 1
            if value is not None:
                total = _added(total, value)
        return [total, count]

    def result(self, values: Sequence[Any]) -> Any:
        total, count = self.merge(values)
        if isinstance(total, decimal.Decimal):
            digits = len(total.as_tuple().digits) + _DIGITS_FOR_A_FRACTION
            with decimal.localcontext(prec=max(digits, decimal.getcontext().prec)):
                return total / count
        return total / count if count else None


class Extreme(Merged[Any]):
    """A NaN wins only if there is nothing else. In Python that depends on where it comes."""

    gives_order = True

    def __init__(self, pick: Callable[..., Any], field: Any) -> None:
        super().__init__(pick.__name__, fields.Known(field), field)
        self._pick, self.fold = pick, pick.__name__

    def types(self, given: list[bytes]) -> list[bytes]:
        return given

    def merge(self, values: Sequence[Any]) -> Any:
        if values and type(values[0]) in (int, float, str):
            try:
                if (best := self._pick(values)) == best:
                    return best
            except (TypeError, decimal.InvalidOperation):
                pass  # There is a None or a NaN among them.
        if getattr(next(_present(values), None), "ndim", 0):
            import numpy

            return functools.reduce(
                numpy.fmin if self._pick is min else numpy.fmax, _present(values)
            )
        try:
            return self._best(values)
        except TypeError:
            if not isinstance(self.of, list):
                raise
            return self._best(values, encode_key)  # One of the fields has a gap, as a sort allows.

    def _best(self, values: Sequence[Any], key: Callable[[Any], bytes] | None = None) -> Any:
        # NaNs are left out before any comparison, since pandas has them in columns of text too.
        others = (value for value in _present(values) if value == value)
        return self._pick(others, key=key, default=next(_present(values), None))

    @property
    def merges_items(self) -> bool:
        return self.of is None


class Top(Merged[list[Any]]):
    """A NaN comes after all else, as in `Extreme`, though as a key it is the largest number."""

    gives_order = True

    def __init__(self, n: int, by: Any) -> None:
        super().__init__("top", [fields.Rank(by), None], n, by)
        self._n = n

    def merge(self, values: Sequence[Any]) -> Any:
        ranked = (pair for value in values for pair in (value if type(value) is list else (value,)))
        present = (
            (b"" if rank == _RANK_OF_NAN else rank, item)
            for rank, item in ranked
            if rank is not None
        )
        return heapq.nlargest(self._n, present, key=operator.itemgetter(0))

    def result(self, values: Sequence[Any]) -> list[Any]:
        return [item for _, item in self.merge(values)]


class Fold(Merged[R_co]):
    is_trusted = False

    def __init__(
        self,
        start: Callable[[], Any],
        add: Callable[[Any, Any], Any],
        merge: Callable[[Any, Any], Any],
    ) -> None:
        super().__init__("fold", [None], add)
        self._start, self._add, self._merge = start, add, merge

    def merge(self, values: Sequence[Any]) -> Any:
        state, context = self._start(), running_context() or Context()
        for number, value in enumerate(values):
            context.count_calls += 1  # which shows that a slow fold is not stuck
            if type(value) is not list:
                state = _returned(self._add, self._add(state, value[0]), state)
            elif number:
                state = _returned(self._merge, self._merge(state, value[0]), state)
            else:
                state = value[0]
        return [state]

    def result(self, values: Sequence[Any]) -> R_co:
        state: R_co = self.merge(values)[0]
        return state


def _returned(function: Callable[..., Any], state: Any, before: Any) -> Any:
    if state is None and before is not None:
        raise Error(
            f"{fields.function_label(function)} returned None. A function of fold must return "
            "the state, even where it changes it in place."
        )
    return state


def counts_in(values: Sequence[Any], is_sorted: bool = False) -> tuple[list[Any], list[int]]:
    """The distinct values other than None, and their counts. They compare as keys do."""
    kinds = set(map(type, values)) - {type(None)}
    are_numbers = kinds <= {int, float} and not (float in kinds and _has_nan(values))
    if are_numbers or kinds in ({str}, {bytes}):  # Python compares these as the kernel would.
        counts = Counter(values)
        del counts[None]
        distinct = sorted(counts) if is_sorted else list(counts)
        return distinct, list(map(counts.__getitem__, distinct))
    by_key: dict[bytes, list[Any]] = {}
    for value in _present(values):
        by_key.setdefault(encode_key(value), [plain(value), 0])[1] += 1
    pairs = [by_key[key] for key in sorted(by_key)]
    return [value for value, _ in pairs], [count for _, count in pairs]


def _has_nan(numbers: Sequence[Any]) -> bool:
    return any(map(operator.ne, numbers, numbers))


class Counted(Aggregate[R_co]):
    needs_order = True

    def result(self, counts: Counts) -> R_co:
        raise NotImplementedError

    def counts_of(self, values: Sequence[Any]) -> Counts:
        return functools.partial(zip, *counts_in(values, self.needs_order))

    def of_items(self, items: Sequence[Any]) -> R_co:
        return self.result(self.counts_of(list(map(Field(self.field), items))))


class CountDistinct(Counted[int]):
    needs_order = False

    def result(self, counts: Counts) -> int:
        return sum(1 for _ in counts())

    def types(self, given: list[bytes]) -> list[bytes]:
        return [column_types.INT]


class MostCommon(Counted[list[tuple[Any, int]]]):
    def __init__(self, n: int, of: Any) -> None:
        super().__init__("most_common", fields.Known(of), n, of)
        self._n = n

    def result(self, counts: Counts) -> list[tuple[Any, int]]:
        return heapq.nlargest(self._n, counts(), key=operator.itemgetter(1))


class Quantile(Counted[Any]):
    def __init__(self, q: float, of: Any) -> None:
        super().__init__("quantile", fields.Addend(of), q, of)
        self._q = q

    def result(self, counts: Counts) -> Any:
        total, value = 0, None
        for value, count in counts():  # noqa: B007
            total += count
        if value != value:  # A NaN comes last.
            return value
        position, seen, low = self._q * (total - 1), 0, None
        below = int(position)
        for value, count in counts():
            seen += count
            if seen > below:
                low = value if low is None else low
                if seen - 1 >= position:
                    with decimal.localcontext(_UNROUNDED):
                        return _between(low, value, position % 1)
        return None


def _between(low: Any, high: Any, share: float) -> Any:
    """As NumPy has it, to the last digit."""
    if low == high:
        return float(low) if isinstance(low, int) else low
    try:
        gap = high - low
    except TypeError:
        raise Error(f"There is no quantile between {short(low)} and {short(high)}.") from None
    if isinstance(gap, decimal.Decimal):
        return low + gap * decimal.Decimal(repr(share))
    return low + gap * share if share < 0.5 else high - gap * (1 - share)
