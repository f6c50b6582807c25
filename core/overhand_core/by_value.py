"""cloudpickle, mended for Python 3.14's annotations."""

import typing
from types import FunctionType
from typing import Any

import cloudpickle

from .annotations import annotations_of, with_plain_annotations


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
            make, arguments, (attributes, slots), *rest = reduced
            return make, arguments, (with_plain_annotations(obj, attributes), slots), *rest
        return reduced
