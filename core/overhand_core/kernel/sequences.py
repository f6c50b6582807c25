"""The `values` that `combine` and `reduce` receive."""

import bisect
import gc
import operator
import os
import tempfile
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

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


class SpooledValues(Sequence[Any]):
    """Values that do not fit in memory: a first chunk is held, and the rest are in a file."""

    def __init__(self, head: list[Any], folder: str, decode: Callable[[bytes], list[Any]]) -> None:
        self._head = head
        self._decode = decode
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115 (a hook may keep `values`)
        weakref.finalize(self, self._file.close)
        self._ends = [len(head)]  # how many values there are up to the end of each chunk
        self._offsets = [0]  # where each chunk ends in the file
        self._latest = (0, head)  # the chunk that was decoded last, after its number
        self._reads = 0

    def add_chunk(self, data: bytes, count: int) -> None:
        self._file.seek(0, os.SEEK_END)
        self._file.write(data)
        self._ends.append(self._ends[-1] + count)
        self._offsets.append(self._offsets[-1] + len(data))

    def _chunk(self, number: int) -> list[Any]:
        self._reads += 1
        if number == 0:
            return self._head
        if self._latest[0] != number:
            start, end = self._offsets[number - 1 : number + 1]
            self._file.seek(start)
            self._latest = (number, self._decode(self._file.read(end - start)))
        return self._latest[1]

    def chunks(self) -> Iterator[list[Any]]:
        return map(self._chunk, range(len(self._ends)))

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
