"""`descending`, and keys as hooks see them."""

import copy
import dataclasses
import functools
from datetime import date, datetime
from typing import Any

from overhand_core import limits
from overhand_core.errors import Error

_ALWAYS_PLAIN = frozenset([str, int, float, bytes, bool, type(None), date, datetime])


@dataclasses.dataclass(frozen=True, slots=True, repr=False)
class Descending:
    value: Any

    def __repr__(self) -> str:
        return f"descending({self.value!r})"


def descending(value: Any) -> Descending:
    """Reverse the order of a key, or of one part of a key. Later hooks get the plain value."""
    return Descending(value)


def too_deep() -> Error:
    return Error(f"A key is nested more than {limits.KEY_DEPTH} levels deep, or contains itself.")


def is_numpy_scalar(key: Any) -> bool:
    return (
        type(key).__module__ == "numpy"
        and type(key).__name__ != "ndarray"
        and getattr(getattr(key, "dtype", None), "char", "") in tuple("?bhilqnBHILQNefdSU")
    )


@functools.cache
def compared_fields(kind: type) -> tuple[str, ...]:
    return tuple(field.name for field in dataclasses.fields(kind) if field.compare)


def compared_parts(key: Any) -> list[Any]:
    kind: type = type(key)
    return [getattr(key, name) for name in compared_fields(kind)]


def with_compared_parts(key: Any, parts: list[Any]) -> Any:
    """A dataclass's object, which is copied if any of its parts is to be another."""
    kind: type = type(key)
    for name, part in zip(compared_fields(kind), parts, strict=True):
        if part is not getattr(key, name):
            key = copy.copy(key)
            object.__setattr__(key, name, part)
    return key


def plain(key: Any, depth: int = 0) -> Any:
    """`key` as hooks and the output see it: without `descending`, and without NumPy's types."""
    if depth > limits.KEY_DEPTH:
        raise too_deep()
    kind = type(key)
    if kind in _ALWAYS_PLAIN:
        return key
    if kind is Descending:
        return plain(key.value, depth + 1)
    if isinstance(key, tuple | list):
        items = [plain(item, depth + 1) for item in key]
        if all(new is old for new, old in zip(items, key, strict=True)):
            return key
        return tuple.__new__(kind, items) if isinstance(key, tuple) else items
    if kind is frozenset:
        return frozenset(plain(item, depth + 1) for item in key)
    if dataclasses.is_dataclass(kind):
        return with_compared_parts(key, [plain(part, depth + 1) for part in compared_parts(key)])
    return key.item() if is_numpy_scalar(key) else key
