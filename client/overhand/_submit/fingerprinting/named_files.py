"""The files that a program's code and values name, which a library may open without Python."""

import glob
import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from overhand._submit.bundling.closure import Closure
from overhand._submit.inputs import Listing

_FINDING_DATA = ("__file__", "__path__", "resources", "pkgutil", "pkg_resources")
_READING_ARGUMENTS = ("argv", "orig_argv", "parse_args", "parse_known_args")
_MOST_MISSING = 200
_PART_OF_TEXT = re.compile(r"""[^\s'"`,;()<>|=]+""")
_LIKE_A_PATH = re.compile(r"[\w.~/-]*(\w/|/\w|\w\.[a-z]\w{0,10}$)[\w./=-]*")
_VARYING_PART = re.compile(r"[^/]*[*?{%\[].*", re.S)
_PATTERN = re.compile(r"[^*?]*[*?].*\.[a-z]\w{0,10}|.*\w[*?]+")
_GAP = re.compile(r"\{[^{}]*\}|%\d*[sd]")
_END_OF_A_NAME = re.compile(r"(?:[_-][\w-]*)?(?:\.[a-z]\w{0,10})+")


def arguments_read_by(closure: Closure) -> list[str]:
    return sys.argv if any(name in closure.names for name in _READING_ARGUMENTS) else []


def folders_of(closure: Closure) -> set[str]:
    """Those that its modules are in, if it may look for files beside them."""
    if not any(name in closure.names for name in _FINDING_DATA):
        return set()
    sources = filter(None, map(closure.code.source, closure.modules))
    return {os.path.dirname(os.path.abspath(source.filename)) for source in sources}


def paths_among(
    texts: Iterable[str], folders: Iterable[str], listing: Listing, outputs: Sequence[str]
) -> tuple[str, ...]:
    """Those that name a file or a folder, alone or joined to one of `folders` or to each other.

    The folders of the job's input and output are left out, with those above, as they keep changing.
    """
    names = {name for text in texts for name in _names_in(text)}
    present = {name for name in names if os.path.exists(name)}
    for folder in {*folders, *filter(os.path.isdir, present)}:
        if os.access(folder, os.R_OK):
            entries = set(os.listdir(folder))
            inside = (name for name in names if name.lstrip("/").partition("/")[0] in entries)
            joined = (os.path.join(folder, name.lstrip("/")) for name in inside)
            present.update(filter(os.path.exists, joined))
    # The workers may have what the client has not.
    absent = (name for name in names - present if os.path.realpath(name) not in outputs)
    missing = sorted(filter(_LIKE_A_PATH.fullmatch, absent))[:_MOST_MISSING]
    changing = {*outputs, *(os.path.dirname(file.path) for file in listing.files)}
    wide = {str(folder) for path in changing for folder in (Path(path), *Path(path).parents)}
    narrow = (
        path for path in present if os.path.isfile(path) or os.path.realpath(path) not in wide
    )
    return (*sorted(narrow), *missing)


def matches_among(
    texts: Iterable[str], folders: Iterable[str], listing: Listing, outputs: Sequence[str]
) -> list[str]:
    """The files that fit a glob, or a name that is put together, as f"rates_{year}.csv" is."""
    patterns = {pattern for text in texts for pattern in _patterns_in(text)}
    places = ("", *map(glob.escape, folders))
    found = (glob.glob(os.path.join(place, pattern)) for place in places for pattern in patterns)
    matches = {os.path.realpath(path) for paths in found for path in paths if os.path.isfile(path)}
    if matches:
        matches -= {file.path for file in listing.files}
    within_outputs = tuple(os.path.join(output, "") for output in outputs)
    return sorted(path for path in matches if not path.startswith(within_outputs))


def _patterns_in(text: str) -> Iterator[str]:
    parts = _PART_OF_TEXT.findall(_GAP.sub("*", text))
    if parts and text.startswith(parts[0]) and _END_OF_A_NAME.fullmatch(parts[0]):
        yield f"*{parts[0]}"
    for part in filter(_PATTERN.fullmatch, parts):
        # One such as a URL's "/%s/%s/%s.json" would have the whole disk searched.
        top, is_deep, _ = part.lstrip("/").partition("/")
        if part.isprintable() and not (is_deep and glob.has_magic(top)):
            yield part


def _names_in(text: str) -> Iterator[str]:
    """The text itself, and the paths in it if it is a query or a command."""
    paths = (word for word in _PART_OF_TEXT.findall(text) if "." in word or "/" in word)
    for part in (text, *paths):
        name = _VARYING_PART.sub("", part.removeprefix("file://")) if part != text else part
        if name and name.isprintable() and len(name) < 1000 and "://" not in name:
            yield os.path.expanduser(name)
