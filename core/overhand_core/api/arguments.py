"""Checking the fields that a pipeline or an aggregate is given."""

from typing import Any

from overhand_core.errors import UsageError, short
from overhand_core.kernel.keys import Descending

from .loop_variables import record_loop_variables


def checked_field(name: str, field: Any, may_descend: bool = False) -> Any:
    """Refuse what is not a field. Return the field, with any tuple made a list."""
    if isinstance(field, list | tuple) and field:
        return [checked_field(name, part, may_descend) for part in field]
    if isinstance(field, Descending):
        if not may_descend:
            raise UsageError(f"{name} cannot be descending. Only sort and order_by give an order.")
        return Descending(checked_field(name, field.value, may_descend))
    if callable(field):
        return record_loop_variables(field)
    if field is None or (isinstance(field, str | int) and type(field) is not bool):
        return field
    raise UsageError(
        f"{name} must be a function, a name, an index or a list of those, not {short(field)}."
    )
