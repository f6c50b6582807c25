"""Pickling a class by value so that another version of Python can load it."""

import dataclasses
import inspect
import sys
from typing import Any

from overhand_core.api.job import Job
from overhand_core.api.partitioners import Partitioner
from overhand_core.code.classes import finish_dataclass, finish_named_tuple
from overhand_core.names import is_generated

_PORTABLE_METACLASSES = ("builtins", "abc", "enum", "typing")  # by module
_OPTIONS = ("init", "repr", "eq", "order", "unsafe_hash", "frozen")
_FIELD_OPTIONS = ("default", "default_factory", "init", "repr", "hash", "compare", "kw_only")


def is_portable(cls: type) -> bool:
    """An item whose class has no name to be found under is pickled with that class's bytecode."""
    has_a_name = getattr(sys.modules["__main__"], cls.__name__, None) is cls
    makes_no_items = issubclass(cls, Job | Partitioner) or "__call__" in dir(cls)
    return type(cls).__module__ in _PORTABLE_METACLASSES and (has_a_name or makes_no_items)


def without_generated_methods(cls: Any, reduced: Any) -> Any:
    """`reduced` is from cloudpickle, which makes an empty class and then sets its attributes."""
    make, arguments, state, _, _, set_state = reduced
    attributes = state[0]
    if "__dataclass_fields__" in attributes:
        finish: Any = finish_dataclass
        options = {name: getattr(cls.__dataclass_params__, name) for name in _OPTIONS}
        details = options, list(map(_described, cls.__dataclass_fields__.values()))
        del attributes["__dataclass_fields__"], attributes["__dataclass_params__"]
        if hasattr(cls, "__post_init__"):  # Its base may still be empty when it is finished.
            attributes["__post_init__"] = inspect.getattr_static(cls, "__post_init__")
    elif issubclass(cls, tuple) and "_field_defaults" in attributes:
        finish, details = finish_named_tuple, (cls._fields, cls.__new__.__defaults__)
        for name in cls._fields:
            attributes.pop(name, None)
    else:
        return reduced
    for name in [name for name, value in attributes.items() if _is_generated(name, value)]:
        del attributes[name]
    return make, arguments, (set_state, state, *details), None, None, finish


def _described(field: Any) -> tuple[str, str, Any, dict[str, Any]]:
    options = {name: getattr(field, name) for name in _FIELD_OPTIONS}
    given = {name: value for name, value in options.items() if value is not dataclasses.MISSING}
    return field.name, field._field_type.name, field.type, given | {"metadata": {**field.metadata}}


def _is_generated(name: str, value: Any) -> bool:
    function = getattr(value, "__func__", value)
    if not inspect.isfunction(function):
        return False
    function = inspect.unwrap(function)
    is_pythons = function.__module__ in ("collections", "dataclasses")
    if is_pythons or not inspect.isfunction(function):
        return is_pythons and name not in ("__getstate__", "__setstate__")
    is_a_named_tuples = str(function.__module__).startswith("namedtuple_")
    return is_a_named_tuples or is_generated(function.__code__)
