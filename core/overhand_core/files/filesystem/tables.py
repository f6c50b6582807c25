"""Delta, Iceberg and Hudi tables, whose folders hold files that are no part of the table."""

import contextlib
import os
import posixpath
import re
from collections.abc import Iterable, Iterator

from overhand_core.errors import UsageError
from overhand_core.files import filesystem

from .base import is_hidden

# The folder at the top of each kind of table. Anyone may have a "metadata", so that needs proof.
_SIGNS = {"_delta_log": "a Delta Lake", ".hoodie": "a Hudi", "metadata": "an Iceberg"}
_ICEBERG_FILE = re.compile(r"v?\d+(-.*)?(\.gz)?\.metadata\.json(\.gz)?|version-hint\.text")


def refuse_tables(root: str, folders: Iterable[str]) -> None:
    """Refuse an input that is in such a table. `folders` hold the files found under `root`."""
    suspects = {above for folder in folders for above in _at_and_above(filesystem.resolve(folder))}
    if filesystem.is_remote(root):
        # One more listing is far fewer requests than asking about every folder.
        inside = f"{filesystem.resolve(root)}/"
        paths = (file.path for file in filesystem.everything_in(filesystem.resolve(root)))
        signed = {path.rpartition(f"/{sign}/")[0] for path in paths for sign in _SIGNS}
        suspects = {folder for folder in suspects if folder in signed or inside.startswith(folder)}
    for folder in sorted(suspects):
        if kind := _kind_of_table(folder):
            raise UsageError(
                f"The input {folder} is {kind} table, whose files include rows that were deleted "
                "or replaced. Export it as plain Parquet, and read that."
            )


def _at_and_above(folder: str) -> Iterator[str]:
    """A folder and its parents, as far as a hidden name: a table keeps no data under one."""
    while "/" in folder and not folder.endswith("/"):
        yield folder
        if is_hidden(posixpath.basename(folder)):
            return
        folder = posixpath.dirname(folder)


def _kind_of_table(folder: str) -> str | None:
    for sign, kind in _SIGNS.items():
        # A user's rights often end above their own data.
        with contextlib.suppress(FileNotFoundError, NotADirectoryError, PermissionError):
            path = f"{folder}/{sign}"
            if not filesystem.exists(path):
                continue
            if sign != "metadata":
                return kind
            names = (
                filesystem.relative_names(path) if filesystem.is_remote(path) else os.listdir(path)
            )
            if any(map(_ICEBERG_FILE.fullmatch, names)):
                return kind
    return None
