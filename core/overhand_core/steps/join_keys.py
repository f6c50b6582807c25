"""Refusing a join whose keys could never be equal, or would match for being empty.

A *kind* of key has a tag for each part, as `kernel.JoinKey` gives it. Equal keys have one kind.
"""

from collections.abc import Sequence
from typing import Any

from overhand_core.observations import DOUBT, PROOF, Observation

_EMPTY, _TEXT = b"\x2f", b"\x30"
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


def has_empty_text(kind: bytes) -> bool:
    return _EMPTY in kind


def verdict(kinds: Sequence[list[bytes]], spellings: Sequence[Any]) -> list[Observation]:
    """What follows from some of the kinds of the left side and of the right."""
    if not all(kinds):
        return []
    for kind in sorted(set(kinds[0]).intersection(kinds[1])):
        if has_empty_text(kind):
            return [Observation(DOUBT, "empty", _about_empty_texts(kind, spellings).encode())]
    left, right = ([kind.replace(_EMPTY, _TEXT) for kind in side] for side in kinds)
    if set(left).intersection(right):
        return [Observation(PROOF, "kinds")]
    return [Observation(DOUBT, "kinds", _about_kinds([left[0], right[0]], spellings).encode())]


def _about_empty_texts(kind: bytes, spellings: Sequence[Any]) -> str:
    place = kind.index(_EMPTY)
    missing = _arguments(spellings, place, ["", "{} or None"])
    matching = _arguments(spellings, place, ['{} or "(empty)"'] * 2)
    return (
        "Both sides have keys with an empty text, and each of those would match all the others. "
        f"If empty means missing, write {missing}. If they are meant to match, write {matching}."
    )


def _about_kinds(kinds: list[bytes], spellings: Sequence[Any]) -> str:
    place = next(at for at, tags in enumerate(zip(*kinds, strict=False)) if tags[0] != tags[1])
    left, right = (_NAMES.get(kind[place], "an object of another class") for kind in kinds)
    if _NAMES[0x00] in (left, right) or _NAMES[0x50] in (left, right):
        advice = "Give on and other_on keys with the same number of parts."
    else:
        changes = [_CONVERSIONS.get(names, "") for names in [(left, right), (right, left)]]
        if not any(changes):
            changes = ["" if name == "a str" else "str({})" for name in (left, right)]
        advice = f"Write {_arguments(spellings, place, changes)}."
        if "a str" in (left, right):
            advice += " CSV cells are str unless Csv(types=...) gives their column a type."
    return f"No keys can match: where the left has {left}, the right has {right}. {advice}"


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
