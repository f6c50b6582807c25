"""Measuring a run's groups, and taking some of them out, without decoding anything."""

from collections.abc import Collection

from .. import keys, rules
from .entries import read_entries, write_blocks


class Census:
    """Weighs one run. The figures do not depend on how its values were cut into entries."""

    def __init__(self) -> None:
        self._load = 0
        self._heaviest: list[tuple[int, int]] = []
        self._key = self._group = b""
        self._group_load = 0

    def add(self, block: bytes) -> None:
        for entry in read_entries([block]):
            if entry.group() != self._group:
                self._end_group()
                self._group = entry.group()
            if entry.key != self._key:
                self._key = entry.key
                self._group_load += len(entry.key)
            self._group_load += rules.RECORD_LOAD * entry.records + len(entry.values)

    def finish(self) -> tuple[int, list[tuple[int, int]]]:
        """The run's load, and the load and hash of its heaviest few groups."""
        self._end_group()
        return self._load, self._heaviest

    def _end_group(self) -> None:
        if self._group_load:
            rules.note_large(self._heaviest, self._group_load, keys.hash_bytes(self._group))
        self._load += self._group_load
        self._group_load = 0


def sift(block: bytes, hashes: Collection[int], keep: bool) -> bytes:
    """The entries whose groups have these hashes or, unless `keep`, all the others."""
    entries = read_entries([block])
    chosen = (entry for entry in entries if (keys.hash_bytes(entry.group()) in hashes) == keep)
    return b"".join(part for part, _ in write_blocks(chosen))
