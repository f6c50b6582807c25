"""Short names for contents, which differ whenever the contents do."""

from pathlib import Path
from typing import BinaryIO

import msgspec
import xxhash


def digest_of(*facts: object) -> str:
    """Of structs and plain data."""
    return xxhash.xxh3_128_hexdigest(msgspec.msgpack.encode(facts, order="deterministic"))


def digest_of_file(path: str | bytes | Path) -> str:
    digest = xxhash.xxh3_128()
    with open(path, "rb") as file:
        while chunk := file.read(1 << 20):
            digest.update(chunk)
    return digest.hexdigest()


class Digesting:
    """Writes to a file, and keeps the digest of all that it has written."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self.hash = file, xxhash.xxh3_128()

    def write(self, data: bytes) -> int:
        self.hash.update(data)
        return self._file.write(data)
