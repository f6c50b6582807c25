"""`partition_by`: a shuffle by folder, so that a folder's files are few and yet none is huge."""

from collections.abc import Sequence
from typing import Any

from overhand_core.api.job import Context
from overhand_core.errors import Error, short
from overhand_core.files.commit.names import checked_path
from overhand_core.files.folder_names import NO_VALUE, escaped, value_named
from overhand_core.formats.columns import columns_of, own_columns
from overhand_core.formats.fields import as_data, field_text
from overhand_core.kernel import FolderKeying, Sink, fields
from overhand_core.kernel.keys import plain
from overhand_core.observations import Observation
from overhand_core.plan.outcome import TEXT_FOLDERS, TYPED_FOLDERS

from .base import Explain, Hooks, Step
from .watching import FieldWatcher
from .writing import Write

_LARGEST_EXACT_FLOAT = 1 << 53


class ByFolder(Step):
    """Gives each item its folder's path as a key."""

    has_key = True
    keeps_columns = True
    may_skip_items = False
    may_differ_on_resume = ("_names", "_keeps_numbers")

    def __init__(self, names: Sequence[str], keeps_numbers: bool) -> None:
        """Without `keeps_numbers`, the format reads 7.0 back as text, and its folder must agree."""
        self._names, self._keeps_numbers = tuple(names), keeps_numbers

    def attach(self, context: Context) -> None:
        super().attach(context)
        self._watcher = FieldWatcher(self)
        self._watches = {name: self._watcher.watch(name) for name in self._names}
        self._seen: set[tuple[str, str]] = set()  # kinds of observation, and their columns

    def sink(self, out: Sink, explain: Explain) -> Sink:
        return FolderKeying(out, explain, self._folder_of, self._names)

    def key_makers(self) -> object:
        return self._names, self._keeps_numbers

    def observations(self) -> list[Observation]:
        return [*self._watcher.observations(), *(Observation(*seen) for seen in sorted(self._seen))]

    def _folder_of(self, item: Any) -> str:
        key, value = item if type(item) is tuple and len(item) == 2 else (None, item)
        levels = (self._level(name, self._cell(plain(key), value, name)) for name in self._names)
        folder = "/".join(levels)
        try:
            return checked_path(folder, is_beside_parts=True)
        except Error as problem:
            raise Error(f"partition_by cannot make the folder {short(folder)}. {problem}") from None

    def _level(self, name: str, cell: Any) -> str:
        data = as_data(cell)
        if data is None:
            return f"{escaped(name)}={NO_VALUE}"
        text = str(data).lower() if isinstance(data, bool) else field_text(cell)
        if type(data) is float and self._keeps_numbers:  # Even a float32 is read back as this.
            is_whole = data.is_integer() and abs(data) <= _LARGEST_EXACT_FLOAT
            text = field_text(int(data) if is_whole else data)
        if value_named(text) != text:  # so it has other spellings, unless it is meant as text
            self._seen.add((TEXT_FOLDERS if isinstance(data, str | bytes) else TYPED_FOLDERS, name))
        return f"{escaped(name)}={escaped(text)}"

    def _cell(self, key: Any, value: Any, name: str) -> Any:
        is_row = key is None and (name != "value" or own_columns(value) is not None)
        watch = self._watches[name]
        cell = watch.of(value if is_row else columns_of(key, value))
        if cell is fields.LACKING:
            return None
        watch.see(cell)
        return cell


def key_as_folder(key: str, item: Any) -> str:
    """As a `folder` hook, this also says that the items come sorted by their folders."""
    return key


class WriteFolders(Write):
    """Comes after the shuffle of `ByFolder`."""

    def hooks(self) -> Hooks:
        return {"folder": key_as_folder}

    def sink(self, out: Sink, explain: Explain) -> Sink:
        return out
