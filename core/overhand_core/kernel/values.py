"""Pickles, for the values that are not of Python's common types. native/values.pxi has those."""

import io
import pathlib
import pickle
import sys
from collections.abc import Callable
from typing import Any

from overhand_core.errors import Error, short

PICKLE_PROTOCOL = 5

Dump = Callable[[Any], bytes]

if sys.version_info < (3, 13):
    # Python 3.13 pickles a Path under this module's name, which earlier ones lack.
    sys.modules.setdefault("pathlib._local", pathlib)


def dump(value: Any) -> bytes:
    try:
        return pickle.dumps(value, PICKLE_PROTOCOL)
    except (pickle.PicklingError, AttributeError, TypeError):
        return dump_with_definitions(value)


def dump_with_definitions(value: Any) -> bytes:
    """Pickle a value whose class cannot be imported, such as one defined in a function."""
    from overhand_core.by_value import Pickler  # It is slow to import, and seldom needed.

    file = io.BytesIO()
    try:
        Pickler(file, PICKLE_PROTOCOL).dump(value)
    except (pickle.PicklingError, TypeError) as error:
        raise Error(f"The value {short(value)} cannot be pickled: {error}") from None
    return file.getvalue()
