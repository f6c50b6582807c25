"""What the rows of an output need of each column's type, and so which type it gets.

A declared type comes first. Then comes the type that the column has carried, if every value fits it
exactly, and otherwise the one that the values show. Needs add up alike for two row groups, two
parts or two days, so the result does not depend on how the rows were divided.
"""

import contextlib
import functools
import io
import re
from collections.abc import Iterator
from typing import Any

import pyarrow as pa  # type: ignore[import-untyped]
import pyarrow.parquet as pq  # type: ignore[import-untyped]
from msgspec.structs import replace

from overhand_core.errors import Error, short
from overhand_core.structs import FrozenStruct

from .. import column_types
from ..arrow.types import Type, arrow_type, widest


class Needs(FrozenStruct):
    values: Type = None
    carried: tuple[bytes, ...] = ()  # as `column_types` has them
    fits: bool = True  # whether the carried type holds every value exactly
    shape: tuple[int, ...] = ()  # if every value is a NumPy array of this one

    def together_with(self, other: "Needs") -> "Needs":
        if self == other:
            return self
        carried = column_types.fewest(self.carried + other.carried)
        is_gap = self.values is None or other.values is None
        return Needs(
            widest(self.values, other.values),
            carried,
            self.fits and other.fits and (not is_gap or may_have_gaps(carried)),
            self.shape if self.shape == other.shape else (),
        )

    def like(self) -> Any:
        """An array with no cells, of the type to write."""
        carried = column_types.settled(self.carried) if self.fits else None
        if carried is not None:
            return carried
        kind = arrow_type(self.values)
        for _ in self.shape:
            kind = kind.value_type
        return pa.nulls(0, functools.reduce(pa.list_, reversed(self.shape), kind))


class PartSchema(FrozenStruct):
    columns: dict[str, Needs]
    has_rows: bool = True  # If not, the columns are those that rows would have had.

    def together_with(self, other: "PartSchema") -> "PartSchema":
        if self.has_rows != other.has_rows:
            full, empty = (self, other) if self.has_rows else (other, self)
            return PartSchema(
                {
                    name: _also_carrying(own, empty.columns.get(name))
                    for name, own in full.columns.items()
                }
            )
        columns = {}
        for name in self.columns | other.columns:
            ours, theirs = self.columns.get(name, Needs()), other.columns.get(name, Needs())
            with about_column(name):
                columns[name] = ours.together_with(theirs)
        return PartSchema(columns, self.has_rows)


def _also_carrying(needs: Needs, other: Needs | None) -> Needs:
    carried = needs.carried + other.carried if other else needs.carried
    return replace(needs, carried=column_types.fewest(carried))


def may_have_gaps(types: tuple[bytes, ...]) -> bool:
    like = column_types.settled(types)
    return like is None or can_read_gaps(like.type)


def can_read_gaps(kind: Any) -> bool:
    """pyarrow writes a gap where a list of a fixed size belongs, but may then fail to read it."""
    if "fixed_size_list<" not in str(kind):
        return True
    is_required = re.search(r"\[\d+\] not null|not null>\[\d+\]", str(kind))  # it, or its items
    return not is_required and _reads_optional_fixed_size_lists()


@functools.cache
def _reads_optional_fixed_size_lists() -> bool:
    try:
        pq.write_table(pa.table({"": pa.nulls(1, pa.list_(pa.int8(), 2))}), file := io.BytesIO())
        pq.ParquetFile(file).read(use_threads=False)
    except pa.ArrowException:
        return False
    return True


def has_gaps(array: Any) -> bool:
    """Whether a list or a struct is missing in it, at any depth."""
    if not pa.types.is_nested(array.type):
        return False
    parts = array.flatten() if pa.types.is_struct(array.type) else [array.values]
    return bool(array.null_count) or any(map(has_gaps, parts))


@contextlib.contextmanager
def about_column(name: str, cells: Any = ()) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OverflowError, RecursionError, TypeError, ValueError) as error:
        some = cells[:5].to_pylist() if isinstance(cells, pa.Array) else cells[:5]
        example = f" It has {short(some)}." if some else ""
        raise Error(f"The column {name!r} has no one Parquet type: {error}.{example}") from None
