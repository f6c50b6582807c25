"""Compressed files, in and out. The same contents always compress to the same bytes."""

import contextlib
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
    """The kind of compression that a file's suffix stands for, or "" for none."""
    readable = SUFFIXES | {"deflate": ".deflate"}  # Hadoop's default
    return next((kind for kind, suffix in readable.items() if name.lower().endswith(suffix)), "")


def _inflated(stored: BinaryIO) -> Iterator[bytes]:
    """The contents of zlib streams that lie end to end."""
    data = stored.read(_BUFFER_BYTES)
    while data:
        stream = zlib_ng.decompressobj()
        while True:
            chunk = stream.decompress(data, _BUFFER_BYTES)
            yield chunk
            if stream.eof:
                break
            data = stream.unconsumed_tail or stored.read(_BUFFER_BYTES)
            if not data and not chunk:
                raise EOFError
        data = stream.unused_data or stored.read(_BUFFER_BYTES)


def _every_stream(stored: BinaryIO, decompressor: Callable[[], Any]) -> Iterator[bytes]:
    """The contents of bzip2 or xz streams that lie end to end, perhaps with NULs between them.

    `bz2.open` and `lzma.open` stop silently at a later stream that is damaged or padded.
    """
    data = stored.read(_BUFFER_BYTES)
    while data:
        data = data.lstrip(b"\0")
        if data:
            stream = decompressor()
            yield stream.decompress(data, _BUFFER_BYTES)
            while not stream.eof:
                data = stored.read(_BUFFER_BYTES) if stream.needs_input else b""
                if stream.needs_input and not data:
                    raise EOFError
                yield stream.decompress(data, _BUFFER_BYTES)
            data = stream.unused_data
        data = data or stored.read(_BUFFER_BYTES)


def _chunks(stored: BinaryIO, kind: str) -> Iterator[bytes]:
    if kind == "deflate":
        yield from _inflated(stored)
        return
    module = importlib.import_module(_MODULES[kind])
    if kind == "bzip2":
        yield from _every_stream(stored, module.BZ2Decompressor)
    elif kind == "xz":
        yield from _every_stream(stored, module.LZMADecompressor)
    else:
        settings = {}
        if kind == "zstd":  # Left to itself, zstd refuses the large windows of `zstd --long`.
            window = module.DecompressionParameter.window_log_max
            settings["options"] = {window: window.bounds()[1]}
        file = module.open(stored, "rb", **settings)
        while chunk := file.read(_BUFFER_BYTES):
            yield chunk


class _Decompressed(io.RawIOBase):
    """A compressed file's contents. Seeking backwards decompresses again from the start."""

    def __init__(self, stored: BinaryIO, kind: str, name: str) -> None:
        self._stored, self._kind, self._name = stored, kind, name
        self._rewind()

    def _rewind(self) -> None:
        self._position = self._stored.seek(0)
        self._chunks = filter(None, _chunks(self._stored, self._kind))
        self._rest = b""  # of the last chunk

    def _take(self, most: int) -> bytes:
        """The next bytes. Whichever library finds damage, the error names the file."""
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
    """The contents of `stored`, which is compressed unless `kind` is empty.

    `name` is for errors.
    """
    yield io.BufferedReader(_Decompressed(stored, kind, name), _BUFFER_BYTES) if kind else stored


class _InEqualPieces(io.BufferedIOBase):
    """Passes writes on in pieces of one size, since zlib-ng's output depends on the cuts."""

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
        piece = bytes(self._held[:_BUFFER_BYTES])
        self._write(piece)
        self._position += len(piece)
        del self._held[:_BUFFER_BYTES]


@contextlib.contextmanager
def _in_equal_pieces(write: Callable[[bytes], object]) -> Iterator[Any]:
    file = _InEqualPieces(write)
    yield file
    file.pass_on_a_piece()


@contextlib.contextmanager
def writing(stored: BinaryIO, kind: str) -> Iterator[BinaryIO]:
    """A file whose contents go to `stored`, compressed unless `kind` is empty."""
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
            file.write(b"")  # zstd would leave an empty file without any frame.
            yield file
