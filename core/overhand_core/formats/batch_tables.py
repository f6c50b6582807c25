"""The table that a batch function is given, and the reading of what it returns.

A function that passes a column on, or keeps some of its rows, changes neither its values nor its
type. Each format blurs something, so a `Batch` remembers what it gave, to know it on the way out.
"""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa  # type: ignore[import-untyped]

from overhand_core.errors import Error
from overhand_core.kernel import Columns, encode_values
from overhand_core.observations import KnownColumns

from . import column_types, gaps, tabulating
from .arrow.building import exact_or_none
from .columns import own_columns
from .stand_ins import Objects, StandIn
from .tables import Cells, TableReader, library_of, objects_in
from .tabulating import exact_array, first_present, flat_array, object_array

# In the metadata of a NumPy dtype, which lasts through indexing and copying, but not `astype`.
_STANDS_IN_FOR = "overhand.stands_in_for"


class Batch(TableReader):
    """One call. `types` are those that its columns carry."""

    def __init__(
        self, pieces: Sequence[Sequence[Any]], form: str, types: KnownColumns, seen: KnownColumns
    ) -> None:
        super().__init__(seen)
        self._form = form
        self._columns = tabulating.joined(list(map(tabulating.piece_of, pieces)))
        self._types = {name: types.get(name, []) for name in self._columns}
        self._stand_ins: dict[str, StandIn] = {}
        self._dtypes: dict[str, Any] = {}  # of the columns, as the function was given them
        self._names: dict[str, Any] = {}  # by the text that Arrow has for each
        self._returned: dict[Any, Any] = {}  # the part of the result that is being read
        self._stacked_lists: set[str] = set()
        self._typed_with_gaps: set[str] = set()  # which pandas and NumPy fill with NaN and the like

    def type_gaps(self, latest: dict[str, Any]) -> None:
        """A column of only gaps that carries no type has the one it had in the `latest` batch."""
        for name, cells in self._columns.items():
            if not isinstance(cells, list):
                latest[name] = cells.type
            elif name in latest and not self._types[name] and first_present(cells) is None:
                self._columns[name] = pa.nulls(len(cells), latest[name])

    def as_table(self) -> Any:
        form = self._form
        column_of = {"arrow": self._for_arrow, "pandas": self._for_pandas, "numpy": self._for_numpy}
        columns = {name: column_of[form](name, cells) for name, cells in self._columns.items()}
        if form == "arrow":
            self._names = own_columns({name: name for name in columns}) or {}
            return pa.table(list(columns.values()), list(self._names)).combine_chunks()
        self._dtypes = {name: column.dtype for name, column in columns.items()}
        if form == "numpy":
            return columns
        import pandas  # type: ignore[import-untyped]

        return pandas.DataFrame(columns)

    def _for_arrow(self, name: str, cells: Cells) -> Any:
        if (array := exact_array(cells, self._types[name])) is not None:
            return array
        try:
            array = stored = tabulating.written_array(str(name), cells)
        except Error:
            self.advice = (
                f"No Arrow type holds the column {name!r}, so it is opaque. To compute with it, "
                "give its cells one type in a map first, or use format='pandas'."
            )
            encoded = [None if cell is None else encode_values([cell]) for cell in cells]
            stored = pa.array(encoded, pa.binary())  # Polars hands back only these bytes.
            array = pa.ExtensionArray.from_storage(Objects(), stored)
        self._stand_ins[name] = StandIn(cells, stored)
        return array

    def _flat(self, name: str, cells: Cells) -> Any:
        array, is_exact = flat_array(cells, self._types[name])
        if array is not None and not is_exact:
            self._stand_ins[name] = StandIn(cells, array)
        if array is not None and array.null_count:
            self._typed_with_gaps.add(name)
        return array

    def _for_pandas(self, name: str, cells: Cells) -> Any:
        return tabulating.series_of(cells, self._flat(name, cells))

    def _for_numpy(self, name: str, cells: Cells) -> Any:
        import numpy  # If it is missing, this error names it, and pyarrow's does not.

        if (array := self._flat(name, cells)) is None:
            matrix = self._matrix(name, cells)
            return object_array(cells) if matrix is None else matrix
        if pa.types.is_integer(array.type) and array.null_count:
            if tabulating.would_be_rounded(array):
                return object_array(cells)
            originals = cells if name in self._stand_ins else array
            array = array.cast(pa.float64())
            self._stand_ins[name] = StandIn(originals, array)
        kind = array.type
        if pa.types.is_floating(kind):
            floats = gaps.to_floats(array)
            if name in self._stand_ins:
                return floats.view(numpy.dtype(floats.dtype, metadata={_STANDS_IN_FOR: name}))
            return floats
        is_native = pa.types.is_primitive(kind) or pa.types.is_string(kind)
        if not is_native or pa.types.is_time(kind) or getattr(kind, "tz", None):
            return object_array(cells)
        return numpy.array(array.to_numpy(zero_copy_only=False))

    def _matrix(self, name: str, cells: list[Any]) -> Any:
        """Arrays of one shape and dtype, stacked. So are lists of numbers that carry a type."""
        import numpy

        first = cells[0]
        if type(first) is numpy.ndarray and first.ndim:
            forms = {type(cell) is numpy.ndarray and (cell.shape, cell.dtype) for cell in cells}
            return numpy.stack(cells) if len(forms) == 1 else None
        array = None
        if type(first) is list and self._types[name]:
            array = exact_array(cells, self._types[name])
        shape = [len(cells)]
        while isinstance(array, pa.ListArray | pa.LargeListArray | pa.FixedSizeListArray):
            lengths = array.value_lengths().unique()
            if len(lengths) > 1 or array.null_count:
                return None
            array = array.flatten()
            shape += lengths.to_pylist()
        if not array or array.null_count:
            return None
        if not (pa.types.is_integer(array.type) or pa.types.is_floating(array.type)):
            return None
        self._stacked_lists.add(name)
        return numpy.array(array).reshape(shape)

    def piece_of(self, table: Mapping[Any, Any]) -> Columns:
        self._returned = {self._names.get(name, name): column for name, column in table.items()}
        return super().piece_of(self._returned)

    def cells_of(self, name: Any, column: Any) -> Cells:
        is_matrix = library_of(column) == "numpy" and column.ndim > 1
        if is_matrix and name in self._stacked_lists and not self._is_cast(name, column):
            column = column.tolist()
        elif name in self._typed_with_gaps and type(column) is list:
            column = [None if gaps.is_gap(cell) else cell for cell in column]
        cells = self._restored(name, self.converted(column), column)
        self.observe(name, self._types_of(name, cells, column))
        return cells

    def items_of(self, column: Any) -> list[Any]:
        """Rows, as from `to_dict("records")`, get their None back too."""
        items = super().items_of(column)
        for name in self._typed_with_gaps:
            for item in items:
                if type(item) is dict and gaps.is_gap(item.get(name)):
                    item[name] = None
        return items

    def _is_cast(self, name: Any, column: Any) -> bool:
        if name not in self._dtypes or library_of(column) != self._form:
            return False
        return bool(column.dtype != self._dtypes[name])

    def _restored(self, name: Any, cells: Cells, column: Any) -> Cells:
        if isinstance(getattr(cells, "type", None), Objects):
            return objects_in(cells)
        for given, stand_in in self._stand_ins.items():
            if self._may_be_passed_on(given, name, column):
                originals = stand_in.originals_of(cells, self._neighbours)
                if originals is not None:
                    return originals
        return cells

    def _may_be_passed_on(self, given: Any, name: Any, column: Any) -> bool:
        """Whether the column that was returned as `name` could be the stand-in for `given`."""
        is_marked = getattr(self._dtypes.get(given), "metadata", None)
        if is_marked and library_of(column) == "numpy":
            return bool(column.dtype.metadata == {_STANDS_IN_FOR: given})
        if name in self._columns:
            return bool(name == given)
        # Computed numbers could be a stand-in's by chance, so a new name must replace the old one.
        return not self._stand_ins[given].is_number or given not in self._returned

    def _neighbours(self) -> list[tuple[Cells, Cells]]:
        names = (self._returned.keys() & self._columns.keys()) - self._stand_ins.keys()
        return [(self._columns[name], self.converted(self._returned[name])) for name in names]

    def _types_of(self, name: Any, cells: Cells, column: Any) -> list[bytes]:
        """Where the library cannot tell a column's type, it carries on the one it came with."""
        carried, library = self._types.get(name, []), library_of(column)
        if self._is_cast(name, column):
            carried = []
        if isinstance(cells, list):
            like = column_types.settled(carried)
            fits = like is not None and exact_or_none([first_present(cells)], like) is not None
            return carried if fits else []
        if library != "pyarrow" and cells.null_count == len(cells):
            is_as_given = getattr(self._columns.get(name), "type", None) == cells.type
            return carried or ([self.type_of(name, cells)] if is_as_given else [])
        if carried and library == self._form == "pandas":
            return carried
        return [] if cells.type == pa.null() else [self.type_of(name, cells)]

    @functools.cached_property
    def _given_objects(self) -> set[int]:
        lists = (cells for cells in self._columns.values() if isinstance(cells, list))
        return {id(cell) for cells in lists for cell in cells}

    def pandas_objects(self, cells: list[Any], are_missing: list[bool]) -> list[Any]:
        """An object that the batch came with stays as it is, even a NaN."""
        plain = super().pandas_objects(cells, are_missing)
        return [
            cell if cell is changed or id(cell) in self._given_objects else changed
            for cell, changed in zip(cells, plain, strict=True)
        ]
