"""Swapping two folders in one step, which most of Linux's file systems can do."""

import ctypes
from pathlib import Path

_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


def exchange(first: Path, second: Path) -> bool:
    """Return whether the two were swapped. If not, nothing has changed."""
    rename = getattr(ctypes.CDLL(None), "renameat2", None)
    if not rename:
        return False
    status: int = rename(_AT_FDCWD, bytes(first), _AT_FDCWD, bytes(second), _RENAME_EXCHANGE)
    return status == 0
