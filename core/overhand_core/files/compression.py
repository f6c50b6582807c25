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
_DEFLATE_LEVEL = 4  # On text, up to 1.6 times as fast as the usual 6, and at most 3% larger.


def of_name(name: str) -> str:
    """The kind of compression that a file's suffix stands for, or "" for none."""
    readable = SUFFIXES | {"deflate": ".deflate"}  # Hadoop's default
    return next((kind for kind, suffix in readable.items() if name.lower().endswith(suffix)), "")


def _every_stream(stored: BinaryIO, decompressor: Any, padding: bytes) -> Iterator[bytes]:
    """The contents of compressed streams that lie end to end, perhaps with padding between them.

    `bz2.open` and `lzma.open` stop silently at a later stream that is damaged or padded.
    """
    data = stored.read(_BUFFER_BYTES)
    while data:
        data = data.lstrip(padding)
        if data:
            stream = decompressor()
            while not stream.eof:
                chunk = stream.decompress(data, _BUFFER_BYTES)
                yield chunk
                # zlib hands back the input that it had no room for. The others keep it themselves.
                data = getattr(stream, "unconsumed_tail", b"")
                if not chunk and not stream.eof:
                    data = stored.read(_BUFFER_BYTES)
                    if not data:
                        raise EOFError
            data = stream.unused_data
        data = data or stored.read(_BUFFER_BYTES)


def _chunks(stored: BinaryIO, kind: str) -> Iterator[bytes]:
    if kind == "deflate":
        return _every_stream(stored, zlib_ng.decompressobj, padding=b"")
    module = importlib.import_module(_MODULES[kind])
    if kind in ("bzip2", "xz"):
        decompressor = module.BZ2Decompressor if kind == "bzip2" else module.LZMADecompressor
        return _every_stream(stored, decompressor, padding=b"\0")
    settings = {}
    if kind == "zstd":  # Left to itself, zstd refuses the large windows of `zstd --long`.
        window = module.DecompressionParameter.window_log_max
        settings["options"] = {window: window.bounds()[1]}
    file = module.open(stored, "rb", **settings)
    return iter(lambda: file.read(_BUFFER_BYTES), b"")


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

    def __init__(self, write: Callable[[bytearray], object]) -> None:
        self._write, self._size = write, 0
        self.rest = bytearray()  # less than a piece

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._size

    def write(self, data: Any) -> int:
        view = memoryview(data)
        self.rest.extend(view)
        self._size += view.nbytes
        while len(self.rest) >= _BUFFER_BYTES:
            self._write(self.rest[:_BUFFER_BYTES])
            del self.rest[:_BUFFER_BYTES]
        return view.nbytes


@contextlib.contextmanager
def _in_equal_pieces(write: Callable[[bytearray], object]) -> Iterator[Any]:
    file = _InEqualPieces(write)
    yield file
    write(file.rest)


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
