"""What the kernel demands of a hook's results, and the sizes that it works with."""

import operator
from collections.abc import Iterable, Iterator, Mapping
from types import GeneratorType
from typing import Any

from overhand_core import limits
from overhand_core.errors import Error, short

from .sequences import SpooledValues

BLOCK_BYTES = 64 << 10
# Fixed, so that what a hook sees does not depend on its worker's memory.
VALUES_IN_MEMORY_BYTES = 1 << 20
RECORD_LOAD = 100  # Handling a record costs about as much as moving this many bytes.
MOST_FOLDS = 64  # in one Folding, as folding.pxi has it
_LARGEST_KEPT = 4


def note_large(largest: list[tuple[int, Any]], size: int, item: Any) -> int:
    """Keep the few largest items, and return the size that the next has to beat."""
    largest.append((size, item))
    largest.sort(key=lambda entry: -entry[0])
    del largest[_LARGEST_KEPT:]
    return largest[-1][0] if len(largest) == _LARGEST_KEPT else 0


def pairs_of(hook: str, result: Any) -> Iterable[Any]:
    """Check what a job's hook has returned, and give its pairs."""
    if result is None:
        return ()
    if isinstance(result, tuple):
        raise Error(
            f"{hook} returned the tuple {short(result)}. "
            "Write `yield key, value`, or return a list of pairs."
        )
    if isinstance(result, str | bytes | Mapping) or not isinstance(result, Iterable):
        raise Error(
            f"{hook} returned {short(result)}. "
            "It must yield pairs, or return a list or iterator of pairs, or None."
        )
    return result


def items_of(result: Any) -> Iterable[Any]:
    """Check what the function of a `flat_map` has returned, and give its items."""
    if result is None:
        return ()
    if isinstance(result, str | bytes | Mapping) or not isinstance(result, Iterable):
        raise Error(
            f"The function returned the {type(result).__name__} {short(result)}, where flat_map "
            "needs a list or an iterator of items. For one item from each, use map."
        )
    return result


def items_of_a_group(result: Any) -> Iterable[Any]:
    """Check what the function of a `reduce` step has returned, and give its items."""
    if type(result) in (list, GeneratorType):
        return result  # type: ignore[no-any-return]
    if result is None:
        return ()
    if not isinstance(result, list | set | Iterator | SpooledValues):
        raise Error(
            f"The function returned {short(result)}, where reduce needs a list or an iterator of "
            "items. For one item, write `yield item` or `return [item]`."
        )
    return result


def not_a_pair(hook: str, item: Any) -> Error:
    return Error(f"{hook} gave {short(item)}, which is not a pair: a tuple of (key, value).")


def checked_partition(answer: Any, key: Any, value: Any, count: int) -> int:
    try:
        number = operator.index(answer)
    except TypeError:
        number = -1
    if not 0 <= number < count:
        raise Error(
            f"partition returned {short(answer)} for the pair {short((key, value))}. "
            f"With {count} reducers it must return an int from 0 to {count - 1}."
        )
    return number


def changed_key(given: Any, returned: Any) -> Error:
    return Error(
        f"combine changed the key {short(given)} to {short(returned)}. "
        "It may only shrink the values; change keys in map or reduce."
    )


def first_part_of(key: Any) -> Any:
    """`key[0]`, for a `group` hook that the kernel stands in for.

    No traceback can show the user's hook, so a note names it.
    """
    try:
        return key[0]
    except (LookupError, TypeError) as error:
        error.add_note(f"The job's group returns key[0], and the key is {short(key)}.")
        raise


def too_large(key_bytes: int, value_bytes: int) -> Error:
    if key_bytes > limits.KEY_BYTES:
        return Error(f"A key has {key_bytes:,} bytes; the limit is {limits.KEY_BYTES:,}.")
    return Error(f"A value has {value_bytes:,} bytes; the limit is {limits.RECORD_BYTES:,}.")
