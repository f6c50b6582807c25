"""The table that a batch function is given, and the reading of what it returns.

A function that passes a column on, or keeps some of its rows, changes nothing in it. Yet it has to
compute with ints among floats, which no type holds. So such a column gets a *stand-in* of the
nearest type, and where a function returns nothing but the stand-in's values, they turn back.
"""

import functools
from collections.abc import Sequence
from typing import Any

import pyarrow as pa  # type: ignore[import-untyped]

from overhand_core.errors import Error
from overhand_core.kernel import decode_values, encode_values
from overhand_core.observations import KnownColumns

from . import column_types, gaps, tabulating
from .arrow.building import exact_or_none
from .tables import Cells, TableReader, library_of, objects_in
from .tabulating import exact_array, first_present, flat_array, object_array


class _Object(pa.ExtensionScalar):  # type: ignore[misc]
    def as_py(self, **options: Any) -> Any:
        return None if self.value is None else decode_values(self.value.as_py())[0]


class Objects(pa.ExtensionType):  # type: ignore[misc]
    """Arrow has no column of objects, so this holds them encoded."""

    def __init__(self) -> None:
        super().__init__(pa.large_binary(), "overhand.objects")

    def __arrow_ext_serialize__(self) -> bytes:
        return b""

    @classmethod
    def __arrow_ext_deserialize__(cls, storage_type: Any, serialized: bytes) -> "Objects":
        return cls()

    def __arrow_ext_scalar_class__(self) -> type:
        return _Object


def _encoded(cell: Any) -> bytes:
    """As a key that tells 1 from 1.0, and takes all NaNs for one."""
    return encode_values([float("nan") if type(cell) is float and cell != cell else cell])


class _StandIn:
    def __init__(self, cells: list[Any], array: Any) -> None:
        self.array = array
        self._pairs = set(zip(map(_encoded, objects_in(array)), map(_encoded, cells), strict=True))
        self._originals = dict(self._pairs)
        self.is_ambiguous = len(self._originals) < len(self._pairs)  # as when 1 is beside 1.0

    def originals_of(self, cells: Cells) -> Cells | None:
        try:
            found = [self._originals[_encoded(cell)] for cell in objects_in(cells)]
        except (KeyError, Error):
            return None
        return decode_values(b"".join(found))


class _FloatsForInts:
    """The stand-in for ints with gaps, which are common enough to be worth making no objects."""

    def __init__(self, ints: Any) -> None:
        self._type, self.array = ints.type, ints.cast(pa.float64())

    def originals_of(self, cells: Cells) -> Cells | None:
        from pyarrow import compute

        if getattr(cells, "type", None) != pa.float64():
            return None
        return None if compute.is_in(cells, self.array).false_count else cells.cast(self._type)


class Batch(TableReader):
    """One call. `types` are those that its columns carry."""

    def __init__(
        self, pieces: Sequence[Sequence[Any]], types: KnownColumns, seen: KnownColumns
    ) -> None:
        super().__init__(seen)
        self._columns = tabulating.joined(list(map(tabulating.piece_of, pieces)))
        self._types = {name: types.get(name, []) for name in self._columns}
        self._stand_ins: dict[str, _StandIn | _FloatsForInts] = {}
        self._dtypes: dict[str, Any] = {}  # of a frame's columns, as the function was given them
        self._stacked_lists: set[str] = set()
        self._typed_with_gaps: set[str] = set()  # which pandas and NumPy fill with NaN and the like

    def type_gaps(self, latest: dict[str, Any]) -> None:
        """A column of only gaps that carries no type has the one it had in the `latest` batch."""
        for name, cells in self._columns.items():
            if not isinstance(cells, list):
                latest[name] = cells.type
            elif name in latest and not self._types[name] and first_present(cells) is None:
                self._columns[name] = pa.nulls(len(cells), latest[name])

    def as_table(self, form: str) -> Any:
        column_of = {"arrow": self._for_arrow, "pandas": self._for_pandas, "numpy": self._for_numpy}
        columns = {name: column_of[form](name, cells) for name, cells in self._columns.items()}
        if form == "pandas":
            import pandas  # type: ignore[import-untyped]

            self._dtypes = {name: series.dtype for name, series in columns.items()}
            return pandas.DataFrame(columns)
        return pa.table(columns).combine_chunks() if form == "arrow" else columns

    def _stand_in(self, name: str, cells: list[Any], array: Any) -> Any:
        """The array, or None if its values could not be turned back into these cells."""
        stand_in = _StandIn(cells, array)
        if stand_in.is_ambiguous:
            return None
        self._stand_ins[name] = stand_in
        return array

    def _for_arrow(self, name: str, cells: Cells) -> Any:
        if (array := exact_array(cells, self._types[name])) is not None:
            return array
        try:
            array = self._stand_in(name, cells, tabulating.written_array(name, cells))
        except Error:
            array = None
        if array is not None:
            return array
        self.advice = (
            f"No Arrow type holds the column {name!r} exactly, so it is opaque. To compute with "
            "it, give its cells one type in a map first, or use format='pandas'."
        )
        encoded = [None if cell is None else _encoded(cell) for cell in cells]
        # Another library, such as Polars, hands back only the bytes.
        stored = self._stand_in(name, cells, pa.array(encoded, pa.large_binary()))
        return pa.ExtensionArray.from_storage(Objects(), stored)

    def _flat(self, name: str, cells: Cells) -> Any:
        array, is_exact = flat_array(cells, self._types[name])
        if array is not None and not is_exact:
            array = self._stand_in(name, cells, array)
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
            floats = _FloatsForInts(array)
            array = floats.array
            self._stand_ins.setdefault(name, floats)
        kind = array.type
        if pa.types.is_floating(kind):
            return gaps.to_floats(array)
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

    def cells_of(self, name: Any, column: Any) -> Cells:
        if name in self._stacked_lists and library_of(column) == "numpy" and column.ndim > 1:
            column = column.tolist()
        elif name in self._typed_with_gaps and type(column) is list:
            column = [None if gaps.is_gap(cell) else cell for cell in column]
        cells = self._restored(name, self.converted(column))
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

    def _restored(self, name: Any, cells: Cells) -> Cells:
        if isinstance(getattr(cells, "type", None), Objects):
            return objects_in(cells)
        for given, stand_in in self._stand_ins.items():
            # Under a new name, a few computed numbers could be a stand-in's by chance.
            is_renamed = name not in self._columns and (
                not pa.types.is_primitive(stand_in.array.type)
                or (len(cells) == len(stand_in.array) and _are_alike(cells, stand_in.array))
            )
            originals = stand_in.originals_of(cells) if given == name or is_renamed else None
            if originals is not None:
                return originals
        return cells

    def _types_of(self, name: Any, cells: Cells, column: Any) -> list[bytes]:
        """Where the library cannot tell a column's type, it carries on the one it came with."""
        carried = self._types.get(name, [])
        if isinstance(cells, list):
            like = column_types.settled(carried)
            fits = like is not None and exact_or_none([first_present(cells)], like) is not None
            return carried if fits else []
        library = library_of(column)
        if library != "pyarrow" and cells.null_count == len(cells):
            is_as_given = getattr(self._columns.get(name), "type", None) == cells.type
            return carried or ([self.type_of(name, cells)] if is_as_given else [])
        if library == "pandas" and carried and column.dtype == self._dtypes.get(name, object):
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


def _are_alike(cells: Cells, array: Any) -> bool:
    return list(map(_encoded, objects_in(cells))) == list(map(_encoded, objects_in(array)))
