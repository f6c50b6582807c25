"""The names of `name=value` folders, as Hive, pyarrow, DuckDB and Polars read them.

Version 1 percent-encodes all but ASCII's letters, digits and `_.-~`, as UTF-8. That takes nine
bytes for a Japanese character, of the 255 that a name may have. So version 2 leaves the printable
characters of other scripts as they are. One decoding reads both.
"""

from collections.abc import Iterable
from urllib.parse import quote, unquote

NO_VALUE = "__HIVE_DEFAULT_PARTITION__"


def escaped(text: str) -> str:
    """A column's name or a value, as a folder's name has it."""
    if text == NO_VALUE:
        return "%5F" + text[1:]
    return "".join(
        quote(character, safe="")
        if character.isascii() or not character.isprintable()
        else character
        for character in text
    )


def folder_texts(folders: Iterable[str]) -> dict[str, str | None]:
    """The columns that these folders' names give."""
    pairs = (folder.partition("=") for folder in folders)
    return {
        unquote(name): None if text == NO_VALUE else unquote(text)
        for name, sign, text in pairs
        if name and sign
    }
