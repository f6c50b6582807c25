"""Making anew the methods that Python generates for a class, since those have no source."""

import collections
import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar

from overhand_core.annotations import annotations_of

SetState = Callable[[type, Any], object]
_MARKS = {"_FIELD_CLASSVAR": ClassVar, "_FIELD_INITVAR": dataclasses.InitVar}


def finish_named_tuple(cls: Any, given: tuple[SetState, Any, tuple[str, ...], Any]) -> None:
    set_state, state, names, defaults = given
    model = collections.namedtuple(cls.__name__, names, rename=True, defaults=defaults)  # type: ignore[misc]
    for name, value in vars(model).items():
        if name not in ("__module__", "__slots__"):
            setattr(cls, name, value)
    set_state(cls, state)


def finish_dataclass(cls: Any, given: tuple[SetState, Any, dict[str, bool], list[Any]]) -> None:
    """Each field is its name, its kind, its type and the arguments of `dataclasses.field`."""
    set_state, state, options, fields = given
    set_state(cls, state)
    attributes, annotations = dict(vars(cls)), annotations_of(cls)
    # An annotation that is a string could not be looked up here.
    cls.__annotations__ = {name: _MARKS.get(kind, Any) for name, kind, _, _ in fields}
    for name, _, _, arguments in fields:
        setattr(cls, name, dataclasses.field(**arguments))
    dataclasses.dataclass(cls, **options)
    cls.__annotations__ = annotations
    for name, _, annotation, _ in fields:
        cls.__dataclass_fields__[name].type = annotation
        if name in attributes:
            setattr(cls, name, attributes[name])
        elif name in vars(cls):
            delattr(cls, name)
