"""Remembering what mutable objects hold, and putting that back in place.

Objects of one kind are read together, so that a table of a million lists costs no Python for each.
"""

import contextlib
import functools
import itertools
import operator
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable, Iterator
from types import CellType, FunctionType, MemberDescriptorType
from typing import Any, NamedTuple

MISSING = object()
_FUNCTION_PARTS = ("__defaults__", "__kwdefaults__", "__code__")
_MANY_PARTS = 100_000
_BATCH = 1000  # small objects that are saved together; a large one has as many parts


class Kind(NamedTuple):
    size: Callable[[Any], int]
    columns: tuple[Callable[[Any], Iterable[Any]], ...]  # each gives `size` parts of an object
    write: Callable[..., None]  # takes the object, and a list for each column

    def read(self, objects: list[Any]) -> list[list[Any]]:
        return [list(itertools.chain.from_iterable(map(read, objects))) for read in self.columns]


def _mapping(base: Any) -> Kind:
    def write(mapping: Any, keys: list[Any], values: list[Any]) -> None:
        base.clear(mapping)
        for key, value in zip(keys, values, strict=True):
            base.__setitem__(mapping, key, value)

    return Kind(base.__len__, (base.keys, base.values), write)


def _collection(base: Any, add_all: Any) -> Kind:
    def write(collection: Any, items: list[Any]) -> None:
        base.clear(collection)
        add_all(collection, items)

    return Kind(base.__len__, (base.__iter__,), write)


def _attributes(descriptors: list[Any]) -> Kind:
    def read(obj: Any) -> Iterator[Any]:
        for descriptor in descriptors:
            try:
                yield descriptor.__get__(obj)
            except (AttributeError, ValueError):
                yield MISSING

    def write(obj: Any, values: list[Any]) -> None:
        for descriptor, value in zip(descriptors, values, strict=True):
            if value is not MISSING:
                descriptor.__set__(obj, value)
            else:
                with contextlib.suppress(AttributeError):
                    descriptor.__delete__(obj)

    return Kind(lambda obj: len(descriptors), (read,), write)


CELL = _attributes([vars(CellType)["cell_contents"]])
FUNCTION = _attributes([vars(FunctionType)[name] for name in _FUNCTION_PARTS])._replace(
    columns=(operator.attrgetter(*_FUNCTION_PARTS),)
)
BY_BASE = {
    OrderedDict: _mapping(OrderedDict),
    dict: _mapping(dict),
    list: _collection(list, list.extend),
    deque: _collection(deque, deque.extend),
    set: _collection(set, set.update),
}


def slots_of(cls: type) -> Kind | None:
    members = [m for base in cls.__mro__ if "__slots__" in vars(base) for m in vars(base).values()]
    slots = [member for member in members if isinstance(member, MemberDescriptorType)]
    return _attributes(slots) if slots else None


def are_same(now: list[Any], before: list[Any]) -> bool:
    if len(now) != len(before):
        return False
    if len(now) < _MANY_PARTS:
        return all(map(operator.is_, now, before))
    try:
        return now == before  # It too tries identity first, and is ten times as fast.
    except Exception:
        return False


class SavedContents:
    """Some objects of one kind, with what they held when it was made."""

    def __init__(self, kind: Kind, objects: list[Any]) -> None:
        self._kind, self._objects = kind, objects
        self._sizes = list(map(kind.size, objects))
        self._columns = kind.read(objects)

    def changes(self) -> Iterator[tuple[Any, Callable[[], None]]]:
        """Each object that has changed, with a function that undoes that."""
        kind = self._kind
        has_same_sizes = list(map(kind.size, self._objects)) == self._sizes
        if has_same_sizes and all(map(are_same, kind.read(self._objects), self._columns)):
            return
        end = 0
        for obj, size in zip(self._objects, self._sizes, strict=True):
            start, end = end, end + size
            before = [column[start:end] for column in self._columns]
            if kind.size(obj) != size or not all(map(are_same, kind.read([obj]), before)):
                yield obj, functools.partial(kind.write, obj, *before)


def save(kind: Kind, objects: list[Any]) -> Iterator[SavedContents]:
    """A large object is saved alone, so that a change beside it does not have it read again."""
    small = []
    for obj, size in zip(objects, map(kind.size, objects), strict=True):
        if size >= _BATCH:
            yield SavedContents(kind, [obj])
        else:
            small.append(obj)
    for start in range(0, len(small), _BATCH):
        yield SavedContents(kind, small[start : start + _BATCH])
