"""`Dataset`: the steps and actions of a pipeline."""

import itertools
import os
from collections.abc import (
    AsyncIterable,
    Awaitable,
    Callable,
    Iterable,
    Iterator,
    Mapping,
    Sequence,
)
from html import escape
from typing import Any, Generic, Literal, Never, NoReturn, TypeVar, overload

from overhand import agg
from overhand._results.result import Result
from overhand._submit.chains import Chain, chain
from overhand._submit.checks.jobs import check_names, resolve, shuffle_of
from overhand._submit.compiler import nodes
from overhand._submit.compiler.call import Call
from overhand._submit.compiler.joins import Join, Merge
from overhand._submit.compiler.recipe import Node, parents_first
from overhand._submit.submission import PathLike
from overhand_core import limits
from overhand_core.api.aggregates import Aggregate
from overhand_core.api.arguments import checked_field
from overhand_core.api.job import Job
from overhand_core.api.loop_variables import record_loop_variables
from overhand_core.api.partitioners import HashPartitioner, Partitioner, RangePartitioner
from overhand_core.errors import Error, UsageError, short
from overhand_core.formats.base import Format
from overhand_core.kernel import fields
from overhand_core.kernel.keys import Descending
from overhand_core.observations import KnownColumns, columns_in
from overhand_core.settings import checked, checked_format, merged, whole_number
from overhand_core.steps import batches, grouping, items, merging
from overhand_core.steps.base import Step
from overhand_core.terminal import printable_errors

from . import actions, frames
from .actions import Action, Destination, JobRunner
from .arguments import (
    Aggregates,
    checked_aggregates,
    checked_function,
    checked_join_keys,
    checked_names,
    checked_partition_by,
    label_of,
)
from .explaining import explain
from .groups import Groups, K, V
from .writing import LazyWrite, write_all

T = TypeVar("T")
U = TypeVar("U")
Named = str | int | Sequence[Any]  # a field that is not a function
Order = Named | Descending | None

_MERGES = ("inner", "left", "right", "outer")
_MOST = 10**18


class Dataset(Generic[T]):
    """A lazy, immutable recipe for items. Make one with `read` or `from_items`.

    A *field* picks from an item. It is a function, a name, an index, a list of those for a tuple,
    or None for the item itself.
    """

    __module__ = "overhand"

    def __init__(
        self,
        node: Node,
        runner: Callable[[], JobRunner],
        overrides: Mapping[str, Any] | None = None,
    ) -> None:
        self._node, self._runner, self._settings = node, runner, overrides or {}

    def _with(self, node: Node, *others: "Dataset[Any]") -> "Dataset[Any]":
        overrides = self._settings
        for other in others:
            overrides = merged(overrides, other._settings)
        return Dataset(node, self._runner, overrides)

    def _then(self, call: Call, step: Step) -> "Dataset[Any]":
        return self._with(nodes.Narrow(call, (self._node,), step))

    def _calling(
        self, method: str, kind: type[items.FunctionStep], f: Any, concurrency: int | None
    ) -> "Dataset[Any]":
        """For the steps that call a function on each item, which all take the same options."""
        limit = (
            0
            if concurrency is None
            else whole_number("concurrency", concurrency, 1, limits.CONCURRENCY)
        )
        function = bool if f is None and kind is items.Filter else checked_function(method, f)
        return self._then(Call.to(method, f), kind(function, limit))

    @overload
    def map(
        self, f: Callable[[T], Awaitable[U]], *, concurrency: int | None = ...
    ) -> "Dataset[U]": ...
    @overload
    def map(self, f: Callable[[T], U], *, concurrency: int | None = ...) -> "Dataset[U]": ...
    def map(self, f: Callable[[T], Any], *, concurrency: int | None = None) -> "Dataset[Any]":
        """What `f` makes of each item.

        With `concurrency`, up to that many calls run at once over the whole cluster: on an event
        loop for an `async def`, and otherwise on threads. The items keep their order.

        >>> list(overhand.from_items(["1", "2"]).map(int))
        [1, 2]
        """
        return self._calling("map", items.Map, f, concurrency)

    def flat_map(
        self,
        f: Callable[[T], Iterable[U] | AsyncIterable[U] | Awaitable[Iterable[U] | None] | None],
        *,
        concurrency: int | None = None,
    ) -> "Dataset[U]":
        """All the items that `f` yields or returns for each item. None gives nothing.

        >>> list(overhand.from_items(["to be", "or"]).flat_map(str.split))
        ['to', 'be', 'or']
        """
        return self._calling("flat_map", items.FlatMap, f, concurrency)

    def filter(self, f: Callable[[T], object], *, concurrency: int | None = None) -> "Dataset[T]":
        """The items for which `f` is true.

        >>> list(overhand.from_items(range(5)).filter(lambda n: n % 2))
        [1, 3]
        """
        return self._calling("filter", items.Filter, f, concurrency)

    @overload
    def map_batches(
        self,
        f: Callable[[list[T]], Iterable[U]],
        size: int | None = ...,
        format: Literal["list"] = ...,
    ) -> "Dataset[U]": ...
    @overload
    def map_batches(
        self,
        f: Callable[[Any], Any],
        size: int | None = ...,
        *,
        format: Literal["arrow", "pandas", "numpy"],
    ) -> "Dataset[Any]": ...
    def map_batches(
        self, f: Callable[[Any], Any], size: int | None = None, format: str = "list"
    ) -> "Dataset[Any]":
        """Call `f` with up to `size` items at once. It returns a list of items, or a table of them.

        `format` is "list", "arrow", "pandas", or "numpy" for a dict of arrays.

        >>> list(overhand.from_items([3, 1, 2]).map_batches(lambda ns: [2 * n for n in ns], 2))
        [6, 2, 4]
        """
        if format not in batches.FORMS:
            raise UsageError(
                f"format must be one of {', '.join(batches.FORMS)}, not {short(format)}."
            )
        size = whole_number("size", batches.usual_size(format) if size is None else size, 1, _MOST)
        step = batches.MapBatches(checked_function("map_batches", f, ["batch"]), size, format)
        return self._then(Call.to("map_batches", f), step)

    @overload
    def group_by(
        self,
        key: None = ...,
        *,
        value: None = ...,
        order_by: Callable[[T], Any] | Order = ...,
        reducers: int | None = ...,
        partitioner: Partitioner | None = ...,
    ) -> "Groups[T, T]": ...
    @overload
    def group_by(
        self,
        key: Callable[[T], K] | Named,
        *,
        value: None = ...,
        order_by: Callable[[T], Any] | Order = ...,
        reducers: int | None = ...,
        partitioner: Partitioner | None = ...,
    ) -> "Groups[K, T]": ...
    @overload
    def group_by(
        self,
        key: Callable[[T], K] | Named | None = ...,
        *,
        value: Callable[[T], V] | Named,
        order_by: Callable[[T], Any] | Order = ...,
        reducers: int | None = ...,
        partitioner: Partitioner | None = ...,
    ) -> "Groups[K, V]": ...
    def group_by(
        self,
        key: Any = None,
        *,
        value: Any = None,
        order_by: Any = None,
        reducers: int | None = None,
        partitioner: Partitioner | None = None,
    ) -> "Groups[Any, Any]":
        """Groups of `value` by `key`, in input order or by `order_by`, to reduce or aggregate.

        >>> dict(overhand.from_items(["ab", "cd", "e"]).group_by(len).aggregate(agg.count()).sort())
        {1: 1, 2: 2}
        """
        if reducers is not None:
            reducers = whole_number("reducers", reducers, 1, limits.REDUCERS)
        shuffle_of(Step(), checked("partitioner", partitioner), reducers)
        order = [] if order_by is None else [checked_field("order_by", order_by, may_descend=True)]
        key, value = checked_field("key", key), checked_field("value", value)
        return Groups(
            self._node,
            self._with,
            Call.to("group_by", key),
            key,
            value,
            order,
            reducers,
            partitioner,
        )

    @overload
    def join(
        self,
        other: "Dataset[U]",
        on: Callable[[T], Any] | Named | None,
        *,
        other_on: Callable[[U], Any] | Named | None = ...,
        how: Literal["inner"] = ...,
    ) -> "Dataset[tuple[T, U]]": ...
    @overload
    def join(
        self,
        other: "Dataset[U]",
        on: Callable[[T], Any] | Named | None,
        *,
        other_on: Callable[[U], Any] | Named | None = ...,
        how: Literal["left"],
    ) -> "Dataset[tuple[T, U | None]]": ...
    @overload
    def join(
        self,
        other: "Dataset[U]",
        on: Callable[[T], Any] | Named | None,
        *,
        other_on: Callable[[U], Any] | Named | None = ...,
        how: Literal["right"],
    ) -> "Dataset[tuple[T | None, U]]": ...
    @overload
    def join(
        self,
        other: "Dataset[U]",
        on: Callable[[T], Any] | Named | None,
        *,
        other_on: Callable[[U], Any] | Named | None = ...,
        how: Literal["outer"],
    ) -> "Dataset[tuple[T | None, U | None]]": ...
    @overload
    def join(
        self,
        other: "Dataset[U]",
        on: Callable[[T], Any] | Named | None,
        *,
        other_on: Callable[[U], Any] | Named | None = ...,
        how: Literal["semi", "anti"],
    ) -> "Dataset[T]": ...
    def join(
        self, other: "Dataset[Any]", on: Any, *, other_on: Any = None, how: str = "inner"
    ) -> "Dataset[Any]":
        """`(left, right)` for each two items whose keys are equal.

        A key matches nothing if it is missing or has a missing part: None, NaN, NA or NaT.
        "left", "right" and "outer" also give unmatched items, beside None. "semi" and "anti" give
        the left items that have a match, and those that have none.

        >>> names = overhand.from_items([(1, "ann"), (2, "bo")])
        >>> list(names.join(overhand.from_items([(2, "Oslo")]), 0))
        [((2, 'bo'), (2, 'Oslo'))]
        """
        keys = checked_join_keys(on, other_on, how, (*_MERGES, "semi", "anti"))
        parents = self._node, _dataset("join", other)._node
        return self._with(Join(Call.to("join", keys[0]), parents, keys, how), other)

    def merge(
        self,
        other: "Dataset[U]",
        on: Callable[[T], Any] | Named,
        other_on: Callable[[U], Any] | Named | None = None,
        how: Literal["inner", "left", "right", "outer"] = "inner",
        suffix: str = "_right",
    ) -> "Dataset[dict[str, Any]]":
        """A join of rows that gives one dict for each match, with the key's columns once.

        A right column whose name is taken gets the suffix. A missing side gives None.

        >>> names = overhand.from_items([{"id": 1, "name": "ann"}])
        >>> list(names.merge(overhand.from_items([{"id": 1, "name": "Oslo"}]), "id"))
        [{'id': 1, 'name': 'ann', 'name_right': 'Oslo'}]
        """
        keys = checked_join_keys(on, other_on, how, _MERGES)
        if not (suffix and isinstance(suffix, str)):
            raise UsageError(f'suffix must be a text such as "_right", not {short(suffix)}.')
        parents = self._node, _dataset("merge", other)._node
        return self._with(Merge(Call.to("merge", keys[0]), parents, keys, how, suffix), other)

    def select(self, *names: str) -> "Dataset[dict[str, Any]]":
        """Rows with only these columns, in this order.

        >>> list(overhand.from_items([{"a": 1, "b": 2, "c": 3}]).select("c", "a"))
        [{'c': 3, 'a': 1}]
        """
        return self._then(Call.to("select", *names), merging.Select(checked_names(names)))

    def distinct(self, key: Callable[[T], Any] | Named | None = None) -> "Dataset[T]":
        """The first item of each key. Rows are equal whatever the order of their fields.

        >>> sorted(overhand.from_items(["ab", "ac", "b"]).distinct(0))
        ['ab', 'b']
        """
        call = Call.to("distinct", key := checked_field("key", key))
        step = grouping.Distinct(key)
        return self._with(nodes.Grouping(call, (self._node,), step, key, key))

    def sort(self, key: Callable[[T], Any] | Order = None) -> "Dataset[T]":
        """All the items in order. Those with equal keys stay as they were.

        >>> list(overhand.from_items(["b", "ccc", "a"]).sort(overhand.descending(len)))
        ['ccc', 'b', 'a']
        """
        key = checked_field("key", key, may_descend=True)
        call, step = Call.to("sort", key), grouping.Keyed(key)
        return self._with(
            nodes.Grouping(call, (self._node,), step, key, key, None, RangePartitioner())
        )

    def union(self, *others: "Dataset[U]") -> "Dataset[T | U]":
        """These items, and then those of each of the others.

        >>> list(overhand.from_items([1]).union(overhand.from_items([2, 1])))
        [1, 2, 1]
        """
        parents = self._node, *(_dataset("union", other)._node for other in others)
        return self._with(nodes.Union(Call.to("union"), parents), *others)

    def limit(self, n: int) -> "Dataset[T]":
        """The first `n` items.

        >>> list(overhand.from_items(range(100)).limit(2))
        [0, 1]
        """
        n = whole_number("n", n, 0, _MOST)
        return self._with(nodes.First(Call.to("limit", n), (self._node,), n))

    def apply(self, job: Job | Chain) -> "Dataset[tuple[Any, Any]]":
        """A job's output pairs. A tuple of two goes in as a pair, and anything else with no key.

        >>> class Total(overhand.Job):
        ...     reduce = agg.sum()
        >>> list(overhand.from_items([("a", 1), ("a", 2)]).apply(Total()))
        [('a', 3)]
        """
        node = self._node
        for given in chain(job).jobs:
            copy = resolve(given, {}).code.job
            assert copy is not None
            node = nodes.Apply(
                Call.to("apply", type(given)), (node,), copy, record_loop_variables(copy)
            )
        return self._with(node)

    def with_settings(self, **overrides: Any) -> "Dataset[T]":
        """The same items. A job's settings, and `name`, then apply to all that an action runs.

        >>> list(overhand.from_items(["1", "?"]).map(int).with_settings(skip_bad_records=1))
        [1]
        """
        if not isinstance(overrides.get("name", ""), str):
            raise UsageError(f"name must be a str, not {short(overrides['name'])}.")
        check_names(overrides.keys() - {"name"})
        return Dataset(self._node, self._runner, {**self._settings, **overrides})

    @printable_errors()
    def _run(self, call: Call, is_cache: bool = False) -> Result:
        return actions.run(
            self._runner, Action(call, self._node, self._settings, is_cache=is_cache)
        )

    def _computed(self, call: Call) -> tuple[Iterator[T], KnownColumns]:
        """The items, and what is known of their columns."""
        node = self._node
        if isinstance(node, nodes.Read) and node.holds_items and isinstance(node.input, Result):
            result = node.input  # a cache
        else:
            result = self._run(call)
        return result._values(), columns_in(result.outcome.columns)

    def _items(self, call: Call) -> Iterator[T]:
        return self._computed(call)[0]

    def __iter__(self) -> Iterator[T]:
        """Runs the pipeline, and then reads its items as they are asked for."""
        return self._items(Call.to("iterate"))

    def __getitem__(self, index: Never) -> NoReturn:
        raise UsageError("A dataset has no places or columns. Use head(n), or map for a field.")

    def __bool__(self) -> bool:
        raise UsageError("A dataset is neither true nor false. Ask if ds.head(1), or ds.count().")

    def head(self, n: int = 5) -> list[T]:
        """The first `n` items, from as little of the input as it takes.

        >>> overhand.from_items(range(1000)).head(3)
        [0, 1, 2]
        """
        call = Call.to("head", n := whole_number("n", n, 0, _MOST))
        preview = self._with(nodes.First(call, (self._node,), n, is_preview=True))
        return list(itertools.islice(preview._items(call), n))

    def count(self) -> int:
        """The number of items.

        >>> overhand.from_items([None, 0]).count()
        2
        """
        total: int = self._summed_up(Call.to("count"), agg.count(), {})
        return total

    @overload
    def aggregate(self, single: Aggregate[U], /) -> U: ...
    @overload
    def aggregate(self, /, **named: Aggregate[Any]) -> dict[str, Any]: ...
    def aggregate(self, single: Aggregate[Any] | None = None, /, **named: Aggregate[Any]) -> Any:
        """The result of one aggregate over all the items, or a dict of the results of several.

        >>> overhand.from_items([1, 2, 6]).aggregate(mean=agg.mean(), most=agg.max())
        {'mean': 3.0, 'most': 6}
        """
        return self._summed_up(Call(label_of(single, named), Call.to("").place), single, named)

    def _summed_up(self, call: Call, single: Aggregate[Any] | None, named: Aggregates) -> Any:
        key = fields.Constant(None)
        step = grouping.Aggregating(key, None, [], checked_aggregates(single, named), list(named))
        node = nodes.Grouping(call, (self._node,), step, key, (), 1, HashPartitioner())
        for result in self._with(node)._items(call):
            return result if named else result[1]
        if single:
            return single.of_items([])
        return {name: aggregate.of_items([]) for name, aggregate in named.items()}

    def to_arrow(self) -> Any:
        """A pyarrow Table, with the columns that `Parquet` would write.

        >>> overhand.from_items([{"n": 1}, {"n": 2}]).to_arrow().to_pydict()
        {'n': [1, 2]}
        """
        return frames.to_arrow(*self._computed(Call.to("to_arrow")))

    def to_pandas(self) -> Any:
        """A DataFrame, with the columns that `Parquet` would write.

        >>> list(overhand.from_items([("a", 1)]).to_pandas().columns)
        ['key', 'value']
        """
        return frames.to_pandas(*self._computed(Call.to("to_pandas")))

    @overload
    def write(
        self,
        output: PathLike,
        format: Format | None = ...,
        *,
        partition_by: str | Sequence[str] | None = ...,
        overwrite: bool | Literal["partitions"] = ...,
        compression: str | None = ...,
        lazy: Literal[False] = ...,
    ) -> Result: ...
    @overload
    def write(
        self,
        output: PathLike,
        format: Format | None = ...,
        *,
        partition_by: str | Sequence[str] | None = ...,
        overwrite: bool | Literal["partitions"] = ...,
        compression: str | None = ...,
        lazy: Literal[True],
    ) -> "LazyWrite": ...
    def write(
        self,
        output: PathLike,
        format: Format | None = None,
        *,
        partition_by: str | Sequence[str] | None = None,
        overwrite: bool | str = False,
        compression: str | None = None,
        lazy: bool = False,
    ) -> "Result | LazyWrite":
        """Write a folder of parts. A tuple of two is a key and a value; anything else has no key.

        With no format, the output's name decides, as an input's does. `WholeFiles()` makes a file
        of each (path, contents) pair.

        `partition_by` names the fields for `name=value` folders, and `overwrite="partitions"`
        replaces only those that are written. With `lazy`, nothing runs before `write_all`.

        >>> rows = overhand.from_items([{"day": "mon", "n": 1}])
        >>> _ = rows.write("days", overhand.JsonLines(), partition_by="day")
        >>> [path.name for path in Path("days").glob("day=*")]
        ['day=mon']
        """
        names = checked_partition_by(partition_by, overwrite)
        if format is not None:
            checked_format("format", format, is_input=False)
        place = Destination(output, format, compression, names, overwrite)
        call = Call.to("write", os.fspath(output) if isinstance(output, os.PathLike) else output)
        write = LazyWrite(Action(call, self._node, self._settings, place), self._runner)
        return write if lazy else write_all([write])[0]

    def cache(self) -> "Dataset[T]":
        """The same items, computed now, and held on the cluster until this dataset is garbage.

        >>> squares = overhand.from_items(range(4)).map(lambda n: n * n).cache()
        >>> squares.count(), squares.aggregate(agg.sum())
        (4, 14)
        """
        call = Call.to("cache")
        result = self._run(call, is_cache=True)
        columns = columns_in(result.outcome.columns)
        return self._with(nodes.Read(call, (), result, holds_items=True, columns=columns))

    def explain(self) -> str:
        """The stages that would run, as text.

        >>> "shuffle by range" in overhand.from_items([2, 1]).sort().explain()
        True
        """
        return explain(actions.prepare(Action(Call.to("iterate"), self._node, self._settings)))

    def __repr__(self) -> str:
        labels = [node.call.label for node in parents_first([self._node])]
        if len(labels) > 8:
            labels[2:-5] = ["..."]
        return f"<Dataset: {' > '.join(labels)}>"

    def _repr_html_(self) -> str:
        try:
            plan = self.explain()
        except Error as error:
            plan = str(error)
        return f"<p>{escape(repr(self))}</p><pre>{escape(plan)}</pre>"

    def __reduce__(self) -> Any:
        raise UsageError(
            "A dataset cannot be used inside a function of a pipeline. Join with it, or take its "
            "items first, as in list(dataset)."
        )


def _dataset(step: str, other: Any) -> Dataset[Any]:
    if not isinstance(other, Dataset):
        raise UsageError(
            f"{step} needs a dataset, not {short(other)}. Make one with from_items or read."
        )
    return other
