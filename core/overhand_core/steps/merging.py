"""`select`, and the steps that make a join into a `merge`.

All the rows of a merge have the same names, so each side's must be known before the first row is
made. `NoteNames` observes them: in an earlier stage, unless all the side's rows are sure to have
the same, as those of a Parquet input do.
"""

import functools
from collections.abc import Iterable, Sequence
from typing import Any

from overhand_core.api.job import Context
from overhand_core.errors import Error, short
from overhand_core.formats.columns import own_columns
from overhand_core.kernel import (
    Column,
    Columns,
    Merging,
    Naming,
    Selecting,
    Sink,
    columns_in,
    decode_values,
    encode_values,
    gathered,
)
from overhand_core.observations import KnownColumns, Observation, of_columns
from overhand_core.observations import columns_in as known_columns

from .base import Explain, Step
from .watching import FieldWatcher

_NAME = "name"  # a kind of observation. A dict's name need not be a str, so it is in the value.


class Select(Step):
    keeps_count = True
    describes_columns = True
    has_fixed_names = True

    def __init__(self, names: Sequence[str]) -> None:
        self._names = names

    def attach(self, context: Context) -> None:
        super().attach(context)
        self._watcher = FieldWatcher(self)

    def sink(self, out: Sink, explain: Explain) -> Sink:
        return Selecting(out, explain, self._names, self._watcher.watch(list(self._names)))

    def observations(self) -> list[Observation]:
        given = self.given_columns()
        columns = of_columns({name: given.get(name, []) for name in self._names})
        return [*self._watcher.observations(), *columns]


class NoteNames(Step):
    is_implicit = True
    keeps_count = True
    keeps_columns = True

    def attach(self, context: Context) -> None:
        super().attach(context)
        self._names: dict[Any, None] = {}

    def sink(self, out: Sink, explain: Explain) -> Sink:
        return Naming(out, explain, MergePlan.row_of, self._names)

    def observations(self) -> list[Observation]:
        return [Observation(_NAME, "", encode_values([name])) for name in self._names]


class Merge(Step):
    """Comes after a join. Its `observed_steps` know the columns: the first `of_left` the left's.

    `keys` has the left's name for each column of the key, by the right's.
    """

    is_implicit = True
    keeps_count = True
    describes_columns = True
    has_fixed_names = True
    may_skip_items = False
    holds_items = True

    def __init__(self, keys: dict[str, str], how: str, suffix: str, of_left: int) -> None:
        self._keys, self._suffix, self._of_left = keys, suffix, of_left
        self._keeps_lone_rights = how in ("right", "outer")

    def sink(self, out: Sink, explain: Explain) -> Sink:
        return Merging(out, explain, self._plan)

    def observations(self) -> list[Observation]:
        plan = self._plan()
        if not (plan.knows_left or self._keeps_lone_rights):
            return []  # This task has read nothing, so it cannot tell which names are taken.
        return of_columns({name: types for name, types in plan.names.items() if type(name) is str})

    def _plan(self) -> "MergePlan":
        left = self._columns_seen_by(self.observed_steps[: self._of_left])
        right = self._columns_seen_by(self.observed_steps[self._of_left :])
        return MergePlan(left, right, self._keys, self._suffix, self._keeps_lone_rights)

    def _columns_seen_by(self, steps: Sequence[int]) -> KnownColumns:
        observed = self.observed(steps)
        columns = known_columns(observed)
        for name in decode_values(b"".join(seen.value for seen in observed if seen.kind == _NAME)):
            columns.setdefault(name, [])
        return columns


class MergePlan:
    """The `names` of the merged rows with their types, and what each side's names become."""

    def __init__(
        self,
        left: KnownColumns,
        right: KnownColumns,
        keys: dict[str, str],
        suffix: str,
        has_right_keys: bool,
    ) -> None:
        self.names, self.knows_left = dict(left), bool(left)
        for name, merged in keys.items():
            self.names[merged] = left.get(merged, [])
            if has_right_keys:
                self.names[merged] = _types_of_both(left.get(merged), right.get(name))
        self.left_names = {name: name for name in self.names}
        self.right_names = dict(keys)
        others = [name for name in right if name not in keys]
        for name in others:
            merged = name
            while merged in self.names or (merged != name and merged in others):
                merged = f"{merged}{suffix}"
            self.names[merged], self.right_names[name] = right[name], merged

    @staticmethod
    def row_of(item: Any) -> dict[Any, Any]:
        row = item if isinstance(item, dict) else own_columns(item)
        if row is None:
            raise Error(
                f"merge needs rows with named fields, such as dicts, and got {short(item)}. "
                "For other items, use join."
            )
        return dict(row)

    @staticmethod
    def unforeseen(name: Any) -> Error:
        return Error(f"A filter before this merge has added the field {name!r}. Add it with map.")

    def columns(self, lefts: list[Any], rights: list[Any], probed: Columns | None) -> Columns:
        """Some pairs as merged rows, whose columns are made only if they are asked for.

        A side's items are the numbers of rows of `probed`, or else are encoded or None.
        """
        left = _Rows(lefts, self.left_names, probed)
        right = _Rows(rights, self.right_names, probed)
        names = list(self.names)

        def read(numbers: list[int]) -> Iterable[Column]:
            wanted = [names[number] for number in numbers]
            found = left.columns(wanted)
            lacks_left = None in lefts
            from_right = wanted if lacks_left else [name for name in wanted if name not in found]
            for name, column in right.columns(from_right).items():
                found[name] = _key_column(lefts, found[name], column) if name in found else column
            return [found[name] for name in wanted]

        return Columns(len(lefts), [None] * len(names), names, read=read)


def _types_of_both(left: list[bytes] | None, right: list[bytes] | None) -> list[bytes]:
    """None is a side without the column. If one side has no known type, nor has the whole."""
    return [] if [] in (left, right) else [*(left or ()), *(right or ())]


def _key_column(lefts: list[Any], of_left: Column, of_right: Column) -> Column:
    cells = Columns(len(lefts), [of_left, of_right])
    return Column([both[item is None] for item, both in zip(lefts, cells, strict=True)])


class _Rows:
    """One side of some pairs. `names` has what each of its names becomes."""

    def __init__(self, items: list[Any], names: dict[str, str], probed: Columns | None) -> None:
        self._items, self._names = items, names
        self._probed = probed if isinstance(items[0], int) else None

    def columns(self, wanted: list[str]) -> dict[str, Column]:
        """Those of these merged columns that come from this side."""
        own = {merged: name for name, merged in self._names.items() if merged in wanted}
        if not own:
            return {}
        source = self._probed or self._decoded
        places = {name: place for place, name in enumerate(source.names or ())}
        for name in places.keys() - self._names.keys():
            raise MergePlan.unforeseen(name)
        present = {merged: places[name] for merged, name in own.items() if name in places}
        found = gathered(source, list(present.values()), self._items if self._probed else None)
        nones = dict.fromkeys(own, Column([None] * len(self._items)))
        return nones | dict(zip(present, found, strict=True))

    @functools.cached_property
    def _decoded(self) -> Columns:
        sample = next(filter(None, self._items), None)
        names = MergePlan.row_of(decode_values(sample)[0]) if sample else {}
        blank = encode_values([dict.fromkeys(names)])
        block = b"".join([item or blank for item in self._items])
        if alike := columns_in(block, False):
            return alike
        rows = list(map(MergePlan.row_of, decode_values(block)))
        names = {name: None for row in rows for name in row}
        return Columns(
            len(rows), [Column([row.get(name) for row in rows]) for name in names], list(names)
        )
