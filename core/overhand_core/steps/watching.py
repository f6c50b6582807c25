"""What only the whole of the data can say about a step's named fields.

A row that lacks a name has None there, but a name that every row lacks is a mistake. So is putting
items in order by a field that holds nothing but numerals, such as a CSV file's "9" and "120",
unless they are digits of one width, such as years, whose order is the same either way.
"""

from collections.abc import Iterator
from typing import Any

from overhand_core.errors import short
from overhand_core.formats import column_types
from overhand_core.kernel import fields
from overhand_core.observations import DOUBT, EXCUSE, PROOF, Observation, columns_in

from .base import Step


class FieldWatcher:
    """Watches the fields of one step for the length of a task. The step reports `observations`."""

    def __init__(self, step: Step) -> None:
        self._observed, self._context = step.observed, step.context
        # A batch gives every column a type, so only a source can say that text is meant.
        self._sources = step.observed_steps or step.columns_from
        self._where = f"\nStep:   {step.label}, added at {step.place}" if step.place else ""
        self.watches: list[fields.Watched] = []

    def watch(self, field: Any, gives_order: bool = False, allows_blanks: bool = False) -> Any:
        """The field to give to the kernel.

        A sort `allows_blanks` among numerals: they come first, as None does. `min` would pick one.
        """
        is_declared_text = self._is_text if gives_order else None

        def watched(leaf: Any) -> Any:
            if not isinstance(leaf, str):
                return leaf
            self.watches.append(fields.Watched(leaf, is_declared_text, allows_blanks))
            return self.watches[-1]

        return fields.with_leaves(field, watched)

    def _is_text(self, name: str) -> bool:
        """Whether a column was declared to be text, or has that type in its source."""
        types = columns_in(self._observed(self._sources)).get(name, [])
        return any(map(_is_declared_text, types + self._context.columns.get(name, [])))

    def observations(self) -> Iterator[Observation]:
        for number, watch in enumerate(self.watches):
            is_there, is_text = f"field {number} is there", f"field {number} is not numerals"
            if watch.is_found:
                yield Observation(PROOF, is_there)
                if not watch.checks_numerals:
                    yield Observation(PROOF, is_text)
                elif watch.numeral:
                    yield self._doubt(is_text, _about_numerals(watch))
                yield from (Observation(EXCUSE, is_text, shape) for shape in sorted(watch.shapes))
            elif watch.if_never_found:
                yield self._doubt(is_there, watch.if_never_found)

    def _doubt(self, name: str, message: str) -> Observation:
        return Observation(DOUBT, name, f"{message}{self._where}".encode(errors="replace"))


def _is_declared_text(kind: bytes) -> bool:
    if kind.isascii():  # a plain type's name. A CSV column that was not declared has another.
        return kind == column_types.TEXT
    return "string" in str(column_types.empty_array(kind).type)  # a large one, or a dictionary


def _about_numerals(watch: fields.Watched) -> str:
    name = fields.quoted(watch.name)
    return (
        f"The field {name} holds only numerals, such as {short(watch.numeral)}, and as text "
        f"'9' comes after '120'. {fields.how_to_convert(watch.name)} If they are codes that are "
        f"meant to be ordered as text, declare types={{{name}: str}}, or write "
        f"lambda row: row[{name}]."
    )
