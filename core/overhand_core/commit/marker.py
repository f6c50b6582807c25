"""`_SUCCESS`, which lists an output's files, and so tells an earlier job's from anyone else's."""

import json
from collections.abc import Iterable, Sequence
from pathlib import PurePosixPath

from overhand_core import storage
from overhand_core.errors import UsageError
from overhand_core.model.spec import Output
from overhand_core.model.task import OutputFile

MARKER = "_SUCCESS"
SKIPPED = "_skipped"
SKIPPED_FILE = f"{SKIPPED}/records.jsonl"
VERSION = 1
_LITTER = ".DS_Store"  # left by merely looking at a folder on a Mac


def contents(files: Sequence[OutputFile]) -> bytes:
    return (
        json.dumps({"overhand": VERSION, "files": [file.name for file in files]}).encode() + b"\n"
    )


def names_in(path: str) -> list[str]:
    """The files that a marker lists, if it is there and is one of ours."""
    try:
        with storage.open_read(path) as file:
            return [MARKER, *map(str, json.load(file)["files"])]
    except (FileNotFoundError, IsADirectoryError, ValueError, KeyError, TypeError):
        return []


def check_replaceable(output: Output, entries: Iterable[str]) -> None:
    """`entries` are what the output holds now, as relative paths."""
    name, ours = output.name or output.path, None
    for entry in map(PurePosixPath, entries):
        if entry.name == _LITTER:
            continue
        if not output.overwrite:
            raise UsageError(
                f"The output folder {name} already exists and is not empty. Choose another, or "
                "use overwrite=True (--overwrite) to replace an earlier job's output."
            )
        if ours is None:
            listed = map(PurePosixPath, names_in(f"{output.path}/{MARKER}"))
            ours = {path for file in listed for path in (file, *file.parents)}
        if entry not in ours:
            raise UsageError(
                f"The output folder {name} holds {entry}, which no earlier job wrote, "
                "so it will not be overwritten."
            )
