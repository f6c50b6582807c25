"""The paths that a job may choose within its output."""

import os
import posixpath
import re
from collections.abc import Iterable
from typing import Any

from overhand_core.errors import Error, short

from .marker import MARKER, SKIPPED, STAGING, folders_of

_LONGEST_NAME, _LONGEST_PATH = 255, 900  # in bytes
_OUR_NAMES = re.compile(rf"{MARKER}|{SKIPPED}|{STAGING}.*")
_BESIDE_PARTS = re.compile(rf"{MARKER}|{SKIPPED}|part-(\w-)?\d{{5,}}.*")


def checked_path(given: Any, is_beside_parts: bool) -> str:
    """Its one spelling, which is empty for the output itself. An error has only the reason."""
    text = os.fspath(given) if isinstance(given, os.PathLike) else given
    if not isinstance(text, str):
        raise Error("A path is a str or a Path.")
    path = posixpath.normpath(text)
    names = path.split("/")
    if path.startswith("/") or ".." in re.split(r"[/\\]", path):
        raise Error("That leads outside the output.")
    if re.search("[\0\ud800-\udfff]", path):
        raise Error("A name cannot hold that character.")
    if max(len(name.encode()) for name in names) > _LONGEST_NAME:
        raise Error(f"That is too long: a name can have {_LONGEST_NAME} bytes.")
    if len(path.encode()) >= _LONGEST_PATH:
        raise Error("That is too long for a path.")
    is_ours = _OUR_NAMES.fullmatch(names[0])
    if is_ours or (is_beside_parts and any(map(_BESIDE_PARTS.fullmatch, names))):
        raise Error("Overhand uses that name itself.")
    return "" if path == "." else path


def check_distinct(paths: Iterable[str]) -> None:
    """Refuse files that cannot all be in one folder."""
    files: set[str] = set()
    for path in paths:
        if path in files:
            raise Error(f"The file {short(path)} comes twice. Give each pair a path of its own.")
        files.add(path)
    if both := files & folders_of(files):
        raise Error(f"{short(min(both))} is a file, and also the folder of other files.")
