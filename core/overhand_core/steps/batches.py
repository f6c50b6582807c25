"""Calling a function with many items at once."""

import copy
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from overhand_core.api.job import Context
from overhand_core.errors import Error, short
from overhand_core.formats.tables import TableReader
from overhand_core.kernel import Columns
from overhand_core.observations import KnownColumns, Observation, of_columns

from .copying import copied_wholly
from .items import PENDING, FunctionStep

FORMS = ("list", "arrow", "pandas", "numpy")


def usual_size(form: str) -> int:
    """Each call on a table costs as much as some thousands of its rows do."""
    return 1024 if form == "list" else 16_384


def items_in(pieces: Sequence[Sequence[Any]]) -> list[Any]:
    return list(itertools.chain.from_iterable(pieces))


class MapBatches(FunctionStep):
    """The step has no sink of its own: `task.batching` gathers the batches."""

    may_differ_on_resume = (*FunctionStep.may_differ_on_resume, "batch_size", "form")
    makes_items = True
    describes_columns = True

    def __init__(self, function: Callable[[Any], Any], size: int, form: str) -> None:
        super().__init__(function)
        self.batch_size, self.form = size, form

    @property
    def uses_tables(self) -> bool:
        return self.form != "list"

    @property
    def modules(self) -> Sequence[str]:
        return [self.form] if self.form in ("pandas", "numpy") else []

    def attach(self, context: Context) -> None:
        super().attach(context)
        self._seen: KnownColumns = {}
        self._latest_types: dict[str, Any] = {}

    def observations(self) -> list[Observation]:
        return of_columns(self._seen)

    def items_from_batch(
        self, pieces: Sequence[Sequence[Any]], may_be_retried: bool
    ) -> list[Columns | list[Any]]:
        """The items that come of one batch, whose pieces are lists of items, and Columns."""
        if may_be_retried:  # The function may change the objects that it is given.
            pieces = copy.deepcopy(pieces) if self.form == "list" else copied_wholly(pieces)
        if self.form == "list":
            reader, batch = TableReader(self._seen), items_in(pieces)
        else:
            from overhand_core.formats.batch_tables import Batch  # It imports pyarrow.

            reader = Batch(pieces, self.form, self.given_columns(), self._seen)
            reader.type_gaps(self._latest_types)
            batch = reader.as_table()
        try:
            made = self.awaited(self.function(batch))
        except Exception as error:
            if reader.advice:
                error.add_note(reader.advice)
            raise
        if (tables := reader.pieces_of(made)) is not None:
            return list(tables)
        if isinstance(made, str | bytes) or not isinstance(made, Iterable):
            raise Error(
                f"The function returned {short(made)}. It must return a list of items, or a table."
            )
        items = reader.items_of(made)
        if any(issubclass(kind, PENDING) for kind in set(map(type, items))):
            items = list(map(self.awaited, items))
        if self.form == "list" and items and any(item is items[0] for item in batch):
            self._carry_types(items[0], reader)
        return [items]

    def _carry_types(self, item: Any, reader: TableReader) -> None:
        """For a function that has returned some of the very items that it was given."""
        for name, types in self.given_columns().items():
            if name in (item if type(item) is dict else ["value"]):
                reader.observe(name, types)
