"""How Hadoop places and orders keys, oddities included, so that each lands in the same file."""

import array
import functools
import re
from collections.abc import Callable, Iterable, Iterator
from decimal import Decimal
from typing import Any, NamedTuple

from overhand_core.api.partitioners import HashPartitioner
from overhand_core.errors import UsageError
from overhand_core.kernel.keys import descending

_POSITION = r"(\d+)(?:\.(\d+))?([nr]*)"
_LEADING_NUMBER = re.compile(rb"(-?)(\d*)(?:\.(\d*))?")


class KeySpec(NamedTuple):
    """One -k option. Fields and bytes count from 1, and an end of 0 means the very end."""

    first_field: int = 1
    first_byte: int = 1
    last_field: int = 0
    last_byte: int = 0
    flags: str = ""


def parse_specs(options: str) -> list[KeySpec]:
    specs, shared_flags = [], ""
    for word in re.sub(r"-k\s+", "-k", options).split():
        if found := re.fullmatch(rf"-k{_POSITION}(?:,{_POSITION})?", word):
            first, start, flags, last, end, more_flags = found.groups()
            numbers = int(first), int(start or 1), int(last or 0), int(end or 0)
            specs.append(KeySpec(*numbers, flags + (more_flags or "")))
        elif word in ("-n", "-r", "-nr"):
            shared_flags += word
        else:
            raise UsageError(f"{word} in {options!r} is not -n, -r, -nr or like -k2.1,3nr.")
    if options and not specs:
        specs = [KeySpec()]
    return [spec._replace(flags=spec.flags or shared_flags) for spec in specs]


def _selected(key: bytes, separator: bytes, specs: list[KeySpec]) -> Iterator[bytes | None]:
    # Hadoop looks for the next separator one byte after the last, yet steps over the whole of it.
    # With a separator of several bytes the later fields are shifted, and so they are here.
    starts, lengths, at = [0], [], 0
    while (found := key.find(separator, at)) >= 0:
        lengths.append(found - at)
        starts.append(starts[-1] + found - at + len(separator))
        at = found + 1
    lengths.append(len(key) - at)
    for spec in specs:
        is_there = spec.first_field <= len(starts)
        start = starts[max(spec.first_field, 1) - 1] + spec.first_byte - 1 if is_there else len(key)
        end = len(key)
        if 0 < spec.last_field <= len(starts):
            end = starts[spec.last_field - 1] + (spec.last_byte or lengths[spec.last_field - 1])
        yield key[start:end] if 0 <= start < len(key) else None


def _java_hash(units: Iterable[int], hashed: int) -> int:
    for unit in units:
        hashed = (31 * hashed + unit) & 0xFFFFFFFF
    return hashed


def text_hash(key: bytes | int) -> int:
    """Java's hash of a Text, or of the LongWritable that the identity mapper passes on."""
    return key & 0xFFFFFFFF if isinstance(key, int) else _java_hash(array.array("b", key), 1)


def key_field_hash(separator: bytes, specs: list[KeySpec], key: bytes | int) -> int:
    text = str(key) if isinstance(key, int) else key.decode(errors="replace")
    if not specs:
        return _java_hash(memoryview(text.encode("utf-16")[2:]).cast("H"), 0)
    selected = b"".join(filter(None, _selected(text.encode(), separator, specs)))
    return _java_hash(array.array("b", selected), 0)


def sort_key(separator: bytes, specs: list[KeySpec], key: bytes) -> tuple[Any, ...]:
    """KeyFieldBasedComparator's order. The key comes last, to settle ties and to be found again."""
    parts = []
    for spec, part in zip(specs, _selected(key, separator, specs), strict=True):
        value = _number(part) if part is not None and "n" in spec.flags else part
        parts.append(descending(value) if "r" in spec.flags else value)
    return *parts, key


def _number(text: bytes) -> int | Decimal:
    found = _LEADING_NUMBER.match(text)
    assert found
    sign, whole, fraction = (part.decode() for part in found.groups(b""))
    return (
        Decimal(f"{sign}0{whole}.{fraction}")
        if fraction or len(whole) > 18
        else int(f"{sign}0{whole}")
    )


class HadoopPartitioner(HashPartitioner):
    """`rules` has all that decides where a key goes and in what order, for resume to compare."""

    def __init__(self, hash_of: Callable[[Any], int], rules: object) -> None:
        super().__init__()
        self.hash_of, self.rules = hash_of, rules

    def placer(self, reducers: int) -> Callable[[Any], int] | None:
        @functools.lru_cache(1 << 16)
        def place(key: Any) -> int:
            return (self.hash_of(raw_key(key)) & 0x7FFFFFFF) % reducers

        return place if reducers > 1 else None


def raw_key(key: Any) -> Any:
    return key[-1] if isinstance(key, tuple) else key
