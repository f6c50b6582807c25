"""What can be given as `input`, and the list of files that it comes to."""

import glob
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from overhand_core import compression, limits, storage
from overhand_core.errors import Error, UsageError, brief
from overhand_core.formats.base import Format, Source
from overhand_core.formats.records import Records
from overhand_core.model.spec import InputFile

from . import temporary
from .result import Result
from .settings import checked_format


class Input:
    """A path, folder or glob with a format of its own."""

    def __init__(self, path: str | os.PathLike[str], format: Format) -> None:
        self.path = path
        self.format = checked_format("format of an Input", format, is_input=True)


class Pairs:
    """Input from memory. The pairs are saved at once, so a generator can feed several jobs."""

    def __init__(self, pairs: Iterable[tuple[Any, Any]]) -> None:
        if isinstance(pairs, dict):
            pairs = pairs.items()
        if not isinstance(pairs, Iterable):
            raise UsageError(f"Pairs needs an iterable of (key, value) tuples, not {brief(pairs)}.")
        self.path = str(temporary.folder_for(self) / "pairs")
        with (
            storage.open_write(self.path) as file,
            Records().sink(file, keeps_descending=True) as sink,
        ):
            try:
                sink.extend("The input of Pairs", iter(pairs))
            except Error as error:
                raise UsageError(str(error)) from None


@dataclass
class Listing:
    """Input files under the client's own paths."""

    files: list[InputFile] = field(default_factory=list)
    formats: list[Format] = field(default_factory=list)
    roots: list[tuple[str, str]] = field(default_factory=list)  # each path or glob, and its name
    from_memory: set[str] = field(default_factory=set)
    earlier_results: dict[str, Result] = field(default_factory=dict)  # by the path of each file
    sources: list[object] = field(default_factory=list)  # Temporary files last while these do.
    _folders: dict[str, str] = field(default_factory=dict)

    def add(self, source: object, default_format: Format) -> None:
        self.sources.append(source)
        match source:
            case Pairs():
                self.from_memory.add(self._resolved(source.path))
                self._add_files([(storage.describe(source.path), "Pairs")], Records())
            case Result():
                self._add_result(source, default_format)
            case Input():
                self._add_path(source.path, source.format)
            case _:
                self._add_path(source, default_format)

    def definitions(self) -> set[tuple[str, str]]:
        """The classes that typed input needs, which the job itself may never name."""
        names: set[tuple[str, str]] = set()
        for file in self.files:
            if isinstance(reader := self.formats[file.format], Records):
                with storage.open_read(file.path) as stream:
                    names.update(reader.definitions(Source(stream, file.name)))
        return names

    def _add_result(self, result: Result, default_format: Format) -> None:
        name = result.output or f"the result of {result.name}"
        files = [
            (storage.describe(f"{result.folder}/{file.name}"), f"{name}/{file.name}")
            for file in result.parts
        ]
        self.roots.append((result.folder, name))
        if not result.output:
            self.earlier_results |= {self._resolved(info.path): result for info, _ in files}
        reader = result.format and result.format.as_input(result.outcome.schemas)
        self._add_files(files, reader if reader and reader.can_read() else default_format)

    def _add_path(self, path: object, input_format: Format) -> None:
        if not isinstance(path, str | os.PathLike):
            raise UsageError(
                f"{brief(path)} cannot be an input. Give a path, a folder, a glob, "
                "overhand.Pairs(...) for data in memory, an earlier result, or a list of those."
            )
        name = os.path.expanduser(os.fspath(path))
        self.roots.append((name, name))
        before = len(self.files)
        self._add_files(((info, info.path) for info in storage.find(name)), input_format)
        if len(self.files) > before:
            return
        if storage.exists(name):
            raise UsageError(
                f"The input folder {name} has no files. Names that start with _ or . do not count."
            )
        problem = "matches no files" if glob.escape(name) != name else "does not exist"
        raise UsageError(f"The input {name or repr(name)} {problem}.")

    def _resolved(self, path: str) -> str:
        """With each folder resolved once, which matters when there are many small files."""
        folder, name = os.path.split(path)
        if storage.is_remote(path) or os.path.islink(path):
            return storage.resolve(path)
        if folder not in self._folders:
            self._folders[folder] = storage.resolve(folder)
        return os.path.join(self._folders[folder], name)

    def _add_files(self, found: Iterable[tuple[storage.FileInfo, str]], reader: Format) -> None:
        if reader not in self.formats:
            self.formats.append(reader)
        number, splittable = self.formats.index(reader), reader.splittable
        for (path, size, stamp, _), name in found:
            if len(self.files) == limits.INPUT_FILES:
                raise UsageError(f"The input has more than {limits.INPUT_FILES:,} files.")
            if not storage.is_remote(path) and not os.access(path, os.R_OK):
                raise UsageError(f"The input {name} cannot be read: Permission denied.")
            path = self._resolved(path)
            check_name(path + name)
            kind = compression.of_name(name) if size and not reader.compresses_itself else ""
            self.files.append(
                InputFile(path, name, size, stamp, number, kind, splittable and not kind)
            )


def check_name(name: str) -> None:
    try:
        name.encode()
    except UnicodeEncodeError:
        raise UsageError(f"The file name {name!a} is not UTF-8. Rename it.") from None


def list_input(given: object, default_format: Format) -> Listing:
    listing = Listing()
    try:
        for source in _flattened(given):
            listing.add(source, default_format)
    except OSError as error:
        raise UsageError(f"The input {error.filename} cannot be read: {error.strerror}.") from None
    if not listing.sources:
        raise UsageError("The input is an empty list.")
    return listing


def _flattened(given: object) -> Iterator[object]:
    if isinstance(given, list | tuple | Iterator):
        for item in given:
            yield from _flattened(item) if isinstance(item, list) else [item]
    else:
        yield given
