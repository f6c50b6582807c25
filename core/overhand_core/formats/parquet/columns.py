"""Between Arrow's arrays and the kernel's columns, with no object for a text, number or bool.

An array gets the type that its cells would give it as Python's objects. So a function sees the same
table whether its items came as columns or as rows, and a small int cannot overflow in only one.
"""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa  # type: ignore[import-untyped]

from overhand_core.kernel import Column, Columns

from .arrays import to_python

_WIDEST = {
    pa.type_for_alias(alias): widest
    for widest, aliases in {
        "int64": "int8 int16 int32 int64 uint8 uint16 uint32 uint64",
        "double": "float double",
        "string": "string large_string string_view",
        "binary": "binary large_binary binary_view",
        "bool": "bool",
    }.items()
    for alias in aliases.split()
}


def column_of(array: Any, finer: Any = None) -> Column:
    """An Arrow array as a Column. `finer` is as for `to_python`."""
    try:
        column = _in_place(array)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):  # an int past 63 bits, or bad UTF-8
        column = None
    return Column(to_python(array, finer)) if column is None else column


def _in_place(array: Any) -> Column | None:
    """A Column over the array's own buffers, or None if its cells have to become objects."""
    is_coded = pa.types.is_dictionary(array.type)
    kind = array.type.value_type if is_coded else array.type
    name = None if isinstance(kind, pa.BaseExtensionType) else _WIDEST.get(kind)
    if not name:
        return None
    if is_coded:
        array = array.dictionary_decode()
    widest = pa.type_for_alias(name)
    if kind != widest:
        array = array.cast(widest)
    column = Column.from_buffers(name, len(array), array.offset, array.buffers())
    if name == "string" and not column.is_ascii:
        array.validate(full=True)
    return column


def arrays_of(columns: Columns) -> Iterator[Any]:
    """An array for each column, or a list where its cells are objects."""
    for name, parts in columns.arrays():
        if name is None:
            yield parts
            continue
        buffers = [None if part is None else pa.py_buffer(part) for part in parts]
        array = pa.Array.from_buffers(pa.type_for_alias(name), len(columns), buffers)
        try:
            if name == "string" and not parts[-1].isascii():
                array.validate(full=True)
        except pa.ArrowInvalid:  # A str can have a lone surrogate, and UTF-8 cannot.
            column = Column.from_buffers(name, len(columns), 0, parts)
            array = list(Columns(len(columns), [column], is_bare=True))
        yield array
