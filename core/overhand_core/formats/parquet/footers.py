"""The names of files' columns, without pyarrow: a client may lack it, and it is slow to start.

A file ends in its footer, the footer's length and "PAR1". The footer is a struct in Thrift's
compact protocol, and starts with a version, the schema and the number of rows. Only those are read.
"""

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from overhand_core.errors import DamagedData
from overhand_core.files import filesystem
from overhand_core.files.descriptions import InputFile

_TAIL_BYTES = 16 << 10
_REQUESTS_AT_ONCE = 32
_STOP, _TRUE, _FALSE, _BYTE, _I16, _I32, _I64 = range(7)
_BINARY, _LIST, _STRUCT = 8, 9, 12
_SCHEMA, _ROWS = 2, 3  # fields of the footer
_NAME, _CHILDREN = 4, 5  # fields of one element of the schema
_DAMAGE = DamagedData, AttributeError, LookupError, RecursionError, TypeError, ValueError


def column_names(files: Sequence[InputFile]) -> list[str]:
    """The names of the columns of all these files, in the order in which they first appear."""
    reader = _FooterReader()
    if any(filesystem.is_remote(file.path) for file in files):
        with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
            found = list(pool.map(reader.names, files))
    else:
        found = list(map(reader.names, files))
    return list(dict.fromkeys(name for names in dict.fromkeys(found) for name in names))


class _FooterReader:
    def __init__(self) -> None:
        # Neighbours mostly have one schema, so the last one's bytes are kept with its names.
        self._last: tuple[bytes, tuple[str, ...]] | None = None

    def names(self, file: InputFile) -> tuple[str, ...]:
        try:
            footer, last = _footer(file), self._last
            if not last or not footer.startswith(last[0]):
                thrift = _Thrift(footer)
                schemas = (value for field, value in thrift.fields() if field == _SCHEMA)
                names = _top_level(next(schemas, []))
                last = self._last = footer[: thrift.at], names
            start, names = last
            rest = _Thrift(footer, len(start)).fields(_SCHEMA)
            is_empty_output = names == ("value",) and next(rest, None) == (_ROWS, 0)
        except _DAMAGE:  # The task that reads a damaged file says what is wrong with it.
            return ()
        return () if is_empty_output else names  # Its column is there only so that it has one.


def _footer(file: InputFile) -> bytes:
    with filesystem.open_read(file.path) as stream:
        stream.seek(max(file.size - _TAIL_BYTES, 0))
        tail = stream.read(_TAIL_BYTES)
        length = int.from_bytes(tail[-8:-4], "little") + 8
        if tail[-4:] != b"PAR1" or length > file.size:
            raise DamagedData("this is not Parquet")
        if length <= len(tail):
            return tail[-length:]
        stream.seek(-length, os.SEEK_END)
        return stream.read(length)


def _top_level(elements: list[dict[int, Any]]) -> tuple[str, ...]:
    """The names of the root's children. The schema is a tree, listed depth first."""
    names, nested = [], 0
    for element in elements[1:]:
        if nested:
            nested -= 1
        else:
            names.append(element[_NAME].decode())
        nested += element.get(_CHILDREN, 0)
    return tuple(names)


class _Thrift:
    """A reader of as much of the compact protocol as a schema uses."""

    def __init__(self, data: bytes, at: int = 0) -> None:
        self._data, self.at = data, at

    def fields(self, number: int = 0) -> Iterator[tuple[int, Any]]:
        """The numbers and values of a struct's fields, after the one with this number."""
        while (header := self._byte()) != _STOP:
            step, kind = divmod(header, 16)
            number = number + step if step else self._value(_I16)
            yield number, self._value(kind)

    def _value(self, kind: int) -> Any:
        if kind in (_TRUE, _FALSE):
            return kind == _TRUE
        if kind == _BYTE:
            return self._byte()
        if kind in (_I16, _I32, _I64):
            zigzag = self._varint()
            return (zigzag >> 1) ^ -(zigzag & 1)
        if kind == _BINARY:
            length = self._varint()
            self.at += length
            return self._data[self.at - length : self.at]
        if kind == _LIST:
            length, item_kind = divmod(self._byte(), 16)
            if length == 15:  # It did not fit in the header's four bits.
                length = self._varint()
            return [self._value(item_kind) for _ in range(min(length, len(self._data)))]
        if kind == _STRUCT:
            return dict(self.fields())
        raise DamagedData("no schema has a value of this kind")

    def _byte(self) -> int:
        self.at += 1
        return self._data[self.at - 1]

    def _varint(self) -> int:
        number = 0
        for shift in range(0, 64, 7):
            byte = self._byte()
            number |= (byte & 0x7F) << shift
            if byte < 0x80:
                return number
        raise ValueError("a number is too long")
