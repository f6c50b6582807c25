"""-files and -archives: from the client's disk to a command's working folder."""

import functools
import os
import shutil
import tarfile
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from overhand_core.errors import Error, UsageError

_LARGEST_COPY = 8 << 20
_ARCHIVES = (".zip", ".jar", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")


class Shipped(NamedTuple):
    original: str
    path: Path  # what is sent, under a name that no other has
    name: str  # in the working folder
    is_archive: bool


def stage(files: list[str], archives: list[str], folder: Path) -> list[Shipped]:
    shipped: dict[str, Shipped] = {}
    for number, given in enumerate([*files, *archives]):
        text, _, name = given.partition("#")
        source = Path(local_path(text)).expanduser().absolute()
        name, is_archive = name or source.name, number >= len(files)
        if not source.exists():
            raise UsageError(f"The file {text} does not exist.")
        if "/" in name or name in (".", ".."):
            raise UsageError(f"{name} in {given} is not a plain file name.")
        if name in shipped and not source.samefile(shipped[name].original):
            raise UsageError(f"Two shipped files are called {name}. Rename one with #NAME.")
        path = folder / f"{number}-{source.name}"
        if source.is_dir():
            with tarfile.open(path, "w", dereference=True) as tar:
                tar.add(source, ".")
        elif is_archive and not source.name.lower().endswith(_ARCHIVES):
            raise UsageError(f"{text} is not an archive. Those end in {', '.join(_ARCHIVES)}.")
        else:
            path.symlink_to(source)
        shipped[name] = Shipped(str(source), path, name, is_archive or source.is_dir())
    return list(shipped.values())


def local_path(given: str) -> str:
    scheme, found, rest = given.partition("://")
    if not found:
        return given.removeprefix("file:")
    if scheme not in ("file", "s3", "s3a", "s3n"):
        raise UsageError(f"{scheme}:// is not supported. Use a local path or s3://.")
    return rest if scheme == "file" else f"s3://{rest}"


def place(source: Path, target: Path, is_archive: bool) -> None:
    if is_archive:
        target.symlink_to(_unpacked(source, target.name).name)
        return
    # Not a symbolic link, which Python would follow when it looks for a script's siblings.
    # A small file is copied, so that a command which changes it cannot affect other tasks.
    if source.is_symlink() or source.stat().st_size < _LARGEST_COPY:
        shutil.copyfile(source, target)
    else:
        os.link(source, target)
    target.chmod(0o500)


@functools.cache
def _unpacked(archive: Path, name: str) -> tempfile.TemporaryDirectory[str]:
    """Unpack an archive, once for all the tasks that this process runs."""
    folder = tempfile.TemporaryDirectory()
    try:
        if not archive.name.lower().endswith((".zip", ".jar")):
            with tarfile.open(archive) as tar:
                # Python has had filters only since 3.11.4, and Debian 12 has 3.11.2.
                tar.extraction_filter = getattr(tarfile, "tar_filter", None)
                tar.extractall(folder.name, _members_within(Path(folder.name), tar))
            return folder
        with zipfile.ZipFile(archive) as zipped:
            for member in zipped.infolist():
                os.chmod(zipped.extract(member, folder.name), 0o700)
    except (tarfile.TarError, zipfile.BadZipFile, EOFError) as error:
        raise Error(f"The archive {name} cannot be unpacked: {error}") from None
    return folder


def _members_within(folder: Path, tar: tarfile.TarFile) -> Iterator[tarfile.TarInfo]:
    """Check each member just before it is unpacked, so that earlier links count."""
    for member in tar:
        member.name = member.name.lstrip("/")
        if not (folder / member.name).resolve().is_relative_to(folder.resolve()):
            raise tarfile.TarError(f"{member.name!r} leads outside it")
        yield member
