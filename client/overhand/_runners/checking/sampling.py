"""A few thousand records from all over the input, saved so that they can be cut at will."""

import contextlib
import itertools
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from overhand_core.files import filesystem
from overhand_core.files.descriptions import FileRange, InputFile
from overhand_core.formats.base import Batch, Format, Source
from overhand_core.formats.records import Records, Unshuffled
from overhand_core.task.reading import RangeReader

_MOST_FILES = 200
_WINDOWS = 20


class _Sampled(Records):
    """Says where each record was in the file that it came from."""

    def __init__(self, file: InputFile, original: Format, marks: list[int]) -> None:
        self._file, self._original, self._marks = file, original, marks

    def locate(self, source: Source, mark: int) -> str:
        with contextlib.ExitStack() as files:
            reader = RangeReader(FileRange(self._file, 0, self._file.size), self._original, files)
            return reader.locate(self._marks[self.number_of(source, mark)])

    def __deepcopy__(self, memo: object) -> "_Sampled":
        return self


def take_sample(
    files: Sequence[InputFile], formats: Sequence[Format], records: int, folder: Path
) -> tuple[list[InputFile], list[Format]]:
    chosen = files[:: math.ceil(len(files) / _MOST_FILES)]
    sampled, sampled_formats = [], list[Format]()
    for number, file in enumerate(chosen):
        reader = Records() if file.format is None else formats[file.format]
        path, marks = str(folder / f"sample-{number}"), []
        with filesystem.open_write(path) as stream, Unshuffled().sink(stream) as sink:
            for key, value, mark in _spread(file, reader, math.ceil(records / len(chosen))):
                sink.extend("The input", [(key, value)])
                marks.append(mark)
        sampled.append(InputFile(path, file.name, filesystem.describe(path).size, format=number))
        sampled_formats.append(_Sampled(file, reader, marks))
    return sampled, sampled_formats


def _spread(file: InputFile, reader: Format, wanted: int) -> Iterator[tuple[Any, Any, int]]:
    """All of a small file, and the start of each part of a large one."""
    first = list(itertools.islice(_records(FileRange(file, 0, file.size), reader), wanted + 1))
    if len(first) <= wanted or not file.splittable:
        yield from first[:wanted]
        return
    edges = [file.size * part // _WINDOWS for part in range(_WINDOWS + 1)]
    for start, end in itertools.pairwise(edges):
        yield from itertools.islice(
            _records(FileRange(file, start, end), reader), math.ceil(wanted / _WINDOWS)
        )


def _records(part: FileRange, input_format: Format) -> Iterator[tuple[Any, Any, int]]:
    with contextlib.ExitStack() as files:
        for batch in input_format.batches(RangeReader(part, input_format, files).source):
            if isinstance(batch, Batch):  # The job itself will report the others.
                yield from zip(*batch, strict=True)
