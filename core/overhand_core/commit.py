"""How an output folder appears whole, or not at all.

Attempts write their files into a staging folder beside the output. To publish, the winners' files
move into `staging/new`, any earlier output moves to `staging/old`, and `new` takes its name. Each
function here can be cut short at any point and run again.
"""

import json
import os
from collections.abc import Sequence
from pathlib import Path

from . import storage
from .errors import Error, UsageError
from .model.spec import Output
from .model.task import OutputFile

MARKER = "_SUCCESS"
SKIPPED = "_skipped"
SKIPPED_FILE = f"{SKIPPED}/records.jsonl"
MARKER_VERSION = 1
_LITTER = ".DS_Store"  # left by merely looking at a folder on a Mac


def staging_for(path: str, job_id: str) -> str:
    """A hidden name in the nearest folder that exists, so a failed job leaves no parents behind."""
    output = Path(path)
    parent = next(folder for folder in output.parents if folder.exists())
    return str(parent / f".{output.name[:40]}.overhand-{job_id}")


def check(output: Output) -> None:
    """Refuse an output whose place is taken."""
    path, name = Path(output.path), output.name or output.path
    if not path.exists():
        parent = next(folder for folder in path.parents if folder.exists())
        if not parent.is_dir():
            raise UsageError(f"The output {name} cannot be made, because {parent} is a file.")
        return
    if not path.is_dir():
        raise UsageError(f"The output {name} is a file. Name a folder that does not exist yet.")
    if path.is_mount():
        raise UsageError(f"The output {name} is a mount point. Name a new folder inside it.")
    if all(entry.name == _LITTER for entry in path.iterdir()):
        return
    if not output.overwrite:
        raise UsageError(
            f"The output folder {name} already exists and is not empty. Choose another, or use "
            "overwrite=True (--overwrite) to replace an earlier job's output."
        )
    if foreign := _first_foreign_entry(path):
        raise UsageError(
            f"The output folder {name} holds {foreign}, which no earlier job wrote, "
            "so it will not be overwritten."
        )


def check_writable(output: Output) -> None:
    parent = os.path.dirname(staging_for(output.path, ""))
    if not os.access(parent, os.W_OK | os.X_OK):
        raise UsageError(f"The output {output.name} cannot be written: {parent} is not writable.")


def marker(files: Sequence[OutputFile]) -> bytes:
    names = [file.name for file in files]
    return json.dumps({"overhand": MARKER_VERSION, "files": names}).encode() + b"\n"


def _first_foreign_entry(folder: Path) -> str | None:
    try:
        names = [MARKER, *json.loads((folder / MARKER).read_bytes())["files"]]
        ours = {path for name in names for path in (Path(name), *Path(name).parents)}
    except (OSError, ValueError, KeyError, TypeError):
        ours = set()
    for entry in folder.rglob("*"):
        if entry.relative_to(folder) not in ours and entry.name != _LITTER:
            return str(entry.relative_to(folder))
    return None


def prepare(output: Output) -> None:
    check(output)
    try:
        Path(output.staging, "new").mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(
            f"The output {output.name or output.path} cannot be written: "
            f"{error.strerror} in {os.path.dirname(output.staging)}."
        ) from None


def publish(output: Output, files: Sequence[OutputFile]) -> None:
    path, new = Path(output.path), Path(output.staging, "new")
    if not new.exists():
        if Path(output.staging).exists() and (path / MARKER).exists():
            return
        raise Error(f"{output.staging} was removed while the job was writing there.")
    for file in files:
        target = new / file.name
        target.parent.mkdir(parents=True, exist_ok=True)
        if file.pieces:
            storage.join(file.pieces, str(target))
        elif os.path.exists(file.path):
            if target.exists():
                raise Error(
                    f"This disk cannot tell {file.name} from a name that differs only in case."
                )
            os.rename(file.path, target)
        if not target.exists() or target.stat().st_size != file.size:
            raise Error(f"{file.path} was removed or changed before the job could publish it.")
    (new / MARKER).write_bytes(marker(files))
    check(output)
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.exists():
        path.rename(Path(output.staging, "old"))
    new.rename(path)


def clean_up(output: Output) -> None:
    """Remove the staging folder, first putting back an earlier output that was not replaced."""
    old, new = Path(output.staging, "old"), Path(output.staging, "new")
    if old.exists() and new.exists():
        old.rename(output.path)
    storage.remove(output.staging)
