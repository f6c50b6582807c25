"""`-reducer aggregate`: a key is TYPE:NAME, and its type says how to sum its values up."""

import functools
import math
import operator
from collections import Counter
from collections.abc import Callable, Iterable
from decimal import Decimal

from overhand_core.errors import Error, short

Values = Iterable[bytes]


def _long(number: int) -> bytes:
    return b"%d" % ((number + (1 << 63)) % (1 << 64) - (1 << 63))  # Java's long wraps round.


def _double(number: float) -> bytes:
    """Format a double as Java does."""
    if not math.isfinite(number):
        return {"nan": b"NaN", "inf": b"Infinity", "-inf": b"-Infinity"}[repr(number)]
    if number == 0 or 1e-3 <= abs(number) < 1e7:
        return repr(number).encode()
    digits, _, exponent = f"{Decimal(repr(number)).normalize():E}".partition("E")
    return f"{digits}{'' if '.' in digits else '.0'}E{int(exponent)}".encode()


def _added(numbers: Iterable[float]) -> float:
    return functools.reduce(operator.add, numbers, 0.0)  # `sum` rounds better than Java does.


def _java_order(value: bytes) -> bytes:
    return value.decode(errors="replace").encode("utf-16-be")


def _histogram(values: Values) -> bytes:
    """The number of distinct values, then the least, median, greatest, mean and deviation of
    how often they occur. A value may end in a tab and its own count."""
    totals: Counter[bytes] = Counter()
    for value in values:
        name, tab, count = value.rpartition(b"\t")
        totals[name if tab else value] += int(count) if tab else 1
    counts = sorted(totals.values())
    mean = sum(counts) / len(counts)
    deviation = math.sqrt(_added((count - mean) * (count - mean) for count in counts) / len(counts))
    whole = len(counts), counts[0], counts[len(counts) // 2], counts[-1]
    return b"\t".join([*map(_long, whole), _double(mean), _double(deviation)])


_AGGREGATORS: dict[bytes, Callable[[Values], bytes]] = {
    b"LongValueSum": lambda values: _long(sum(map(int, values))),
    b"LongValueMax": lambda values: _long(max(map(int, values))),
    b"LongValueMin": lambda values: _long(min(map(int, values))),
    b"StringValueMax": lambda values: max(values, key=_java_order),
    b"StringValueMin": lambda values: min(values, key=_java_order),
    b"DoubleValueSum": lambda values: _double(_added(map(float, values))),
    b"UniqValueCount": lambda values: _long(len(set(values))),
    b"ValueHistogram": _histogram,
}


def aggregate(key: bytes, values: Values) -> tuple[bytes, bytes]:
    kind, colon, name = key.partition(b":")
    if not colon or kind not in _AGGREGATORS:
        known = ", ".join(map(bytes.decode, _AGGREGATORS))
        raise Error(
            f"For aggregate, a key is TYPE:NAME, which {short(key)} is not. Types: {known}."
        )
    try:
        return name, _AGGREGATORS[kind](values)
    except ValueError as error:
        raise Error(f"A value of {short(key)} is not a number of that type: {error}") from None


def shrink(key: bytes, values: Values) -> Values:
    """Combining, where it cannot change the result. Doubles would round differently."""
    if key.startswith((b"LongValue", b"StringValue")):
        return [aggregate(key, values)[1]]
    return dict.fromkeys(values) if key.startswith(b"UniqValueCount:") else values
