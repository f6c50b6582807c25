"""Fields: what the kernel picks from an item to make a key or a value.

Users give a name, an index, a function, `descending` or a list of these. The classes here are
further kinds, which only Overhand's own steps use. native/fields.pxi evaluates them all, and calls
the functions below for the unusual cases and for its error messages.
"""

import hashlib
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from overhand_core.errors import Error, short

from .keys import Descending, is_numpy_scalar

LACKING = object()
Findings = tuple[bool, str, str, bool, set[bytes]]  # all that a `Watched` has seen


@dataclass(frozen=True)
class Constant:
    value: Any


@dataclass(frozen=True)
class _Wrapper:
    of: Any  # another field


class Present(_Wrapper):
    """1, or 0 where the field is *missing*: None, pandas' NA, or pandas' or NumPy's NaT."""


class Known(_Wrapper):
    """The field, with None for whatever is missing, also within a tuple or a list."""


class Comparable(_Wrapper):
    """As `Known`, but dicts and arrays, at any depth, become keys that are equal when they are."""


class Countable(_Wrapper):
    """The field, which is refused if it could not be a key."""


class UnlessPlain(_Wrapper):
    """The field, or None where its key would give it back exactly."""


class Addend(_Wrapper):
    """As `addend` gives it, or None where it is missing."""


class Rank(_Wrapper):
    """The field as an encoded key, or None where it is missing."""


class Encoded(_Wrapper):
    """The field as bytes, which give a new copy of it each time that they are decoded."""


@dataclass(frozen=True)
class Within:
    """A field of a field."""

    outer: Any
    inner: Any


class Watched:
    """A name that gives None where a row lacks it, and keeps what one task has seen of it.

    `is_declared_text` is given for a field that puts items in order, and is asked about its name.
    """

    is_found = False
    if_never_found = ""  # the message
    numeral = ""  # the first, while `checks_numerals`

    def __init__(
        self, name: str, is_declared_text: Callable[[str], bool] | None, allows_blanks: bool
    ) -> None:
        self.name, self._is_declared_text = name, is_declared_text
        self._allows_blanks = allows_blanks
        # This stays true for as long as the field has held only numerals and gaps.
        self.checks_numerals = is_declared_text is not None
        # Numerals that all have one shape are in order as text too, so two are enough to keep.
        self.shapes: set[bytes] = set()

    def of(self, item: Any) -> Any:
        """The field's value, or `LACKING`."""
        value = _find(item, self.name)
        if value is LACKING and not self.if_never_found:
            self.if_never_found = f"{_no_field(item, self.name)}\nItem:   {short(item)}"
        return value

    def see(self, value: Any) -> bool:
        """Take a value, or None for a gap. Return whether there is more to learn from others."""
        self.is_found = True
        if not self.checks_numerals or value is None:
            return self.checks_numerals
        if not isinstance(value, str):
            self.checks_numerals = isinstance(value, float) and value != value  # pandas' gap
        elif not value.strip():
            if not self._allows_blanks:
                self.shapes.add(b"blank")
        elif not _is_numeral(value):
            self.checks_numerals = False
        else:
            self._see_numeral(value)
        return self.checks_numerals

    def findings(self) -> Findings:
        message = "" if self.is_found else self.if_never_found
        return self.is_found, message, self.numeral, self.checks_numerals, self.shapes

    def add(self, findings: Findings) -> None:
        """Take in what another task has seen."""
        is_found, message, numeral, checks_numerals, shapes = findings
        self.is_found |= is_found
        self.if_never_found = self.if_never_found or message
        self.numeral = self.numeral or numeral
        self.checks_numerals &= checks_numerals
        if len(self.shapes) < 2:
            self.shapes |= shapes

    def _see_numeral(self, text: str) -> None:
        if len(self.shapes) < 2:
            self.shapes.add(b"%d digits" % len(text) if text.isdigit() else text.encode())
        if not self.numeral and any(map(str.isdigit, text)):  # "Nan" may be someone's name.
            assert self._is_declared_text
            self.numeral, self.checks_numerals = text, not self._is_declared_text(self.name)


def _is_numeral(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return "_" not in text  # Only Python reads 2024_01 as a number.


def with_leaves(field: Any, change: Callable[[Any], Any]) -> Any:
    """The field, with a change to each name, index, function and None that picks from the item."""
    if isinstance(field, list):
        return [with_leaves(part, change) for part in field]
    if isinstance(field, Descending):
        return Descending(with_leaves(field.value, change))
    if isinstance(field, Within):
        return Within(with_leaves(field.outer, change), with_leaves(field.inner, change))
    if isinstance(field, _Wrapper):
        return replace(field, of=with_leaves(field.of, change))
    return field if isinstance(field, Constant) else change(field)


def leaves(field: Any) -> list[Any]:
    found: list[Any] = []
    with_leaves(field, found.append)
    return found


def digest(encoded: bytes) -> bytes:
    """What stands for a row in a key, so that a shuffle need not carry the row twice."""
    return hashlib.blake2b(encoded, digest_size=20).digest()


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
    value = _find(item, name)
    if value is LACKING:
        raise _no_field(item, name)
    return value


def _find(item: Any, name: str) -> Any:
    """This refuses an item that could have no fields at all, such as a line of text."""
    if isinstance(item, Mapping):
        try:
            return item[name]
        except KeyError:
            return LACKING
    if not isinstance(item, str | bytes | list) and type(item) is not tuple:
        try:
            return getattr(item, name)
        except AttributeError as error:
            if error.name != name:  # A property has a fault of its own.
                raise
        if not isinstance(item, int | float):
            return LACKING
    raise _no_field(item, name)


def _no_field(item: Any, name: str) -> Error:
    if isinstance(item, Mapping):
        return Error(
            f"The item has no field {name!r}. It has {short(list(item))}. Where every item may "
            f"lack it, write lambda item: item.get({name!r}). Where a join's right side calls it "
            "something else, give other_on."
        )
    advice = "Use an index or a function in place of the name."
    if isinstance(item, str):
        advice = "If these are lines of a table, give read() their format, such as overhand.Csv()."
    elif type(item) is tuple:
        advice = f"After a join, items are pairs: write lambda pair: pair[0][{name!r}]."
    elif not isinstance(item, bytes | list | int | float | None):
        advice = f"It has {short([each for each in dir(item) if not each.startswith('_')])}."
    return Error(f"The item is a {type(item).__name__}, which has no field {name!r}. {advice}")


def no_index(item: Any, index: int) -> Error:
    advice = "Use a name or a function in place of the index."
    if isinstance(item, str | list | tuple):
        advice = f"Its length is {len(item)}, and indices start at 0."
    return Error(f"The item is a {type(item).__name__} with nothing at {index}. {advice}")


def addend(value: Any, field: Any) -> Any:
    """Refuse what + would join end to end. NumPy's numbers become Python's, which are wider."""
    # A Counter is a dict, but one that can be added.
    if not isinstance(value, str | bytes | list | tuple | set) and type(value) is not dict:
        return value.item() if is_numpy_scalar(value) else value
    advice = 'Name the field that has the number, as in agg.sum("price") or agg.sum(1).'
    if isinstance(value, str | bytes):
        advice = how_to_convert(field if isinstance(field, str) else "price")
    elif isinstance(value, list) and isinstance(field, str):
        advice = f"To add vectors, write lambda row: numpy.array(row[{quoted(field)}])."
    raise Error(f"{short(value)} is a {type(value).__name__}, which cannot be added up. {advice}")


def quoted(name: str) -> str:
    return json.dumps(name, ensure_ascii=False)


def how_to_convert(name: str) -> str:
    return (
        f"Convert it first: read it with overhand.Csv(types={{{quoted(name)}: float}}), or write "
        f"lambda row: float(row[{quoted(name)}]) for the field."
    )
