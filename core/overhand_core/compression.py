"""Compressed files, in and out. The same contents always compress to the same bytes."""

import contextlib
import importlib
import io
import sys
from collections.abc import Iterator
from typing import Any, BinaryIO

from .errors import Error

SUFFIXES = {"gzip": ".gz", "bzip2": ".bz2", "xz": ".xz", "zstd": ".zst"}
_ZSTD = "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"
_MODULES = {"gzip": "gzip", "bzip2": "bz2", "xz": "lzma", "zstd": _ZSTD}
_BUFFER_BYTES = 64 << 10


def of_name(name: str) -> str:
    return next((kind for kind, suffix in SUFFIXES.items() if name.lower().endswith(suffix)), "")


class _Decompressed(io.RawIOBase):
    """Says which file is damaged, whichever library finds out and whenever it does."""

    def __init__(self, stored: BinaryIO, kind: str, name: str) -> None:
        self._file = importlib.import_module(_MODULES[kind]).open(stored, "rb")
        self._kind, self._name = kind, name

    @contextlib.contextmanager
    def _naming_damage(self) -> Iterator[None]:
        try:
            yield
        except EOFError:
            raise Error(
                f"{self._name} is cut short: its {self._kind} data ends too soon."
            ) from None
        except Exception as error:
            if isinstance(error, MemoryError) or getattr(error, "errno", None):
                raise
            raise Error(f"{self._name} is damaged, or is not {self._kind}: {error}") from None

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        with self._naming_damage():
            return int(self._file.readinto(buffer))

    def seek(self, offset: int, whence: int = 0) -> int:
        with self._naming_damage():
            return int(self._file.seek(offset, whence))


@contextlib.contextmanager
def reading(stored: BinaryIO, kind: str, name: str) -> Iterator[BinaryIO]:
    yield io.BufferedReader(_Decompressed(stored, kind, name), _BUFFER_BYTES) if kind else stored


@contextlib.contextmanager
def writing(stored: BinaryIO, kind: str) -> Iterator[BinaryIO]:
    if not kind:
        yield stored
        return
    module = importlib.import_module(_MODULES[kind])
    # Left to itself, gzip would record the time and the attempt's file name.
    file = (
        module.GzipFile("", "wb", 6, stored, mtime=0)
        if kind == "gzip"
        else module.open(stored, "wb")
    )
    with file:
        file.write(b"")
        yield file
