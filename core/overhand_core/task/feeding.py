"""Feeding a task's files to its first step, and finding a record again when it is at fault.

Items that were kept for a later stage have their record's mark for a key, as `kernel.Marking`
describes. So a failure there still names the user's own file and line.
"""

import contextlib
import functools
import itertools
import operator
import sys
from collections.abc import Callable, Iterable, Iterator

import msgspec

from overhand_core.audit import FEEDING
from overhand_core.files.descriptions import FileRange, InputFile
from overhand_core.formats.base import Batch, Unreadable
from overhand_core.formats.records import Records
from overhand_core.kernel import Marking
from overhand_core.plan.tasks import Split
from overhand_core.steps.base import Step

from .activity import Activity
from .map import Mapper
from .reading import RangeReader, format_of, opened
from .shedding import Shedder
from .walking import SplitWalk


class _ItemOrigin(msgspec.Struct, frozen=True, array_like=True):
    step: int  # that read the file, and so has its format
    file: InputFile


class Feeder:
    """`marking` is the last sink, if the items are kept. `files` must outlast the task's steps."""

    def __init__(
        self,
        mapper: Mapper,
        marking: Marking | None,
        code_of: Callable[[int], Step],
        files: contextlib.ExitStack,
    ) -> None:
        self.mapper, self._marking, self._code_of, self._files = mapper, marking, code_of, files
        self._step = mapper.step
        self._finder: RangeReader | None = None  # a second opening, so that reading can go on

    def read(self, split: Split, shedder: Shedder, activity: Activity) -> None:
        walk = SplitWalk(split, shedder, self.mapper.sink)
        for part in walk.ranges():
            with opened(part, self._step) as reader:
                for batch in walk.batches(reader):
                    activity.batches += 1
                    for origin, piece in self._pieces(batch, part.file):
                        walk.give(piece, functools.partial(self._map, origin, part.file))
        shedder.finish()
        self.mapper.finish()

    def take(
        self, batch: Batch | Unreadable, file: InputFile, thin: Callable[[Batch], Batch]
    ) -> None:
        """For a sample, which maps only what `thin` leaves."""
        for origin, piece in self._pieces(batch, file):
            self._map(origin, file, piece if isinstance(piece, Unreadable) else thin(piece))

    def _pieces(
        self, batch: Batch | Unreadable, file: InputFile
    ) -> Iterable[tuple[_ItemOrigin, Batch | Unreadable]]:
        own = _ItemOrigin(self._step.config.step, file)
        is_kept = file.format is None and not self._step.code.takes_pairs
        return _by_origin(batch, own) if is_kept and isinstance(batch, Batch) else [(own, batch)]

    def _map(self, origin: _ItemOrigin, file: InputFile, batch: Batch | Unreadable) -> int:
        if isinstance(batch, Batch):
            sys.audit(FEEDING, batch, file)
        if self._marking and isinstance(batch, Batch):
            # Records have no lines to name, and may be gone when the items are read again.
            is_typed = origin.file is file and isinstance(format_of(file, self._step.code), Records)
            packed = None if is_typed else msgspec.msgpack.encode(origin)
            self._marking.follow(self.mapper.sink, packed, batch.marks)
        return self.mapper.take(batch, functools.partial(self._locate, origin))

    def _locate(self, origin: _ItemOrigin, mark: int) -> str:
        file, step = origin.file, self._step
        if not self._finder or self._finder.range.file != file:
            self._files.close()
            code = step.code if origin.step == step.config.step else self._code_of(origin.step)
            self._finder = RangeReader(
                FileRange(file, 0, file.size), format_of(file, code), self._files
            )
        return self._finder.locate(mark)


def _by_origin(batch: Batch, own: _ItemOrigin) -> Iterator[tuple[_ItemOrigin, Batch]]:
    """A block of kept items in pieces, each with the file that its marks are in."""
    keys = batch.keys
    if keys.count(None) == len(keys):
        yield own, batch
        return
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
