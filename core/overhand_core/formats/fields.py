"""Any value as plain data, and plain data as the fields of a row or as JSON."""

import dataclasses
import itertools
import json
import math
import os
import re
import sys
from collections import UserString
from collections.abc import Iterable, Iterator, Mapping, MappingView, Sequence, Set
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from numbers import Number
from types import SimpleNamespace
from typing import Any

from overhand_core.errors import Error, short
from overhand_core.kernel import encode_key
from overhand_core.kernel.sequences import SpooledValues

from .scientific import from_numpy, from_pandas

_ITEMS_IN_A_PIECE = 256
_JSON_SCALARS = frozenset([type(None), bool, int, str])
_PLAIN = _JSON_SCALARS | {float, bytes, Decimal, date, time, datetime, timedelta, list, tuple, dict}
# As Arrow, Polars, PyTorch and `array` name the method that gives their contents.
_CONVERTERS = ("as_py", "to_pylist", "to_dicts", "tolist", "to_list")


def as_data(value: Any) -> Any:
    """`value` as one of the `_PLAIN` types. What it contains is left as it is.

    A named tuple stays one. So does a datetime with a `nanosecond`, or a timedelta with
    `nanoseconds`, as pandas' have. NumPy and pandas are consulted only if already imported.
    """
    if type(value) in _PLAIN:
        return value
    if isinstance(value, Enum):
        return as_data(value.value)
    for name, convert in (("numpy", from_numpy), ("pandas", from_pandas)):
        library = sys.modules.get(name)
        data = convert(library, value) if library else value
        if data is not value:
            return as_data(data)
    if isinstance(value, tuple | date | time | timedelta):
        return value
    if isinstance(value, str):
        return str.__str__(value)
    for kind in (int, float, Decimal):
        if isinstance(value, kind):
            return kind(value)
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Number | UserString) or type(value).__module__ == "ipaddress":
        return str(value)
    for view in (_contents, _attributes, _own_text):
        data = view(value)
        if data is not None:
            return data
    for name in _CONVERTERS:
        if hasattr(type(value), name):
            return as_data(getattr(value, name)())
    advice = "Yield its data instead: a str, a number, a list, a dict or a dataclass."
    if hasattr(value, "__next__"):
        advice = "Make it a list first."
    raise Error(f"A {type(value).__qualname__} cannot be written: {short(value)}. {advice}")


def _contents(value: Any) -> list[Any] | dict[Any, Any] | None:
    if isinstance(value, Mapping):
        return dict(value.items())
    if isinstance(value, Sequence | MappingView):
        return list(value)  # type: ignore[arg-type]
    return sorted(value, key=_set_order) if isinstance(value, Set) else None


def _set_order(item: Any) -> bytes:
    try:
        return encode_key(item)
    except Error:
        return encode_key(field_text(item))


def _attributes(value: Any) -> Any:
    """An object's attributes by name, if its class declares them, and otherwise None."""
    kind = type(value)
    if dataclasses.is_dataclass(kind):
        names = [field.name for field in dataclasses.fields(kind)]
    elif hasattr(kind, "__attrs_attrs__"):
        names = [field.name for field in kind.__attrs_attrs__]
    elif hasattr(kind, "__struct_fields__"):  # msgspec
        names = kind.__struct_fields__
    elif hasattr(kind, "model_dump"):  # pydantic
        return as_data(value.model_dump())
    elif hasattr(kind, "__fields_set__"):  # pydantic 1
        return value.dict()
    else:
        return dict(vars(value)) if isinstance(value, SimpleNamespace) else None
    return {name: getattr(value, name) for name in names}


def _own_text(value: Any) -> str | None:
    """What `__str__` gives, if that is the value itself and not a description of it."""
    kind: Any = type(value)
    is_collection = hasattr(kind, "__iter__") or hasattr(kind, "shape")  # Those print a summary.
    has_converter = any(hasattr(kind, name) for name in _CONVERTERS)
    if is_collection or has_converter or kind.__str__ is object.__str__:
        return None
    text = str(value)
    is_repr = text == repr(value) and text.startswith(("<", f"{kind.__name__}("))
    return None if is_repr or re.search(r" at 0x[0-9a-f]+>", text) else text


def fields_of(item: Any) -> tuple[Any, ...]:
    """None has no fields, a tuple has one for each item, and anything else is one."""
    if item is None:
        return ()
    return item if isinstance(item, tuple) else (item,)


def field_text(field: Any) -> str:
    """One field as it is written in a line of text or a CSV cell."""
    if type(field) is str:
        return field
    if type(field) in (int, float):
        return str(field)
    if type(field) is SpooledValues:
        return "".join(json_pieces(field))
    data = as_data(field)
    if data is None:
        return ""
    if isinstance(data, list | tuple | dict):
        return _own_text(field) or json.dumps(jsonable(data), ensure_ascii=False)
    if isinstance(data, bytes):
        return _decoded(data)
    if isinstance(data, date | time):
        return data.isoformat()
    if isinstance(data, float) and isinstance(field, Number) and not isinstance(field, float):
        return str(field)  # A float32 has fewer digits than the float that holds it.
    return str(data)


def _decoded(data: bytes) -> str:
    try:
        return data.decode()
    except UnicodeError:
        raise Error(
            f"The bytes {short(data)} are not UTF-8, so they cannot be written as text. "
            "Decode them, or encode them with base64."
        ) from None


def utf8(text: str) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError as error:
        near = text[max(error.start - 40, 0) : error.end + 40]
        raise Error(
            f"The output has half of a surrogate pair, which is not Unicode text: {short(near)}. "
            "Replace it, as text.encode(errors='replace').decode() does."
        ) from None


def jsonable(value: Any) -> Any:
    """`value` in JSON's own types, with nothing left out and nothing in an unsettled order."""
    if type(value) in _JSON_SCALARS:
        return value
    data = as_data(value)
    if isinstance(data, float):
        if math.isfinite(data):
            return data
        return None if math.isnan(data) else json.dumps(data)  # "Infinity", as Spark writes it
    if isinstance(data, dict):
        members = {_member_name(name): jsonable(item) for name, item in data.items()}
        if len(members) < len(data):
            raise repeated_name(data)
        return members
    if isinstance(data, list | tuple):
        return list(map(jsonable, data))
    return data if type(data) in _JSON_SCALARS else field_text(data)


def json_pieces(values: Iterable[Any]) -> Iterator[str]:
    """A JSON array, bit by bit, for values that do not fit in memory."""
    items, separator = iter(values), ""
    yield "["
    while piece := list(itertools.islice(items, _ITEMS_IN_A_PIECE)):
        yield separator + json.dumps(jsonable(piece), ensure_ascii=False)[1:-1]
        separator = ", "
    yield "]"


def _member_name(name: Any) -> str:
    if type(name) is str:
        return name
    data = as_data(name)
    return json.dumps(data) if isinstance(data, bool | float | None) else field_text(data)


def repeated_name(mapping: Mapping[Any, Any]) -> Error:
    return Error(
        f"Two keys of {short(mapping)} would be written as the same name, and one value would be "
        "lost. Give its keys one type."
    )
