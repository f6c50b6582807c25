"""Where a pipeline starts."""

import itertools
import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from overhand._submit.compiler.call import Call
from overhand._submit.compiler.nodes import Read
from overhand._submit.inputs import Pairs
from overhand_core.errors import UsageError, short
from overhand_core.files import filesystem
from overhand_core.formats.base import Format
from overhand_core.formats.tables import TableReader
from overhand_core.observations import KnownColumns
from overhand_core.settings import checked_format

from .actions import JobRunner
from .dataset import Dataset

_SAMPLE = 1000


def reading(
    runner: Callable[[], JobRunner], given: object, input_format: Format | None, with_path: bool
) -> Dataset[Any]:
    if input_format is not None:
        checked_format("format", input_format, is_input=True)
    if isinstance(given, Iterator):  # Each action lists the input again.
        given = list(given)
    shown = filesystem.path_of(given) if isinstance(given, str | os.PathLike) else None
    if shown and filesystem.is_on_the_web(shown):
        shown = filesystem.without_secrets(shown)
    return Dataset(Read(Call.to("read", shown), (), given, input_format, with_path), runner)


def holding(runner: Callable[[], JobRunner], items: Iterable[Any]) -> Dataset[Any]:
    columns: KnownColumns = {}
    reader = TableReader(columns)
    rows = reader.rows_of(items)
    if rows is None and (isinstance(items, str | bytes) or not isinstance(items, Iterable)):
        raise UsageError(
            f"from_items needs a list or another iterable, not {short(items)}. For files, use read."
        )
    if rows is None and hasattr(items, "__array__"):
        items = itertools.chain.from_iterable(reader.lists_of(items))
    elif isinstance(items, list):
        for name in _shared_names(items[:_SAMPLE]):
            reader.observe(name, [])
    pairs = Pairs(zip(itertools.repeat(None), items if rows is None else rows))
    pairs.name = "from_items"
    return Dataset(
        Read(Call.to("from_items"), (), pairs, holds_items=True, columns=columns), runner
    )


def _shared_names(items: list[Any]) -> list[Any]:
    """The columns that a result with no rows will keep. Dicts whose keys vary are no table."""
    are_rows = all(type(item) is dict and item.keys() == items[0].keys() for item in items)
    return list(items[0]) if items and are_rows and len(items[0]) <= _SAMPLE else []
