"""What a program takes from its process and from the disk, and does not hold itself."""

import glob
import os
import pickle
import random
import re
import sys
import traceback
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import xxhash

from overhand_core.code import random_streams
from overhand_core.code.origins import is_local

from .mentions import Mentions

_MOST_MISSING = 200
_PART_OF_TEXT = re.compile(r"""[^\s'"`,;()<>|=]+""")
_LIKE_A_PATH = re.compile(r"[\w.~/-]*(\w/|/\w|\w\.[a-z]\w{0,10}$)[\w./=-]*")
_VARYING_PART = re.compile(r"[^/]*[*?{%\[].*", re.S)
_PATTERN = re.compile(r"[^*?]*[*?].*\.[a-z]\w{0,10}|.*\w[*?]+")
_GAP = re.compile(r"\{[^{}]*\}|%\d*[sd]")
_END_OF_A_NAME = re.compile(r"(?:[_-][\w-]*)?(?:\.[a-z]\w{0,10})+")


def digest_of_file(path: Path) -> str:
    content = xxhash.xxh3_128()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            content.update(block)
    return content.hexdigest()


def reads_arguments(mentions: Mentions) -> bool:
    return any(map(mentions.has, ("argv", "orig_argv", "parse_args", "parse_known_args")))


def seeds(mentions: Mentions, uses_packages: bool) -> dict[str, bytes]:
    """The states of the global generators that have been seeded, and that may be drawn from."""
    generators, is_said = random_streams.global_generators(), _driver_says_seed()
    states = {}
    may_draw = mentions.has("random") or "random" in mentions.imports
    if "numpy" in generators and (may_draw or uses_packages) and _has_moved(generators["numpy"]):
        states["numpy"] = pickle.dumps(generators["numpy"].get_state(legacy=False))
    # One that has not moved may still have been seeded before Overhand was imported.
    is_seeded = random.getstate() != random_streams.STATE_AT_IMPORT or (is_said and not states)
    if is_seeded and (may_draw or (is_said and uses_packages)):
        states["random"] = repr(random.getstate()).encode()
    return states


def _has_moved(generator: Any) -> bool:
    """NumPy leaves the one that it has seeded by itself in a place where no other can be."""
    state = generator.get_state(legacy=False)["state"]
    return bool(state.get("pos") != 623 or state["key"][0] != 1 << 31)


def _driver_says_seed() -> bool:
    codes = (frame.f_code for frame, _ in traceback.walk_stack(None))
    own = (code for code in codes if code.co_name == "<module>" and is_local(code.co_filename))
    cells = vars(sys.modules["__main__"]).get("_ih", ())  # IPython's history
    return any("seed" in code.co_names for code in own) or any(".seed(" in one for one in cells)


def paths_among(
    texts: Iterable[str], folders: Iterable[str], inputs: Sequence[str], outputs: Sequence[str]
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
    changing = {*inputs, *outputs}
    wide = {str(one) for path in changing for one in (Path(path), *Path(path).parents)}
    narrow = (one for one in present if os.path.isfile(one) or os.path.realpath(one) not in wide)
    return (*sorted(narrow), *missing)


def matches_among(texts: Iterable[str], folders: Iterable[str]) -> set[str]:
    """The files that fit a glob, or a name that is put together, as f"rates_{year}.csv" is."""
    patterns = {pattern for text in texts for pattern in _patterns_in(text)}
    places = ("", *map(glob.escape, folders))
    found = (glob.glob(os.path.join(place, one)) for place in places for one in patterns)
    return {os.path.realpath(path) for paths in found for path in paths if os.path.isfile(path)}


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
    for part in (text, *(one for one in _PART_OF_TEXT.findall(text) if "." in one or "/" in one)):
        name = _VARYING_PART.sub("", part.removeprefix("file://")) if part != text else part
        if name and name.isprintable() and len(name) < 1000 and "://" not in name:
            yield os.path.expanduser(name)
