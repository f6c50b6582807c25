"""Folders and other things that last as long as an object does."""

import os
import shutil
import tempfile
import weakref
from collections.abc import Callable
from pathlib import Path


def finalize(
    owner: object, clean_up: Callable[..., object], *arguments: object
) -> Callable[[], None]:
    """As `weakref.finalize`, except that a forked child leaves its parent's things alone."""
    owning_process = os.getpid()

    def clean_up_here() -> None:
        if os.getpid() == owning_process:
            clean_up(*arguments)

    return weakref.finalize(owner, clean_up_here)


def folder_for(owner: object) -> Path:
    folder = Path(tempfile.mkdtemp(prefix="overhand-")).resolve()
    finalize(owner, shutil.rmtree, folder, True)  # True ignores errors.
    return folder
