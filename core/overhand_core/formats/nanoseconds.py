"""Datetimes, times and timedeltas that keep their nanoseconds, with or without pandas.

They spell the extra digits as pandas does, `nanosecond` and `nanoseconds`. Only a value that has
such digits needs one of these classes, so `with_nanoseconds` leaves every other as it is.
"""

import operator
from collections.abc import Callable
from datetime import datetime, time, timedelta
from typing import Any

MICROSECOND = timedelta(microseconds=1)


def nanoseconds_of(value: Any) -> int:
    """The nanoseconds after the value's last whole microsecond: 0 to 999."""
    return int(getattr(value, "nanoseconds" if isinstance(value, timedelta) else "nanosecond", 0))


def with_nanoseconds(value: Any, nanoseconds: int) -> Any:
    if not nanoseconds:
        return value
    finer = _rebuilt(value, NanoDatetime, NanoTime, NanoTimedelta)
    setattr(finer, "nanoseconds" if isinstance(value, timedelta) else "nanosecond", nanoseconds)
    return finer


def split(value: Any) -> tuple[Any, int]:
    """The value as Python's own class holds it, and the nanoseconds that are left over."""
    return _rebuilt(value, datetime, time, timedelta), nanoseconds_of(value)


def _rebuilt(value: Any, as_datetime: type, as_time: type, as_timedelta: type) -> Any:
    if isinstance(value, timedelta):
        return as_timedelta(value.days, value.seconds, value.microseconds)
    clock = value.hour, value.minute, value.second, value.microsecond, value.tzinfo
    if isinstance(value, time):
        return as_time(*clock, fold=value.fold)
    return as_datetime(value.year, value.month, value.day, *clock, fold=value.fold)


def _comparison(compare: Callable[[Any, Any], bool]) -> Any:
    def method(self: Any, other: Any) -> Any:
        if not isinstance(other, datetime | time | timedelta):
            return NotImplemented
        return compare(split(self), split(other))

    return method


def _arithmetic(apply: Callable[[Any, Any], Any]) -> Any:
    def method(self: Any, other: Any) -> Any:
        if not isinstance(other, datetime | timedelta):
            return NotImplemented
        (ours, our_rest), (theirs, their_rest) = split(self), split(other)
        carry, rest = divmod(apply(our_rest, their_rest), 1000)
        return with_nanoseconds(apply(ours, theirs) + carry * MICROSECOND, rest)

    return method


class _Finer:
    """Comparison, arithmetic and pickling that count the nanoseconds."""

    __eq__ = _comparison(operator.eq)
    __ne__ = _comparison(operator.ne)
    __lt__ = _comparison(operator.lt)
    __le__ = _comparison(operator.le)
    __gt__ = _comparison(operator.gt)
    __ge__ = _comparison(operator.ge)
    __add__ = __radd__ = _arithmetic(operator.add)
    __sub__ = _arithmetic(operator.sub)
    __rsub__ = _arithmetic(lambda ours, theirs: theirs - ours)

    def __hash__(self) -> int:
        return hash(split(self)[0])

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return with_nanoseconds, split(self)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({str(self)!r})"


class _OnTheClock(_Finer):
    """What a datetime and a time share."""

    nanosecond = 0

    def replace(self, *arguments: Any, **fields: Any) -> Any:
        """Setting `microsecond` is how a time is rounded down, so that drops the nanoseconds."""
        whole, rest = split(self)
        rest = 0 if "microsecond" in fields else rest
        return with_nanoseconds(whole.replace(*arguments, **fields), rest)

    def _with_last_digits(self, text: str) -> str:
        end = text.rindex(".") + len(".000000")
        return f"{text[:end]}{self.nanosecond:03}{text[end:]}"


class NanoDatetime(_OnTheClock, datetime):
    def isoformat(self, sep: str = "T", timespec: str = "auto") -> str:
        if timespec != "auto":
            return super().isoformat(sep, timespec)
        return self._with_last_digits(super().isoformat(sep, "microseconds"))

    def astimezone(self, tz: Any = None) -> Any:
        whole, rest = split(self)
        return with_nanoseconds(whole.astimezone(tz), rest)

    def time(self) -> Any:
        return with_nanoseconds(super().time(), self.nanosecond)


class NanoTime(_OnTheClock, time):
    def isoformat(self, timespec: str = "auto") -> str:
        if timespec != "auto":
            return super().isoformat(timespec)
        return self._with_last_digits(super().isoformat("microseconds"))


class NanoTimedelta(_Finer, timedelta):
    nanoseconds = 0

    def total_seconds(self) -> float:
        return (self // MICROSECOND * 1000 + self.nanoseconds) / 10**9

    def __bool__(self) -> bool:
        return any(split(self))

    def __neg__(self) -> Any:
        return timedelta() - self

    def __abs__(self) -> Any:
        return max(self, -self)

    def __str__(self) -> str:
        whole_seconds = timedelta(self.days, self.seconds)
        return f"{whole_seconds}.{self.microseconds:06}{self.nanoseconds:03}"
