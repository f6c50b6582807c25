"""What files' names say: their formats, and which files of a folder are its data."""

import functools
import glob
import os
import re
from collections import defaultdict
from collections.abc import Iterable

from overhand_core.errors import UsageError
from overhand_core.files import compression, filesystem
from overhand_core.files.filesystem import FileInfo
from overhand_core.files.filesystem.base import NAMED_AS_ROWS
from overhand_core.formats.base import Format, Source
from overhand_core.formats.csv import USUAL_TAB, Csv
from overhand_core.formats.json_array import JsonOrLines, has_lines
from overhand_core.formats.json_lines import JsonLines
from overhand_core.formats.parquet import Parquet
from overhand_core.formats.text import Text
from overhand_core.formats.whole_files import WholeFiles

_KINDS = {".csv": "CSV", ".tsv": "CSV", ".parquet": "Parquet"}
_KINDS |= dict.fromkeys([".json", ".jsonl", ".ndjson"], "JSON")
_NOTES = re.compile(r"(?i)(readme|licen[cs]e)(\.txt|\.rst)?|.*\.md")
_WORTH_SPLITTING = 1 << 20
_compression_by_suffix = functools.lru_cache(compression.of_name)


class ByName(Format):
    """Stands for whichever format each file's name suggests."""

    def __init__(self) -> None:
        self._lines, self._text = JsonLines(), Text()
        self._formats = {".csv": Csv(), ".tsv": Csv(USUAL_TAB), ".parquet": Parquet()}
        self._formats |= {".json": JsonOrLines(), ".jsonl": self._lines, ".ndjson": self._lines}

    def of(self, path: str, size: int = 0) -> Format:
        """A large .json file is looked into, since tasks can share it if it has lines."""
        if size > _WORTH_SPLITTING and path.lower().endswith(".json"):
            with filesystem.open_read(path) as file:
                if has_lines(Source(file, path)):
                    return self._lines
        return self._formats.get(_suffix(path), self._text)


def compression_of(path: str) -> str:
    return _compression_by_suffix(path[path.rfind(".") :])


def _suffix(path: str) -> str:
    """The one before that of any compression."""
    stem, dot, ending = path.lower().rpartition(".")  # which is much quicker than splitext
    if compression_of(path):
        stem, dot, ending = stem.rpartition(".")
    return "" if "/" in ending else dot + ending


def _kind(path: str) -> str:
    return _KINDS.get(_suffix(path), "text")


def _is_for_people(path: str) -> bool:
    return _NOTES.fullmatch(os.path.basename(path)) is not None


def data_files(pattern: str, found: Iterable[FileInfo], given: Format) -> list[FileInfo]:
    """Those of the files that a folder or glob has found that are its data.

    A file whose name starts with _ is data if it is named as rows are, as _k9Q.csv is, or if it is
    of the others' kind. Any other, such as _schema.json among CSV files, is a note about them.
    """
    files = list(found)
    if len(files) == 1 and files[0].path == pattern:
        return files
    marked = {file for file in files if "/_" in f"/{file.path}" and _is_marked(file.path, pattern)}
    if marked and not isinstance(given, WholeFiles):  # for which every file is an item
        others = (file.path for file in files if file not in marked)
        kinds = {_kind(path) for path in others if not _is_for_people(path)}
        files = [file for file in files if file not in marked or _is_data(file, kinds)]
    if marked and glob.escape(pattern) == pattern:
        _refuse_set_aside(pattern, sorted(marked.intersection(files)))
    return files


def _is_marked(path: str, pattern: str) -> bool:
    """Whether a name that the pattern does not spell out starts with _, and is no partition's."""
    names = set(path.split("/")).difference(pattern.split("/"))
    return any(name.startswith("_") and "=" not in name for name in names)


def _is_data(marked: FileInfo, kinds: set[str]) -> bool:
    is_like_the_others = not kinds or _kind(marked.path) in kinds
    return bool(marked.size and (is_like_the_others or re.match(NAMED_AS_ROWS, marked.path)))


def _refuse_set_aside(folder: str, marked: list[FileInfo]) -> None:
    """Nothing tells a folder such as _backup from one that is named by an id."""
    for file in marked:
        if _is_marked(os.path.dirname(file.path), folder):
            raise UsageError(
                f"The input has {file.path}, in a folder whose name starts with _, which may be "
                f"data or may be set aside. To read it too, give {os.path.join(folder, '**')!r}. "
                "To pass over it, start that folder's name with a dot."
            )


def check_kinds(pattern: str, files: list[FileInfo], given: Format) -> list[str]:
    """Return any warning. Files of several kinds are refused, unless all surely hold rows."""
    if not isinstance(given, ByName | Csv):  # Other formats refuse what is not theirs, or take all.
        return []
    paths = [file.path for file in files if file.size]
    by_kind: dict[str, list[str]] = defaultdict(list)
    for path in paths:
        kind = _kind(path)
        is_unlabelled_csv = kind == "text" and isinstance(given, Csv) and not _is_for_people(path)
        by_kind["CSV" if is_unlabelled_csv else kind].append(path)
    if len(by_kind) < 2:
        return []
    listed = " and ".join(f"{own[0]} is {kind}" for kind, own in by_kind.items())
    table = max((own for kind, own in by_kind.items() if kind != "text"), key=len)[0]
    is_folder = glob.escape(pattern) == pattern or pattern.endswith("/")
    start = os.path.join(pattern, "**/*") if is_folder else re.sub(r"\*\*$", "**/*", pattern)
    example = start + table[table.lower().rfind(_suffix(table)) :]
    message = (
        f"The input {pattern} has files of different kinds: {listed}. Choose one with a glob, "
        f"such as {example!r}, or give a list of globs to read several as one."
    )
    # A .json file among tables is as likely to describe them.
    has_only_rows = "text" not in by_kind and ".json" not in map(_suffix, paths)
    if not (has_only_rows and isinstance(given, ByName)):
        raise UsageError(message)
    return [message]
