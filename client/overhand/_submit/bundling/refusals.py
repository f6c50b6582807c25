"""Telling the user what keeps a step from being copied to its tasks, and what to write instead."""

import contextlib
import functools
import io
import itertools
from collections.abc import Callable, Iterable, Iterator
from types import BuiltinMethodType, FunctionType, MethodType
from typing import Any

from overhand_core.annotations import DEFERRING
from overhand_core.code.snapshot import CACHED_FUNCTION
from overhand_core.errors import UsageError
from overhand_core.kernel.fields import function_label
from overhand_core.names import variables_of
from overhand_core.steps.base import Step

from .sources import is_local_module

_ONCE_A_PROCESS = (
    "Make it in a function that has @functools.cache, and call that function where you need it, "
    "so that each task process has its own."
)
_FOR_A_FILE = (
    'To read a file, add .with_settings(files=["path"]) and open overhand.file("name") in a '
    "function that has @functools.cache. To write one, end the pipeline with .write()."
)
_FOR_A_DATASET = (
    "A function cannot use a dataset. Join the two, or first fetch a small one with list() or "
    "dict() and use that."
)
_FOR_A_CLIENT = "A function cannot start jobs. Do that outside it, and use the result."
_CLIENTS_OWN = {
    "Dataset": _FOR_A_DATASET,
    "Groups": _FOR_A_DATASET,
    "Client": _FOR_A_CLIENT,
    "LocalCluster": _FOR_A_CLIENT,
}


def is_the_clients_own(value: Any) -> bool:
    kind = type(value)
    return kind.__name__ in _CLIENTS_OWN and kind.__module__.startswith("overhand")


def is_a_connection(value: Any) -> bool:
    return is_the_clients_own(value) and _CLIENTS_OWN[type(value).__name__] is _FOR_A_CLIENT


def refusal(steps: Iterable[Step], copy: Callable[[Any], object]) -> UsageError | None:
    """For the first step of a pipeline that holds something for which `copy` fails."""
    for step in steps:
        for function in step.functions() if step.job is None else ():
            if found := _culprit(function_label(function), function, copy, {}):
                return cannot_travel(step, *found)
    return None


def cannot_travel(job: Any, name: str, value: Any) -> UsageError:
    advice = _ONCE_A_PROCESS
    if is_the_clients_own(value):
        advice = _CLIENTS_OWN[type(value).__name__]
    elif isinstance(value, io.IOBase):
        advice = _FOR_A_FILE
    elif isinstance(value, Iterator):
        advice = "It can be read only once. Make a list of it first."
    kind = type(value)
    is_telling = kind.__module__ != "builtins" and not kind.__module__.startswith(("_", "overhand"))
    shown = f"{kind.__module__}.{kind.__name__}" if is_telling else kind.__name__
    return UsageError(
        f"{job.label} at {job.place} cannot be sent to its tasks: it uses {name} ({shown}), "
        f"which cannot be pickled. {advice}"
    )


def _culprit(
    name: str, value: Any, copy: Callable[[Any], object], met: dict[int, Any]
) -> tuple[str, Any] | None:
    if id(value) in met:
        return None
    met[id(value)] = value
    with contextlib.suppress(Exception):
        copy(value)
        return None
    if (parts := _parts(name, value)) is None:
        return name, value
    return next(filter(None, (_culprit(*part, copy, met) for part in parts)), None)


def _parts(name: str, value: Any) -> Iterable[tuple[str, Any]] | None:
    """What it holds, as the user would write it. None for a library's object."""
    if isinstance(value, FunctionType):
        where = function_label(value)
        return ((f"{where}'s variable {key}", part) for key, part in variables_of(value))
    if isinstance(value, CACHED_FUNCTION):
        return [(name, value.__wrapped__)]
    if isinstance(value, functools.partial):
        given = itertools.chain(enumerate(value.args, 1), value.keywords.items())
        arguments = ((f"{function_label(value)}'s argument {key}", part) for key, part in given)
        return [(name, value.func), *arguments]
    if isinstance(value, MethodType | BuiltinMethodType):
        return [(f"the object of {name}", value.__self__)]
    if isinstance(value, dict):
        return ((f"{name}[{key!r}]", part) for key, part in value.items())
    if isinstance(value, list | tuple):
        return ((f"{name}[{index}]", part) for index, part in enumerate(value))
    if isinstance(value, type):
        return ((f"{value.__name__}.{key}", part) for key, part in _attributes(value))
    if is_local_module(type(value).__module__):
        return [*((f"{name}.{key}", part) for key, part in _attributes(value)), ("", type(value))]
    return None


def _attributes(value: Any) -> list[tuple[str, Any]]:
    own = (item for item in getattr(value, "__dict__", {}).items() if item[0] not in DEFERRING)
    return [
        (key, part) for key, part in own if callable(part) or not key.startswith(("__", "_abc"))
    ]
