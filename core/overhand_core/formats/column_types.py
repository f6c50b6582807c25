"""The types that columns carry from a source to an output, as bytes that can be observed.

A plain type is its name in Arrow, such as b"int64", so that a reader of text need not import
pyarrow. Any other is an Arrow stream of one column, which has room for a dictionary's categories.
"""

from typing import Any

TEXT, INT, FLOAT, BOOL = b"string", b"int64", b"double", b"bool"
DATE, DATETIME = b"date32", b"timestamp[us]"
_STREAM = b"\xff\xff\xff\xff"  # how an Arrow stream starts


def type_of(array: Any) -> bytes:
    """The type of an Arrow array."""
    import pyarrow as pa  # type: ignore[import-untyped]

    if str(array.type).encode() in (TEXT, INT, FLOAT, BOOL):
        return str(array.type).encode()
    batch, sink = pa.record_batch([array[:0]], [""]), pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema) as writer:
        writer.write_batch(batch)
    return bytes(sink.getvalue())


def empty_array(kind: bytes) -> Any:
    """An Arrow array of this type, with no cells."""
    import pyarrow as pa

    if kind.startswith(_STREAM):
        return pa.ipc.open_stream(kind).read_next_batch().column(0)
    return pa.array([], pa.type_for_alias(kind.decode()))
