"""Checking what a pipeline's calls are given, at the line that makes them."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

from overhand import agg
from overhand_core.annotations import signature_of
from overhand_core.api.aggregates import Aggregate
from overhand_core.api.arguments import checked_field
from overhand_core.api.loop_variables import record_loop_variables
from overhand_core.errors import UsageError, short
from overhand_core.kernel import fields
from overhand_core.steps import items

Aggregates = Mapping[str, Aggregate[Any]]


def checked_aggregates(single: Aggregate[Any] | None, named: Aggregates) -> list[Aggregate[Any]]:
    if (single is None) == (not named):
        raise UsageError("Write aggregate(agg.count()) for one, or aggregate(n=agg.count(), ...).")
    aggregates = list(named.values()) if single is None else [single]
    for given in aggregates:
        if not isinstance(given, Aggregate):
            name = given.__name__ if getattr(given, "__name__", "") in agg.__all__ else "sum"
            raise UsageError(f"{short(given)} is not an aggregate. Write one such as agg.{name}().")
    return aggregates


def label_of(single: Aggregate[Any] | None, named: Aggregates) -> str:
    return f"aggregate({', '.join(named) or single})"


def checked_function(step: str, f: Any, arguments: Sequence[str] = ("item",)) -> Any:
    if not callable(f):
        advice = ""
        if isinstance(f, str | int):
            advice = f" For a field, write {step}(lambda item: item[{f!r}])."
        raise UsageError(f"{step} needs a function, not {short(f)}.{advice}")
    if step not in ("map", "flat_map", "filter") and items.is_async(f):
        raise UsageError(
            f"{step} cannot await {fields.label(f)}. Only map, flat_map and filter can. "
            "Use one of those, or call it with asyncio.run in a plain function."
        )
    if inspect.isfunction(f):
        signature = signature_of(f, follow_wrapped=False)
        try:
            signature.bind(*arguments)
        except TypeError:
            advice = ""
            if "item" in arguments and len(signature.parameters) == 2:
                advice = " A pair is one item: its parts are item[0] and item[1]."
            raise UsageError(
                f"{step} calls its function with ({', '.join(arguments)}), but "
                f"{fields.label(f)} takes ({', '.join(signature.parameters)}).{advice}"
            ) from None
    return record_loop_variables(f)


def checked_join_keys(on: Any, other_on: Any, how: str, hows: Sequence[str]) -> tuple[Any, Any]:
    """The fields of the left side and of the right. A list of one is that field alone."""
    if how not in hows:
        raise UsageError(f"how must be one of {', '.join(hows)}, not {short(how)}.")
    keys = checked_field("on", on), checked_field("other_on", on if other_on is None else other_on)
    if len({len(key) for key in keys if isinstance(key, list)}) > 1:
        raise UsageError(
            "on and other_on have different numbers of fields, so nothing could match."
        )
    left, right = (key[0] if isinstance(key, list) and len(key) == 1 else key for key in keys)
    return left, right


def checked_names(names: Sequence[Any]) -> Sequence[str]:
    if not names or not all(isinstance(name, str) for name in names):
        raise UsageError(
            f'select needs names, as in select("a", "b") or select(*names), not {short(names)}.'
        )
    if len(set(names)) < len(names):
        raise UsageError(f"select names a column twice: {short(names)}.")
    return names


def checked_partition_by(
    partition_by: str | Sequence[str] | None, overwrite: bool | str
) -> Sequence[str]:
    names = [partition_by] if isinstance(partition_by, str) else partition_by or []
    if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
        raise UsageError(
            f"partition_by must be a name or a list of names, not {short(partition_by)}."
        )
    if len(set(names)) < len(names):
        raise UsageError(f"partition_by names a field twice: {short(names)}.")
    if overwrite not in (False, True, "partitions") or (overwrite == "partitions" and not names):
        raise UsageError('overwrite must be True, False or, with partition_by, "partitions".')
    return names
