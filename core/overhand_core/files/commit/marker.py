"""`_SUCCESS`, which says that an output is complete, and tells a job's files from anyone else's.

In version 1 it lists the files. In version 2 it is empty, and they are known by their names, which
is possible where every one ends in a format's suffix. Polars takes any other marker for data.
CSV parts with no header get version 1 with `"header": false`, since nothing in them shows that.
"""

import json
import posixpath
import re
from collections.abc import Iterable, Sequence

from overhand_core.errors import UsageError
from overhand_core.files import filesystem
from overhand_core.files.descriptions import Output

MARKER = "_SUCCESS"
SKIPPED = "_skipped"
SKIPPED_FILE = f"{SKIPPED}/records.jsonl"
STAGING = "_overhand-"  # starts the name of a job's staging folder on S3
_PART_WITH_SUFFIX = re.compile(
    r"(.*/)?part-[mr]-\d{5,}\.(csv|tsv|jsonl|parquet)(\.(gz|bz2|xz|zst))?"
)
_NO_HEADER = b'{"overhand": 1, "header": false'
LITTER = ".DS_Store"  # left by merely looking at a folder on a Mac


def contents(output: Output, names: Sequence[str]) -> bytes:
    """The marker for an output of these files: empty where their names are enough."""
    if output.lacks_header:
        return listing(names, header=False)
    return b"" if all(map(_PART_WITH_SUFFIX.fullmatch, names)) else listing(names)


def listing(names: Sequence[str], **notes: object) -> bytes:
    return json.dumps({"overhand": 1, **notes, "files": list(names)}).encode() + b"\n"


def says_no_header(folder: str) -> bool | None:
    """None if the folder has no marker."""
    try:
        with filesystem.open_read(f"{folder}/{MARKER}") as file:
            return file.read(len(_NO_HEADER)) == _NO_HEADER
    except OSError:
        return None


def names_in(path: str) -> list[str]:
    """The files that a marker stands for, if it is there and is one of ours."""
    try:
        with filesystem.open_read(path) as file:
            if listed := file.read():
                return [MARKER, *map(str, json.loads(listed)["files"])]
    except (FileNotFoundError, IsADirectoryError, ValueError, KeyError, TypeError):
        return []
    names = filesystem.relative_names(path.removesuffix(f"/{MARKER}"))
    return [MARKER, *filter(_PART_WITH_SUFFIX.fullmatch, names)]


def folders_of(names: Iterable[str]) -> set[str]:
    """All the folders, at any depth, that hold these relative paths."""
    folders = set()
    for name in names:
        while name := name.rpartition("/")[0]:
            folders.add(name)
    return folders


def check_replaceable(output: Output, entries: Iterable[str]) -> None:
    """Refuse an output folder that is not empty, unless it may be overwritten and is a job's.

    `entries` are what it holds now, as relative paths.
    """
    name, written_by_a_job = output.name or output.path, None
    for entry in entries:
        if posixpath.basename(entry) == LITTER:
            continue
        if not output.overwrite:
            raise UsageError(
                f"The output folder {name} already exists and is not empty. Choose another, or "
                "use overwrite=True (--overwrite) to replace an earlier job's output, or "
                'overwrite="partitions" to replace only the folders that are written.'
            )
        if written_by_a_job is None:
            listed = names_in(f"{output.path}/{MARKER}")
            written_by_a_job = {*listed, *folders_of(listed)}
        if entry.rstrip("/") not in written_by_a_job:
            raise UsageError(
                f"The output folder {name} holds {entry}, which no earlier job wrote, "
                "so it will not be overwritten."
            )
