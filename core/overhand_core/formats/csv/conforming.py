"""One header for all the parts of an output: many readers look only at the first part's."""

import csv
from collections.abc import Iterator, Sequence
from typing import BinaryIO

from overhand_core import limits
from overhand_core.errors import Error, short

from ..base import NO_HEADER, SETTLED, OpenFile, unlike_the_settled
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
    if headers and headers[0].startswith(settled):
        earlier, *fresh = in_order
        if fresh and all(set(earlier).isdisjoint(header) for header in fresh):
            raise unlike_the_settled(
                f"The earlier partitions have the columns {short(earlier)}, and none of "
                f"{short(fresh[0])}"
            )
        known.insert(0, earlier)
    names = list(dict.fromkeys(name for header in known for name in header))
    with decoded(old, encoding) as text:
        rows = _rows(text, dialect)
        own = next(rows, [])
        if own == names:
            return False
        with new() as file:
            write, formatter = encoded_writer(file, encoding), LineFormatter(dialect)
            write(formatter.header(names).encode())
            for cells in rows:
                if cells:
                    row = dict(zip(own, cells, strict=True))
                    write(formatter.line([row.get(name, "") for name in names]).encode())
                else:  # `RowWriter` has met new columns here.
                    own = next(rows)
    return True


def fill_gaps(
    old: BinaryIO, new: OpenFile, schemas: Sequence[bytes], dialect: Dialect, encoding: str
) -> bool:
    """With no header, give a key or a value that is None as many empty cells as the others fill."""
    fresh = {schema.removeprefix(NO_HEADER) for schema in schemas if not schema.startswith(SETTLED)}
    if len(fresh) < 2:
        return False
    if named := sorted(schema.decode().strip() for schema in fresh if schema.endswith(b"\n")):
        raise Error(
            f"The output's rows have different columns, {short(named[:2])} among them, and no "
            "header to say so. Give every row the same columns in the same order, or name them "
            "all with Csv(header=[...])."
        )
    shapes = [tuple(map(int, schema.split(b","))) for schema in fresh]
    key_width, value_width = map(max, zip(*shapes, strict=True))
    if any(key not in (0, key_width) or value not in (0, value_width) for key, value in shapes):
        return False  # Keys or values of several lengths are the user's own layout.
    by_length = {max(sum(shape), 1): shape for shape in shapes}
    if len(by_length) < len(shapes):
        raise Error(
            "Some pairs have None for a key and some for a value, and with no header their cells "
            "cannot be kept in their columns. Name the columns with Csv(header=[...])."
        )
    with decoded(old, encoding) as text, new() as file:
        write, formatter = encoded_writer(file, encoding), LineFormatter(dialect)
        for cells in _rows(text, dialect):
            of_key, of_value = by_length[len(cells) or 1]
            key, value = cells[:of_key], cells[of_key : of_key + of_value]
            filled = (key or [""] * key_width) + (value or [""] * value_width)
            write(formatter.line(filled).encode())
    return True


def header_of(file: BinaryIO, dialect: Dialect, encoding: str) -> str:
    with decoded(file, encoding, "replace") as text:
        names = next(_rows(text, dialect), None)
    return LineFormatter(dialect).header(names) if names else ""


def _rows(lines: Iterator[str], dialect: Dialect) -> Iterator[list[str]]:
    joiner = RowJoiner(dialect)
    for line in lines:
        if row := joiner.add(Line(0, 0, line)):
            yield dialect.cells(row.text.removesuffix("\n"))
