"""Telling None from NaN in NumPy's floats, which have only NaN for both.

A NaN has spare bits, which last when it is copied, filtered or sorted. So each of the two is given
a NaN of its own on the way into an array, and is known by it on the way out, under any name.
"""

import struct
from typing import Any

# The marks are in the highest of the spare bits, which even a float16 has.
_GAP, _REAL_NAN = 0x7FFC << 48, 0x7FFA << 48
_ALL_BUT_THE_SIGN = (1 << 63) - 1


def to_floats(array: Any) -> Any:
    """An Arrow array of floats as a NumPy array of its own."""
    import numpy

    floats = numpy.array(array.to_numpy(zero_copy_only=False))
    floats[numpy.isnan(floats)] = _as_float(_REAL_NAN)
    if array.null_count:
        floats[numpy.asarray(array.is_null())] = _as_float(_GAP)
    return floats


def from_floats(column: Any, is_nan_a_gap: bool) -> Any:
    """NumPy's floats as an Arrow array. `is_nan_a_gap` decides for a NaN that has no mark."""
    import numpy
    import pyarrow  # type: ignore[import-untyped]

    floats = numpy.asarray(column)
    are_nan = numpy.isnan(floats)
    if not are_nan.any():
        return pyarrow.array(floats)
    bits = floats.astype("float64").view("int64") & _ALL_BUT_THE_SIGN
    are_gaps = are_nan & (bits != _REAL_NAN) if is_nan_a_gap else bits == _GAP
    return pyarrow.array(numpy.where(are_nan, numpy.nan, floats), mask=are_gaps)


def _as_float(bits: int) -> Any:
    return struct.unpack("d", struct.pack("Q", bits))[0]


def is_gap(cell: Any) -> bool:
    """For a cell that was taken out of a typed column with gaps, as by `tolist`."""
    if isinstance(cell, float):
        return cell != cell and struct.pack("d", cell) != struct.pack("Q", _REAL_NAN)
    return type(cell).__name__ in ("NAType", "NaTType")
