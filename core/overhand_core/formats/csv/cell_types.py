"""Cells as the types that `Csv(types=)` declares. Each type has one spelling: none is guessed."""

import re
from collections.abc import Callable, Mapping
from datetime import date, datetime
from decimal import Decimal
from typing import Any, NamedTuple

from overhand_core.errors import UsageError, short

from .. import column_types
from ..nanoseconds import with_nanoseconds

_TRUE, _FALSE = ("true", "t", "yes", "y", "1"), ("false", "f", "no", "n", "0")
_BOOLS = dict.fromkeys(_TRUE, True) | dict.fromkeys(_FALSE, False)
_NANOSECONDS = re.compile(r"[.,]\d{6}(\d{1,3})")
_NUMBER = "-1234.5, with a decimal point and no thousands separator"


def _int(text: str) -> int:
    """pandas writes 12 as 12.0 in a column that has gaps. But 12.000 may be twelve thousand."""
    return int(text.removesuffix(".0"))


def _datetime(text: str) -> Any:
    moment, finer = datetime.fromisoformat(text), _NANOSECONDS.search(text)
    return with_nanoseconds(moment, int(finer[1].ljust(3, "0"))) if finer else moment


class CellType(NamedTuple):
    parse: Callable[[str], Any]
    carried: bytes  # nothing for Decimal, whose precision only its values show
    example: str


CELL_TYPES: dict[type, CellType] = {
    int: CellType(_int, column_types.INT, "-1234, with no fraction and no thousands separator"),
    float: CellType(float, column_types.FLOAT, _NUMBER),
    bool: CellType(lambda text: _BOOLS[text.lower()], column_types.BOOL, "true, yes or 1"),
    Decimal: CellType(Decimal, b"", _NUMBER),
    date: CellType(date.fromisoformat, column_types.DATE, "2026-01-31"),
    datetime: CellType(_datetime, column_types.DATETIME, "2026-01-31 23:59:00"),
    str: CellType(str, column_types.TEXT, ""),
}


def checked_types(types: Mapping[str, type]) -> dict[str, type]:
    is_known = isinstance(types, Mapping) and all(
        isinstance(name, str) and isinstance(kind, type) and kind in CELL_TYPES
        for name, kind in types.items()
    )
    if not is_known:
        raise UsageError(
            "types must give columns' names one of int, float, bool, Decimal, date, datetime and "
            f"str, as in types={{'tons': int}}, not {short(types)}."
        )
    return dict(types)


class BadCell(ValueError):
    """Its message says what is wrong, but not where."""


def converted(cell: str | None, name: str, kind: type) -> Any:
    """The cell of the column `name`, as any type but str."""
    text = cell and cell.strip()
    if not text:
        return None
    try:
        # Python would take 1_000, and digits of any script, for numbers.
        if text.isascii() and "_" not in text:
            return CELL_TYPES[kind].parse(text)
    except (ValueError, ArithmeticError, KeyError):
        pass
    raise BadCell(
        f"The column {short(name)} has {short(cell)}, which is no {kind.__name__}: that is written "
        f"like {CELL_TYPES[kind].example}. For another spelling, leave the column out of types= "
        "and convert it in map."
    )
