"""Small parts for those who use pickle to measure, to look into or to rebuild objects."""

import math
import pickle
from collections.abc import Callable
from typing import Any

import xxhash

from overhand_core.sizes import format_size


class Meter:
    """A file for pickles that are never loaded. It keeps only their size and their hash."""

    def __init__(self, room: float = math.inf) -> None:
        self.size, self.hash, self._room = 0, xxhash.xxh3_128(), room

    def write(self, data: Any) -> None:
        raw = pickle.PickleBuffer(data).raw()  # A large array comes in its own shape.
        self.size += len(raw)
        if self.size > self._room:
            raise pickle.PicklingError(f"it is over {format_size(int(self._room))}")
        self.hash.update(raw)


class CallOnUnpickling:
    """Unpickling it makes the call, and gives the result in its place."""

    def __init__(self, function: Callable[..., object], *arguments: Any) -> None:
        self._call = function, arguments

    def __reduce__(self) -> Any:
        return self._call
