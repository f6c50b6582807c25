"""One JSON value to a line."""

import contextlib
import copy
import itertools
import json
import os
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, BinaryIO

import msgspec

from overhand_core.errors import Error, short
from overhand_core.kernel import CallSink, JsonSink, Sink
from overhand_core.kernel.keys import plain
from overhand_core.kernel.sequences import SpooledValues
from overhand_core.observations import KnownColumns

from .base import TO_THE_END, Batch, Batches, OpenFile, Source, Unreadable
from .binary import head_of
from .fields import json_pieces, jsonable, utf8
from .folders import RowFormat
from .text import LineFormat

_decode = msgspec.json.Decoder().decode
# json.dumps makes this encoder anew for each value, which takes longer than encoding a short one.
_chunks = json.encoder.c_make_encoder(  # type: ignore[attr-defined]
    markers=None,
    default=jsonable,
    encoder=json.encoder.encode_basestring,
    indent=None,
    key_separator=": ",
    item_separator=", ",
    sort_keys=False,
    skipkeys=False,
    allow_nan=False,
)
# The keys 1 and "1" give one name twice. That needs a name like a number, a bool or null.
_doubtful_names = re.compile(r'"(?:[-\d][-+.\de]*+|true|false|null)": ').findall
_are_all_str = frozenset([str]).issuperset
_NOT_JSON = (
    "This line is not JSON ({}). JsonLines needs a whole value on each line. For a file that is "
    "one array, use Json; for any other document, use WholeFiles and json.loads."
)
_PAIRS, _VALUES = b"pairs", b"values"  # as schemas
_PAIR_NAMES = ["key", "value"]
_BOMS_AND_SPACE = b"\xef\xbb\xbf\xff\xfe\0 \t\r\n"


def _encode(value: Any) -> str:
    return "".join(_chunks(value, 0))


class JsonLines(LineFormat, RowFormat):
    """In: a line's byte offset, and its value. Out: {"key": ..., "value": ...}, or the value.

    `encoding` is for input. Output is always UTF-8.
    """

    __module__ = "overhand"

    name = "JsonLines"
    suffix = ".jsonl"

    def batches(self, source: Source) -> Batches:
        return self.with_folder_columns(self._values(source), source.name)

    def _values(self, source: Source) -> Batches:
        if source.start == 0 and self._is_one_array(source._replace(end=TO_THE_END)):
            raise Error(
                f"{source.name}:1: This file is one JSON array, not a value on each line. Read "
                "its items with Json(), or the array as one record with WholeFiles and json.loads."
            )
        for lines in super().batches(source):
            if isinstance(lines, Unreadable):
                yield lines
                continue
            try:
                values = list(map(_decode, lines.values))
            except (msgspec.DecodeError, RecursionError):
                yield from _one_by_one(lines)
            else:
                yield lines._replace(values=values)

    def _is_one_array(self, source: Source) -> bool:
        """Whether the file is one JSON array.

        A lone line that is an array could also be one record, so the file's name and its end
        decide.
        """
        name, file = os.path.basename(source.name).lower(), source.file
        is_output = name.startswith("part-")
        if is_output or not head_of(source).lstrip(_BOMS_AND_SPACE).startswith(b"["):
            return False
        lines = list(itertools.islice(self._lines(source), 2))
        if len(lines) == 1:
            file.seek(max(file.seek(0, os.SEEK_END) - 4, 0))
            has_line_end = file.read().rstrip(b"\0").endswith((b"\n", b"\r"))
            is_named_json = re.search(r"\.json(\.|$)", name)
            holds_objects = re.match(r"\[\s*\{", lines[0])
            is_array = bool(is_named_json or holds_objects or not has_line_end)
        else:
            is_array = bool(lines) and lines[0].endswith(("[", "{", ","))
        file.seek(0)
        return is_array

    def _lines(self, source: Source) -> Iterator[str]:
        for batch in super().batches(source):
            lines = batch.values if isinstance(batch, Batch) else ["unreadable"]
            yield from filter(None, map(str.strip, lines))

    @contextlib.contextmanager
    def sink(self, file: BinaryIO) -> Iterator[Sink]:
        def write_unusual(key: Any, value: Any) -> bytes:
            sink.has_pairs |= key is not None
            sink.has_values |= key is None
            sink.flush()
            self.write(file, plain(key), value)
            return b""

        sink = JsonSink(file.write, write_unusual)
        yield sink if type(self).write is JsonLines.write else CallSink(write_unusual)
        sink.flush()
        schemas = [_PAIRS] * sink.has_pairs + [_VALUES] * sink.has_values
        *self.earlier_schemas, self.schema = schemas or [b""]

    def conform(self, old: BinaryIO, new: OpenFile, schemas: Sequence[bytes]) -> bool:
        """Where some pairs have keys, a key that is None is written as well."""
        with new() as file:
            for line in old:
                is_pair = line.startswith(b'{"key": ') and list(json.loads(line)) == _PAIR_NAMES
                file.write(line if is_pair else b'{"key": null, "value": %s}\n' % line[:-1])
        return True

    def for_columns(self, given_columns: Callable[[], KnownColumns]) -> "JsonLines":
        return copy.copy(self)  # The schemas that it notes are no part of the user's object.

    def as_input(self, schemas: Sequence[bytes]) -> "JsonLines":
        reader = copy.copy(self)
        reader.encoding = "utf-8"
        return reader

    def write(self, file: BinaryIO, key: Any, value: Any) -> None:
        if type(value) is SpooledValues:
            start = "" if key is None else f'{{"key": {_encode(jsonable(key))}, "value": '
            end = "\n" if key is None else "}\n"
            file.writelines(map(utf8, itertools.chain([start], json_pieces(value), [end])))
            return
        record = value if key is None else {"key": key, "value": value}
        try:
            line = "".join(_chunks(record, 0))
            # The search costs half of what encoding does, and most records show that they are safe.
            objects = line.count("{") - (0 if key is None else 1)  # in the value, at most
            is_flat = objects == 1 and type(value) is dict and _are_all_str(map(type, value))
            if objects and not is_flat:
                names = _doubtful_names(line)
                if len(set(names)) < len(names):
                    jsonable(record)  # refuses them if they are in one object
        except (TypeError, ValueError):  # It has keys or numbers that JSON lacks.
            line = _encode(jsonable(record))
        except RecursionError:
            raise Error(f"{short(record)} contains itself, or is nested too deeply.") from None
        file.write(utf8(line + "\n"))


def _one_by_one(lines: Batch) -> Batches:
    """Parse each line with Python's own parser, which also takes the NaN that Python writes."""
    for offset, line, mark in zip(*lines, strict=True):
        if not line.strip():
            continue
        try:
            value = json.loads(line.removeprefix("\ufeff"))  # Joined files keep their BOMs.
        except json.JSONDecodeError as error:
            yield Unreadable(mark, line, _NOT_JSON.format(f"{error.msg}, column {error.colno}"))
        except (ValueError, RecursionError) as error:
            yield Unreadable(mark, line, _NOT_JSON.format(error))
        else:
            yield Batch([offset], [value], [mark])
