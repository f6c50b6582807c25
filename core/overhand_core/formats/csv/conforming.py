"""One header for all the parts of an output: many readers look only at the first part's."""

import csv
from collections.abc import Iterator, Sequence
from typing import BinaryIO

from overhand_core import limits
from overhand_core.errors import Error, short

from ..base import SETTLED, OpenFile, unlike_the_settled
from ..text import decoded, encoded_writer
from .dialect import Dialect
from .rows import Line, RowJoiner
from .writing import LineFormatter


def conform(
    old: BinaryIO, new: OpenFile, headers: Sequence[str], dialect: Dialect, encoding: str
) -> bool:
    """Write a part again if it lacks the common header, and return whether it did.

    `headers` are the lines that the parts start with. The widest sets the columns' order, unless
    the first is that of partitions that are already published.
    """
    csv.field_size_limit(limits.RECORD_BYTES)
    settled = SETTLED.decode()
    in_order = [dialect.cells(line.removeprefix(settled)[:-1]) for line in headers]
    known = sorted(in_order, key=len, reverse=True)
    names = list(dict.fromkeys(name for header in known for name in header))
    if headers and headers[0].startswith(settled):
        if extra := [name for name in names if name not in in_order[0]]:
            raise unlike_the_settled(
                f"The earlier partitions have the columns {short(in_order[0])}, and not "
                f"{short(extra)}"
            )
        names = in_order[0]
    with decoded(old, encoding) as text:
        rows = _rows(text, dialect)
        own = next(rows, [])
        if own and own == names:
            return False
        if own and own not in known:
            raise Error(
                f"Some of the output's rows have the columns {short(names)}, and some have no "
                f"names: {short(own)}. Give every row the same columns, or use JsonLines."
            )
        with new() as file:
            write, formatter = encoded_writer(file, encoding), LineFormatter(dialect)
            write(formatter.line(names, is_header=True).encode())
            for cells in rows:
                row = dict(zip(own, cells, strict=True))
                write(formatter.line([row.get(name, "") for name in names]).encode())
    return True


def header_of(file: BinaryIO, dialect: Dialect, encoding: str) -> str:
    with decoded(file, encoding, "replace") as text:
        names = next(_rows(text, dialect), None)
    return LineFormatter(dialect).line(names, is_header=True) if names else ""


def _rows(lines: Iterator[str], dialect: Dialect) -> Iterator[list[str]]:
    joiner = RowJoiner(dialect)
    for line in lines:
        if row := joiner.add(Line(0, 0, line)):
            yield dialect.cells(row.text.removesuffix("\n")) or [""]
