"""Between items and the tables of Arrow, pandas, Polars and NumPy.

Importing pyarrow takes longer than a small job does, so it is left until a table is made or met.
"""

import io
import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from overhand_core.errors import Error, short
from overhand_core.kernel import Column, Columns, Pairing, columns_in, encode_values
from overhand_core.kernel.keys import is_numpy_scalar

from .columns import own_columns
from .parquet import Parquet

_ROWS_AT_ONCE = 10_000  # of a table whose cells may have to become objects
_EXACT_IN_A_FLOAT = 2**53


def as_arrow(items: Sequence[Any]) -> Any:
    """Items as an Arrow table. Items that are not rows make one column, `value`."""
    from .parquet import writing

    if isinstance(items, Columns) and (items.is_bare or set(map(type, items.names or ())) == {str}):
        columns: Columns | None = items
    else:  # A value that would need a pickle is no plain row, so its bytes do not matter.
        columns = columns_in(encode_values(items, lambda value: b""), has_keys=False)
    if columns is not None:
        return writing.table_of(writing.cells_in(columns), len(items))
    rows = []
    for item in items:
        row = item if type(item) is dict else own_columns(item)
        rows.append({"value": item} if row is None else row)
    return writing.table_of(writing.cells_by_name(rows), len(rows))


def joined(tables: Sequence[Any]) -> Any:
    """One Arrow table of them all, or None if their columns differ."""
    import pyarrow  # type: ignore[import-untyped]

    if any(table.schema != tables[0].schema for table in tables):
        return None
    return pyarrow.concat_tables(tables).combine_chunks()


def frame_of(table: Any) -> Any:
    return table.to_pandas(integer_object_nulls=any(map(_would_be_rounded, table.columns)))


def _would_be_rounded(column: Any) -> bool:
    """Whether NumPy or pandas would lose digits: they make floats of ints if any is missing."""
    if str(column.type) not in ("int64", "uint64") or not 0 < column.null_count < len(column):
        return False
    present = column.drop_null().to_numpy()
    return bool(present.max() > _EXACT_IN_A_FLOAT or present.min() < -_EXACT_IN_A_FLOAT)


def arrays_of(table: Any) -> dict[str, Any]:
    return {name: _array_of(table[name]) for name in table.column_names}


def _array_of(column: Any) -> Any:
    import numpy  # If it is missing, this error names it, and pyarrow's does not.

    if _would_be_rounded(column):
        return numpy.array(column.to_pylist(), dtype=object)
    return column.to_numpy().copy()


def as_written(items: Iterable[Any]) -> Any:
    """The Arrow table that Parquet would make of these items."""
    file = io.BytesIO()
    with Parquet().sink(file) as sink:
        pairing, rest = Pairing(sink, lambda error, item: None), iter(items)
        while some := list(itertools.islice(rest, _ROWS_AT_ONCE)):
            pairing.map(None, None, some)
    import pyarrow.parquet  # type: ignore[import-untyped]

    return pyarrow.parquet.ParquetFile(io.BytesIO(file.getvalue())).read()


def pieces_of(table: Any) -> Iterator[Columns] | None:
    """A table's rows, some at a time, or None if it is no table. A mapping holds columns."""
    library, kind = _library_of(table), type(table).__name__
    if isinstance(table, Mapping):
        return iter([_of_mapping(table)])
    if (library, kind) == ("polars", "DataFrame"):
        parts = table.iter_slices(_ROWS_AT_ONCE)
        return (_of_mapping(part.to_dict()) for part in parts)
    if (library, kind) == ("pandas", "DataFrame"):
        return _of_frame(table)
    if library == "pyarrow" and kind in ("Table", "RecordBatch"):
        return _of_arrow(table)
    if library == "pyarrow" and hasattr(table, "read_next_batch"):
        return itertools.chain.from_iterable(map(_of_arrow, table))
    return None


def _library_of(thing: Any) -> str:
    return type(thing).__module__.partition(".")[0]


def _of_arrow(table: Any) -> Iterator[Columns]:
    names = table.schema.names
    _refuse_repeated_names(names)
    for batch in table.to_batches() if hasattr(table, "to_batches") else [table]:
        for start in range(0, len(batch), 10 * _ROWS_AT_ONCE):
            part = batch.slice(start, 10 * _ROWS_AT_ONCE)
            yield _of_mapping(dict(zip(names, part.columns, strict=True)))


def _of_frame(frame: Any) -> Iterator[Columns]:
    """The rows of a pandas frame. Its index becomes a column if it has a name."""
    if any(name is not None for name in frame.index.names):
        frame = frame.reset_index()
    _refuse_repeated_names(frame.columns)
    for start in range(0, len(frame), _ROWS_AT_ONCE):
        yield _of_mapping(dict(frame.iloc[start : start + _ROWS_AT_ONCE].items()))


def _refuse_repeated_names(names: Iterable[Any]) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise Error(f"The table has {count} columns called {name!r}. Give each its own name.")


def _of_mapping(table: Mapping[Any, Any]) -> Columns:
    columns = [_column_of(name, cells) for name, cells in table.items()]
    lengths = dict(zip(table, map(len, columns), strict=True))
    if len(set(lengths.values())) > 1:
        raise Error(f"The columns of a table must be equally long, and these are {lengths}.")
    return Columns(max(lengths.values(), default=0), columns, list(table))


def _column_of(name: Any, cells: Any) -> Column:
    if isinstance(cells, str | bytes) or not hasattr(cells, "__iter__"):
        raise Error(f"The column {name!r} is {short(cells)}, and not a list or an array.")
    array = _arrow_array(cells)
    if array is None:
        return Column(cells_of(cells))
    from .parquet.columns import column_of

    return column_of(array.combine_chunks() if hasattr(array, "chunks") else array)


def _arrow_array(cells: Any) -> Any:
    """A column as an Arrow array, or None where Arrow might change its cells."""
    library, kind = _library_of(cells), getattr(cells, "dtype", None)
    if library == "pyarrow" and hasattr(cells, "null_count"):
        return cells
    if library == "polars" and hasattr(kind, "is_float"):
        is_plain = str(kind) in ("String", "Boolean", "Int64", "Int32", "UInt32", "Float64")
        return cells.to_arrow() if is_plain else None
    if library not in ("numpy", "pandas") or getattr(cells, "ndim", 0) != 1:
        return None
    is_number = str(kind).lower().startswith(("int", "uint", "float32", "float64", "bool"))
    is_text = getattr(kind, "storage", None) == "pyarrow" and str(kind) in ("str", "string")
    if not (is_text or (is_number and getattr(kind, "kind", "O") in "biuf")):
        return None
    import pyarrow

    return pyarrow.array(cells, from_pandas=library == "pandas")


def cells_of(column: Any) -> list[Any]:
    """A column's cells as Python's own objects. The rows of a matrix stay arrays."""
    library = _library_of(column)
    if library == "pyarrow" and hasattr(column, "to_pylist"):
        return list(column.to_pylist())
    if library == "polars" and hasattr(column, "to_list"):
        return list(column.to_list())
    if library == "pandas" and getattr(column, "ndim", 0) == 1:
        # What pandas calls missing is None, as it is in a file.
        cells = column.astype(object).where(column.notna(), None).tolist()
        return [cell.item() if is_numpy_scalar(cell) else cell for cell in cells]
    if library != "numpy" or getattr(column, "ndim", 0) != 1:
        return list(column)
    if str(column.dtype).endswith("[ns]"):  # NumPy would give these times as bare numbers.
        coarse = column.astype(str(column.dtype).replace("[ns]", "[us]"))
        is_exact = coarse.astype(column.dtype).tobytes() == column.tobytes()
        return list(coarse.tolist() if is_exact else column)
    return list(column.tolist())
