"""Reading many small files as one range, where each file is one record.

To open and map a file by itself takes longer than most functions do.
"""

import io
from collections.abc import Iterator, Sequence
from typing import Any

from overhand_core.errors import Error
from overhand_core.files import filesystem
from overhand_core.files.descriptions import FileRange
from overhand_core.formats.base import Batch, Source
from overhand_core.formats.whole_files import WholeFiles

_SMALL_BYTES = 64 << 10
_FILES_AT_ONCE = 64


def is_small(part: FileRange) -> bool:
    file = part.file
    return file.size <= _SMALL_BYTES and not (file.compression or filesystem.is_remote(file.path))


def records_of(
    parts: Sequence[FileRange], whole_files: WholeFiles
) -> Iterator[tuple[Batch | FileRange, int]]:
    """Batches, whose marks are places in `parts`, each with its size in bytes.

    A file that has anything wrong with it comes as its range, for the usual reading to explain.
    """
    names: list[str] = []
    values: list[Any] = []
    size, nothing = 0, io.BytesIO()
    for number, part in enumerate(parts):
        file, value = part.file, None
        try:
            if (data := filesystem.read_if_unchanged(file)) is not None:
                value = whole_files.contents(Source(nothing, file.name), data)
        except (Error, OSError):
            pass
        is_sound = isinstance(value, str | bytes)
        if is_sound:
            names.append(file.name)
            values.append(value)
            size += file.size
        if names and (not is_sound or len(names) == _FILES_AT_ONCE or number == len(parts) - 1):
            end = number + is_sound
            yield Batch(names, values, range(end - len(names), end)), size
            names, values, size = [], [], 0
        if not is_sound:
            yield part, file.size
