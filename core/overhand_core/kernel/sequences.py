"""The `values` that `combine` and `reduce` receive."""

import bisect
import gc
import itertools
import operator
import os
import tempfile
import weakref
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, NoReturn

from overhand_core.errors import Error


class Values(list[Any]):
    """Values that fit in memory. Being a list keeps `sum(values)` and its kin at full speed."""

    __slots__ = ()

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        # Code that changed a short sequence would break on the first long one.
        raise ReadOnly("values is read-only: use sorted(values) or list(values) for a copy.")

    append = extend = insert = remove = pop = clear = sort = reverse = _refuse
    __setitem__ = __delitem__ = __iadd__ = __imul__ = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (self[:],)

    def reading_mark(self) -> int:
        """A number that changes as the values are read, which shows that a hook is not stuck.

        Finding the list's iterators is slow, but costs the hook nothing.
        """
        list_iterator: type = type(iter([]))
        readers = (other for other in gc.get_referrers(self) if type(other) is list_iterator)
        return sum(map(operator.length_hint, readers))


class ReadOnly(Error, TypeError):
    """A hook tried to change its `values`."""


class _Open(NamedTuple):
    """A chunk that is in memory."""

    values: list[Any]
    data: bytes  # as the file has it
    sharing: list[int]  # of each value, before the hook saw it. Empty if none can change.


class _Held(NamedTuple):
    """Those of a closed chunk's values that the hook still refers to."""

    positions: list[int]
    values: list[Any]
    sharing: list[int]


class SpooledValues(Sequence[Any]):
    """Values that do not fit in memory: a first chunk is held, and the rest are in a file.

    They behave as the objects in a list do. When a chunk is closed, any change to its values goes
    back to the file. A value that the hook still refers to might be changed later, so it stays in
    memory, and is the very object that the next read gives, until the hook lets go of it.
    """

    def __init__(
        self,
        head: list[Any],
        folder: str,
        decode: Callable[[bytes], list[Any]],
        encode: Callable[[list[Any]], bytes],
        sharing_of: Callable[[list[Any]], list[int]],
    ) -> None:
        self._head = head
        self._decode, self._encode, self._sharing_of = decode, encode, sharing_of
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115 (a hook may keep `values`)
        weakref.finalize(self, self._file.close)
        self._ends = [len(head)]  # how many values there are up to the end of each chunk
        self._places = [(0, 0)]  # each chunk's offset in the file, and its size
        self._open: dict[int, _Open] = {}  # oldest first
        self._readers = Counter[int]()  # how many loops are in the middle of each chunk
        self._held: dict[int, _Held] = {}
        self._newly_held = self._long_held = 0  # values, since the last `_release` and before it
        self._reads = 0

    def add_chunk(self, data: bytes, count: int) -> None:
        self._places.append((self._file.seek(0, os.SEEK_END), self._file.write(data)))
        self._ends.append(self._ends[-1] + count)

    def _chunk(self, number: int) -> list[Any]:
        self._reads += 1
        if number == 0:
            return self._head
        if number not in self._open:
            # The latest stays open, because a loop's variable still has its last value.
            for old in list(self._open)[:-1]:
                if not self._readers[old]:
                    self._close(old, self._open.pop(old))
            if self._newly_held > self._long_held:
                self._release()
            self._open[number] = self._read(number)
        return self._open[number].values

    def _read(self, number: int) -> _Open:
        offset, size = self._places[number]
        self._file.seek(offset)
        values = self._decode(data := self._file.read(size))
        sharing = self._sharing_of(values)
        if held := self._held.pop(number, None):
            sharing = sharing or [0] * len(values)
            for position, value, shared in zip(*held, strict=True):
                values[position], sharing[position] = value, shared
        return _Open(values, data, sharing)

    def _close(self, number: int, chunk: _Open) -> None:
        values, old_data, before = chunk
        if not before:
            return
        is_held = map(operator.ne, self._sharing_of(values), before)
        positions = list(itertools.compress(itertools.count(), is_held))
        stored = values.copy()
        for position in positions:
            stored[position] = None
        try:
            data = self._encode(stored)
        except Exception:  # The hook has put in something that does not pickle, as it may.
            data, positions = old_data, list(range(len(values)))
        if positions:
            kept = [values[at] for at in positions]
            self._held[number] = _Held(positions, kept, [before[at] for at in positions])
            self._newly_held += len(positions)
        if data != old_data:
            offset, size = self._places[number]
            start = (
                self._file.seek(offset) if len(data) <= size else self._file.seek(0, os.SEEK_END)
            )
            self._places[number] = start, self._file.write(data)

    def _release(self) -> None:
        """Write back what the hook has let go of. This is done each time that `_held` doubles."""
        for number in list(self._held):
            held = self._held[number]
            if not all(map(operator.ne, self._sharing_of(held.values), held.sharing)):
                del held  # Its list would count as a hold on the values.
                self._close(number, self._read(number))
        self._newly_held = 0
        self._long_held = sum(len(held.values) for held in self._held.values())

    def chunks(self) -> Iterator[list[Any]]:
        for number in range(len(self._ends)):
            self._readers[number] += 1
            try:
                yield self._chunk(number)
            finally:
                self._readers[number] -= 1

    def reading_mark(self) -> int:
        return self._reads

    def __len__(self) -> int:
        return self._ends[-1]

    def __iter__(self) -> Iterator[Any]:
        for chunk in self.chunks():
            for value in chunk:
                self._reads += 1
                yield value

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[position] for position in range(len(self))[index]]
        position = range(len(self))[index]
        number = bisect.bisect_right(self._ends, position)
        return self._chunk(number)[position - self._ends[number]]

    def __add__(self, other: list[Any]) -> list[Any]:
        return [*self, *other]

    def __radd__(self, other: list[Any]) -> list[Any]:
        return [*other, *self]

    def copy(self) -> list[Any]:
        return list(self)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, list | SpooledValues):
            return NotImplemented
        return len(self) == len(other) and all(map(operator.eq, self, other))

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (), None, iter(self)

    def __repr__(self) -> str:
        return f"<{len(self):,} values>"
