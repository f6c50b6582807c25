"""Publishing on disk, by renames.

Attempts write their files into a staging folder beside the output. To publish, the winners' files
move into `staging/new`, any earlier output moves to `staging/old`, and `new` takes its name.
Earlier partitions that stay are linked into `new`, which is then swapped with the output, so that
they are never out of sight. `staging/switching` notes that the renames have begun.

Linking costs as much as the table has partitions. So if all that changes is in one folder at the
top, as when a job writes one day, just that folder of `new` is switched with its like in the
output. It is still one step. `staging/only` then has the folder's name.

The new files are synced before the renames, and the renames before the earlier output is deleted.
A result that is only iterated has no name, is of no use after a power cut, and is not synced.
"""

import contextlib
import ctypes
import fcntl
import glob
import os
import shutil
import stat
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from overhand_core.errors import Error, UsageError
from overhand_core.files import filesystem
from overhand_core.files.descriptions import Output, OutputFile
from overhand_core.files.filesystem import durable, local

from . import marker, partitions
from .marker import MARKER

_AT_FDCWD, _RENAME_EXCHANGE = -100, 2  # as Linux defines them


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
        _refuse_if_set_aside(output)
        return
    if not path.is_dir():
        raise UsageError(f"The output {name} is a file. Name a folder that does not exist yet.")
    if path.is_mount():
        raise UsageError(f"The output {name} is a mount point. Name a new folder inside it.")
    if not os.access(path, os.W_OK):
        raise UsageError(f"The output {name} cannot be replaced, because it is not writable.")
    marker.check_replaceable(output, (name for name, _ in local.entries_in(output.path)))
    partitions.check(output)


def _refuse_if_set_aside(output: Output) -> None:
    """Refuse to start afresh if the earlier partitions lie in another job's staging folder.

    That happens where folders cannot be swapped, if a program is killed between the two renames.
    """
    if not output.partitioning:
        return
    for staging in glob.glob(glob.escape(staging_for(output.path, "")) + "*"):
        if staging != output.staging and {"old", "new"} <= set(os.listdir(staging)):
            raise UsageError(
                f"A job was cut off while it replaced {output.name}. To keep the earlier "
                f"partitions, rename {staging}/old to {output.path}. To drop them, delete it."
            )


def prepare(output: Output) -> None:
    check(output)
    path, staging = Path(output.path), Path(output.staging)
    try:
        staging.mkdir(parents=True, exist_ok=True)
        if path.exists():
            # Files are then as private here as there, and inherit the same group and ACL.
            _copy_permissions(path, staging)
        (staging / "new").mkdir(exist_ok=True)
        if output.name:
            durable.sync([staging, staging.parent])
    except OSError as error:
        raise UsageError(
            f"The output {output.name or output.path} cannot be written: "
            f"{error.strerror} in {os.path.dirname(output.staging)}."
        ) from None


@contextlib.contextmanager
def taking_turns(paths: Iterable[str], is_publishing: bool = False) -> Iterator[None]:
    """Lock the outputs' parent folders, since programs may add partitions to one at once."""
    parents = {Path(path).parent for path in paths if not filesystem.is_remote(path)}
    with contextlib.ExitStack() as locks:
        for parent in sorted(parents):
            with contextlib.suppress(OSError):  # Some network disks cannot lock a folder.
                if is_publishing:
                    parent.mkdir(parents=True, exist_ok=True)
                descriptor = os.open(parent, os.O_RDONLY)
                locks.callback(os.close, descriptor)
                fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield


def is_ready(output: Output) -> bool:
    """Whether all the new files have been gathered, and not yet cleaned up after."""
    return Path(output.staging, "new", MARKER).exists() or is_published(output)


def is_published(output: Output) -> bool:
    _finish_swapping(output)
    new, _ = _to_switch(output)
    return Path(output.staging, "switching").exists() and not new.exists()


def _to_switch(output: Output) -> tuple[Path, Path]:
    """The folder that is to be published, and its place."""
    note = Path(output.staging, "only")
    only = os.fsdecode(note.read_bytes()) if note.exists() else ""
    return Path(output.staging, "new", only), Path(output.path, only)


def get_ready(output: Output, files: Sequence[OutputFile], is_whole: bool = False) -> None:
    """Gather in `new` all that is to be switched, unless an earlier try got further."""
    _finish_swapping(output)
    path, new = Path(output.path), Path(output.staging, "new")
    if not _to_switch(output)[0].exists():
        if Path(output.staging).exists() and (path / MARKER).exists():
            return
        raise Error(explain_loss(output.staging))
    if Path(output.staging, "old").exists():
        return
    kept = partitions.kept(output, files)
    files = partitions.needed(files, kept)
    for file in files:
        _gather(file, new / file.name)
    contents = marker.contents(output, [*(file.name for file in files), *kept])
    if output.partitioning:
        only = _only_change(output, files, kept, contents) if kept and not is_whole else ""
        _note_only(output, only)
        inside = [name for name in kept if not only or name.startswith(f"{only}/")]
        _link_kept(output, inside, files)
    (new / MARKER).write_bytes(contents)
    check(output)
    if path.exists():
        _copy_permissions(path, new)
        with contextlib.suppress(OSError):  # Only root can give a folder away.
            shutil.chown(new, user=path.stat().st_uid)
    if output.name:
        durable.sync([*new.rglob("*"), new])


def _only_change(
    output: Output, files: Sequence[OutputFile], kept: list[str], new_marker: bytes
) -> str:
    """The folder at the top of the output that holds all that changes, or "" if there is none."""
    path = Path(output.path)
    dropped = set(filesystem.relative_names(output.path)) - {*kept, MARKER}
    tops = {name.partition("/")[0] for name in (*dropped, *(file.name for file in files))}
    if len(tops) != 1 or not (path / MARKER).is_file():
        return ""
    (top,) = tops
    # On some disks, a name finds a folder that differs from it in case.
    is_distinct = top in os.listdir(path) or not (path / top).exists()
    is_folder = Path(output.staging, "new", top).is_dir()
    return top if is_distinct and is_folder and (path / MARKER).read_bytes() == new_marker else ""


def _note_only(output: Output, only: str) -> None:
    # An earlier try may have noted the inode of another folder, which would pass for a swap.
    Path(output.staging, "switching").unlink(missing_ok=True)
    durable.sync([output.staging])
    note = Path(output.staging, "only")
    note.write_bytes(os.fsencode(only))
    durable.sync([note, output.staging])


def _gather(file: OutputFile, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    if file.pieces:
        filesystem.join(file.pieces, str(target))
    elif os.path.exists(file.path):
        if target.exists():
            raise Error(f"This disk cannot tell {file.name} from a name that differs only in case.")
        os.rename(file.path, target)
    if not target.exists() or target.stat().st_size != file.size:
        raise Error(f"{file.path} was removed or changed before the job could publish it.")


def _link_kept(output: Output, kept: list[str], files: Sequence[OutputFile]) -> None:
    """Put the earlier parts that stay into `new`, beside the new `files`."""
    path, new = Path(output.path), Path(output.staging, "new")
    for stale in set(new.rglob("part-*")) - {new / file.name for file in files}:
        if stale.is_file():  # from a try that was cut short
            stale.unlink()
    for name in kept:
        target = new / name
        target.parent.mkdir(parents=True, exist_ok=True)
        if target.exists():
            raise Error(f"This disk cannot tell {name} from a name that differs only in case.")
        try:
            os.link(path / name, target)
        except OSError:  # The disk has no links, or the file is another user's.
            shutil.copy2(path / name, target)
    for folder in {parent for name in kept for parent in Path(name).parents[:-1]}:
        _copy_permissions(path / folder, new / folder)


def switch(output: Output, files: Sequence[OutputFile]) -> None:
    new, path = _to_switch(output)
    is_whole = path == Path(output.path)
    if new.exists():
        Path(output.staging, "switching").touch()
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.exists():
            check(output)  # Other outputs may have taken long since this one was ready.
            is_swapped = output.partitioning and _swap(output)
            if not (is_swapped or is_whole):
                # Between two renames, the table would look complete and lack a partition.
                get_ready(output, files, is_whole=True)
                switch(output, files)
            elif not is_swapped:
                path.rename(Path(output.staging, "old"))
        if new.exists():
            new.rename(path)
    if not is_whole:
        with contextlib.suppress(OSError):  # Other programs may watch the marker's time.
            os.utime(Path(output.path, MARKER))
    _sync_renames(output)


def _swap(output: Output) -> bool:
    """Swap `new` with the output in one step, and return whether this disk can.

    The inode of `new` is noted first, so that after a crash the two can be told apart.
    """
    new, path = _to_switch(output)
    note = Path(output.staging, "switching")
    note.write_text(str(new.stat().st_ino))
    durable.sync([note, note.parent])
    if not exchange(new, path):
        note.write_text("")
        return False
    _finish_swapping(output)
    return True


def exchange(first: Path, second: Path) -> bool:
    """Swap two folders in one step, as most of Linux's file systems can. False if this cannot."""
    rename = getattr(ctypes.CDLL(None), "renameat2", None)
    if not rename:
        return False
    status: int = rename(_AT_FDCWD, bytes(first), _AT_FDCWD, bytes(second), _RENAME_EXCHANGE)
    return status == 0


def _finish_swapping(output: Output) -> None:
    """If a swap has left the earlier output under the name `new`, rename it `old`."""
    new, _ = _to_switch(output)
    note = Path(output.staging, "switching")
    if new.exists() and note.exists() and note.read_text() not in ("", str(new.stat().st_ino)):
        new.rename(Path(output.staging, "old"))


def withdraw(output: Output) -> None:
    new, path = _to_switch(output)
    old = Path(output.staging, "old")
    if old.exists() and path != Path(output.path):  # A partition must never be missing.
        old.rename(new)
        exchange(new, path)
    else:
        path.rename(new)
        if old.exists():
            old.rename(path)
    _sync_renames(output)


def clean_up(output: Output) -> None:
    """Remove the staging folder, first putting back an earlier output that was not replaced."""
    _finish_swapping(output)
    new, path = _to_switch(output)
    old = Path(output.staging, "old")
    if old.exists():
        if new.exists():
            old.rename(path)
        _sync_renames(output)  # The program that renamed may have died before it synced.
    if not new.exists():
        # If it outlasted the note `only`, what is left of `new` would look yet to be published.
        filesystem.remove(f"{output.staging}/new")
    filesystem.remove(output.staging)


def explain_loss(staging: str) -> str:
    return (
        f"The job was writing its output in {staging}, which is not there any more. That folder, "
        "or one above it, was deleted or moved while the job ran."
    )


def _sync_renames(output: Output) -> None:
    if output.name:
        staging = Path(output.staging)
        new, path = _to_switch(output)
        parents = [above for above in path.parents if above.is_relative_to(staging.parent)]
        durable.sync([*parents, new.parent if new.parent.exists() else staging, staging])


def _copy_permissions(source: Path, target: Path) -> None:
    """Copy the group, the mode, and extended attributes such as ACLs."""
    group = source.stat().st_gid
    if target.stat().st_gid != group:
        with contextlib.suppress(OSError):
            shutil.chown(target, group=group)
    with contextlib.suppress(PermissionError):  # from a disk that has no permissions, such as FAT
        shutil.copystat(source, target)
        os.utime(target)
        if target.stat().st_gid != group:  # One group's rights must not pass to another.
            target.chmod(target.stat().st_mode & ~stat.S_IRWXG)
