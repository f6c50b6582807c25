"""Fields: what the kernel picks from an item to make a key or a value.

Users give a name, an index, a function, `descending` or a list of these. The classes here are
further kinds, which only Overhand's own steps use. native/fields.pxi evaluates them all, and calls
the functions below for the unusual cases and for its error messages.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from overhand_core.errors import Error, short

from .keys import Descending


@dataclass(frozen=True)
class Constant:
    value: Any


@dataclass(frozen=True)
class _Wrapper:
    of: Any  # another field


class Present(_Wrapper):
    """1, or 0 where the field is None."""


class Addend(_Wrapper):
    """The field, unless adding it would join things end to end."""


class Rank(_Wrapper):
    """The field as an encoded key, or None where it is None."""


class Encoded(_Wrapper):
    """The field as bytes, which give a new copy of it each time that they are decoded."""


@dataclass(frozen=True)
class Otherwise(_Wrapper):
    """The field, or `value` where it is None."""

    value: Any


@dataclass(frozen=True)
class Within:
    """A field of a field."""

    outer: Any
    inner: Any


def calls_a_function(field: Any) -> bool:
    if isinstance(field, list):
        return any(map(calls_a_function, field))
    if isinstance(field, Descending):
        return calls_a_function(field.value)
    if isinstance(field, Within):
        return calls_a_function([field.outer, field.inner])
    return calls_a_function(field.of) if isinstance(field, _Wrapper) else callable(field)


def label(field: Any) -> str:
    if isinstance(field, list):
        return f"[{', '.join(map(label, field))}]"
    if isinstance(field, Descending):
        return f"descending({label(field.value)})"
    return function_label(field) if callable(field) else short(field)


def function_label(function: Callable[..., Any]) -> str:
    function = getattr(function, "func", function)  # of a partial
    return str(getattr(function, "__name__", type(function).__name__)).strip("<>")


def named(item: Any, name: str) -> Any:
    """The field of this name in a mapping, or the attribute of any other object."""
    if isinstance(item, Mapping):
        try:
            return item[name]
        except KeyError:
            raise Error(
                f"The item has no field {name!r}. It has {short(list(item))}. Where only some "
                f"items have it, write lambda item: item.get({name!r}). Where a join's right side "
                "calls it something else, give other_on."
            ) from None
    if not isinstance(item, str | bytes | list) and type(item) is not tuple:
        try:
            return getattr(item, name)
        except AttributeError as error:
            if error.name != name:  # A property has a fault of its own.
                raise
    advice = "Use an index or a function in place of the name."
    if isinstance(item, str):
        advice = "If these are lines of a table, give read() their format, such as overhand.Csv()."
    elif type(item) is tuple:
        advice = f"After a join, items are pairs: write lambda pair: pair[0][{name!r}]."
    raise Error(f"The item is a {type(item).__name__}, which has no field {name!r}. {advice}")


def no_index(item: Any, index: int) -> Error:
    advice = "Use a name or a function in place of the index."
    if isinstance(item, str | list | tuple):
        advice = f"Its length is {len(item)}, and indices start at 0."
    return Error(f"The item is a {type(item).__name__} with nothing at {index}. {advice}")


def not_an_addend(value: Any) -> Error:
    advice = 'Convert it first, as in agg.sum(lambda row: float(row["price"])).'
    if not isinstance(value, str | bytes):
        advice = 'Name the field that has the number, as in agg.sum("price") or agg.sum(1).'
    return Error(f"{short(value)} is a {type(value).__name__}, which cannot be added up. {advice}")
