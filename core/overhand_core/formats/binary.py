"""Telling a user what a file is, when it is not the text that they took it for."""

import re

from overhand_core.errors import Error

from .base import Source

HEAD_BYTES = 1 << 10
_UNPACK = "Unpack it, and read the files in it."
_ARCHIVES = {
    rb".{257}ustar(?:\0| {2}\0)": f"a tar archive. {_UNPACK}",
    rb"PK(?:\03\04|\05\06|\07\010)": "a zip archive or a workbook: unpack it or save it as CSV.",
    rb"7z\xbc\xaf\x27\x1c": f"a 7z archive. {_UNPACK}",
    rb"Rar!\x1a\x07": f"a RAR archive. {_UNPACK}",
    rb"MSCF\0{4}": f"a cabinet archive. {_UNPACK}",
    rb"07070[12][0-9A-Fa-f]{104}[^\0\n]+\0": f"a cpio archive. {_UNPACK}",
}
_archive_at_start = re.compile(
    b"|".join(b"(%s)" % pattern for pattern in _ARCHIVES), re.DOTALL
).match
# These are not decompressed, so their bytes do not show the tar.
_PACKED_TARS = (".tgz", ".tbz", ".tbz2", ".txz", ".tzst", ".tar.z", ".tar.lz", ".tar.lz4")
_SIGNATURES = {
    b"\x1f\x8b\x08": "It is gzip: end its name in .gz.",
    b"BZh91AY&SY": "It is bzip2: end its name in .bz2.",
    b"\xfd7zXZ\0": "It is xz: end its name in .xz.",
    b"\x28\xb5\x2f\xfd": "It is zstd: end its name in .zst.",
    b"PAR1\x15": "Use input_format=Parquet().",
    b"\x89OVHREC": "Use input_format=Records().",
}
_STARTS_OF_BINARIES = tuple(_SIGNATURES)


def head_of(source: Source, size: int = HEAD_BYTES) -> bytes:
    """The file's first bytes. The file's position does not change."""
    position = source.file.tell()
    source.file.seek(0)
    head = source.file.read(size)
    source.file.seek(position)
    return head


def refuse_archive(source: Source, head: bytes) -> None:
    if found := _archive_at_start(head):
        what = list(_ARCHIVES.values())[(found.lastindex or 1) - 1]
        raise Error(f"{source.name}:1: This is binary data, not text. It is {what}")
    if source.name.lower().endswith(_PACKED_TARS):
        raise Error(f"{source.name}:1: This is a compressed tar archive. {_UNPACK}")


def refuse_binary(source: Source, head: bytes, format_name: str) -> None:
    """Refuse a file that starts as no text does in an encoding that extends ASCII."""
    refuse_archive(source, head)
    if 0 not in head and not head.startswith(_STARTS_OF_BINARIES):
        return
    # Only the first line is sure to be in the first block at every split size.
    first_line = b"".join(head[:HEAD_BYTES].splitlines()[:1])
    for signature, advice in _SIGNATURES.items():
        if first_line.startswith(signature):
            raise Error(f"{source.name}:1: This is binary data, not text in any encoding. {advice}")
    if first_line.count(0) > max(len(first_line) // 4, 1):  # A stray NUL is still text.
        raise Error(
            f"{source.name}:1: This has NUL bytes, so it is binary data or in a wide encoding. "
            f"{encoding_advice(format_name)}"
        )


def encoding_advice(format_name: str) -> str:
    as_bytes = ", or None for bytes" if format_name in ("Text", "WholeFiles") else ""
    return (
        f"Name the file's encoding, as in {format_name}(encoding='cp1252'), or 'utf-16'{as_bytes}."
    )
