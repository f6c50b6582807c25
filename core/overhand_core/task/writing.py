"""Writing pairs to part files: one file, or one in each folder that the job names."""

import contextlib
import functools
import os
import posixpath
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import date
from enum import Enum
from typing import Any, BinaryIO, cast

from overhand_core.digests import Digesting
from overhand_core.errors import Error, short
from overhand_core.files import commit, compression, filesystem
from overhand_core.files.descriptions import OutputFile
from overhand_core.formats.fields import field_text
from overhand_core.kernel import Keying, Merger, Sink, Unpairing
from overhand_core.observations import KnownColumns
from overhand_core.plan.results import PartFiles
from overhand_core.plan.tasks import AttemptId
from overhand_core.shuffle.scratch import Scratch
from overhand_core.shuffle.sorting import Sorter
from overhand_core.steps.base import PartStyle

from .activity import Activity

_LONGEST_NAME, _LONGEST_PATH = 255, 900
_OUR_NAMES = re.compile(rf"{commit.MARKER}|{commit.SKIPPED}|part-(\w-)?\d{{5,}}.*")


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
        return PartFiles(self.output, tuple(self._files), tuple(filter(None, self._schemas)))

    @contextlib.contextmanager
    def one_file(self, name: str) -> Iterator[Sink]:
        writer = self.style.format.in_folder(posixpath.dirname(name)).for_columns(
            self.given_columns
        )
        with self._new_file(name) as file, writer.sink(file) as sink:
            self.activity.watch(self.output, sink)
            yield sink
            sink.flush()
        self._schemas[writer.schema] = None

    @contextlib.contextmanager
    def by_folder(
        self, name: str, folder_of: Callable[[Any, Any], Any], scratch: Scratch
    ) -> Iterator[Sink]:
        """A sink that sorts its pairs by folder first, so that only one file is ever open."""
        sorter = Sorter(scratch, 1)
        checked: dict[Any, str] = {}

        def folder_for(pair: tuple[Any, Any]) -> str:
            answer = folder_of(*pair)
            folder = checked.get(answer) if isinstance(answer, str) else None
            if folder is None:
                folder = checked[answer] = _checked_folder(answer, pair, self.style)
            return folder

        def write(folder: str, pairs: Sequence[tuple[Any, Any]]) -> None:
            with self.one_file(posixpath.join(folder, name)) as sink:
                sink.extend("reduce", iter(pairs))

        # The errors are explained by the step that gave the pair.
        keying = Keying(sorter.buffer, lambda error, pair: None, folder_for, None)
        routing = Unpairing(keying, lambda error, value: None)
        yield routing
        for _, run in sorter.runs():
            # `write` gives no pairs, so nothing reaches this sink.
            Merger([(block for block, _ in run)], scratch.folder).reduce(write, routing)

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


def _checked_folder(answer: Any, pair: tuple[Any, Any], style: PartStyle) -> str:
    given = field_text(answer) if isinstance(answer, int | date | Enum | None) else answer
    problem = "A folder's name is a str or a Path."
    if isinstance(given, str | os.PathLike):
        folder = posixpath.normpath(os.fspath(given))
        names = folder.split("/")
        sizes = [len(name.encode(errors="replace")) for name in names]
        if folder.startswith("/") or ".." in re.split(r"[/\\]", folder):
            problem = "That leads outside the output."
        elif re.search("[\0\ud800-\udfff]", folder):
            problem = "A folder's name cannot hold that character."
        elif max(sizes) > _LONGEST_NAME or sum(sizes) + len(sizes) > _LONGEST_PATH:
            problem = "That is too long for a folder's name."
        elif any(map(_OUR_NAMES.fullmatch, names)):
            problem = "Overhand uses that name itself."
        elif folder == "." and style.needs_folders:
            problem = 'With overwrite="partitions", every pair needs a folder.'
        else:
            return "" if folder == "." else folder
    raise Error(f"folder returned {short(answer)} for the pair {short(pair)}. {problem}")
