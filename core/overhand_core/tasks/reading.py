"""Feeding a task's input to `map`, and saying which record was at fault."""

import contextlib
from collections.abc import Iterator

from overhand_core import storage
from overhand_core.errors import Error, brief
from overhand_core.formats.base import TO_THE_END, Batch, Source, Unreadable
from overhand_core.kernel import Sink
from overhand_core.model.spec import InputFile
from overhand_core.model.task import Piece

from .attempt import Attempt


class ReadingAttempt(Attempt):
    def map_share(self, sink: Sink) -> None:
        self.sink = sink
        total = sum(piece.end - piece.start for piece in self.share.pieces) or 1
        done = 0
        self.tally["map_input_records"] = 0
        for piece in self.share.pieces:
            with self.opened(piece) as source:
                for batch in self.batches(piece.file, source):
                    self.map_batch(piece.file, source, batch, sink)
                    self.tally["map_input_records"] += len(batch.keys)
                    self.fraction = (
                        done + min(source.file.tell(), piece.end) - piece.start
                    ) / total
            done += piece.end - piece.start
        self.finish("finish_map", sink)
        self.tally["map_output_records"] = sink.records

    @contextlib.contextmanager
    def opened(self, piece: Piece) -> Iterator[Source]:
        file = piece.file
        self.context.task.input_path = file.name
        _check_unchanged(file)
        with storage.open_read(file.path) as stream:
            yield Source(
                stream, file.name, piece.start, piece.end if file.splittable else TO_THE_END
            )
        _check_unchanged(file)

    def batches(self, file: InputFile, source: Source) -> Iterator[Batch]:
        input_format = self.step.input_formats[file.format]
        try:
            for batch in input_format.batches(source):
                self.steps_taken += 1
                if isinstance(batch, Unreadable):
                    place = input_format.locate(source, batch.mark)
                    raise Error(f"{place}: {batch.problem}\nRecord: {brief(batch.content)}")
                yield batch
        except Exception as error:
            _check_unchanged(file)
            if not isinstance(error, Error):
                error.add_note(f"While reading {file.name}")
            raise

    def map_batch(self, file: InputFile, source: Source, batch: Batch, sink: Sink) -> None:
        try:
            sink.map(self.hooks["map"], batch.keys, batch.values)
        except (Exception, SystemExit) as error:
            _check_unchanged(file)
            if not self.is_spilling():
                at = sink.position
                place = self.step.input_formats[file.format].locate(source, batch.marks[at])
                error.add_note(f"Input:  {place}")
                error.add_note(f"Record: {brief((batch.keys[at], batch.values[at]))}")
            raise

    def is_spilling(self) -> bool:
        """Whether the work in hand is on earlier records than the current one."""
        return False


def _check_unchanged(file: InputFile) -> None:
    try:
        is_unchanged = storage.is_unchanged(file)
    except FileNotFoundError:
        raise Error(f"The input {file.name} has gone, or this worker cannot see it.") from None
    if not is_unchanged:
        raise Error(
            f"The input {file.name} changed while the job was running. Run the job on a copy."
        ) from None
