"""The steps that need no shuffle."""

import functools
import inspect
from collections.abc import Callable, Collection, Sequence
from datetime import date
from typing import Any
from urllib.parse import quote

from overhand_core.api.job import Pairs
from overhand_core.errors import Error, short
from overhand_core.formats.columns import columns_of, own_columns
from overhand_core.formats.fields import field_text
from overhand_core.formats.parquet.layout import NO_VALUE
from overhand_core.kernel import (
    Filtering,
    Flattening,
    Forwarding,
    ItemSink,
    Mapping,
    Marking,
    Pairing,
    Unpairing,
    fields,
    rules,
)

from .base import Hooks, Step
from .copying import copied_lightly, copied_wholly

_ANY_ENDING = "the end"  # as an outline, since a pipeline may be resumed with another action


class ReadItems(Step):
    """The first step of a stage that reads files. `keyed` are the formats whose keys matter."""

    keeps_count = True
    reads_input = True
    may_skip_items = False

    def __init__(self, keyed: Collection[int] = (), with_path: bool = False) -> None:
        self._keyed, self._with_path = keyed, with_path

    def hooks(self) -> Hooks:
        return {"map": self._item} if self._keyed or self._with_path else {}

    def _item(self, key: Any, value: Any) -> Pairs:
        part = self.context.range
        assert part
        item = (key, value) if part.file.format in self._keyed else value
        return [(None, (part.file.name, item) if self._with_path else item)]


def is_async(function: Any) -> bool:
    callables = function, getattr(function, "func", function).__call__
    tests = inspect.iscoroutinefunction, inspect.isasyncgenfunction
    return any(test(candidate) for candidate in callables for test in tests)


CALLS = "calls"  # the resource that `concurrency` limits: calls that are in progress


class FunctionStep(Step):
    """Calls the user's function on what it takes."""

    may_differ_on_resume: tuple[str, ...] = ("function", "concurrency")
    refuses_its_input = False  # What is refused is what the function gave.

    def __init__(self, function: Callable[[Any], Any], concurrency: int = 0) -> None:
        self.function, self.concurrency = function, concurrency

    @property
    def resources(self) -> dict[str, int]:
        return {CALLS: self.concurrency} if self.concurrency else {}

    @property
    def is_concurrent(self) -> bool:
        return bool(self.concurrency) or is_async(self.function)

    def items_from(self, item: Any, result: Any) -> list[Any]:
        """The items to pass on after a concurrent call. They are copies, as they may wait."""
        return [copied_lightly(result)]


class Map(FunctionStep):
    keeps_count = True
    makes_items = True
    sink_type = Mapping


class Filter(FunctionStep):
    sink_type = Filtering

    def items_from(self, item: Any, result: Any) -> list[Any]:
        return [item] if result else []


class FlatMap(FunctionStep):
    may_reuse_objects = True
    makes_items = True
    sink_type = Flattening

    def items_from(self, item: Any, result: Any) -> list[Any]:
        items = rules.items_of(result)
        return list(items if isinstance(items, list) else map(copied_wholly, items))


class ToPairs(Step):
    """Comes before a job, and turns items into pairs."""

    is_implicit = True
    may_skip_items = False
    sink_type = Pairing


class FromPairs(Step):
    """Comes after a job, and turns its pairs into items."""

    is_implicit = True
    may_reuse_objects = True
    may_skip_items = False
    sink_type = Unpairing


class Keep(Step):
    """The last step before Records that hold items, for a later stage or for the client."""

    may_skip_items = False
    sink_type: type[ItemSink] = Forwarding

    def outline(self) -> object:
        return _ANY_ENDING


class KeepMarked(Keep):
    """Keeps each item with its record's mark, so that a later stage can name the item's line."""

    is_implicit = True
    sink_type = Marking


class Write(ToPairs):
    """The last step before the user's output. With `partition_by`, it names each item's folder."""

    is_implicit = False

    def __init__(self, partition_by: Sequence[str]) -> None:
        self._names = partition_by

    def hooks(self) -> Hooks:
        return {"folder": self._folder} if self._names else {}

    def outline(self) -> object:
        return _ANY_ENDING

    def _folder(self, key: Any, value: Any) -> str:
        if key is None and type(value) is dict and len(self._names) == 1:  # the usual case
            cell = value.get(self._names[0])
            if type(cell) is str:
                return _remembered_folder(self._names[0], cell)
        folders = []
        for name in self._names:
            cell = _cell(key, value, name)
            folder_of = _remembered_folder if type(cell) in (str, int, date) else _hive_folder
            folders.append(folder_of(name, cell))
        return "/".join(folders)


def _cell(key: Any, value: Any, name: str) -> Any:
    if key is None and type(value) is dict and name in value:
        return value[name]
    if key is None and (name != "value" or own_columns(value) is not None):
        return fields.named(value, name)
    columns = columns_of(key, value)
    if name not in columns:
        raise Error(
            f"The pair {short((key, value))} has no column {name!r}. It has {list(columns)}."
        )
    return columns[name]


def _hive_folder(name: str, cell: Any) -> str:
    text = str(cell).lower() if isinstance(cell, bool) else field_text(cell)
    return f"{quote(name, safe='')}={NO_VALUE if cell is None else quote(text, safe='')}"


# The cache is only for types whose equal values are written alike.
_remembered_folder = functools.lru_cache(4096, typed=True)(_hive_folder)
