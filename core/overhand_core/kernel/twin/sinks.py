"""Where records come from, and the places other than the shuffle where pairs go."""

from collections.abc import Callable, Iterator
from typing import Any

from overhand_core import limits

from .. import rules, values


def split_lines(block: bytes, offset: int, encoding: str | None) -> tuple[list[int], list[Any]]:
    """The byte offsets and contents of the lines in a block that starts at `offset`."""
    offsets, lines = [], []
    for raw in block.splitlines(keepends=True):
        line = raw.rstrip(b"\r\n")
        offsets.append(offset)
        lines.append(line.decode(encoding) if encoding else line)
        offset += len(raw)
    return offsets, lines


def named_rows(names: list[str], rows: list[list[Any]]) -> list[dict[str, Any]]:
    return [dict(zip(names, row, strict=True)) for row in rows]


def checked_pairs(hook: str, result: Any) -> Iterator[tuple[Any, Any]]:
    for pair in rules.pairs_of(hook, result):
        if not isinstance(pair, tuple) or len(pair) != 2:
            raise rules.not_a_pair(hook, pair)
        yield pair


class Sink:
    """Takes pairs, each as it is at that moment. `records` counts them."""

    def __init__(self) -> None:
        self.records = 0
        self.position = 0

    def map(self, mapper: Callable[..., Any] | None, keys: list[Any], values: list[Any]) -> None:
        """Take what `mapper` makes of each record. After an error, `position` is the culprit."""
        for position, record in enumerate(zip(keys, values, strict=True)):
            self.position = position
            self.extend("map", mapper(*record) if mapper else [record])

    def extend(self, hook: str, result: Any) -> None:
        """Take the pairs that one call of a hook gave."""
        for key, value in checked_pairs(hook, result):
            self._put(key, value)
            self.records += 1

    def flush(self) -> None:
        """Pass on whatever is held back."""

    def _put(self, key: Any, value: Any) -> None:
        raise NotImplementedError


class CallSink(Sink):
    def __init__(self, put: Callable[[Any, Any], object]) -> None:
        super().__init__()
        self._call = put

    def _put(self, key: Any, value: Any) -> None:
        self._call(key, value)


class _BlockSink(Sink):
    def __init__(self, write: Callable[[bytes], object], block_bytes: int) -> None:
        super().__init__()
        self.block_bytes = block_bytes
        self._write = write
        self._block = bytearray()

    def _append(self, data: bytes) -> None:
        self._block += data
        if len(self._block) >= self.block_bytes:
            self.flush()

    def flush(self) -> None:
        if block := bytes(self._block):
            self._block.clear()
            self._write(block)


class TextSink(_BlockSink):
    """Writes blocks of lines. The compiled kernel asks `line_of` only about unusual pairs."""

    def __init__(
        self, write: Callable[[bytes], object], line_of: Callable[[Any, Any], bytes]
    ) -> None:
        super().__init__(write, 4 * rules.BLOCK_BYTES)
        self._line_of = line_of

    def _put(self, key: Any, value: Any) -> None:
        self._append(self._line_of(key, value))


class PairSink(_BlockSink):
    """Writes blocks of keys and values by turns, which `decode_values` reads."""

    def __init__(
        self,
        write: Callable[[bytes], object],
        block_bytes: int,
        dump_key: values.Dump,
        dump_value: values.Dump,
    ) -> None:
        super().__init__(write, block_bytes)
        self._dump_key, self._dump_value = dump_key, dump_value

    def _put(self, key: Any, value: Any) -> None:
        data = values.encode_value(key, self._dump_key)
        data += values.encode_value(value, self._dump_value)
        if len(data) > limits.RECORD_BYTES:
            raise rules.too_large(0, len(data))
        self._append(data)
