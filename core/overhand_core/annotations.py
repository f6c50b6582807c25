"""Reading annotations alike on every Python.

From 3.14 they are evaluated only when asked for, so they may name what is defined later, or is
imported only for type checkers. Such a name is read here as a `ForwardRef`.
"""

import inspect
import sys
from collections.abc import Callable, Mapping
from typing import Any

if sys.version_info >= (3, 14):
    from annotationlib import Format, get_annotations

    def annotations_of(owner: Any) -> dict[str, Any]:
        return get_annotations(owner, format=Format.FORWARDREF)

    def signature_of(f: Callable[..., Any], follow_wrapped: bool = True) -> inspect.Signature:
        return inspect.signature(
            f, follow_wrapped=follow_wrapped, annotation_format=Format.FORWARDREF
        )

else:
    annotations_of, signature_of = inspect.get_annotations, inspect.signature

# The attributes in which a class keeps the means to evaluate them, and the result.
DEFERRING = ("__annotate_func__", "__annotations_cache__", "__classdictcell__")


def with_plain_annotations(cls: type, attributes: Mapping[str, Any]) -> dict[str, Any]:
    """A class's attributes, with its annotations as a dict in `__annotations__`."""
    plain = {name: value for name, value in attributes.items() if name not in DEFERRING}
    if "__annotations__" not in plain and (annotations := annotations_of(cls)):
        plain["__annotations__"] = annotations
    return plain
