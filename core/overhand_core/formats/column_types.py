"""The types that columns carry from a source to an output, as bytes that can be observed.

A plain type is its name in Arrow, such as b"int64", so that a reader of text need not import
pyarrow. Any other is an Arrow stream of one column, which has room for a dictionary's categories.
"""

import functools
from collections.abc import Iterable
from typing import Any

from overhand_core.observations import KnownColumns

TEXT, INT, FLOAT, BOOL = b"string", b"int64", b"double", b"bool"
DATE, DATETIME = b"date32", b"timestamp[us]"
_STREAM = b"\xff\xff\xff\xff"  # how an Arrow stream starts
_PLAIN = {str: TEXT, int: INT, float: FLOAT, bool: BOOL, bytes: b"binary", type(None): b"null"}


class GivenColumns(dict[str, list[bytes]]):
    """The known columns of some items, and the `former` ones of those that a function made them of.

    The items may lack a former column. If they have it, its type is worth trying.
    """

    former: KnownColumns


def type_of(array: Any) -> bytes:
    """The type of an Arrow array."""
    import pyarrow as pa  # type: ignore[import-untyped]

    if str(array.type).encode() in _PLAIN.values():
        return str(array.type).encode()
    batch, sink = pa.record_batch([array[:0]], [""]), pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema) as writer:
        writer.write_batch(batch)
    return bytes(sink.getvalue())


@functools.lru_cache(1024)
def empty_array(kind: bytes) -> Any:
    """An Arrow array of this type, with no cells."""
    import pyarrow as pa

    if kind.startswith(_STREAM):
        return pa.ipc.open_stream(kind).read_next_batch().column(0)
    return pa.nulls(0, pa.type_for_alias(kind.decode()))  # `pa.array` would import pandas.


def settled(types: Iterable[bytes]) -> Any:
    """An array with no cells, of the one type that has room for the values of all these.

    It is None if there are no types, or if some value would come back as another: an int as a
    float, for one.
    """
    return _settled(tuple(dict.fromkeys(types)))


@functools.lru_cache(1024)
def _settled(types: tuple[bytes, ...]) -> Any:
    from .arrow import settling

    return settling.settled(list(map(empty_array, types)))


@functools.lru_cache(1024)
def fewest(types: tuple[bytes, ...]) -> tuple[bytes, ...]:
    """Types that settle as these do. Each of many files may have its own categories."""
    types = tuple(dict.fromkeys(types))
    like = _settled(types) if len(types) > 1 else None
    return types if like is None else (type_of(like),)


def exact_array(cells: list[Any], types: Iterable[bytes] = ()) -> Any:
    """An Arrow array from which each cell reads back just as it is, or None if there is none.

    It has the type that the column's carried `types` settle on if that is exact, and otherwise the
    one that the cells show.
    """
    from .arrow.building import exact_or_none

    like = settled(types)
    array = None if like is None else exact_or_none(cells, like)
    if array is not None:
        return array
    first = next((cell for cell in cells if cell is not None), None)
    if type(first) in _PLAIN:  # This saves going through the cells to find their type.
        array = exact_or_none(cells, empty_array(_PLAIN[type(first)]))
    return exact_or_none(cells) if array is None else array
