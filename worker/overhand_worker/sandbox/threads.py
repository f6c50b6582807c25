"""Keeping the thread pools of numerical libraries to a slot's share of the cores."""

import os
from pathlib import Path

from overhand_core import machine

# OpenBLAS, MKL, BLIS and numexpr read the first, unless a variable of their own is set.
_VARIABLES = ("OMP_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")


def fit_threads(scratch: Path, slots: int) -> None:
    """Call this before the job's imports. Workers with sibling scratch folders share cores."""
    if _VARIABLES[0] in os.environ:
        return
    threads = machine.cores() // slots
    if threads > 1:
        threads //= len(list(scratch.parent.glob(f"overhand-worker-*{scratch.suffix}"))) or 1
    for name in _VARIABLES:
        os.environ.setdefault(name, str(max(threads, 1)))
