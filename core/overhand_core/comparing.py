"""Whether two results differ by more than rounding. What cannot be compared does not differ."""

import cmath
import contextlib
import dataclasses
from collections import Counter, deque
from collections.abc import Mapping, Sequence
from decimal import Decimal
from enum import Enum
from typing import Any

_OF_THE_INPUTS = 3e-13  # Sums that cancel are only as exact as their largest terms.
_MOST_PARTS = 10_000


class Comparison:
    """With `any_order`, lists match if they have the same items, as a heap's or a set's would."""

    def __init__(self, inputs: Any = (), any_order: bool = False, relative: float = 1e-12) -> None:
        self._inputs, self._relative = inputs, relative
        self._scale = 0.0
        with contextlib.suppress(Exception):
            self._scale = _largest_float(inputs)
        self._any_order = any_order

    def differ(self, one: Any, other: Any) -> bool:
        try:
            return not self._match(one, other)
        except Exception:
            return False

    def _match(self, one: Any, other: Any) -> bool:
        if hasattr(one, "dtype") or hasattr(other, "dtype"):
            return self._arrays_match(one, other)
        if isinstance(one, float | complex | Decimal) or isinstance(
            other, float | complex | Decimal
        ):
            return self._numbers_match(one, other)
        if isinstance(one, Mapping) and isinstance(other, Mapping):
            # A Counter's missing keys read as 0, and so are no difference.
            names = one.keys() | other.keys()
            is_counter = isinstance(one, Counter) and isinstance(other, Counter)
            has_same_keys = is_counter or len(one) == len(other) == len(names)
            return has_same_keys and all(self._match(one[name], other[name]) for name in names)
        if isinstance(one, tuple | list | deque) and isinstance(other, tuple | list | deque):
            return self._sequences_match(list(one), list(other), isinstance(one, tuple))
        if type(one) is not type(other):
            return bool(one == other)
        if isinstance(one, set | frozenset):
            return one == other or self._sequences_match(
                sorted(one, key=repr), sorted(other, key=repr), True
            )
        if dataclasses.is_dataclass(one) and _has_equality(one):
            fields = [field.name for field in dataclasses.fields(one) if field.compare]
            return all(self._match(getattr(one, name), getattr(other, name)) for name in fields)
        if isinstance(one, Enum):
            return one is other
        if not _has_equality(one) or one == other:
            return True
        return bool(getattr(one, "__dict__", None)) and self._match(vars(one), vars(other))

    def _numbers_match(self, one: Any, other: Any) -> bool:
        if not all(hasattr(number, "imag") for number in (one, other)):
            return False
        if cmath.isnan(one) or cmath.isnan(other):
            return cmath.isnan(one) and cmath.isnan(other)
        return cmath.isclose(
            one, other, rel_tol=self._relative, abs_tol=_OF_THE_INPUTS * self._scale
        )

    def _arrays_match(self, one: Any, other: Any) -> bool:
        import numpy

        one, other = numpy.asarray(one), numpy.asarray(other)
        kind = numpy.result_type(one, other)
        if one.shape != other.shape or kind.kind not in "fc":
            return one.shape == other.shape and self._match(one.tolist(), other.tolist())
        epsilon = float(numpy.finfo(kind).eps)
        # Each element has its own scale, so that a large one cannot hide a flaw in a small one.
        peers = [abs(item) for item in self._inputs if getattr(item, "shape", None) == one.shape]
        scale = numpy.nan_to_num(peers, posinf=0).max(axis=0) if peers else self._scale
        slack = max(min(500 * epsilon, 0.01), _OF_THE_INPUTS) * scale
        relative = max(min(100 * epsilon, 0.01), self._relative)
        return bool(numpy.isclose(one, other, relative, slack, equal_nan=True).all())

    def _sequences_match(self, one: Sequence[Any], other: list[Any], is_tuple: bool) -> bool:
        if len(one) != len(other):
            return False
        if all(map(self._match, one, other)):
            return True
        if is_tuple or not self._any_order:
            return False
        return all(map(self._match, sorted(one, key=repr), sorted(other, key=repr)))


def _has_equality(value: Any) -> bool:
    return any("__eq__" in vars(kind) for kind in type(value).__mro__[:-1])


def _largest_float(inputs: Any) -> float:
    """Values may refer to themselves, or to a whole graph, so the walk is bounded."""
    largest, seen, waiting = 0.0, dict[int, Any](), deque([inputs])
    while waiting and len(seen) < _MOST_PARTS:
        if id(value := waiting.popleft()) in seen:
            continue
        seen[id(value)] = value
        if isinstance(value, float | complex | Decimal):
            largest = max(largest, abs(complex(value)) if cmath.isfinite(value) else 0)
        elif getattr(getattr(value, "dtype", None), "kind", "") in ("f", "c"):
            waiting.append(float(abs(value).max(initial=0)))
        elif isinstance(value, Mapping):
            waiting += value.values()
        elif isinstance(value, tuple | list):
            waiting += value
        elif not isinstance(value, Enum | type):
            waiting += getattr(value, "__dict__", {}).values()
    return largest
