"""Publishing on disk, by renames.

Attempts write their files into a staging folder beside the output. To publish, the winners' files
move into `staging/new`, any earlier output moves to `staging/old`, and `new` takes its name.
"""

import os
from collections.abc import Sequence
from pathlib import Path

from overhand_core import storage
from overhand_core.errors import Error, UsageError
from overhand_core.model.spec import Output
from overhand_core.model.task import OutputFile

from . import marker
from .marker import MARKER


def staging_for(path: str, job_id: str) -> str:
    """A hidden name in the nearest folder that exists, so a failed job leaves no parents behind."""
    output = Path(path)
    parent = next(folder for folder in output.parents if folder.exists())
    return str(parent / f".{output.name[:40]}.overhand-{job_id}")


def check(output: Output) -> None:
    path, name = Path(output.path), output.name or output.path
    parent = Path(staging_for(output.path, "")).parent
    if not parent.is_dir():
        raise UsageError(f"The output {name} cannot be made, because {parent} is a file.")
    if not os.access(parent, os.W_OK | os.X_OK):
        raise UsageError(f"The output {name} cannot be written: {parent} is not writable.")
    if not path.exists():
        return
    if not path.is_dir():
        raise UsageError(f"The output {name} is a file. Name a folder that does not exist yet.")
    if path.is_mount():
        raise UsageError(f"The output {name} is a mount point. Name a new folder inside it.")
    marker.check_replaceable(
        output, (entry.relative_to(path).as_posix() for entry in path.rglob("*"))
    )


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
    (new / MARKER).write_bytes(marker.contents(files))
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
