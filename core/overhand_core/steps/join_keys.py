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
    ("bytes", "a str"): "{}.decode()",
    ("a naive datetime", "a date"): "{}.date()",
    ("an aware datetime", "a date"): "{}.date()",
    ("a naive datetime", "an aware datetime"): "{}.replace(tzinfo=UTC)",
}
_SIDES = "on", "other_on"

Spelling = dict[int, str]  # the named and indexed parts of a key, by their places in its kind


def spelling_of(field: Any) -> Spelling:
    parts = enumerate(field, 1) if isinstance(field, list) else [(0, field)]
    return {place: repr(part) for place, part in parts if isinstance(part, str | int)}


def has_empty_text(kind: bytes) -> bool:
    return _EMPTY in kind


def verdict(kinds: Sequence[list[bytes]], spellings: Sequence[Spelling]) -> list[Observation]:
    """What follows from some of the kinds of the left side, and of the right."""
    if not all(kinds):
        return []
    for kind in sorted(set(kinds[0]).intersection(kinds[1])):
        if has_empty_text(kind):
            return [Observation(DOUBT, "empty", _about_empty_texts(kind, spellings[1]).encode())]
    left, right = ([kind.replace(_EMPTY, _TEXT) for kind in side] for side in kinds)
    if set(left).intersection(right):
        return [Observation(PROOF, "kinds")]
    return [Observation(DOUBT, "kinds", _about_kinds([left[0], right[0]], spellings).encode())]


def _about_empty_texts(kind: bytes, spelling: Spelling) -> str:
    field = spelling.get(kind.index(_EMPTY), "...")
    return (
        "Both sides have keys with an empty text, and each of those would match all the others. "
        f"If empty means missing, give other_on the field lambda row: row[{field}] or None. "
        f'If they are meant to match, give both sides lambda row: row[{field}] or "(empty)".'
    )


def _about_kinds(kinds: list[bytes], spellings: Sequence[Spelling]) -> str:
    place = next(at for at, tags in enumerate(zip(*kinds, strict=False)) if tags[0] != tags[1])
    left, right = (_NAMES.get(kind[place], "an object of another class") for kind in kinds)
    advice = "Give on and other_on functions that make keys of one kind, as str does."
    for side, names in enumerate([(left, right), (right, left)]):
        if conversion := _CONVERSIONS.get(names):
            field = spellings[side].get(place, "...")
            converted = conversion.format(f"row[{field}]")
            advice = f"Give {_SIDES[side]} the field lambda row: {converted}."
            if names[0] == "a str":
                kind = conversion.partition("(")[0].partition(".")[0]
                advice += f" If that side is CSV, read it with Csv(types={{{field}: {kind}}})."
    return f"No keys can match: where the left has {left}, the right has {right}. {advice}"
