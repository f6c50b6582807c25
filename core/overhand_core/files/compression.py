"""Compressed files, in and out. The same contents always compress to the same bytes."""

import contextlib
import functools
import importlib
import io
import sys
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO

from zlib_ng import zlib_ng

from overhand_core.errors import Error

SUFFIXES = {"gzip": ".gz", "bzip2": ".bz2", "xz": ".xz", "zstd": ".zst"}
_ZSTD = "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"
_MODULES = {"gzip": "zlib_ng.gzip_ng", "bzip2": "bz2", "xz": "lzma", "zstd": _ZSTD}
_BUFFER_BYTES = 64 << 10
_DEFLATE_LEVEL = 6


def of_name(name: str) -> str:
    readable = SUFFIXES | {"deflate": ".deflate"}  # Hadoop's default
    return next((kind for kind, suffix in readable.items() if name.lower().endswith(suffix)), "")


def _inflated(stored: BinaryIO) -> Iterator[bytes]:
    data = b""
    while data := data or stored.read(_BUFFER_BYTES):
        stream = zlib_ng.decompressobj()
        while not stream.eof:
            yield (chunk := stream.decompress(data, _BUFFER_BYTES))
            data = (
                stream.unused_data
                if stream.eof
                else stream.unconsumed_tail or stored.read(_BUFFER_BYTES)
            )
            if not (data or chunk or stream.eof):
                raise EOFError


def _open_zstd(zstd: Any, stored: BinaryIO) -> Any:
    """Left to itself, zstd refuses the large windows of `zstd --long`."""
    window = zstd.DecompressionParameter.window_log_max
    return zstd.open(stored, "rb", options={window: window.bounds()[1]})


def _chunks(stored: BinaryIO, kind: str) -> Iterator[bytes]:
    if kind == "deflate":
        yield from _inflated(stored)
        return
    module = importlib.import_module(_MODULES[kind])
    if kind in ("gzip", "zstd"):
        file = _open_zstd(module, stored) if kind == "zstd" else module.open(stored, "rb")
        yield from iter(functools.partial(file.read, _BUFFER_BYTES), b"")
        return
    # bz2.open and lzma.open stop without a word at a later stream that is damaged or padded.
    data = b""
    while data := data or stored.read(_BUFFER_BYTES):
        if not (data := data.lstrip(b"\0")):
            continue
        stream = module.BZ2Decompressor() if kind == "bzip2" else module.LZMADecompressor()
        while not stream.eof:
            if stream.needs_input and not (data := data or stored.read(_BUFFER_BYTES)):
                raise EOFError
            yield stream.decompress(data, _BUFFER_BYTES)
            data = b""
        data = stream.unused_data


class _Decompressed(io.RawIOBase):
    def __init__(self, stored: BinaryIO, kind: str, name: str) -> None:
        self._stored, self._kind, self._name = stored, kind, name
        self._rewind()

    def _rewind(self) -> None:
        self._position = self._stored.seek(0)
        self._chunks, self._rest = filter(None, _chunks(self._stored, self._kind)), b""

    def _take(self, most: int) -> bytes:
        """Says which file is damaged, whichever library finds out."""
        try:
            self._rest = self._rest or next(self._chunks, b"")
        except EOFError:
            raise Error(f"{self._name} is cut short: its {self._kind} data ends early.") from None
        except Exception as error:
            if isinstance(error, MemoryError) or getattr(error, "errno", None):
                raise
            raise Error(f"{self._name} is damaged, or is not {self._kind}: {error}") from None
        data, self._rest = self._rest[:most], self._rest[most:]
        self._position += len(data)
        return data

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._take(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        while whence == io.SEEK_END and self._take(_BUFFER_BYTES):
            pass
        target = offset + (0 if whence == io.SEEK_SET else self._position)
        if target < self._position:
            self._rewind()
        while self._position < target and self._take(target - self._position):
            pass
        return self._position


@contextlib.contextmanager
def reading(stored: BinaryIO, kind: str, name: str) -> Iterator[BinaryIO]:
    yield io.BufferedReader(_Decompressed(stored, kind, name), _BUFFER_BYTES) if kind else stored


class _InEqualPieces(io.BufferedIOBase):
    """What zlib-ng makes of its input depends on where that is cut."""

    def __init__(self, write: Callable[[bytes], object]) -> None:
        self._write, self._held, self._position = write, bytearray(), 0

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position + len(self._held)

    def write(self, data: Any) -> int:
        before = self.tell()
        self._held.extend(memoryview(data))
        while len(self._held) >= _BUFFER_BYTES:
            self.pass_on_a_piece()
        return self.tell() - before

    def pass_on_a_piece(self) -> None:
        self._write(piece := bytes(self._held[:_BUFFER_BYTES]))
        self._position += len(piece)
        del self._held[:_BUFFER_BYTES]


@contextlib.contextmanager
def _in_equal_pieces(write: Callable[[bytes], object]) -> Iterator[Any]:
    yield (file := _InEqualPieces(write))
    file.pass_on_a_piece()


@contextlib.contextmanager
def writing(stored: BinaryIO, kind: str) -> Iterator[BinaryIO]:
    if not kind:
        yield stored
    elif kind == "deflate":
        stream = zlib_ng.compressobj(_DEFLATE_LEVEL)
        with _in_equal_pieces(lambda piece: stored.write(stream.compress(piece))) as file:
            yield file
        stored.write(stream.flush())
    elif kind == "gzip":
        # Left to itself, gzip would record the time and the attempt's file name.
        module = importlib.import_module(_MODULES[kind])
        with (
            module.GzipFile("", "wb", _DEFLATE_LEVEL, stored, mtime=0) as packed,
            _in_equal_pieces(packed.write) as file,
        ):
            yield file
    else:
        with importlib.import_module(_MODULES[kind]).open(stored, "wb") as file:
            file.write(b"")
            yield file
