"""Whether two results differ by more than rounding and chance."""

import cmath
import contextlib
import io
import pickle
import sys
from collections import Counter, deque
from collections.abc import Iterator, Mapping, Sequence, Set
from decimal import Decimal
from enum import Enum
from types import FunctionType
from typing import Any

from overhand_core.kernel.values import PICKLE_PROTOCOL

_INEXACT = (float, complex, Decimal)
_NUMBERS = (int, *_INEXACT)
_ATOMS = (type(None), str, bytes, Enum, type, FunctionType, *_NUMBERS)
_OF_THE_INPUTS = 3e-13  # Sums that cancel are only as exact as their largest terms.
_TIMES_THE_NOISE = 4


class Comparison:
    """`inputs` are what the results were made from. With `any_order`, lists are like sets."""

    def __init__(self, inputs: Any = (), any_order: bool = False, relative: float = 1e-12) -> None:
        self._any_order, self._relative = any_order, relative
        numbers: list[Any] = [part for part in self._parts(inputs) if isinstance(part, _NUMBERS)]
        self._scale = 0.0
        with contextlib.suppress(ArithmeticError):
            self._scale = max((abs(complex(n)) for n in numbers if cmath.isfinite(n)), default=0)

    def differ(self, expected: Any, found: Any, repeats: Sequence[Any] = ()) -> bool:
        """`repeats` are other right results. Where they vary, `found` may vary as much."""
        expected_parts = list(self._parts(expected))
        found_parts = list(self._parts(found))
        repeated_parts = [list(self._parts(repeat)) for repeat in repeats]
        if any(len(parts) != len(expected_parts) for parts in repeated_parts):
            return False  # Even the shape varies by chance, so nothing can be told.
        if len(found_parts) != len(expected_parts):
            return True
        return not all(map(self._match, expected_parts, found_parts, *repeated_parts))

    def _match(self, expected: Any, found: Any, *repeats: Any) -> bool:
        if _is_array(expected) or _is_array(found):
            return self._arrays_match(expected, found, repeats)
        are_numbers = all(isinstance(part, _NUMBERS) for part in (expected, found, *repeats))
        if not are_numbers or not (isinstance(expected, _INEXACT) or isinstance(found, _INEXACT)):
            return bool(expected == found) or any(part != expected for part in repeats)
        if cmath.isnan(expected) or cmath.isnan(found):
            return cmath.isnan(expected) and cmath.isnan(found)
        noise = max((abs(complex(part) - complex(expected)) for part in repeats), default=0)
        slack = max(_TIMES_THE_NOISE * noise, _OF_THE_INPUTS * self._scale)
        return cmath.isclose(expected, found, rel_tol=self._relative, abs_tol=slack)

    def _arrays_match(self, expected: Any, found: Any, repeats: Sequence[Any]) -> bool:
        numpy = sys.modules["numpy"]
        if not all(
            numpy.asarray(part).dtype.kind in "fciub" for part in (expected, found, *repeats)
        ):
            return False
        kind = numpy.result_type(expected, found)
        epsilon = float(numpy.finfo(kind).eps) if kind.kind in "fc" else 0
        relative = max(min(100 * epsilon, 0.01), self._relative) if epsilon else 0
        with numpy.errstate(all="ignore"):
            noise = sum(numpy.nan_to_num(abs(1.0 * part - expected), posinf=0) for part in repeats)
            is_close = numpy.isclose(
                expected, found, relative, _TIMES_THE_NOISE * noise, equal_nan=True
            )
        return bool(is_close.all())

    def _parts(self, value: Any) -> Iterator[Any]:
        """Flatten a value into its numbers and other atoms, among marks of its shape.

        Two results can then be compared part by part, without relying on any class's `==`.
        """
        seen: dict[int, Any] = {}
        waiting = [value]
        while waiting:
            value = waiting.pop()
            if isinstance(value, _ATOMS):
                yield value
            elif _is_array(value) and value.dtype.kind in "fciub":
                if value.shape:
                    yield value.shape
                yield value
            elif type(value) not in (tuple, frozenset) and id(value) in seen:
                yield "the same object again"
            else:
                seen[id(value)] = value
                contents = self._contents(value)
                yield (len(contents),)
                waiting += reversed(contents)

    def _contents(self, value: Any) -> list[Any]:
        if isinstance(value, Mapping):
            # A Counter's missing keys read as 0, and so are no difference.
            items = (item for item in value.items() if not isinstance(value, Counter) or item[1])
            return sorted(items, key=lambda item: repr(item[0]))
        if isinstance(value, Set) or (self._any_order and isinstance(value, list | tuple)):
            return sorted(value, key=lambda item: list(map(repr, self._parts(item))))
        if isinstance(value, list) and _is_heap(value):  # Its order is an accident.
            return sorted(value)
        if isinstance(value, tuple | list | deque):
            return list(value)
        if _is_array(value):
            return [value.tolist()]
        try:
            recipe = value.__reduce_ex__(4)  # how pickle would make it again: all of its state
        except TypeError:
            return []
        if isinstance(recipe, str):
            return [recipe]
        return [list(part) if isinstance(part, Iterator) else part for part in recipe[1:]]


def _is_array(value: Any) -> bool:
    return type(value).__module__ == "numpy" and hasattr(value, "dtype")


def _is_heap(items: list[Any]) -> bool:
    try:
        return all(items[(child - 1) // 2] <= items[child] for child in range(1, len(items)))
    except (TypeError, ValueError, ArithmeticError):
        return False


def nudged(values: list[Any], steps: int) -> list[Any]:
    """A copy in which each float has moved by about `steps` units in the last place.

    What a hook makes of that shows how much rounding alone can change its result.
    """

    class NudgingPickler(pickle.Pickler):
        def persistent_id(self, obj: Any) -> Any:
            """What this returns is pickled in the object's place."""
            if type(obj) is float:
                # Equal floats stay equal, and others move by different amounts.
                spread = 1 + hash((obj,)) % 101 / 50 if obj == obj else 1
                return obj * (1 + steps * spread * sys.float_info.epsilon)
            if _is_array(obj) and obj.dtype.kind == "f":
                return obj + abs(obj) * (steps * sys.modules["numpy"].finfo(obj.dtype).eps)
            return None

    class NudgedUnpickler(pickle.Unpickler):
        def persistent_load(self, pid: Any) -> Any:
            return pid

    file = io.BytesIO()
    try:
        NudgingPickler(file, PICKLE_PROTOCOL).dump(values)
    except (pickle.PicklingError, AttributeError, TypeError):
        return values
    copy: list[Any] = NudgedUnpickler(io.BytesIO(file.getvalue())).load()
    return copy
