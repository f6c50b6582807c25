"""The step that comes before the user's output."""

import functools
from collections.abc import Sequence
from datetime import date
from typing import Any
from urllib.parse import quote

from overhand_core.errors import Error, short
from overhand_core.formats.columns import columns_of, own_columns
from overhand_core.formats.fields import field_text
from overhand_core.formats.parquet.layout import NO_VALUE
from overhand_core.kernel import fields

from .base import Hooks
from .items import ANY_ENDING, ToPairs


class Write(ToPairs):
    """The last step before the user's output. With `partition_by`, it names each item's folder."""

    is_implicit = False

    def __init__(self, partition_by: Sequence[str]) -> None:
        self._names = partition_by

    def hooks(self) -> Hooks:
        return {"folder": self._folder} if self._names else {}

    def outline(self) -> object:
        return ANY_ENDING

    def _folder(self, key: Any, value: Any) -> str:
        if key is None and type(value) is dict and len(self._names) == 1:  # the usual case
            cell = value.get(self._names[0])
            if type(cell) is str:
                return _remembered_folder(self._names[0], cell)
        folders = []
        for name in self._names:
            cell = _cell(key, value, name)
            folder_of = _remembered_folder if type(cell) in (str, int, date) else _hive_folder
            folders.append(folder_of(name, cell))
        return "/".join(folders)


def _cell(key: Any, value: Any, name: str) -> Any:
    if key is None and type(value) is dict and name in value:
        return value[name]
    if key is None and (name != "value" or own_columns(value) is not None):
        return fields.named(value, name)
    columns = columns_of(key, value)
    if name not in columns:
        raise Error(
            f"The pair {short((key, value))} has no column {name!r}. It has {list(columns)}."
        )
    return columns[name]


def _hive_folder(name: str, cell: Any) -> str:
    text = str(cell).lower() if isinstance(cell, bool) else field_text(cell)
    return f"{quote(name, safe='')}={NO_VALUE if cell is None else quote(text, safe='')}"


# The cache is only for types whose equal values are written alike.
_remembered_folder = functools.lru_cache(4096, typed=True)(_hive_folder)
