"""The tables of Arrow, pandas, Polars and NumPy as items. `tabulating` goes the other way.

Importing pyarrow takes longer than a small job does, so it is left until a table is made or met.
"""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from overhand_core.errors import Error, short
from overhand_core.kernel import Column, Columns
from overhand_core.kernel.keys import is_numpy_scalar
from overhand_core.observations import KnownColumns

from . import column_types, gaps

ROWS_AT_ONCE = 10_000  # of a table whose cells may have to become objects
_MOST_TYPES = 4

Cells = Any  # a column, as an Arrow array or as a list of objects


class TableReader:
    """Gives the items of tables, and adds the columns that it meets to `seen`."""

    advice = ""  # for a function that fails on its batch

    def __init__(self, seen: KnownColumns) -> None:
        self.seen = seen

    def rows_of(self, table: Any) -> Iterator[Any] | None:
        """None unless it is a library's table. Outside a batch, a dict is one item."""
        pieces = self.pieces_of(table) if may_be_table(table) else None
        return None if pieces is None else itertools.chain.from_iterable(pieces)

    def pieces_of(self, table: Any) -> Iterator[Columns] | None:
        """A table's rows, some at a time, or None if it is no table. A mapping holds columns."""
        parts = _parts_of(table)
        return None if parts is None else map(self.piece_of, parts)

    def items_of(self, column: Any) -> list[Any]:
        """The cells of a library's column that stands alone, or any other iterable's items."""
        if not hasattr(column, "__array__"):
            return list(column)
        return objects_in(self.cells_of("value", column))

    def lists_of(self, column: Any) -> Iterator[list[Any]]:
        """The cells of a library's column, some at a time, since as objects they are much larger.

        NumPy's arrays are cut first, as Arrow cannot hold them all. The others are cut afterwards,
        so that they keep one list of categories.
        """
        is_numpy = library_of(column) == "numpy"
        for part in _cut(column) if is_numpy else [column]:
            yield from map(objects_in, _cut(self.cells_of("value", part)))

    def piece_of(self, table: Mapping[Any, Any]) -> Columns:
        columns = list(itertools.starmap(self._column_of, table.items()))
        lengths = dict(zip(table, map(len, columns), strict=True))
        if len(set(lengths.values())) > 1:
            raise Error(f"The columns of a table must be equally long, and these are {lengths}.")
        return Columns(max(lengths.values(), default=0), columns, list(table))

    def _column_of(self, name: Any, column: Any) -> Column:
        if isinstance(column, str | bytes) or not hasattr(column, "__iter__"):
            raise Error(f"The column {name!r} is {short(column)}, and not a list or an array.")
        cells = self.cells_of(name, column)
        if isinstance(cells, list):
            return Column(cells)
        if library_of(column) == "numpy" and column.dtype.str[1:] in ("M8[us]", "M8[D]"):
            return Column(column.tolist())  # NumPy makes these objects faster than Arrow does.
        from .parquet.columns import column_of

        return column_of(cells)

    def cells_of(self, name: Any, column: Any) -> Cells:
        cells = self.converted(column)
        self.observe(name, [] if isinstance(cells, list) else [self.type_of(name, cells)])
        return cells

    def type_of(self, name: Any, array: Any) -> bytes:
        """Each batch may have categories of its own, so only the first few lists are carried."""
        kind, known = column_types.type_of(array), self.seen.get(name, [])
        if hasattr(array, "dictionary") and kind not in known and len(known) >= _MOST_TYPES:
            return column_types.type_of(array.from_arrays(array.indices[:0], array.dictionary[:0]))
        return kind

    def observe(self, name: Any, types: list[bytes]) -> None:
        if type(name) is str:
            self.seen[name] = list(dict.fromkeys(self.seen.get(name, []) + types))

    def converted(self, column: Any) -> Cells:
        """Any library's column, with its own type if Arrow has that. A matrix gives arrays."""
        library = library_of(column)
        if (array := _arrow_array(column, library)) is not None:
            return array
        if library == "polars" and hasattr(column, "to_list"):
            return list(column.to_list())
        if library == "pandas" and getattr(column, "ndim", 0) == 1:
            return self.pandas_objects(column.astype(object).tolist(), column.isna().tolist())
        if library != "numpy" or not getattr(column, "ndim", 0):
            return list(column)
        # The rows of a matrix share its memory, which a function may fill again.
        return list(column.tolist() if column.ndim == 1 else column.copy())

    def pandas_objects(self, cells: list[Any], are_missing: list[bool]) -> list[Any]:
        """What pandas calls missing is None, as it is in a file."""
        return [
            None if is_missing else cell.item() if is_numpy_scalar(cell) else cell
            for cell, is_missing in zip(cells, are_missing, strict=True)
        ]


def objects_in(cells: Cells) -> list[Any]:
    if isinstance(cells, list):
        return cells
    from .parquet.arrays import to_python

    return [cell for chunk in getattr(cells, "chunks", [cells]) for cell in to_python(chunk)]


def unchunked(array: Any) -> Any:
    return array.combine_chunks() if hasattr(array, "chunks") else array


def may_be_table(thing: Any) -> bool:
    """A quick test, for `flat_map`, which makes it for each item."""
    return hasattr(thing, "shape") or hasattr(thing, "read_next_batch")


def library_of(thing: Any) -> str:
    return type(thing).__module__.partition(".")[0]


def _parts_of(table: Any) -> Iterable[Mapping[Any, Any]] | None:
    """Each has the columns of some rows. A table with no rows still has one, for its columns."""
    library, kind = library_of(table), type(table).__name__
    if isinstance(table, Mapping):
        if not table or not all(map(_is_labelled_series, table.values())):
            return [table]
        import pandas  # type: ignore[import-untyped]

        return _parts_of(pandas.DataFrame(table))
    if _is_labelled_series(table):
        # As after `groupby("value").size()`, a Series may have no name, or that of its labels.
        names = (table.name, "value", "result")
        name = next((name for name in names if name not in (None, *table.index.names)), 0)
        return _parts_of(table.to_frame(name))
    if library == "numpy" and getattr(table, "ndim", 0) == 1 and table.dtype.names:
        return ({name: part[name] for name in table.dtype.names} for part in _cut(table))
    if (library, kind) == ("polars", "DataFrame"):
        return (part.to_dict() for part in _cut(table))
    if _is_from_pandas(table, "DataFrame"):
        frame = _with_labels_as_columns(table)
        _refuse_repeated_names(frame.columns)
        return (dict(frame.iloc[rows].items()) for rows in _slices(frame, ROWS_AT_ONCE))
    if library == "pyarrow" and kind in ("Table", "RecordBatch"):
        return _parts_of_arrow(table)
    if library == "pyarrow" and hasattr(table, "read_next_batch"):
        batches = itertools.chain([table.schema.empty_table()], table)
        return itertools.chain.from_iterable(map(_parts_of_arrow, batches))
    return None


def _cut(table: Any) -> Iterator[Any]:
    return (table[rows] for rows in _slices(table, ROWS_AT_ONCE))


def _slices(table: Any, size: int) -> Iterator[slice]:
    return (slice(start, start + size) for start in range(0, len(table) or 1, size))


def _parts_of_arrow(table: Any) -> Iterator[Mapping[str, Any]]:
    names = table.schema.names
    _refuse_repeated_names(names)
    for batch in table.to_batches() if hasattr(table, "to_batches") and len(table) else [table]:
        for rows in _slices(batch, 10 * ROWS_AT_ONCE):
            yield dict(zip(names, batch[rows].columns, strict=True))


def _is_from_pandas(thing: Any, class_name: str) -> bool:
    """A subclass counts too, such as GeoPandas' frame."""
    return any(
        kind.__name__ == class_name and kind.__module__.startswith("pandas")
        for kind in type(thing).__mro__
    )


def _label_levels(index: Any) -> list[int]:
    """The levels of a pandas index that hold data. Ints with no name only number the rows."""
    return [
        number
        for number, name in enumerate(index.names)
        if name is not None or (len(index) and index.get_level_values(number).dtype.kind != "i")
    ]


def _is_labelled_series(thing: Any) -> bool:
    return _is_from_pandas(thing, "Series") and bool(_label_levels(thing.index))


def _with_labels_as_columns(frame: Any) -> Any:
    def repeats_a_column(level: int) -> bool:
        labels = frame.index.get_level_values(level)
        return labels.name in frame and labels.equals(type(labels)(frame[labels.name]))

    levels = [level for level in _label_levels(frame.index) if not repeats_a_column(level)]
    return frame.reset_index(levels, allow_duplicates=True) if levels else frame


def _refuse_repeated_names(names: Iterable[Any]) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise Error(f"The table has {count} columns called {name!r}. Give each its own name.")


def _arrow_array(column: Any, library: str) -> Any:
    """None for a column of objects, whose type Arrow would have to guess."""
    kind: Any = getattr(column, "dtype", None)
    if library == "pyarrow" and hasattr(column, "null_count"):
        return unchunked(column)
    is_polars = library == "polars" and hasattr(kind, "is_float")
    if not (is_polars or (library in ("numpy", "pandas") and _has_arrow_type(column))):
        return None
    import pyarrow as pa  # type: ignore[import-untyped]

    try:
        if is_polars:
            array = None if str(kind) == "Object" else column.to_arrow()
        elif library_of(kind) == "numpy" and kind.kind == "f" and not hasattr(column, "_mask"):
            array = gaps.from_floats(column, is_nan_a_gap=library == "pandas")
        else:
            array = pa.array(column)
    except pa.ArrowException:  # such as a Polars Int128, or NumPy's months
        return None
    array = unchunked(array)
    # These libraries keep all text with wide offsets, which says nothing of the data.
    return array.cast(pa.string()) if getattr(array, "type", None) == pa.large_string() else array


def _has_arrow_type(column: Any) -> bool:
    if getattr(column, "ndim", 0) != 1:
        return False
    kind = column.dtype
    if kind.name == "category":
        return kind.categories.inferred_type in ("string", "integer", "floating", "empty")
    return kind.kind in "biufmM" or getattr(kind, "storage", None) == "pyarrow"
