"""Opening a task's input."""

import contextlib
from collections.abc import Iterator

from overhand_core.errors import Error
from overhand_core.files import compression, filesystem
from overhand_core.files.descriptions import FileRange, InputFile
from overhand_core.formats.base import TO_THE_END, Batch, Format, Source, Unreadable
from overhand_core.formats.records import Records
from overhand_core.steps.base import Step

from .running_step import RunningStep


class RangeReader:
    """One range of a file, open."""

    def __init__(self, part: FileRange, input_format: Format, files: contextlib.ExitStack) -> None:
        self.range, self.format, file = part, input_format, part.file
        self.stored = files.enter_context(filesystem.open_read(file.path))
        stream = files.enter_context(compression.reading(self.stored, file.compression, file.name))
        end = part.end if file.splittable else TO_THE_END
        self.source = Source(stream, file.name, part.start, end, {}, is_lazy=True)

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


def format_of(file: InputFile, code: Step) -> Format:
    return Records() if file.format is None else code.input_formats[file.format]


@contextlib.contextmanager
def opened(part: FileRange, step: RunningStep) -> Iterator[RangeReader]:
    file = part.file
    step.context.task.input_path, step.context.range = file.name, part
    _check_unchanged(file)
    with contextlib.ExitStack() as files:
        try:
            yield RangeReader(part, format_of(file, step.code), files)
        finally:
            # If the file has changed, that is the cause of any error, and no record can be kept.
            boundary, step.activity.boundary = step.activity.boundary, None
            _check_unchanged(file)
            step.activity.boundary = boundary


def _check_unchanged(file: InputFile) -> None:
    try:
        is_unchanged = filesystem.is_unchanged(file)
    except FileNotFoundError:
        raise Error(f"The input {file.name} has gone, or this worker cannot see it.") from None
    if not is_unchanged:
        raise Error(
            f"The input {file.name} changed while the job was running. Run the job on a copy."
        ) from None
