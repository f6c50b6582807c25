"""Writing pairs to files: one part, a part in each folder, or a file for each pair."""

import contextlib
import functools
import posixpath
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import date
from enum import Enum
from typing import Any, BinaryIO, cast

from overhand_core.digests import Digesting
from overhand_core.errors import Error, short
from overhand_core.files import compression, filesystem
from overhand_core.files.commit.names import checked_path
from overhand_core.files.descriptions import OutputFile
from overhand_core.formats.fields import field_text
from overhand_core.formats.whole_files import HAS_BYTES, WholeFiles
from overhand_core.kernel import CallSink, Keying, Merger, Pairing, Routing, Sink, Unpairing
from overhand_core.kernel.keys import plain
from overhand_core.observations import KnownColumns
from overhand_core.plan.results import PartFiles
from overhand_core.plan.tasks import AttemptId
from overhand_core.shuffle.scratch import Scratch
from overhand_core.shuffle.sorting import Sorter
from overhand_core.steps.base import PartStyle
from overhand_core.steps.partitioning import key_as_folder

from .activity import Activity


@dataclass
class PartWriter:
    """An attempt's own files for one output. Only the files of a winning attempt are used."""

    style: PartStyle
    folder: str
    attempt: AttemptId
    output: int  # its number among the stage's
    activity: Activity
    given_columns: Callable[[], KnownColumns]
    _files: list[OutputFile] = field(default_factory=list)
    _schemas: dict[bytes, None] = field(default_factory=dict)  # as a set that keeps its order

    def result(self) -> PartFiles:
        schemas = tuple(filter(None, self._schemas))
        return PartFiles(self.output, tuple(self._files), schemas, self._has_own_names)

    @property
    def _has_own_names(self) -> bool:
        return isinstance(self.style.format, WholeFiles)

    @contextlib.contextmanager
    def one_file(self, name: str) -> Iterator[Sink]:
        """A sink for the part of this name, or for the files that take its place."""
        if self._has_own_names:
            yield self._whole_files(posixpath.dirname(name))
            return
        writer = self.style.format.in_folder(posixpath.dirname(name))
        writer = writer.for_columns(self.given_columns)
        with self._new_file(name) as file, writer.sink(file) as sink:
            self.activity.watch(self.output, sink)
            yield sink
            sink.flush()
        self._schemas |= dict.fromkeys([*writer.earlier_schemas, writer.schema])

    def _whole_files(self, folder: str) -> Sink:
        def write(key: Any, contents: Any) -> None:
            path = posixpath.join(folder, _checked_file(plain(key)))
            with self._new_file(path) as file:
                self.style.format.write(file, path, contents)
            if not isinstance(contents, str):
                self._schemas[HAS_BYTES] = None
            self.activity.ticks += 1

        return CallSink(write)

    @contextlib.contextmanager
    def by_folder(
        self, name: str, folder_of: Callable[[Any, Any], Any], scratch: Scratch
    ) -> Iterator[Sink]:
        """Pairs are written in the order of their folders, so that only one file is ever open."""
        with contextlib.ExitStack() as open_file:

            def sink_for(folder: str) -> Sink:
                open_file.close()
                sink = open_file.enter_context(self.one_file(posixpath.join(folder, name)))
                return Pairing(sink, _leave_unexplained)

            routing = Routing(sink_for)
            if folder_of is key_as_folder:
                yield routing
            else:
                yield from self._sorted_into(routing, folder_of, scratch)

    def _sorted_into(
        self, routing: Routing, folder_of: Callable[[Any, Any], Any], scratch: Scratch
    ) -> Iterator[Sink]:
        sorter = Sorter(scratch, 1)
        checked: dict[Any, str] = {}

        def folder_for(pair: tuple[Any, Any]) -> str:
            answer = folder_of(*pair)
            folder = checked.get(answer) if isinstance(answer, str) else None
            if folder is None:
                folder = checked[answer] = _checked_folder(answer, pair, self.style)
            return folder

        keying = Keying(sorter.buffer, _leave_unexplained, folder_for, None)
        yield Unpairing(keying, _leave_unexplained)
        for _, run in sorter.runs():
            Merger([(block for block, _ in run)], scratch.folder).reduce(None, routing)

    def conform(self, files: Sequence[OutputFile], schemas: Sequence[bytes]) -> None:
        """Write again those of the files whose columns differ from the others'."""
        for file in files:
            self.activity.ticks += 1
            rewrite = functools.partial(self._new_file, file.name)
            with (
                filesystem.open_read(file.path) as stored,
                compression.reading(stored, self.style.compression, file.name) as old,
            ):
                if not self.style.format.conform(old, rewrite, schemas):
                    self._files.append(file)

    @contextlib.contextmanager
    def _new_file(self, name: str) -> Iterator[BinaryIO]:
        path = f"{self.folder}/{self.attempt}.{self.output}.{len(self._files)}"
        with (
            filesystem.open_write(path, will_be_synced=self.style.has_folders) as stored,
            compression.writing(stored, self.style.compression) as file,
        ):
            # What is not the user's output is Records, which a later stage or job knows by digest.
            digesting = None if self.style.has_folders else Digesting(file)
            yield cast(BinaryIO, digesting or file)
        digest = digesting.hash.hexdigest() if digesting else ""
        self._files.append(OutputFile(name, path, filesystem.describe(path).size, digest=digest))


def _leave_unexplained(error: BaseException, item: Any) -> None:
    """The step that gave the item explains the error."""


def _checked_folder(answer: Any, pair: tuple[Any, Any], style: PartStyle) -> str:
    given = field_text(answer) if isinstance(answer, int | date | Enum | None) else answer
    try:
        folder = checked_path(given, is_beside_parts=True)
        if style.needs_folders and not folder:
            raise Error('With overwrite="partitions", every pair needs a folder.')
    except Error as problem:
        message = f"folder returned {short(answer)} for the pair {short(pair)}. {problem}"
        raise Error(message) from None
    return folder


def _checked_file(key: Any) -> str:
    try:
        path = checked_path(key, is_beside_parts=False)
        if not path or str(key).endswith("/"):
            raise Error("That is a folder.")
    except Error as problem:
        raise Error(
            f"No file can be written at {short(key)}. {problem} WholeFiles takes pairs of a "
            'relative path and the contents, such as ("small/1.jpg", data).'
        ) from None
    return path
