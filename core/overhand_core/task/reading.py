"""Reading a task's files for its first step, and finding the line of a record that is at fault.

Items that were kept for a later stage have their record's mark for a key, as `kernel.Marking`
describes. So a failure there still names the user's own file and line.
"""

import contextlib
import functools
import itertools
import operator
import sys
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from overhand_core.audit import FEEDING
from overhand_core.errors import Error
from overhand_core.files import compression, filesystem
from overhand_core.files.descriptions import FileRange, InputFile
from overhand_core.formats.base import TO_THE_END, Batch, Format, Source, Unreadable
from overhand_core.formats.records import Records
from overhand_core.formats.whole_files import WholeFiles
from overhand_core.kernel import Marking, Sink
from overhand_core.observations import KnownColumns
from overhand_core.steps.base import Step
from overhand_core.structs import FrozenStruct

from . import small_files
from .map import map_batch
from .running_step import RunningStep

Take = Callable[[Batch | Unreadable], int]  # maps records, and returns how many it has mapped
Piece = tuple[Batch | Unreadable, Take, int]  # with how many bytes have been read so far


class RangeReader:
    """One range of a file, open."""

    def __init__(
        self,
        part: FileRange,
        input_format: Format,
        files: contextlib.ExitStack,
        columns: KnownColumns | None = None,
    ) -> None:
        self.range, self.format, file = part, input_format, part.file
        self.stored = files.enter_context(filesystem.open_read(file.path))
        stream = files.enter_context(compression.reading(self.stored, file.compression, file.name))
        end = part.end if file.splittable else TO_THE_END
        self.source = Source(stream, file.name, part.start, end, {}, is_lazy=True, columns=columns)

    def batches(self, source: Source) -> Iterator[Batch | Unreadable]:
        """`source` is this reader's own, or a window on it."""
        try:
            yield from self.format.batches(source)
        except Exception as error:
            if not isinstance(error, Error):
                error.add_note(f"While reading {source.name}")
            raise

    def locate(self, mark: int) -> str:
        """Where a record is. This moves the file's position, so ask a reader that is idle."""
        return self.format.locate(self.source, mark)


class _ItemOrigin(FrozenStruct, array_like=True):
    step: int  # that read the file, and so has its format
    file: InputFile

    def packed(self) -> bytes:
        """The file's identity is left out, because inline runs have none.

        Kept items must take the same bytes on every runner, since their size decides the splits.
        """
        file = msgspec.structs.replace(self.file, identity="")
        return msgspec.msgpack.encode(_ItemOrigin(self.step, file))


@dataclass
class FileMapper:
    step: RunningStep
    sink: Sink  # as for `map_batch`
    marking: Marking | None  # the task's last sink, if that keeps each item with its record's mark
    code_of: Callable[[int], Step]  # takes the number of a step, in any stage
    files: contextlib.ExitStack  # which must outlast the task's steps
    is_tracked: bool  # for reuse, which has to see each file's records
    _finder: RangeReader | None = None  # a second opening of a file, so that reading can go on

    def groups(self, parts: Sequence[FileRange]) -> Iterator[Sequence[FileRange]]:
        """Each range alone, but for runs of small whole files. A task's pieces agree on these."""
        step = self.step
        needs_each_file = self.marking or self.is_tracked or step.hooks.get("map_batch")

        def shared_format(part: FileRange) -> int | None:
            is_whole = type(_format_of(part.file, step.code)) is WholeFiles
            return part.file.format if is_whole and small_files.is_small(part) else None

        for shared, run in itertools.groupby(parts, shared_format):
            group = list(run)
            yield from [[part] for part in group] if shared is None or needs_each_file else [group]

    def pieces_of(self, parts: Sequence[FileRange]) -> Generator[Piece, None, None]:
        """The records of one of the `groups`."""
        if len(parts) == 1:
            with self.open(parts[0]) as reader:
                for batch in reader.batches(reader.source):
                    position = reader.stored.tell() - reader.range.start
                    for piece, take in self.pieces(batch, reader.range.file):
                        yield piece, take, position
            return
        whole_files, position = _format_of(parts[0].file, self.step.code), 0
        assert isinstance(whole_files, WholeFiles)
        for found, size in small_files.records_of(parts, whole_files):
            position += size
            if isinstance(found, Batch):
                yield found, functools.partial(self._map_files, parts), position
            else:
                yield from ((piece, take, position) for piece, take, _ in self.pieces_of([found]))

    def _map_files(self, parts: Sequence[FileRange], batch: Batch | Unreadable) -> int:
        assert isinstance(batch, Batch)
        context = self.step.context
        hook: Any = self.step.hooks["map"]

        def map_in_its_file(name: str, contents: Any) -> Any:
            context.task.input_path, context.range = name, by_name[name]
            return hook(name, contents)

        by_name = {parts[mark].file.name: parts[mark] for mark in batch.marks}
        wrapped = map_in_its_file if hook else None
        return map_batch(self.step, self.sink, lambda mark: parts[mark].file.name, batch, wrapped)

    @contextlib.contextmanager
    def open(self, part: FileRange) -> Iterator[RangeReader]:
        file, step = part.file, self.step
        step.context.task.input_path, step.context.range = file.name, part
        self._check_unchanged(file)
        with contextlib.ExitStack() as files:
            try:
                yield RangeReader(part, _format_of(file, step.code), files, step.context.columns)
            finally:
                self._check_unchanged(file)  # If it has changed, that is the cause of any error.

    def _check_unchanged(self, file: InputFile) -> None:
        activity = self.step.activity
        boundary, activity.boundary = activity.boundary, None  # If this fails, no work may be kept.
        try:
            is_unchanged = filesystem.is_unchanged(file)
        except FileNotFoundError:
            raise Error(f"The input {file.name} has gone, or this worker cannot see it.") from None
        if not is_unchanged:
            raise Error(
                f"The input {file.name} changed while the job was running. Run the job on a copy."
            ) from None
        activity.boundary = boundary

    def pieces(
        self, batch: Batch | Unreadable, file: InputFile
    ) -> Iterator[tuple[Batch | Unreadable, Take]]:
        """The batch in pieces, each with the function that maps it, or any part of it."""
        self.step.activity.ticks += 1
        own = _ItemOrigin(self.step.config.step, file)
        is_kept = file.format is None and not self.step.code.takes_pairs
        pieces = _by_origin(batch, own) if is_kept and isinstance(batch, Batch) else [(own, batch)]
        for origin, piece in pieces:
            yield piece, functools.partial(self._map, origin, file)

    def _map(self, origin: _ItemOrigin, file: InputFile, batch: Batch | Unreadable) -> int:
        if isinstance(batch, Batch):
            sys.audit(FEEDING, batch, file)
            if self.marking:
                # Records have no lines to name, and may be gone when the items are read again.
                is_records = isinstance(_format_of(file, self.step.code), Records)
                has_no_lines = origin.file is file and is_records
                packed = None if has_no_lines else origin.packed()
                self.marking.follow(self.sink, packed, batch.marks)
        return map_batch(self.step, self.sink, functools.partial(self._locate, origin), batch)

    def _locate(self, origin: _ItemOrigin, mark: int) -> str:
        file, step = origin.file, self.step
        if not self._finder or self._finder.range.file != file:
            self.files.close()
            code = step.code if origin.step == step.config.step else self.code_of(origin.step)
            self._finder = RangeReader(
                FileRange(file, 0, file.size), _format_of(file, code), self.files
            )
        return self._finder.locate(mark)


def _format_of(file: InputFile, code: Step) -> Format:
    return Records() if file.format is None else code.input_formats[file.format]


def _by_origin(batch: Batch, own: _ItemOrigin) -> Iterator[tuple[_ItemOrigin, Batch]]:
    """A block of kept items in pieces, each with the file that its marks are in."""
    keys = batch.keys
    if keys.count(None) == len(keys):
        yield own, batch
        return
    # A piece starts at each key that names a file, and at the first of each run of Nones. This
    # passes over the plain marks, which are nearly all of the keys, without a line of Python each.
    are_unmarked = map(operator.is_not, map(type, keys), itertools.repeat(int))
    unmarked = itertools.compress(itertools.count(), are_unmarked)
    starts = [at for at in unmarked if keys[at] is not None or keys[at - 1] is not None]
    for start, stop in itertools.pairwise(sorted({0, *starts, len(keys)})):
        marks, items = list(keys[start:stop]), batch.values[start:stop]
        if marks[0] is None:
            yield own, Batch(marks, items, batch.marks[start:stop])
        else:
            packed, marks[0] = marks[0]
            yield _unpacked(packed), Batch(marks, items, marks)


@functools.lru_cache(16)
def _unpacked(packed: bytes) -> _ItemOrigin:
    return msgspec.msgpack.decode(packed, type=_ItemOrigin)
