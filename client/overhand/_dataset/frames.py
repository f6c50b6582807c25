"""A dataset's items as one table."""

from collections.abc import Iterable
from typing import Any

from overhand_core.observations import KnownColumns


def to_arrow(items: Iterable[Any], columns: KnownColumns) -> Any:
    from overhand_core.formats import frames  # It imports pyarrow, which is slow.

    return frames.to_arrow(items, columns)


def to_pandas(items: Iterable[Any], columns: KnownColumns) -> Any:
    from overhand_core.formats import frames

    return frames.to_pandas(items, columns)
