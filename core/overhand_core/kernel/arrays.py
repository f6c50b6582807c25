"""NumPy's arrays of plain numbers as bytes: a header's length, the header, and then the numbers.

The header is the type's name and each dimension's length, with spaces between them.
"""

import functools
import re
import sys
from typing import Any

_LONGEST_HEADER = 255
_LARGEST_BYTES = 64 << 10  # A larger array is as quick to pickle, which copies it fewer times.
_HEADER = re.compile(rb"[\x03-\x20][<>|][biufc]\d\d? \d")


def may_be_in(encoded: bytes) -> bool:
    """Whether encoded values seem to hold an array. To decode them would need NumPy."""
    return _HEADER.search(encoded) is not None


def pack(value: Any) -> bytes | None:
    """A small, contiguous array of plain numbers as bytes, or None for any other value."""
    numpy = sys.modules.get("numpy")
    if not numpy or type(value) is not numpy.ndarray or not value.flags.c_contiguous:
        return None
    if value.nbytes > _LARGEST_BYTES or value.dtype.metadata:
        return None
    header = _header(value.dtype, value.shape)
    return header + value.tobytes() if header else None


@functools.lru_cache(1024)
def _header(dtype: Any, shape: tuple[int, ...]) -> bytes | None:
    text = " ".join([dtype.str, *map(str, shape)]).encode()
    is_plain = dtype.kind in "biufc" and len(text) <= _LONGEST_HEADER
    return bytes([len(text)]) + text if is_plain else None


def unpack(packed: bytes) -> Any:
    end = 1 + int.from_bytes(packed[:1])
    return _maker(packed[1:end])(bytearray(packed[end:]))


@functools.lru_cache(1024)
def _maker(header: bytes) -> Any:
    """A function that wraps a buffer as an array with this header's type and shape."""
    import numpy

    name, *lengths = header.decode().split(" ")
    if not re.fullmatch(r"[<>|][biufc][0-9]+", name):
        raise ValueError(f"{name!r} is no type of plain number")
    return functools.partial(numpy.ndarray, tuple(map(int, lengths)), numpy.dtype(name))
