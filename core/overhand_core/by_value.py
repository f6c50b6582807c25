"""cloudpickle, mended for Python 3.14's annotations, and so that it never redefines a class."""

import functools
import typing
import weakref
from collections.abc import Callable
from types import FunctionType
from typing import Any

import cloudpickle

from .annotations import annotations_of, with_plain_annotations

_defined = weakref.WeakSet[type]()  # the classes that this process has pickled or unpickled


def define_once(set_state: Callable[[type, Any], object], cls: type, state: Any) -> None:
    """Every item brings a copy of its class, which would overwrite the attributes of the one here.

    Stored records name this function, so it has to stay where it is.
    """
    if cls not in _defined:
        _defined.add(cls)
        set_state(cls, state)


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, typing.ForwardRef):  # It holds bytecode.
            return typing.ForwardRef, (obj.__forward_arg__,)
        if obj is typing.Union:  # 3.14 has made one thing of this and types.UnionType.
            return getattr, (typing, "Union")
        try:
            reduced = super().reducer_override(obj)
        except (NameError, AttributeError):  # cloudpickle has evaluated a function's annotations.
            if not isinstance(obj, FunctionType):
                raise
            obj.__annotations__ = annotations_of(obj)
            return super().reducer_override(obj)
        if isinstance(obj, type) and reduced is not NotImplemented and len(reduced) > 2:
            make, arguments, (attributes, slots), _, _, set_state = reduced
            _defined.add(obj)
            state = with_plain_annotations(obj, attributes), slots
            return make, arguments, state, None, None, functools.partial(define_once, set_state)
        return reduced
