"""The names of `name=value` folders, as Hive, pyarrow, DuckDB and Polars read them.

Version 1 percent-encodes all but ASCII's letters, digits and `_.-~`, as UTF-8. That takes nine
bytes for a Japanese character, of the 255 that a name may have. So version 2 leaves the printable
characters of other scripts as they are, and spells 7.0 as 7. One decoding reads both.
"""

import contextlib
import re
from collections.abc import Iterable
from datetime import datetime
from decimal import Decimal
from urllib.parse import quote, unquote

NO_VALUE = "__HIVE_DEFAULT_PARTITION__"
_NUMBER = re.compile(r"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d{1,9})?|inf|infinity)", re.ASCII | re.I)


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


def value_named(text: str) -> object:
    """What is equal for all the spellings of a number, a truth value or a time. Or else `text`."""
    if _NUMBER.fullmatch(text):
        return Decimal(text)
    if text.lower() in ("true", "false", "nan"):
        return (text.lower(),)  # As a bool, it would be equal to a number.
    with contextlib.suppress(ValueError):
        past_microseconds = "".join(re.findall(r"\.\d{6}(\d+)", text)).rstrip("0")
        return datetime.fromisoformat(text), past_microseconds
    return text
