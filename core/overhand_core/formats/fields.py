"""A pair as a row of text fields, for the formats that write rows."""

import dataclasses
import json
from datetime import date, time
from enum import Enum
from typing import Any

from overhand_core.errors import Error, brief
from overhand_core.kernel import encode_key
from overhand_core.kernel.sequences import SpooledValues


def fields_of(item: Any) -> tuple[Any, ...]:
    """None has no fields, a tuple has one for each item, and anything else is one."""
    if item is None:
        return ()
    return item if isinstance(item, tuple) else (item,)


def field_text(field: Any) -> str:
    if field is None:
        return ""
    if isinstance(field, Enum):
        return field_text(field.value)
    if isinstance(field, str):
        return field
    if isinstance(field, date | time):
        return field.isoformat()
    if isinstance(field, list | tuple | dict | set | frozenset | SpooledValues) or _is_array(field):
        return json.dumps(jsonable(field), ensure_ascii=False)
    if hasattr(field, "__next__"):
        raise Error(f"A {type(field).__name__} cannot be written as a field. Make it a list first.")
    return str(field)


def _is_array(value: Any) -> bool:
    return getattr(value, "ndim", 0) > 0 and hasattr(value, "tolist")


def jsonable(value: Any) -> Any:
    """`value` in JSON's own types, with nothing left out and nothing in an unsettled order."""
    if value is None or type(value) in (str, int, float, bool):
        return value
    if isinstance(value, Enum):
        return jsonable(value.value)
    if isinstance(value, str | int | float):
        return value
    if isinstance(value, dict):
        return {_member_name(key): jsonable(item) for key, item in value.items()}
    if isinstance(value, list | tuple | SpooledValues):
        return [jsonable(item) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(map(jsonable, value), key=_set_order)
    if dataclasses.is_dataclass(type(value)):
        names = (field.name for field in dataclasses.fields(value))
        return {name: jsonable(getattr(value, name)) for name in names}
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeError:
            raise Error(
                f"JSON cannot hold the bytes {brief(value)}. Encode them as text first."
            ) from None
    if hasattr(value, "tolist"):
        return jsonable(value.tolist())
    return field_text(value)


def _member_name(key: Any) -> Any:
    name = jsonable(key)
    return field_text(name) if isinstance(name, list | dict) else name


def _set_order(item: Any) -> bytes:
    return encode_key(json.dumps(item) if isinstance(item, list | dict) else item)
