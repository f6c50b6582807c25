"""The files that a task's records name, which it may hand to a library that opens them unseen."""

import contextlib
import os
import re
from collections.abc import Iterable, Iterator

from overhand_core.errors import Error
from overhand_core.files.descriptions import InputFile
from overhand_core.formats.base import Batch

_PROBES = 3  # Few inputs are lists of files, and the others should not pay for them.
_LONGEST, _MOST_FIELDS, _DEEPEST = 1000, 50, 3
_SEPARATORS = re.compile(r"""[\s,;|"']+""")


def files_named_in(batch: Batch, file: InputFile) -> Iterator[str]:
    """Other than the file that the batch is from, which is known as input."""

    def files_in(records: Iterable[object]) -> Iterator[str]:
        for record in records:
            for text in _texts_in(record, _DEEPEST):
                is_likely = ("." in text or "/" in text) and text not in (file.name, file.path)
                if is_likely and os.path.isfile(text):
                    yield text

    for records in (batch.keys, batch.values):
        with contextlib.suppress(Error):  # A column that cannot be read may never be needed.
            if any(files_in(records[at] for at in range(min(_PROBES, len(records))))):
                yield from files_in(records)


def _texts_in(value: object, depth: int) -> Iterator[str]:
    if isinstance(value, os.PathLike):
        yield os.fsdecode(value)
    elif isinstance(value, str) and len(value) < _LONGEST:
        yield from {value, *_SEPARATORS.split(value)[:_MOST_FIELDS]}
    elif isinstance(value, dict | list | tuple) and depth and len(value) <= _MOST_FIELDS:
        for part in value.values() if isinstance(value, dict) else value:
            yield from _texts_in(part, depth - 1)
