"""All of a result's items as one table, with the columns that a file of them would have."""

import itertools
from collections.abc import Iterable
from typing import Any

import pyarrow as pa  # type: ignore[import-untyped]

from overhand_core.errors import Error
from overhand_core.kernel import columns_in, decode_values, encode_values
from overhand_core.observations import KnownColumns

from . import tabulating
from .columns import named_fields
from .tables import ROWS_AT_ONCE, Cells


def to_arrow(items: Iterable[Any], known: KnownColumns) -> Any:
    arrays = {}
    for name, cells in _columns_of(items, known).items():
        array = tabulating.exact_array(cells, known.get(name, []))
        try:
            arrays[name] = tabulating.written_array(name, cells) if array is None else array
        except Error as error:
            raise Error(f"{error} to_pandas() can hold it, as objects.") from None
    return pa.table(arrays)


def to_pandas(items: Iterable[Any], known: KnownColumns) -> Any:
    import pandas  # type: ignore[import-untyped]

    columns = {}
    for name, cells in _columns_of(items, known).items():
        array, _ = tabulating.flat_array(cells, known.get(name, []))
        columns[name] = tabulating.series_of(cells, array)
    return pandas.DataFrame(columns)


def _columns_of(items: Iterable[Any], known: KnownColumns) -> dict[str, Cells]:
    blocks, rest = [], iter(items)  # Encoded, they take a fraction of the memory.
    while some := list(itertools.islice(rest, ROWS_AT_ONCE)):
        pairs = (item if type(item) is tuple and len(item) == 2 else (None, item) for item in some)
        blocks.append(encode_values(itertools.chain.from_iterable(pairs)))
    if not blocks and known:
        return {name: [] for name in known}
    clashes: set[str] = set()
    pieces = [_piece_of(block, clashes) for block in blocks]
    if clashes:  # Such a name is two columns in every row, and also in those before the clash.
        names = {name for _, columns in pieces for name in columns}
        renamed = {name: _free_name(name, names) for name in sorted(clashes)}
        pieces = [_piece_of_pairs(block, clashes, renamed) for block in blocks]
    return tabulating.joined(pieces)


def _piece_of(block: bytes, clashes: set[str]) -> tabulating.Piece:
    columns = columns_in(block, has_keys=True)
    if columns is None:
        return _piece_of_pairs(block, clashes, {})
    return tabulating.piece_of_columns(columns)


def _piece_of_pairs(block: bytes, clashes: set[str], renamed: dict[str, str]) -> tabulating.Piece:
    """Adds to `clashes` the names under which the two sides of a pair differ."""
    rows, sides = [], iter(decode_values(block))
    of_keys: dict[str, Any] = {}  # These columns come first, even if the first key is None.
    for key, value in zip(sides, sides, strict=True):
        left = named_fields(key, "key", tabulating.row_or_none)
        right = named_fields(value, "value", tabulating.row_or_none)
        for name in left.keys() & right.keys():
            if not _are_equal(left[name], right[name]):
                clashes.add(name)
        if renamed:
            right = {renamed.get(name, name): cell for name, cell in right.items()}
        of_keys |= left
        rows.append(left | right)
    length, columns = tabulating.piece_of_rows(rows)
    return length, of_keys | columns


def _are_equal(first: Any, second: Any) -> bool:
    """`==` alone would not do for a NaN or an array."""
    if encode_values([first]) == encode_values([second]):
        return True
    return isinstance(first, int | float) and (first == second) is True


def _free_name(name: str, taken: set[str]) -> str:
    while name in taken:
        name += "_right"
    taken.add(name)
    return name
