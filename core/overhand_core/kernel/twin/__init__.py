"""The kernel in plain Python: its specification, its tests' oracle, and its stand-in."""

from ..values import decode_values
from .buffer import Buffer, encode_key, stable_hash
from .census import Census, sift
from .merger import Merger
from .sinks import CallSink, PairSink, Sink, TextSink, named_rows, split_lines

__all__ = [
    "Buffer",
    "CallSink",
    "Census",
    "Merger",
    "PairSink",
    "Sink",
    "TextSink",
    "decode_values",
    "encode_key",
    "named_rows",
    "sift",
    "split_lines",
    "stable_hash",
]
