"""The kernel's interface. A *run* is a series of blocks whose entries are in key order."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from datetime import tzinfo
from types import CodeType, FrameType
from typing import Any, Protocol, overload

from .sequences import SpooledValues, Values
from .values import Dump

_Explain = Callable[[BaseException, Any], object]

def encode_key(key: Any) -> bytes:
    """Bytes that sort and compare as the key does."""

def stable_hash(key: Any) -> int:
    """A 64-bit hash that is the same for equal keys, in every process, job and release."""

def encode_values(values: Iterable[Any], dump: Dump = ...) -> bytes:
    """The values one after another. `dump` pickles those that are not of the common types."""

def list_header(length: int) -> bytes:
    """Before that many encoded values, it makes them one list."""

def decode_values(data: bytes) -> list[Any]: ...
def sharing_of(values: list[Any]) -> list[int]:
    """A number for each value, which differs once other code holds any part that can change.

    The result is empty if no value can change.
    """

class Column:
    """Cells of one kind: any objects, or texts, bytes, ints, floats or bools in Arrow's layout."""

    is_ascii: bool
    def __init__(self, objects: list[Any]) -> None: ...
    def __len__(self) -> int: ...
    @staticmethod
    def from_buffers(kind: str, length: int, offset: int, buffers: list[Any]) -> Column:
        """A column over the buffers of an Arrow array of string, binary, int64, double or bool."""

def pairs_in(block: bytes) -> tuple[list[Any], Columns] | None:
    """A block's keys, and its values to decode one by one. None if one is pickled, or is huge.

    An object that is made just before its use, and freed just after, stays in the cache.
    """

def times_of(counts: Column, are_days: bool, zone: tzinfo | None = None) -> list[Any]:
    """Dates from days since 1970, or datetimes from microseconds since then in UTC."""

class Columns(Sequence[Any]):
    """Items that become objects only as they are asked for. It is no subclass of Sequence.

    An item is a dict by `names`, a list if there are none, or the one cell if it `is_bare`. A
    column that is None is got when it is needed from `read`, which takes such columns' numbers.
    """

    names: tuple[Any, ...] | None
    is_bare: bool
    def __init__(
        self,
        length: int,
        columns: Sequence[Column | None],
        names: Sequence[Any] | None = None,
        *,
        is_bare: bool = False,
        read: Callable[[list[int]], Iterable[Column]] | None = None,
    ) -> None: ...
    def __len__(self) -> int: ...
    @overload
    def __getitem__(self, index: int) -> Any: ...
    @overload
    def __getitem__(self, index: slice) -> Columns: ...
    def load(self) -> None:
        """Read any columns that are missing."""
    def arrays(self) -> list[tuple[str | None, list[Any]]]:
        """For each column, a kind and buffers as `from_buffers` takes them, or None and objects."""

def columns_in(block: bytes, has_keys: bool) -> Columns | None:
    """Encoded items or pairs as columns, with Parquet's names. None unless all are alike."""

def split_lines(
    block: bytes, offset: int, encoding: str | None, skipped: int = 0
) -> tuple[Columns, Columns]:
    """The byte offsets and contents of the lines in a block that starts at `offset`.

    The first line leaves out `skipped` bytes. Text that is not in the encoding is refused at once.
    """

class CellSplitter:
    def __init__(
        self, delimiter: str, quote: str | None, is_spaced: bool, width: int, encoding: str
    ) -> None: ...
    def split(
        self, block: bytes, offset: int, names: Sequence[str] | None
    ) -> tuple[Columns, Columns] | None:
        """As `split_lines`, for CSV. None unless each line is one good row that is not blank."""
    def look_out_for(self, header: Iterable[bytes]) -> None:
        """Have `split` give None for a block in which a row may be made of these cells."""
    def column(self, number: int, kind: type | None) -> Column | None:
        """A column of the last block. An int or a float one is None if any cell is unusual."""

class Sink:
    """Takes pairs, each as it is at that moment. `records` counts them."""

    records: int
    position: int
    is_pausing: bool  # Any thread may set it, to make `map` return before its next record.
    def map(
        self, mapper: Callable[..., Any] | None, keys: Sequence[Any] | None, values: Sequence[Any]
    ) -> int:
        """Take what `mapper` makes of each record, and return how many records that was.

        Keys and values are lists or Columns. With no mapper and no keys, which are then None,
        Columns may get through without objects. After an error, `position` is the culprit.
        """
    def extend(self, hook: str, result: Any) -> None:
        """Take the pairs that one call of a hook gave."""
    def flush(self) -> None:
        """Pass on whatever is held back."""

class CallSink(Sink):
    def __init__(self, put: Callable[[Any, Any], object]) -> None: ...

class FolderKeying(ItemSink):
    """Gives each item the key `folder_of(item)`, which depends only on the named cells."""

    def __init__(
        self, out: Sink, explain: Any, folder_of: Callable[[Any], str], names: tuple[str, ...]
    ) -> None: ...

class Routing(Sink):
    """Gives the values of each run of equal keys, as items, to the sink for that key."""

    def __init__(self, sink_for: Callable[[Any], Sink]) -> None: ...

class BatchSink(CallSink):
    """Columns go to `take_columns`, which returns how many of their items it took."""

    def __init__(
        self, put: Callable[[Any, Any], object], take_columns: Callable[[Columns], int]
    ) -> None: ...

class Forking(Sink):
    """Gives all that it takes to each of the sinks."""

    def __init__(self, sinks: Iterable[Sink]) -> None: ...

class Holding(Sink):
    """Keeps pairs, with what `copied` makes of any key or value that is not plain or may change."""

    def __init__(self, copied: Callable[[Any], Any] | None, checks_keys: bool) -> None: ...

class Guard(Sink):
    """Gives all of a record's pairs or, if `skipper` skips the record, none.

    It has `sink` map the record with `hook`. That sink is `held`, or else fills it. A guard is a
    `map` hook or, given `out`, a sink.
    """

    def __init__(
        self,
        skipper: Any,
        hook: Callable[[Any, Any], Any] | None,
        sink: Sink,
        held: Holding,
        out: Sink | None = None,
    ) -> None: ...
    def __call__(self, key: Any, value: Any, /) -> list[tuple[Any, Any]]: ...

class BlockSink(Sink):
    block_bytes: int
    # If set, it gets each pair whose value is on disk, after all the pairs before that one.
    write_spooled: Callable[[Any, SpooledValues], object] | None

class LineSink(BlockSink):
    """Writes blocks of lines, and asks `line_of` only about unusual pairs."""

    def __init__(
        self, write: Callable[[bytes], object], line_of: Callable[[Any, Any], bytes]
    ) -> None: ...

class TextSink(LineSink): ...

class JsonSink(LineSink):
    """Writes {"key": ..., "value": ...} or, if the key is None, the value. It notes which."""

    has_pairs: bool
    has_values: bool

class CsvSink(LineSink):
    def expect(
        self,
        delimiter: str,
        width: int,
        names: Sequence[str],
        shapes: tuple[int, int] | None,
        header: bytes,
        marks: str,
        starts: str,
        spell: Callable[[Any, bool], bytes | None],
    ) -> None:
        """From now on a dict with these names is usual, and so may be a pair of `width` fields.

        If there are `shapes`, its key and value must have them: twice the number of fields, plus
        one for a tuple. `header` has the header's cells, each with a delimiter after it.
        `spell` gets a cell that has one of `marks`, starts with one of `starts` or is of another
        type, and whether it is its row's first. It returns None to make the whole pair unusual.
        """

class PairSink(BlockSink):
    """Writes blocks of keys and values by turns, which `decode_values` reads."""

    def __init__(
        self, write: Callable[[bytes], object], block_bytes: int, dump_key: Dump, dump_value: Dump
    ) -> None: ...

class Field:
    """Picks from an item. It is made from what a user calls a field, or from those in `fields`."""

    def __init__(self, field: Any) -> None: ...
    def __call__(self, item: Any) -> Any: ...

class ItemSink(Sink):
    """A step of a pipeline. Its items are the values of the pairs that it takes and gives to `out`.

    `explain` is shown any error on its way out, with the item in hand.
    """

    def __init__(
        self,
        out: Sink,
        explain: _Explain,
        function: Callable[[Any], Any] | None = None,
    ) -> None: ...

class Mapping(ItemSink): ...
class Filtering(ItemSink): ...
class Flattening(ItemSink): ...

class Limiting(ItemSink):
    """Passes on the first `most` items. `function` gets the last of those, and any more."""

    most: int

class Keying(ItemSink):
    """Makes a pair of two fields of each item."""

    def __init__(
        self,
        out: Sink,
        explain: _Explain,
        key: Any,
        value: Any,
    ) -> None: ...

class Marking(ItemSink):
    """Gives each item, as its key, the mark of the input record that it came from.

    The key is `(file, mark)` at the start of each of `out`'s blocks, and after each `follow`.
    """

    def follow(self, source: Sink, file: bytes | None, marks: Sequence[int]) -> None:
        """`source` is about to map the records with these marks. With no file, keys are None."""

class Forwarding(ItemSink):
    """Passes each item on as it is, as a value with no key."""

class JoinRules(Protocol):
    @property
    def keeps_lone_probes(self) -> bool: ...
    @property
    def keeps_lone_entries(self) -> bool: ...
    @property
    def is_swapped(self) -> bool: ...
    @property
    def wants_match(self) -> bool | None: ...

class JoinKey:
    """A field that notes the `kinds` of key that it gives, but for those with a missing part.

    A kind is the tags of the key's encoding, with one tag for all numbers and one for empty texts.
    """

    kinds: dict[bytes, None]
    def __init__(self, field: Any) -> None: ...

class JoinKeying(ItemSink):
    """As `Keying`, but a key with a missing part becomes `no_key`. If that is None, no pair."""

    def __init__(
        self, out: Sink, explain: _Explain, key: JoinKey, value: Any, no_key: Any
    ) -> None: ...

class JoinTable:
    """An index of the entries in these blocks, whose values are encoded items."""

    def __init__(self, blocks: Iterable[bytes]) -> None: ...

class Probing(ItemSink):
    """Joins each item with the encoded items that `table` has under its encoded key."""

    def __init__(
        self,
        out: Sink,
        explain: _Explain,
        key: JoinKey,
        rules: JoinRules,
        table: JoinTable,
    ) -> None: ...

class Selecting(ItemSink):
    """Makes rows of these names. `cells` is the field that picks their values."""

    def __init__(self, out: Sink, explain: _Explain, names: Sequence[str], cells: Any) -> None: ...

class Naming(ItemSink):
    """Passes rows on, and adds their names to `names`. `row_of` makes a dict of any other row."""

    def __init__(
        self, out: Sink, explain: _Explain, row_of: Callable[[Any], Any], names: dict[Any, None]
    ) -> None: ...

class Merging(ItemSink):
    """Makes a row of each pair of a join, by a `steps.merging.MergePlan` made at the first.

    Unless `out` needs objects, pairs are held until `map` or `reduce` ends, and go on as Columns.
    """

    def __init__(self, out: Sink, explain: _Explain, make_plan: Callable[[], Any]) -> None: ...

def gathered(columns: Columns, numbers: list[int], rows: list[int] | None = None) -> list[Column]:
    """The columns of these numbers: whole, or with the cells of these rows, in ascending order."""

class Pairing(ItemSink):
    """Takes a plain tuple of two as a pair, and any other item as a value with no key."""

    missing_key: object  # stands in for a tuple's key of None

class Unpairing(ItemSink):
    """Takes each pair as an item."""

# The next five are given in place of hooks. Buffer and Merger know them, and spare the calls.

def first_part(key: Any, /) -> Any:
    """`key[0]`, as a `group`."""

class ItemsOf:
    """A `reduce` whose hook gives items, which become values with no key."""

    def __init__(self, hook: Callable[[Any, Any], Any]) -> None: ...
    def __call__(self, key: Any, values: Any, /) -> Any: ...

class Joiner:
    """A `reduce` for Merger alone. A key has the table's items, encoded, then others in tuples."""

    def __init__(self, rules: JoinRules) -> None: ...

class ForManyValues:
    """A `combine` that Merger calls only for a key that starts with a good part of a block."""

    def __init__(self, hook: Callable[[Any, Any], Any]) -> None: ...
    def __call__(self, key: Any, values: Any, /) -> Any: ...

class Folding:
    """A `combine` or `reduce` that the kernel does itself, for as long as the values are plain.

    `kinds` are "count" (a sum of ints alone), "sum", "mean", "min" or "max". A value is for the one
    kind or, `in_tuples`, has a part for each. `hook` gets any other values, after one that stands
    for those before. As a `reduce` it gives (key, result): as a pair, or as an item if it
    `gives_items`. With `names`, the item is a dict of the key or its parts, and the results.
    """

    def __init__(
        self,
        hook: Callable[[Any, Any], Any],
        kinds: Sequence[str],
        *,
        in_tuples: bool = False,
        gives_items: bool = False,
        names: Sequence[str] = (),
        key_names: str | Sequence[str] = (),
    ) -> None: ...
    def __call__(self, key: Any, values: Any, /) -> Any: ...

class Buffer(Sink):
    """Groups pairs by key. Calls `spill`, which must `drain` it, whenever it holds `limit_bytes`.

    A pair's bucket comes from the first of these that is given: `partition(key, value, buckets)`,
    `place(group)`, the encoded `cuts`, or else the group's hash. `group` and `place` are called
    once for each distinct key that the buffer holds.
    """

    has_unfolded: bool  # whether, in spite of `folding`, some key has more than one value

    def __init__(
        self,
        buckets: int,
        limit_bytes: int,
        spill: Callable[[], object],
        group: Callable[[Any], Any] | None = None,
        partition: Callable[[Any, Any, int], Any] | None = None,
        place: Callable[[Any], int] | None = None,
        cuts: Sequence[bytes] | None = None,
        folding: Folding | None = None,
    ) -> None: ...
    def drain(self) -> Iterator[tuple[int, bytes, int]]:
        """Empty the buffer, as (bucket, block, records): one run for each bucket in use."""

class Tripwire:
    """Shows `call` a full key and its values before a hook gets them, if any limit is passed.

    The first two limits count down as keys go by, and `call` is to set them again.
    """

    keys: int
    varied_keys: int  # those whose values are not all the same
    records: int  # of one key
    def __init__(self, call: Callable[[Any, Sequence[Any]], object]) -> None: ...

class Merger:
    """Reads runs as one, once. Of equal keys, those of an earlier run come first."""

    groups: int  # read so far
    records: int
    largest: list[tuple[int, Any]]  # the size and key of the largest few groups
    key: Any  # what a hook is at work on
    values: Values | SpooledValues | None  # None between hooks
    bytes_read: int
    is_exhausted: bool
    is_pausing: bool  # Any thread may set it, to make `reduce` return before its next group.

    spares_lone_values: bool  # whether `combine` passes over the keys that have one value
    lone_spared: int
    lone_kept: int  # keys whose one value `combine` gave back as it was
    lone_changed: int
    emptied: list[Any]  # the first key for which `combine` gave nothing, if there was one

    def __init__(
        self, runs: Sequence[Iterable[bytes]], spool_folder: str, tripwire: Tripwire | None = None
    ) -> None: ...
    def blocks(self) -> Iterator[tuple[bytes, int]]:
        """The merged run, as (block, records)."""
    def combine(self, combine: Callable[[Any, Any], Any]) -> Iterator[tuple[bytes, int]]:
        """The merged run, with the values of each full key replaced by what `combine` gives."""
    def reduce(self, reduce: Callable[[Any, Any], Any] | None, sink: Sink, until: int = -1) -> None:
        """Give `sink` what `reduce` makes of each group or, without one, every pair.

        It returns early once `groups` is `until`, and another call goes on from there.
        """
    def pass_over(self, until: int) -> None:
        """Read on without decoding anything, until `groups` is that many."""

class Census:
    """Weighs one run. The figures do not depend on how its values were cut into entries."""

    def add(self, block: bytes) -> None: ...
    def finish(self) -> tuple[int, list[tuple[int, int]]]:
        """The run's load, and the load and hash of its heaviest few groups."""

def sift(block: bytes, hashes: Collection[int], keep: bool) -> bytes:
    """The entries whose groups have these hashes or, unless `keep`, all the others."""

def code_of(frame: FrameType) -> CodeType:
    """Unlike `f_code` and ctypes, this calls no audit hooks, which are Python code."""
