"""A JSON file that is one array, read an item at a time."""

import codecs
import itertools
import json
import re
from collections.abc import Iterator
from typing import Any

import msgspec

from overhand_core import limits
from overhand_core.errors import Error

from .base import Batch, Batches, Source
from .binary import head_of, refuse_archive, refuse_binary
from .folders import RowFormat
from .json_lines import JsonLines
from .lines import READ_BYTES
from .text import checked_encoding, has_plain_line_ends, not_in_encoding

_decode = json.JSONDecoder().raw_decode
_decode_whole = msgspec.json.Decoder().decode
_OPENING = re.compile(r'\{\s*"[^"]{0,100}"|[\[{"]')  # of an object, up to its first name
_NOT_SPACE = re.compile(r"[^ \t\r\n\ufeff]")
_SEPARATOR = re.compile(r"[ \t\r\n]*([,\]]?)[ \t\r\n]*")
_VALUE_STARTS = b'{"-0123456789tfn'
_BYTES_TO_GO_BY = 64 << 10
_LONGEST_TOKEN = 16  # An error this near the end of what was read may be only a token cut in two.
_OTHER_WAYS = (
    "Json reads a file that is one array. For a value on each line, use JsonLines; "
    "for any other document, use WholeFiles and json.loads."
)


class Json(RowFormat):
    """In: an item's number in the file's top-level array, and the item."""

    __module__ = "overhand"

    def __init__(self, encoding: str = "utf-8") -> None:
        self.encoding = checked_encoding(encoding)

    def batches(self, source: Source) -> Batches:
        if has_plain_line_ends(self.encoding):
            refuse_binary(source, head_of(source), "Json")
        else:
            refuse_archive(source, head_of(source))
        return self.with_folder_columns(_Array(source, self.encoding).batches(), source.name)

    def locate(self, source: Source, mark: int) -> str:
        """A positive mark is a line.

        Many files have only one line, so there it is minus the item.
        """
        return f"{source.name}:{mark}" if mark > 0 else f"{source.name}:1, item {-mark}"


class JsonOrLines(Json):
    """For a file that is named .json, as Spark and BigQuery name their JSON Lines."""

    def batches(self, source: Source) -> Batches:
        if has_lines(source):
            return self.with_folder_columns(JsonLines().batches(source), source.name)
        return super().batches(source)

    def locate(self, source: Source, mark: int) -> str:
        return (JsonLines() if has_lines(source) else Json()).locate(source, mark)


def has_lines(source: Source) -> bool:
    """Whether the file starts as a value on each line does, and as one array or document cannot."""
    head = head_of(source, _BYTES_TO_GO_BY).removeprefix(codecs.BOM_UTF8).lstrip()
    first, second, *_ = [*filter(None, map(bytes.strip, head.splitlines())), b"", b""]
    if first.startswith(b"["):
        return first.endswith(b"]") and second[:1] not in b",]"
    is_unfinished = second and first.endswith((b"{", b"[", b",", b":"))
    return first[:1] in _VALUE_STARTS and not is_unfinished


class _Array:
    """Parses the array's items from a window of text that slides through the file."""

    def __init__(self, source: Source, encoding: str) -> None:
        self._source, self._encoding = source, encoding
        self._decoder = codecs.getincrementaldecoder(encoding)()
        self._text = ""  # what has been read, of which all before `_at` is done with
        self._at = 0
        self._line = 1  # of `_at`
        self._items = 0

    def batches(self) -> Iterator[Batch]:
        first = self._next_character()
        if not first:
            return
        if first != "[":
            raise self._error(f"This starts with {first!r}, not '['. {_OTHER_WAYS}")
        self._move_to(self._at + 1)
        is_closed = self._next_character() == "]"
        if is_closed:
            self._move_to(self._at + 1)
        while not is_closed:
            batch, is_closed = self._whole_items()
            yield batch
        if self._next_character():
            raise self._error(f"There is more after the end of the array. {_OTHER_WAYS}")

    def _whole_items(self) -> tuple[Batch, bool]:
        """The complete items in the window, and whether the array ends with them."""
        self._next_character()
        first, text, separator = self._items, self._text, ","
        items: list[Any] = []
        marks: list[int] = []
        try:
            while (separator == "," and self._at < len(text)) or not items:
                item, end = _decode(text, self._at)
                after = _SEPARATOR.match(text, end)
                assert after
                if not after[1]:
                    raise json.JSONDecodeError("Expecting ',' or ']'", text, after.end())
                separator = after[1]
                items.append(item)
                marks.append(self._line if self._line > 1 else -self._items)
                self._items += 1
                self._move_to(after.end())
                if len(items) == 1 and separator == ",":
                    self._take_similar_items(end, items, marks)
        except json.JSONDecodeError as error:
            self._read_on_or_fail(error)
        except (ValueError, RecursionError) as error:
            raise self._error(f"Item {self._items} cannot be read: {error}") from None
        return Batch(list(range(first, self._items)), items, marks), separator == "]"

    def _take_similar_items(self, last_end: int, items: list[Any], marks: list[int]) -> None:
        """The fast path: cut the window wherever the text between the last two items recurs.

        The cuts are only a guess, and are known to be right if every piece parses.
        """
        text, opening = self._text, _OPENING.match(self._text, self._at)
        if not opening or "\0" in text:
            return
        closing = text[last_end - 1] if text[last_end - 1] in '}]"' else ""
        gap = text[last_end : self._at]
        parted = text[self._at :].replace(closing + gap + opening[0], f"{closing}\0{opening[0]}")
        pieces = parted.split("\0")[:-1]
        try:
            values = list(map(_decode_whole, pieces))
        except (ValueError, msgspec.DecodeError, RecursionError):
            return
        line, breaks = self._line, gap.count("\n")
        self._move_to(self._at + sum(map(len, pieces)) + len(gap) * len(pieces))
        numbers = range(self._items, self._items + len(pieces))
        if self._line == 1:
            marks += range(-numbers.start, -numbers.stop, -1)
        else:
            heights = (piece.count("\n") + breaks for piece in pieces)
            lines = itertools.accumulate(heights, initial=line)
            marks += (at if at > 1 else -number for number, at in zip(numbers, lines, strict=False))
        items += values
        self._items = numbers.stop

    def _read_on_or_fail(self, error: json.JSONDecodeError) -> None:
        """Read more if the window's end may have caused the error. Otherwise report it."""
        is_in_string = error.msg.startswith("Unterminated string")
        is_near_end = error.pos > len(self._text) - _LONGEST_TOKEN
        if (is_in_string or is_near_end) and self._read_more():
            return
        is_cut = is_in_string or error.pos == len(self._text)
        reason = "the file ends before the array does" if is_cut else error.msg
        self._move_to(error.pos)
        near = self._text[max(error.pos - 30, 0) : error.pos + 30]
        raise self._error(f"This is not JSON ({reason}), in item {self._items}, near {near!r}.")

    def _next_character(self) -> str:
        """Move to the next character that is not white space, and return it, or "" at the end."""
        while True:
            found = _NOT_SPACE.search(self._text, self._at)
            if found:
                self._move_to(found.start())
                return found[0]
            self._move_to(len(self._text))
            if not self._read_more():
                return ""

    def _move_to(self, position: int) -> None:
        self._line += self._text.count("\n", self._at, position)
        self._at = position

    def _read_more(self) -> bool:
        """Double what is left in the window, so that a long item is parsed only a few times."""
        left = len(self._text) - self._at
        if left > limits.RECORD_BYTES:
            raise self._error(f"Item {self._items} is over {limits.RECORD_BYTES:,} bytes.")
        data = self._source.file.read(max(READ_BYTES, min(left, limits.RECORD_BYTES - left)))
        try:
            more = self._decoder.decode(data, final=not data)
        except UnicodeError as error:
            self._move_to(len(self._text))
            self._line += data.count(b"\n", 0, getattr(error, "start", 0))
            raise self._error(not_in_encoding(error, self._encoding, "Json")) from None
        if data:
            self._text, self._at = self._text[self._at :] + more, 0
        return bool(data)

    def _error(self, problem: str) -> Error:
        return Error(f"{self._source.name}:{self._line}: {problem}")
