"""A pair as named columns, for Csv and Parquet."""

from collections.abc import Callable
from typing import Any

from overhand_core.errors import Error

from .fields import as_data, field_text, repeated_name


def own_columns(item: Any) -> dict[str, Any] | None:
    """The columns of a named tuple, or of whatever is a dict as data: a dataclass, for one."""
    data = as_data(item)
    if isinstance(data, tuple):
        return dict(zip(data._fields, data, strict=True)) if hasattr(data, "_fields") else None
    if type(data) is not dict:
        return None
    columns = {name if type(name) is str else field_text(name): cell for name, cell in data.items()}
    if len(columns) < len(data):
        raise repeated_name(data)
    return columns


def columns_of(key: Any, value: Any) -> dict[str, Any]:
    """A pair's fields by name. Unnamed ones are called key and value, or key_1 and so on."""
    of_key, of_value = named_fields(key, "key"), named_fields(value, "value")
    for name in of_key.keys() & of_value.keys():
        if of_key[name] != of_value[name]:
            raise Error(
                f"The key and the value both have a column {name!r}. Rename one of them. "
                "If they come from join, use merge in its place."
            )
    return of_key | of_value


def named_fields(
    item: Any, name: str, columns_of_row: Callable[[Any], dict[str, Any] | None] = own_columns
) -> dict[str, Any]:
    """One side of a pair, as columns."""
    if item is None:
        return {}
    columns = columns_of_row(item)
    if columns is not None:
        return columns
    if isinstance(item, tuple):
        return {f"{name}_{number}": field for number, field in enumerate(item, 1)}
    return {name: item}
