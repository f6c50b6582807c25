"""What a task's code looked at as it ran, and whether all that is still as it was."""

import os
import stat
import sys
from collections.abc import Iterable
from enum import StrEnum

import xxhash
from msgspec import Struct

from overhand_core import VERSION
from overhand_core.digests import digest_of
from overhand_core.plan.graph import ProcessStamps

# A larger file goes by its identity, which is quicker but holds only on one machine.
LARGEST_HASHED = 1 << 20
MISSING = "missing"
EVERY_VARIABLE = "="  # No variable has this name.
_UNSET = digest_of(None)
_SEARCH_PATH = os.environ.get("PYTHONPATH", "")  # as it was before a job's packages were added


class How(StrEnum):
    READ = "read"
    LISTED = "listed"
    ASKED_AFTER = "asked after"  # of a folder, only that it is there; of a file, its size and time
    JOURNAL = "journal"  # SQLite's, which readers make and remove, and which is then empty


class Look(Struct, frozen=True, array_like=True):
    path: bytes
    how: How
    stamp: str


class Package(Struct, frozen=True, array_like=True):
    name: str
    folder: bytes  # that it is installed in
    files: tuple[bytes, ...]  # those that were imported, within that folder
    stamp: str


class Seen(Struct, frozen=True):
    python: str
    packages: tuple[Package, ...] = ()
    looks: tuple[Look, ...] = ()
    current_folder: bytes = b""  # if there are looks, whose paths may have been relative
    variables: dict[str, str] = {}  # of the environment. The worker fills in each one's stamp.


def what_changed(seen: Seen, process: ProcessStamps) -> str | None:
    """Such as "the file stop.txt", or None if nothing has."""
    if seen.python != this_python():
        return "the Python"
    if seen.looks and seen.current_folder != (process.folder or current_folder()):
        return "the current folder"
    for name, stamp in seen.variables.items():
        if stamp_of_variable(name, process) != stamp:
            return "the environment" if name == EVERY_VARIABLE else f"the variable {name}"
    for look in seen.looks:
        if stamp_of(look.path, look.how) != look.stamp:
            name = os.fsdecode(look.path.removeprefix(seen.current_folder + b"/"))
            return f"the {'folder' if look.how is How.LISTED else 'file'} {name}"
    for package in seen.packages:
        if stamp_of_files(package.folder, package.files) != package.stamp:
            return package.name
    return None


def this_python() -> str:
    """With what decides where it finds its packages."""
    return _digest(ascii((VERSION, sys.version, sys.prefix, _SEARCH_PATH, sys.flags.optimize)))


def current_folder() -> bytes:
    try:
        return os.getcwdb()
    except OSError:
        return b""


def stamp_of_variable(name: str, process: ProcessStamps) -> str:
    """As a task's process has it when it starts. Whatever sets it later is part of the program."""
    if name == EVERY_VARIABLE:
        stamps = {key: stamp_of_variable(key, process) for key in {*os.environ, *process.variables}}
        return digest_of({ascii(key): stamp for key, stamp in stamps.items() if stamp != _UNSET})
    return process.variables.get(name) or digest_of(os.environb.get(os.fsencode(name)))


def stamp_of(path: bytes, how: How) -> str:
    try:
        status = os.stat(path)
        if how is How.LISTED:
            return _digest(repr(sorted(os.listdir(path))))
        if not stat.S_ISREG(status.st_mode):
            return stat.filemode(status.st_mode)[0]
        if how is How.JOURNAL and not status.st_size:
            return MISSING
        if status.st_size > LARGEST_HASHED:
            return repr(identity(status))
        with open(path, "rb") as file:
            content = xxhash.xxh3_128_hexdigest(file.read())
    except (FileNotFoundError, NotADirectoryError):
        return MISSING
    except OSError as error:
        return f"error {error.errno}"
    return f"{content} {status.st_mtime_ns}" if how is How.ASKED_AFTER else content


def identity(status: os.stat_result) -> tuple[int, ...]:
    """No program can put a file's ctime back."""
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino


def stamp_of_files(folder: bytes, names: Iterable[bytes]) -> str:
    """For installed code, which is alike in every container of one image."""
    facts: list[object] = []
    for name in names:
        try:
            status = os.stat(folder + b"/" + name)
            facts.append((name, status.st_size, status.st_mtime_ns))
        except OSError:
            facts.append(name)
    return _digest(repr(facts))


def _digest(text: str) -> str:
    return xxhash.xxh3_128_hexdigest(text.encode())
