"""Copying an item that is to be held, since the code that made it may go on to change it."""

from typing import Any

from overhand_core.kernel import decode_values, encode_values


def copied_lightly(item: Any) -> Any:
    """A shallow copy, as a format or a function may use one row again for its next item."""
    return item.copy() if type(item) in (list, dict, set, bytearray) else item


def copied_by_encoding(item: Any) -> Any:
    """A deep copy. This raises if the item could not be shuffled or kept."""
    return decode_values(encode_values([item]))[0]


def copied_wholly(item: Any) -> Any:
    """A deep copy where possible, as a generator may fill one object again for each item."""
    if type(item) in (str, int, float, bytes):
        return item
    try:
        return copied_by_encoding(item)
    except Exception:  # Within a task, an item need not pickle.
        return item
