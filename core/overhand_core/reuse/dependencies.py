"""What a task's code used as it ran, and whether the files among that are still as they were.

A *stamp* is a short text that differs whenever the thing that it was taken of does.
"""

import os
import stat
from collections.abc import Iterable
from enum import StrEnum

from overhand_core.digests import digest_of, digest_of_file
from overhand_core.structs import FrozenStruct

# A larger file goes by its identity, which is quicker but holds only on one machine.
LARGEST_HASHED = 1 << 20
INDEX, COUNTERS = "the task's place among the others", "an earlier step's counter"
EVERY_VARIABLE = "="  # No variable has this name.
_MISSING = "missing"


class Access(StrEnum):
    READ = "read"
    LIST = "list"
    STAT = "stat"  # of a folder, only that it is there; of a file, its size and time
    JOURNAL = "journal"  # SQLite's, which readers make and remove, and which is then empty


class FileStamp(FrozenStruct, array_like=True):
    path: bytes
    access: Access
    stamp: str


class PackageStamp(FrozenStruct, array_like=True):
    name: str
    folder: bytes  # that it is installed in
    files: list[bytes]  # those that were imported, within that folder
    stamp: str


class Dependencies(FrozenStruct):
    files: list[FileStamp]
    packages: list[PackageStamp]
    # These two are only names. `keys.conditions_of` gives their stamps.
    variables: list[str]  # of the environment
    task_facts: list[str]  # see `Attempt.relied_on`


def changed_file(dependencies: Dependencies, folder: bytes) -> str:
    """Such as "the file stop.txt", or "" if none has. A path within `folder` is shortened."""
    for file in dependencies.files:
        if stamp_of(file.path, file.access) != file.stamp:
            kind = "folder" if file.access is Access.LIST else "file"
            return f"the {kind} {os.fsdecode(file.path.removeprefix(folder + b'/'))}"
    for package in dependencies.packages:
        if stamp_of_files(package.folder, package.files) != package.stamp:
            return package.name
    return ""


def current_folder() -> bytes:
    try:
        return os.getcwdb()
    except OSError:
        return b""


def stamp_of(path: bytes, access: Access) -> str:
    try:
        status = os.stat(path)
        if access is Access.LIST:
            return digest_of(sorted(os.listdir(path)))
        if not stat.S_ISREG(status.st_mode):
            return stat.filemode(status.st_mode)[0]
        if access is Access.JOURNAL and not status.st_size:
            return _MISSING
        if status.st_size > LARGEST_HASHED:
            return repr(identity_of(status))
        content = digest_of_file(path)
    except (FileNotFoundError, NotADirectoryError):
        return _MISSING
    except OSError as error:
        return f"error {error.errno}"
    return f"{content} {status.st_mtime_ns}" if access is Access.STAT else content


def status_of(path: str | bytes) -> os.stat_result | None:
    try:
        return os.stat(path)
    except OSError:
        return None


def identity_of(status: os.stat_result | None) -> object:
    """No program can put a file's ctime back."""
    return status and (status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino)


def stamp_of_files(folder: bytes, names: Iterable[bytes]) -> str:
    """For installed code, which is alike in every container of one image."""
    facts = []
    for name in names:
        status = status_of(folder + b"/" + name)
        facts.append((name, status and (status.st_size, status.st_mtime_ns)))
    return digest_of(facts)
