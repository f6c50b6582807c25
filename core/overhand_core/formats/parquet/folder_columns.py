"""The columns that a part leaves to its `name=value` folders.

pandas cannot open a file that repeats such a column. A folder's name has no type, though, so the
part keeps the value in its metadata: a table of one row, in Arrow's stream format and base64.
"""

import base64
import contextlib
from typing import Any

import pyarrow as pa  # type: ignore[import-untyped]

from overhand_core.errors import Error, short
from overhand_core.files.folder_names import folder_texts

from ..arrow.types import as_cells
from ..fields import field_text

_KEY = b"overhand.folder_columns.1"  # The number is the version.


class FolderColumns:
    """Takes the folder's columns out of one part's rows, and checks that they agree with it."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self.texts = folder_texts(folder.split("/"))
        self.values: dict[str, Any] = {}

    def take_from(self, rows: list[dict[str, Any]]) -> None:
        for name in self.texts:
            self._take(name, [row.pop(name) for row in rows if name in row])

    def take_from_columns(self, columns: dict[str, Any]) -> None:
        """Each column is a list or an Arrow array."""
        for name in self.texts:
            cells = columns.pop(name, [])
            self._take(name, cells if isinstance(cells, list) else cells.unique().to_pylist())

    def _take(self, name: str, cells: list[Any]) -> None:
        for cell in as_cells(cells):
            if name in self.values:
                agrees = self.values[name] == cell or str(self.values[name]) == str(cell)
            else:
                agrees = self._is_named_by(name, cell)
                self.values[name] = cell
            if not agrees:
                raise Error(
                    f"A row in the folder {short(self._folder)} has {short(cell)} in its "
                    f"column {name!r}, and readers would take the folder's value for it. "
                    "Rename the column or the folder, or percent-encode the value."
                )

    def _is_named_by(self, name: str, cell: Any) -> bool:
        """Whether the folder's name is some spelling of this cell."""
        text = self.texts[name]
        if cell is None:  # Jobs call that "unknown", "None" or whatever they like.
            return True
        if type(cell) in (int, float):
            with contextlib.suppress(ValueError):
                if type(cell)(text or "") == cell:
                    return True
        spellings = {str(cell), field_text(cell)}
        if isinstance(cell, bool):
            spellings.add(str(cell).lower())
        unencoded = {f"{name}={spelling}" for spelling in spellings}
        return text in spellings or not unencoded.isdisjoint(self._folder.split("/"))


def as_metadata(arrays: dict[str, Any]) -> dict[bytes, bytes]:
    return {_KEY: base64.b64encode(packed(pa.table(arrays)))} if arrays else {}


def folder_columns(metadata: dict[bytes, bytes] | None) -> dict[str, Any]:
    """The columns that a file has left to its folders, each as an array of one cell."""
    stored = (metadata or {}).get(_KEY)
    if not stored:
        return {}
    row = pa.ipc.open_stream(base64.b64decode(stored)).read_next_batch()
    return dict(zip(row.schema.names, row.columns, strict=True))


def packed(table: Any) -> Any:
    stream = pa.BufferOutputStream()
    with pa.ipc.new_stream(stream, table.schema) as writer:
        writer.write_table(table)
    return stream.getvalue()
