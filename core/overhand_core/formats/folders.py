"""The columns that an input's `name=value` folders give to the rows of the files in them."""

import copy
import re
from collections.abc import Sequence
from typing import Any

from overhand_core.files.descriptions import InputFile
from overhand_core.files.folder_names import folder_texts

from .base import Batch, Batches, Format

_INT = re.compile(r"0|-?[1-9][0-9]*")  # as Python prints one, so that 01234 keeps its zero


class RowFormat(Format):
    """A format whose rows get their folders' columns. A file's own value comes first."""

    _depth = 0  # how many of the folders above a file belong to the input
    _int_columns: tuple[str, ...] = ()  # those that are ints in all the input's folders

    def for_files(self, files: Sequence[InputFile], depths: Sequence[int]) -> list[Format]:
        paths = zip((file.name for file in files), depths, strict=True)
        folders = {folders_above(path, depth) for path, depth in paths if "=" in path}
        cells = [cell for above in folders for cell in folder_texts(above).items()]
        if not cells:
            return [self] * len(files)
        not_ints = {name for name, text in cells if text is not None and not _INT.fullmatch(text)}
        readers = {depth: copy.copy(self) for depth in set(depths)}
        for depth, reader in readers.items():
            reader._depth = depth
            reader._int_columns = tuple(sorted({name for name, _ in cells} - not_ints))
        return [readers[depth] for depth in depths]

    def folder_texts(self, path: str) -> dict[str, str | None]:
        return folder_texts(folders_above(path, self._depth)) if self._depth else {}

    def with_folder_columns(self, batches: Batches, path: str) -> Batches:
        """For batches of JSON values, of which only the dicts are rows."""
        cells: dict[str, Any] = {
            name: int(text) if text and name in self._int_columns else text
            for name, text in self.folder_texts(path).items()
        }
        for batch in batches:
            if cells and isinstance(batch, Batch):
                for row in batch.values:
                    if type(row) is dict:
                        for name, cell in cells.items():
                            row.setdefault(name, cell)
            yield batch


def folders_above(path: str, depth: int) -> tuple[str, ...]:
    return tuple(re.split("/+", path)[-depth - 1 : -1])
