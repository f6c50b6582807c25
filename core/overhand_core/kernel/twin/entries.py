"""The layout of sorted data.

A *run* is a series of blocks whose entries are in key order. An *entry* is one key with some of
its values: five varints (the lengths of the key, of its group and of its spelling, the number of
values, and their length), then the key, the spelling and the values. With a `group` hook the key's
bytes start with its group's. A key with many values takes several entries, so blocks stay small.
"""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from overhand_core.errors import DamagedData

from .. import keys, rules, values


class Entry(NamedTuple):
    key: bytes
    group_length: int
    spelling: bytes
    records: int = 0
    values: bytes = b""

    def group(self) -> bytes:
        return self.key[: self.group_length] or self.key

    def decode_key(self) -> Any:
        if not self.spelling:
            return keys.read_key(self.key, self.group_length)[0]
        (spelled,) = values.decode_values(self.spelling)
        return spelled[1] if self.group_length else spelled

    def decode_group(self) -> Any:
        if not self.spelling:
            return keys.read_key(self.key)[0]
        (spelled,) = values.decode_values(self.spelling)
        return spelled[0] if self.group_length else spelled

    def holding(self, encoded_values: Iterable[bytes]) -> Iterator["Entry"]:
        """Entries of this key, as many as these values need."""
        chunk, records = bytearray(), 0
        for value in encoded_values:
            chunk += value
            records += 1
            if len(chunk) >= rules.BLOCK_BYTES:
                yield self._replace(records=records, values=bytes(chunk))
                chunk, records = bytearray(), 0
        if records:
            yield self._replace(records=records, values=bytes(chunk))


def write_blocks(entries: Iterable[Entry]) -> Iterator[tuple[bytes, int]]:
    """Blocks, each with the number of records in it."""
    block, records = bytearray(), 0
    for key, group_length, spelling, count, data in entries:
        for number in (len(key), group_length, len(spelling), count, len(data)):
            values.append_varint(block, number)
        block += key + spelling + data
        records += count
        if len(block) >= rules.BLOCK_BYTES:
            yield bytes(block), records
            block, records = bytearray(), 0
    if block:
        yield bytes(block), records


def read_entries(blocks: Iterable[bytes]) -> Iterator[Entry]:
    for block in blocks:
        at = 0
        while at < len(block):
            header = []
            for _ in range(5):
                number, at = values.read_varint(block, at)
                header.append(number)
            key_length, group_length, spelling_length, records, values_length = header
            spelling_at = at + key_length
            values_at = spelling_at + spelling_length
            end = values_at + values_length
            if end > len(block) or group_length >= key_length:
                raise DamagedData("an entry does not fit its block")
            key, spelling = block[at:spelling_at], block[spelling_at:values_at]
            yield Entry(key, group_length, spelling, records, block[values_at:end])
            at = end
