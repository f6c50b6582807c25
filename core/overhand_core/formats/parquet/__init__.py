"""Parquet. pyarrow is slow to import, so the modules that need it are imported on use."""

import contextlib
import copy
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, BinaryIO

from overhand_core.errors import UsageError, short
from overhand_core.files.descriptions import InputFile
from overhand_core.kernel import Sink
from overhand_core.observations import KnownColumns

from ..base import Batch, Format, OpenFile, Source
from ..folders import folders_above
from . import footers
from .layout import Layout, layout_of


class Parquet(Format):
    """In: a row's number in its file, and a dict of its `columns`. Out: a row for each pair.

    `schema` is a `pyarrow.schema` with the types to write, for some columns or all.
    """

    __module__ = "overhand"

    suffix = ".parquet"
    splittable = True
    compresses_itself = True
    is_table = True
    uses_tables = True
    granule = 64 << 20
    _layout = Layout()
    _folder = ""
    _given_columns: Callable[[], KnownColumns] = dict
    _declared = b""

    def __init__(self, columns: Iterable[str] | None = None, schema: Any = None) -> None:
        if isinstance(columns, str):
            raise UsageError(f"columns must be a list of names, such as [{columns!r}].")
        if hasattr(columns, "serialize"):
            raise UsageError("A schema is given by name, as Parquet(schema=...).")
        self.columns = None if columns is None else list(columns)
        if schema is not None:
            self._declared = _serialized(schema)

    def for_files(self, files: Sequence[InputFile], depths: Sequence[int]) -> list[Format]:
        """Every row has the columns of all the files, and those that their folders' names give."""
        folders = map(folders_above, (file.name for file in files), depths)
        layout = layout_of(footers.column_names(files), dict.fromkeys(folders))
        readers = {depth: copy.copy(self) for depth in set(depths)}
        for depth, reader in readers.items():
            reader._layout = layout._replace(depth=depth)
        return [readers[depth] for depth in depths]

    def in_folder(self, folder: str) -> "Parquet":
        writer = copy.copy(self)
        writer._folder = folder
        return writer

    def for_columns(self, given_columns: Callable[[], KnownColumns]) -> "Parquet":
        writer = copy.copy(self)
        writer._given_columns = given_columns
        return writer

    def batches(self, source: Source) -> Iterator[Batch]:
        from . import reading

        yield from reading.batches(source, self.columns, self._layout)

    def locate(self, source: Source, mark: int) -> str:
        return f"{source.name}, row {mark}"

    @contextlib.contextmanager
    def sink(self, file: BinaryIO) -> Iterator[Sink]:
        from .writing import Part

        with tempfile.TemporaryFile() as waiting:
            part = Part(self._folder, waiting, self._given_columns, self._declared)
            yield part.sink
            self.schema = part.write(file)

    def conform(self, old: BinaryIO, new: OpenFile, schemas: Sequence[bytes]) -> bool:
        from . import conforming

        return conforming.conform(old, new, schemas, self._declared)

    def settled_schema(self, file: BinaryIO) -> bytes:
        from . import conforming

        return conforming.settled_schema(file)

    def as_input(self, schemas: Sequence[bytes]) -> "Parquet":
        return copy.copy(self)  # Its own, so that the result shares no columns with other inputs.


def _serialized(schema: Any) -> bytes:
    import pyarrow  # type: ignore[import-untyped]

    try:
        fields = pyarrow.schema(schema).remove_metadata()
    except (AttributeError, TypeError, ValueError):
        raise UsageError(
            f'schema is {short(schema)}. Give one such as pyarrow.schema({{"n": pyarrow.int32()}}).'
        ) from None
    if len(set(fields.names)) < len(fields):
        raise UsageError(f"schema names a column twice: {short(fields.names)}.")
    return bytes(fields.serialize())
