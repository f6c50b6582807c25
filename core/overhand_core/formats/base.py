"""What every format is, and the two methods that are enough for a new one."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, BinaryIO, NamedTuple

from overhand_core.errors import Error, short
from overhand_core.files.descriptions import InputFile
from overhand_core.kernel import CallSink, Sink
from overhand_core.kernel.keys import plain
from overhand_core.observations import KnownColumns

TO_THE_END = 1 << 62
OpenFile = Callable[[], contextlib.AbstractContextManager[BinaryIO]]
SETTLED = b"\0settled:"  # starts the schema of parts that are published, and so cannot change
NO_HEADER = b"\0no header:"  # starts the schema of CSV rows that have none


class Source(NamedTuple):
    """An open file, and the range in which the wanted records start."""

    file: BinaryIO
    name: str
    start: int = 0
    end: int = TO_THE_END
    memo: dict[str, Any] | None = None  # for a format to keep its place between calls
    is_lazy: bool = False  # whether a batch may read its columns until the next is asked for
    columns: KnownColumns | None = None  # for a format to add the file's to, if it knows them


class Batch(NamedTuple):
    """Keys and values are lists, or the kernel's Columns."""

    keys: Sequence[Any]
    values: Sequence[Any]
    marks: Sequence[int]  # what `Format.locate` needs to find each record again


class Unreadable(NamedTuple):
    """A record that cannot be parsed, in a file that can be read on from there."""

    mark: int
    content: bytes | str
    problem: str


Batches = Iterator[Batch | Unreadable]  # what a format reads, in the order of the file


class Format:
    """A way of keeping records in files. A new one defines `read`, `write` or both."""

    __module__ = "overhand"

    suffix = ""  # of the names of its output files, before that of any compression
    splittable = False
    compresses_itself = False
    schema = b""  # of the file just written, where the files of an output should agree
    earlier_schemas: Sequence[bytes] = ()  # of parts of that file, which `conform` has to mend
    is_table = False  # whether an input's files are one table, as in a data lake
    uses_tables = False  # whether it imports pyarrow
    granule = 0  # how far apart the places are at which a file can be entered

    def read(self, file: BinaryIO) -> Iterable[tuple[Any, Any]]:
        """Yield the (key, value) records of one whole file."""
        raise NotImplementedError

    def write(self, file: BinaryIO, key: Any, value: Any) -> None:
        """Add one pair to an output file."""
        raise NotImplementedError

    def batches(self, source: Source) -> Batches:
        # One at a time, since `read` may reuse an object for its next record.
        for number, (key, value) in enumerate(self.read(source.file)):
            yield Batch([key], [value], [number])

    def locate(self, source: Source, mark: int) -> str:
        """Where a record is, for a person. Only called after an error, so it may be slow."""
        return f"{source.name}, record {mark + 1}"

    @contextlib.contextmanager
    def sink(self, file: BinaryIO) -> Iterator[Sink]:
        yield CallSink(lambda key, value: self.write(file, plain(key), value))

    def conform(self, old: BinaryIO, new: OpenFile, schemas: Sequence[bytes]) -> bool:
        """Given the schemas of all the output files, write this one again if it needs that."""
        return False

    def settled_schema(self, file: BinaryIO) -> bytes:
        """That of a published part, for `conform` to get first, after SETTLED."""
        return b""

    def for_files(self, files: Sequence[InputFile], depths: Sequence[int]) -> list["Format"]:
        """The format for each file, given how many of the folders above it belong to the input."""
        return [self] * len(files)

    def in_folder(self, folder: str) -> "Format":
        """The format that writes a part into this folder of the output."""
        return self

    def for_items(self) -> "Format":
        """The format that writes a pipeline's items, as opposed to a job's pairs."""
        return self

    def for_columns(self, given_columns: Callable[[], KnownColumns]) -> "Format":
        """The format that writes a part, given a way to ask what is known of the items' columns."""
        return self

    def as_input(self, schemas: Sequence[bytes]) -> "Format":
        """The format that reads back the files that this one wrote."""
        return self

    def can_read(self) -> bool:
        return type(self).read is not Format.read or type(self).batches is not Format.batches

    def can_write(self) -> bool:
        return type(self).write is not Format.write or type(self).sink is not Format.sink

    def __repr__(self) -> str:
        settings = (f"{name}={short(value)}" for name, value in vars(self).items())
        return f"{type(self).__name__}({', '.join(settings)})"


def unlike_the_settled(difference: str) -> Error:
    return Error(
        f"{difference}, so other programs could not read the output as one table. Make the rows "
        'agree, or write all the partitions again with overwrite=True in place of "partitions".'
    )
