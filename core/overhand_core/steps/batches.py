"""Calling a function with many items at once."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from overhand_core.errors import Error, short
from overhand_core.formats import tables
from overhand_core.kernel import Columns

from .items import FunctionStep

# How an Arrow table becomes each kind of batch other than a list.
FROM_ARROW: dict[str, Callable[[Any], Any]] = {
    "arrow": lambda table: table,
    "pandas": tables.frame_of,
    "numpy": tables.arrays_of,
}
FORMS = ("list", *FROM_ARROW)


def usual_size(form: str) -> int:
    """Each call on a table costs as much as some thousands of its rows do."""
    return 1024 if form == "list" else 16_384


class MapBatches(FunctionStep):
    """The step has no sink of its own: `task.batching` gathers the batches."""

    may_differ_on_resume = (*FunctionStep.may_differ_on_resume, "batch_size", "form")
    makes_items = True

    def __init__(self, function: Callable[[Any], Any], size: int, form: str) -> None:
        super().__init__(function)
        self.batch_size, self.form = size, form

    @property
    def uses_tables(self) -> bool:
        return self.form != "list"

    @property
    def modules(self) -> Sequence[str]:
        return [self.form] if self.form in ("pandas", "numpy") else []

    def items_from_batch(self, batch: Any) -> list[Columns | list[Any]]:
        """The items that come of a list or, for the other forms, of an Arrow table."""
        made = self.function(batch if self.form == "list" else FROM_ARROW[self.form](batch))
        pieces = tables.pieces_of(made)
        if pieces is not None:
            return list(pieces)
        if isinstance(made, str | bytes) or not isinstance(made, Iterable):
            raise Error(
                f"The function returned {short(made)}. It must return a list of items, or a table."
            )
        return [tables.cells_of(made)]
