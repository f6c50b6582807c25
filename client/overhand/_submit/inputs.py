"""What can be given as `input`, and the list of files that it comes to."""

import glob
import itertools
import operator
import os
import re
import stat
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from overhand._collector import collector_paused
from overhand._results import temporary
from overhand._results.result import Result
from overhand_core import limits
from overhand_core.errors import Error, UsageError, short
from overhand_core.files import compression, filesystem
from overhand_core.files.descriptions import InputFile
from overhand_core.files.filesystem.tables import refuse_tables
from overhand_core.formats.base import Format, Source
from overhand_core.formats.json_lines import JsonLines
from overhand_core.formats.records import Records, Unshuffled
from overhand_core.settings import checked_format

from .file_kinds import ByName as ByName
from .file_kinds import check_kinds, compression_of, data_files

_TABLE_FILES = (".parquet", ".orc", ".avro")


class Input:
    """A path, folder or glob with a format of its own."""

    def __init__(self, path: str | os.PathLike[str], format: Format) -> None:
        self.path = path
        self.format = checked_format("format of an Input", format, is_input=True)


class Pairs:
    """Input from memory. The pairs are saved at once, so a generator can feed several jobs."""

    name = "Pairs"  # in messages

    def __init__(self, pairs: Iterable[tuple[Any, Any]]) -> None:
        if isinstance(pairs, dict):
            pairs = pairs.items()
        if not isinstance(pairs, Iterable):
            raise UsageError(f"Pairs needs an iterable of (key, value) tuples, not {short(pairs)}.")
        self.path = str(temporary.folder_for(self) / "pairs")
        with (
            filesystem.open_write(self.path) as file,
            Unshuffled().sink(file) as sink,
        ):
            try:
                sink.extend("The input of Pairs", iter(pairs))
            except Error as error:
                raise UsageError(str(error)) from None


def output_format_of(name: str) -> tuple[Format, str]:
    """The format that an output's name stands for, and its compression or ""."""
    name = name.rstrip("/")
    named = ByName().of(name)
    return named if named.can_write() else JsonLines(), compression.of_name(name)


@dataclass
class Listing:
    """Input files under the client's own paths."""

    files: list[InputFile] = field(default_factory=list)
    formats: list[Format] = field(default_factory=list)
    roots: list[tuple[str, str]] = field(default_factory=list)  # each path or glob, and its name
    from_memory: set[str] = field(default_factory=set)  # and downloads: both last for one job
    earlier_results: dict[str, Result] = field(default_factory=dict)  # by the path of each file
    sources: list[object] = field(default_factory=list)  # Temporary files last while these do.
    warnings: list[str] = field(default_factory=list)
    statuses: dict[str, os.stat_result] = field(default_factory=dict)  # where listing gave them
    _included: list["Listing"] = field(default_factory=list)
    _folders: dict[str, str] = field(default_factory=dict)
    _urls: dict[str, list[str]] = field(default_factory=dict)  # by the part that may be shown
    _depths: list[int] = field(default_factory=list)  # of each file, in the input's own folders

    def add(self, source: object, default_format: Format) -> None:
        self.sources.append(source)
        match source:
            case Pairs():
                self.from_memory.add(self._resolved(source.path))
                self._add_files([(filesystem.describe(source.path), source.name)], Records())
                self._depths.append(0)
            case Result():
                self._add_result(source, default_format)
            case Input():
                self._add_path(source.path, source.format)
            case _:
                self._add_path(source, default_format)

    def include(self, other: "Listing") -> None:
        """Its files keep the numbers of their formats, which only their own step has."""
        self.files += other.files
        self.warnings += other.warnings
        self.roots += other.roots
        self.statuses |= other.statuses
        self.from_memory |= other.from_memory
        self.earlier_results |= other.earlier_results
        self._included.append(other)

    def definitions(self) -> set[tuple[str, str]]:
        """The classes that typed input needs, which the job itself may never name."""
        if self._included:
            return {name for listing in self._included for name in listing.definitions()}
        names: set[tuple[str, str]] = set()
        on_cluster = {
            path: result.stored for path, result in self.earlier_results.items() if result.stored
        }
        for stored in set(on_cluster.values()):
            names |= stored.definitions()
        for file in self.files:
            reader = self.formats[file.format or 0]
            if isinstance(reader, Records) and file.path not in on_cluster:
                with filesystem.open_read(file.path) as stream:
                    names.update(reader.definitions(Source(stream, file.name)))
        return names

    def fit_formats(self) -> None:
        """Show each format all the files that it is to read."""
        positions = defaultdict(list)
        for at, file in enumerate(self.files):
            positions[file.format or 0].append(at)
        for number, own in positions.items():
            given = self.formats[number]
            fitted = given.for_files(
                [self.files[at] for at in own], [self._depths[at] for at in own]
            )
            for at, reader in zip(own, fitted, strict=True):
                if reader is not given:
                    self.files[at] = replace(self.files[at], format=self._number_of(reader))

    def _number_of(self, reader: Format) -> int:
        if reader not in self.formats:
            self.formats.append(reader)
        return self.formats.index(reader)

    def _add_result(self, result: Result, default_format: Format) -> None:
        name = result.output or f"the result of {result.name}"
        files = [(result.describe(file), f"{name}/{file.name}") for file in result.parts]
        self.roots.append((result.place, name))
        if not result.output:
            self.earlier_results |= {self._resolved(info.path): result for info, _ in files}
        reader = result.format and result.format.as_input(result.outcome.schemas)
        self._add_files(files, reader if reader and reader.can_read() else default_format)
        self._depths += [file.name.count("/") for file in result.parts]

    def _add_path(self, path: object, input_format: Format) -> None:
        if not isinstance(path, str | os.PathLike):
            raise UsageError(
                f"{short(path)} cannot be an input. Give a path, a folder, a glob, "
                "overhand.Pairs(...) for data in memory, an earlier result, or a list of those."
            )
        name = filesystem.path_of(path)
        if filesystem.is_on_the_web(name):
            self._add_download(name, input_format)
            return
        self.roots.append((name, name))
        before = len(self.files)
        files = data_files(name, filesystem.find(name), input_format)
        self.warnings += check_kinds(name, files, input_format)
        self._add_files(((info, info.path) for info in files), input_format)
        if found := [file.name for file in self.files[before:]]:
            self._note_folders(name, found, input_format.is_table)
            return
        if filesystem.exists(name):
            raise UsageError(
                f"The input folder {name} has no files. Hidden ones and markers do not count."
            )
        problem = "matches no files" if glob.escape(name) != name else "does not exist"
        raise UsageError(f"The input {name or repr(name)} {problem}.")

    def _add_download(self, url: str, input_format: Format) -> None:
        copy = str(filesystem.download(url, temporary.folder_for(self)))
        name = filesystem.without_secrets(url)
        namesakes = self._urls.setdefault(name, [])
        if url not in namesakes:
            namesakes.append(url)
        if at := namesakes.index(url):  # A job may use the name as a key.
            name += f"#{at + 1}"
        self.from_memory.add(self._resolved(copy))
        self._add_files([(filesystem.describe(copy), name)], input_format)
        self._depths.append(0)

    def _note_folders(self, pattern: str, found: list[str], is_table: bool) -> None:
        """Those at or below the last folder that `pattern` spells out belong to the input."""
        if found == [pattern]:
            self._depths.append(0)
            return
        spelled, names = (re.split("/+", path) for path in (pattern, found[0]))
        agree = map(operator.eq, spelled, names[:-1])
        fixed = sum(itertools.takewhile(bool, agree))
        tidy = (re.sub("/+", "/", path) if "//" in path else path for path in found)
        self._depths += [path.count("/") + 1 - max(fixed, 1) for path in tidy]
        data = [path for path in found if is_table or path.endswith(_TABLE_FILES)]
        if data:
            root = "".join(re.findall("[^/]*/+", found[0])[:fixed])
            refuse_tables(root, {os.path.dirname(path) for path in data})

    def _resolved(self, path: str, may_be_link: bool = True) -> str:
        """With each folder resolved once, which matters when there are many small files."""
        if may_be_link and (filesystem.is_remote(path) or os.path.islink(path)):
            return filesystem.resolve(path)
        end = path.rfind(os.sep) + 1
        folder = path[:end]
        if folder not in self._folders:
            self._folders[folder] = os.path.join(filesystem.resolve(folder), "")
        return self._folders[folder] + path[end:]

    def _add_files(self, found: Iterable[tuple[filesystem.FileInfo, str]], given: Format) -> None:
        can_split: dict[int, bool] = {}  # by format, since asking each time is slow
        user = os.geteuid() if os.name == "posix" else None
        for (path, size, stamp, _, status), name in found:
            reader = given.of(path, size) if isinstance(given, ByName) else given
            if (number := self._number_of(reader)) not in can_split:
                can_split[number] = reader.splittable
            if len(self.files) == limits.INPUT_FILES:
                raise UsageError(f"The input has more than {limits.INPUT_FILES:,} files.")
            is_own = status and status.st_uid == user and status.st_mode & stat.S_IRUSR
            needs_no_check = is_own or filesystem.is_remote(path) or path in self.earlier_results
            if not (needs_no_check or os.access(path, os.R_OK)):
                raise UsageError(f"The input {name} cannot be read: Permission denied.")
            kind = compression_of(path) if size and not reader.compresses_itself else ""
            path = self._resolved(path, may_be_link=not status)
            if status:
                self.statuses[path] = status
            check_name(path + name)
            self.files.append(
                InputFile(path, name, size, stamp, number, kind, can_split[number] and not kind)
            )


def check_name(name: str) -> None:
    try:
        name.encode()
    except UnicodeEncodeError:
        raise UsageError(f"The file name {name!a} is not UTF-8. Rename it.") from None


@collector_paused()
def list_input(given: object, default_format: Format) -> Listing:
    listing = Listing()
    try:
        for source in _flattened(given):
            listing.add(source, default_format)
        listing.fit_formats()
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
