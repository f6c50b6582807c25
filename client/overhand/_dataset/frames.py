"""A dataset's items as one table."""

from collections.abc import Iterable
from typing import Any

from overhand_core.formats import tables
from overhand_core.observations import KnownColumns


def to_arrow(items: Iterable[Any], columns: KnownColumns) -> Any:
    return tables.as_written(items)


def to_pandas(items: Iterable[Any], columns: KnownColumns) -> Any:
    return tables.frame_of(to_arrow(items, columns))
