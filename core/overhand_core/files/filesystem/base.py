"""What files have in common, wherever they are: descriptions, and the rules for names."""

import errno
import fnmatch
import os
import re
from collections.abc import Sequence
from typing import NamedTuple

NAMED_AS_ROWS = r"(?i:.*\.(?:csv|tsv|jsonl|ndjson|parquet)(?:\.(?:gz|bz2|xz|zst))?\Z)"
# A name that merely starts with _ is not among these: one in 64 base64 ids does.
_HIDDEN = re.compile(
    r"\.|~\$|(?:Thumbs\.db|desktop\.ini|__MACOSX|__pycache__|.*_\$folder\$)\Z"
    f"|(?!{NAMED_AS_ROWS})"
    r"_(?:SUCCESS|FAILURE|DONE|(?:common_|spark_)?metadata|(?:symlink_format_)?manifest|committed"
    r"|started|temporary|te?mp|logs|delta_log|impala_insert_staging|skipped|overhand)"
    r"(?:[-_.][^=]*)?\Z"
)


class FileInfo(NamedTuple):
    path: str
    size: int
    stamp: int  # changes when the contents do
    modified: float
    status: os.stat_result | None = None  # from `find`, for a file on a disk that is no link


def is_outage(error: BaseException) -> bool:
    """Remote file systems give EIO for whatever may pass by itself."""
    return isinstance(error, OSError) and error.errno == errno.EIO


def without_secrets(url: str) -> str:
    """A URL without its user, password and query."""
    return re.split("[?#]", re.sub("://[^/]*@", "://", url, count=1))[0]


def is_hidden(name: str) -> bool:
    """Whether it is a dot file, or what some program leaves beside data. No input has those."""
    return _HIDDEN.match(name) is not None


def leads_to(patterns: Sequence[str], names: Sequence[str]) -> bool:
    """Whether the parts of a glob match this path or a folder above it, past no hidden name."""
    if not patterns or not names:
        return not patterns and not any(map(is_hidden, names))
    if patterns[0] == "**":
        goes_deeper = not is_hidden(names[0]) and leads_to(patterns, names[1:])
        return goes_deeper or leads_to(patterns[1:], names)
    is_match = not is_hidden(names[0]) and fnmatch.fnmatchcase(names[0], patterns[0])
    return (is_match or names[0] == patterns[0]) and leads_to(patterns[1:], names[1:])
