"""Columns that no type holds exactly, on their way through a batch function.

A function has to compute with ints among floats, and yet change nothing in them if it passes them
on. So it gets a *stand-in* of the nearest type. Where it returns nothing but the stand-in's values,
in the stand-in's type, they turn back into the originals.
"""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import pyarrow as pa  # type: ignore[import-untyped]

from overhand_core.errors import Error
from overhand_core.kernel import decode_values, encode_values

from .tables import Cells, objects_in, unchunked

# Other columns, each as it was given and as it was returned.
Neighbours = Callable[[], list[tuple[Cells, Cells]]]


class _Object(pa.ExtensionScalar):  # type: ignore[misc]
    def as_py(self, **options: Any) -> Any:
        return None if self.value is None else decode_values(self.value.as_py())[0]


class Objects(pa.ExtensionType):  # type: ignore[misc]
    """Arrow has no column of objects, so this holds them encoded."""

    def __init__(self) -> None:
        # With large_binary, a join in Arrow ends the process.
        super().__init__(pa.binary(), "overhand.objects")

    def __arrow_ext_serialize__(self) -> bytes:
        return b""

    @classmethod
    def __arrow_ext_deserialize__(cls, storage_type: Any, serialized: bytes) -> "Objects":
        return cls()

    def __arrow_ext_scalar_class__(self) -> type:
        return _Object


class StandIn:
    def __init__(self, originals: Cells, array: Any) -> None:
        self._originals, self._array = originals, array
        self.is_number = pa.types.is_primitive(array.type)  # or a time
        self._matched: set[int] = set()  # A large result is read in several parts.

    def originals_of(self, cells: Cells, neighbours: Neighbours) -> Cells | None:
        """None if the function has changed the column."""
        from pyarrow import compute

        given, returned = self._array, cells
        # Another library may have its own type for a list, but for a number that is a cast.
        is_number = not isinstance(cells, list) and pa.types.is_primitive(cells.type)
        if is_number != self.is_number or (is_number and cells.type != given.type):
            return None
        if given.type != pa.float64():  # Arrow cannot look up a value of every type.
            given, returned = (pa.array(_keys(side), pa.large_binary()) for side in (given, cells))
        rows = compute.index_in(returned, given)  # for each cell, the first row that had its value
        if rows.null_count:
            return None
        if not isinstance(self._originals, list):
            return unchunked(self._originals.take(rows))
        rows, first_rows = rows.to_pylist(), compute.index_in(given, given).to_pylist()
        if self._encoded(first_rows) != encode_values(self._originals):  # as with 1 beside 1.0
            rows = self._told_apart(first_rows, rows, neighbours)
        return decode_values(self._encoded(rows))  # These are copies, so no two rows share one.

    def _encoded(self, rows: list[int]) -> bytes:
        return encode_values([self._originals[row] for row in rows])

    def _told_apart(
        self, given: list[int], returned: list[int], neighbours: Neighbours
    ) -> list[int]:
        """Rows with equal values are known by the rest of the row, or else by their order."""
        befores: list[Any] = [given]
        afters: list[Any] = [returned]
        for before, after in (map(_keys, sides) for sides in neighbours()):
            if set(after) <= set(before):
                befores.append(before)
                afters.append(after)
        candidates = defaultdict(list)
        for row, key in reversed(list(enumerate(zip(*befores, strict=True)))):
            if row not in self._matched:
                candidates[key].append(row)
        found = []
        for key in zip(*afters, strict=False):  # Columns of unequal lengths are refused later.
            rows = candidates.get(key, [key[0]])
            found.append(rows.pop() if len(rows) > 1 else rows[0])
        self._matched.update(found)
        return found


def _keys(cells: Cells) -> list[bytes | None]:
    """To compare cells by, NaNs and arrays too."""
    try:
        return [encode_values([cell]) for cell in objects_in(cells)]
    except Error:  # A column that cannot be pickled was never a stand-in.
        return [None] * len(cells)
