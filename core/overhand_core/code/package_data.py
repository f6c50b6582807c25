"""The files beside a program's modules, on a worker that does not have the client's disk."""

import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from overhand_core.errors import SetupError

# Listing a folder that is not there finds nothing and raises nothing.
_ACCESS_EVENTS = {
    *("open", "os.listdir", "os.scandir", "os.walk", "glob.glob"),
    *("pathlib.Path.glob", "pathlib.Path.rglob"),
}


def unpack(files: dict[bytes, bytes], folder: str) -> None:
    os.makedirs(folder, exist_ok=True)
    for name, content in files.items():
        path = Path(folder, os.fsdecode(name))
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)


def refuse_access_to(folders: Iterable[str]) -> None:
    """From now on, looking into these folders of the client's is an error that says why."""
    prefixes = tuple(os.path.join(folder, "") for folder in folders)

    def check(event: str, arguments: tuple[Any, ...]) -> None:
        if event not in _ACCESS_EVENTS or not isinstance(arguments[0], str | os.PathLike):
            return
        path = os.fsdecode(arguments[0])
        is_code = path.endswith(".py")  # Tracebacks look for it.
        if os.path.join(path, "").startswith(prefixes) and not (is_code or os.path.exists(path)):
            raise SetupError(
                f"{path} is on the client, and this worker cannot see it. List what the job needs "
                "in `files`, and open it with self.file(name)."
            )

    if prefixes:
        sys.addaudithook(check)
