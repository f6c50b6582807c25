"""A pair as named columns, for Csv and Parquet."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from overhand_core.errors import Error

from .fields import field_text


def own_columns(item: Any) -> dict[str, Any] | None:
    """The columns of a dict, named tuple or dataclass."""
    if isinstance(item, Mapping):
        return {name if type(name) is str else field_text(name): v for name, v in item.items()}
    if isinstance(item, tuple):
        return dict(zip(item._fields, item, strict=True)) if hasattr(item, "_fields") else None
    if dataclasses.is_dataclass(type(item)):
        return {field.name: getattr(item, field.name) for field in dataclasses.fields(item)}
    return None


def columns_of(key: Any, value: Any) -> dict[str, Any]:
    """Those without names are called key and value, or key_1, key_2 and so on."""
    of_key, of_value = _columns(key, "key"), _columns(value, "value")
    for name in of_key.keys() & of_value.keys():
        if of_key[name] != of_value[name]:
            raise Error(f"The key and the value both have a column {name!r}. Rename one of them.")
    return of_key | of_value


def _columns(item: Any, name: str) -> dict[str, Any]:
    if item is None:
        return {}
    if (columns := own_columns(item)) is not None:
        return columns
    if isinstance(item, tuple):
        return {f"{name}_{number}": field for number, field in enumerate(item, 1)}
    return {name: item}
