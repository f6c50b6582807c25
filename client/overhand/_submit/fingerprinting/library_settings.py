"""The settings of libraries, which inline tasks share with the program that has made them.

No rule tells a library's settings from its caches, so each of these is asked in its own way.
"""

import sys
from collections.abc import Callable
from typing import Any

from .values import is_library


def _of_csv(csv: Any) -> object:
    dialects = {name: csv.get_dialect(name) for name in sorted(csv.list_dialects())}
    return csv.field_size_limit(), {name: _public(one) for name, one in dialects.items()}


def _public(thing: object) -> dict[str, object]:
    return {name: getattr(thing, name) for name in dir(thing) if not name.startswith("_")}


_READERS: dict[str, Callable[[Any], object]] = {
    "csv": _of_csv,
    "numpy": lambda numpy: (numpy.geterr(), numpy.get_printoptions()),
    # Its public way warns of each deprecated option that is read.
    "pandas": lambda pandas: pandas.options.d,
}


def settings_of(libraries: set[str]) -> dict[str, object]:
    known = sorted(filter(is_library, libraries & _READERS.keys()))
    return {name: _READERS[name](sys.modules[name]) for name in known}
