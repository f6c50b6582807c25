"""Swapping two folders in one step, which most of Linux's file systems can do."""

import ctypes
import os
from pathlib import Path

_FROM_CURRENT_FOLDER, _RENAME_EXCHANGE = -100, 2


def exchange(one: Path, other: Path) -> bool:
    """Return whether it was done. If not, nothing has changed."""
    if not (rename := getattr(ctypes.CDLL(None), "renameat2", None)):
        return False
    paths = _FROM_CURRENT_FOLDER, os.fsencode(one), _FROM_CURRENT_FOLDER, os.fsencode(other)
    return bool(rename(*paths, _RENAME_EXCHANGE) == 0)
