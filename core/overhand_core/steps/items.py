"""The steps that need no shuffle."""

import inspect
from collections.abc import AsyncGenerator, Awaitable, Callable, Collection, Iterable
from typing import Any

from overhand_core.api.job import Pairs
from overhand_core.formats.tables import TableReader, may_be_table
from overhand_core.kernel import (
    Filtering,
    Flattening,
    Forwarding,
    ItemSink,
    Mapping,
    Marking,
    Pairing,
    Sink,
    Unpairing,
    rules,
)
from overhand_core.observations import KnownColumns, Observation, of_columns

from .base import Explain, Hooks, Step
from .copying import copied_lightly, copied_wholly

ANY_ENDING = "the end"  # as an outline, since a pipeline may be resumed with another action


class ReadItems(Step):
    """The first step of a stage that reads files. `keyed` are the formats whose keys matter.

    `columns` are those that the client knows: of a cache, or of a table that it was given.
    """

    keeps_count = True
    describes_columns = True
    reads_input = True
    may_skip_items = False

    def __init__(
        self,
        keyed: Collection[int] = (),
        with_path: bool = False,
        columns: KnownColumns | None = None,
    ) -> None:
        self._keyed, self._with_path, self._columns = keyed, with_path, columns or {}

    def observations(self) -> list[Observation]:
        return [] if self._with_path else of_columns(self._columns | self.context.columns)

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


# What has yet to be awaited, as when a lambda has called an `async def`.
PENDING = Awaitable, AsyncGenerator


async def resolved(result: Any) -> Any:
    while isinstance(result, Awaitable):
        result = await result
    if inspect.isasyncgen(result):
        return [copied_wholly(item) async for item in result]
    return result


CALLS = "calls"  # the resource that `concurrency` limits: calls that are in progress


class FunctionStep(Step):
    """Calls the user's function on what it takes."""

    may_differ_on_resume: tuple[str, ...] = ("function", "concurrency")
    refuses_its_input = False  # What is refused is what the function gave.
    loop: Callable[[], Any]  # which gives the process's event loop. A task sets this.

    def __init__(self, function: Callable[[Any], Any], concurrency: int = 0) -> None:
        self.function, self.concurrency = function, concurrency

    @property
    def resources(self) -> dict[str, int]:
        return {CALLS: self.concurrency} if self.concurrency else {}

    @property
    def is_concurrent(self) -> bool:
        return bool(self.concurrency) or is_async(self.function)

    def sink(self, out: Sink, explain: Explain) -> Sink:
        sink: Any = super().sink(out, explain)
        sink.step = self
        return sink  # type: ignore[no-any-return]

    def awaited(self, result: Any) -> Any:
        if not isinstance(result, PENDING):
            return result
        return self.loop().start(resolved(result)).result()

    def items_from(self, item: Any, result: Any) -> list[Any]:
        """The items to pass on after a concurrent call. They are copies, as they may wait."""
        return [copied_lightly(result)]


class Map(FunctionStep):
    keeps_count = True
    makes_items = True
    sink_type = Mapping


class Filter(FunctionStep):
    keeps_columns = True
    sink_type = Filtering

    def items_from(self, item: Any, result: Any) -> list[Any]:
        return [item] if result else []


class FlatMap(FunctionStep):
    may_reuse_objects = True
    makes_items = True
    sink_type = Flattening

    def items_of(self, result: Any) -> Iterable[Any]:
        rows = TableReader({}).rows_of(result) if may_be_table(result) else None
        return rules.items_of(result) if rows is None else rows

    def items_from(self, item: Any, result: Any) -> list[Any]:
        items = self.items_of(result)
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
    keeps_columns = True
    sink_type: type[ItemSink] = Forwarding

    def observations(self) -> list[Observation]:
        return [] if self.is_implicit else of_columns(self.given_columns())  # for the client

    def outline(self) -> object:
        return ANY_ENDING


class KeepMarked(Keep):
    """Keeps each item with its record's mark, so that a later stage can name the item's line."""

    is_implicit = True
    sink_type = Marking
