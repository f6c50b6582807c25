"""Refusing a join whose keys could never be equal, or would match for being empty.

A *kind* of key has a tag for each part, as `kernel.JoinKey` gives it. Equal keys have one kind.
A side may mix kinds. One that the other side lacks is then a mistake only if it looks like one that
the other side has: "7" beside ints is, and "guest" is not.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from overhand_core.observations import DOUBT, PROOF, Observation

_NUMERAL, _EMPTY, _TEXT = b"\x2e", b"\x2f", b"\x30"
# By their tags in kernel/native/keys.pxi and kernel/rare_keys.py.
_NAMES = {
    0x00: "no further part",
    0x1A: "a number",
    0x30: "a str",
    0x31: "bytes",
    0x40: "a date",
    0x41: "a naive datetime",
    0x42: "an aware datetime",
    0x43: "a UUID",
    0x45: "a naive time",
    0x46: "an aware time",
    0x50: "a tuple",
    0x51: "a list",
}
_CONVERSIONS = {
    ("a str", "a number"): "int({})",
    ("a str", "a date"): "date.fromisoformat({})",
    ("a str", "a naive datetime"): "datetime.fromisoformat({})",
    ("a str", "an aware datetime"): "datetime.fromisoformat({})",
    ("a str", "a UUID"): "UUID({})",
    ("bytes", "a str"): "{}.decode()",
    ("a list", "a tuple"): "tuple({})",
    ("a naive datetime", "a date"): "{}.date()",
    ("an aware datetime", "a date"): "{}.date()",
    ("a naive datetime", "an aware datetime"): "{}.replace(tzinfo=UTC)",
}


def spelling_of(field: Any) -> Any:
    """For a message: each part of a field as an argument, and as an expression of `row`.

    A step keeps this and not the other side's field, whose functions it never calls.
    """
    if isinstance(field, list):
        return list(map(spelling_of, field))
    if callable(field):
        return "...", "..."
    return repr(field), "row" if field is None else f"row[{field!r}]"


def verdict(kinds: Sequence[list[bytes]], spellings: Sequence[Any]) -> Iterator[Observation]:
    """What follows from some of the kinds of the left side and of the right."""
    lefts, rights = ({kind.replace(_NUMERAL, _TEXT) for kind in side} for side in kinds)
    for kind in sorted(lefts & rights):
        if _EMPTY in kind:
            yield Observation(DOUBT, "empty", _about_empty_texts(kind, spellings).encode())
    sides = (sorted({kind.replace(_EMPTY, _TEXT) for kind in side}) for side in (lefts, rights))
    for pair in itertools.product(*sides):
        if pair[0] == pair[1]:
            yield from (Observation(PROOF, name) for name in ("any", pair[0].hex()))
        else:
            yield from _doubts(pair, kinds, spellings)


def _doubts(
    pair: Sequence[bytes], kinds: Sequence[list[bytes]], spellings: Sequence[Any]
) -> Iterator[Observation]:
    """About a kind of the left side and another of the right."""
    place = next(at for at, tags in enumerate(zip(*pair, strict=False)) if tags[0] != tags[1])
    left, right = (_NAMES.get(kind[place], "an object of another class") for kind in pair)
    changes = [_CONVERSIONS.get(names, "") for names in [(left, right), (right, left)]]
    advice = "Give on and other_on keys of one type, with the same number of parts."
    if any(changes):
        advice = f"Write {_arguments(spellings, place, changes)}."
    look_alike = any(changes)
    if "a str" in (left, right):
        advice += " CSV cells are str unless Csv(types=...) gives their column a type."
        texts = kinds[right == "a str"]
        look_alike &= any(kind.startswith(_NUMERAL, place) for kind in texts)
    problem = f"where the left has {left}, the right has {right}. {advice}"
    yield Observation(DOUBT, "any", f"No keys can match: {problem}".encode())
    if look_alike:
        for kind in pair:
            yield Observation(DOUBT, kind.hex(), f"Some keys can never match: {problem}".encode())


def _about_empty_texts(kind: bytes, spellings: Sequence[Any]) -> str:
    place = kind.index(_EMPTY)
    missing = _arguments(spellings, place, ["", "{} or None"])
    matching = _arguments(spellings, place, ['{} or "(empty)"'] * 2)
    return (
        "Both sides have keys with an empty text, and each of those would match all the others. "
        f"If empty means missing, write {missing}. If they are meant to match, write {matching}."
    )


def _arguments(spellings: Sequence[Any], place: int, changes: Sequence[str]) -> str:
    """The call's arguments, with each side's change made to the part at this place in a kind."""
    on, other_on = map(_spelled, spellings, [place] * 2, changes)
    return f"on={on}, other_on={other_on}"


def _spelled(spelling: Any, place: int, change: str) -> str:
    if isinstance(spelling, list):
        parts = (_spelled(part, 0, change * (at == place)) for at, part in enumerate(spelling, 1))
        return f"[{', '.join(parts)}]"
    name, picked = spelling
    if place and change:  # The field gives a tuple, of which only one part is to change.
        return f"lambda row: (..., {change.format('part')}, ...)"
    return f"lambda row: {change.format(picked)}" if change else name
