"""What no one file can tell about an input: all its columns, and those in `name=value` folders."""

import contextlib
from collections.abc import Callable, Iterable, Sequence
from datetime import date
from typing import Any, NamedTuple

from overhand_core.files.folder_names import folder_texts

from ..folders import folders_above

_PARSERS: dict[str, Callable[[str], Any]] = {"int": int, "date": date.fromisoformat, "str": str}


class Layout(NamedTuple):
    columns: tuple[str, ...] = ()  # of all the files, and then of their folders
    folder_types: tuple[tuple[str, str], ...] = ()  # a name, and a key of _PARSERS
    depth: int = 0  # how many of the folders above a file belong to the input

    def folder_values(self, path: str) -> dict[str, Any]:
        types = dict(self.folder_types)
        return {
            name: None if text is None else _PARSERS[types[name]](text)
            for name, text in folder_texts(folders_above(path, self.depth)).items()
        }


def layout_of(file_columns: Iterable[str], folder_paths: Iterable[Sequence[str]]) -> Layout:
    texts: dict[str, set[str | None]] = {}
    for folders in folder_paths:
        for name, text in folder_texts(folders).items():
            texts.setdefault(name, set()).add(text)
    types = tuple((name, _type_of(found)) for name, found in texts.items())
    return Layout(tuple(dict.fromkeys([*file_columns, *texts])), types)


def _type_of(texts: set[str | None]) -> str:
    """The first type that spells every value as it is written, so that 01234 keeps its zero."""
    for name in ("int", "date"):
        with contextlib.suppress(ValueError):
            if all(text is None or str(_PARSERS[name](text)) == text for text in texts):
                return name
    return "str"
