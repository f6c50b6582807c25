"""The files of a module or a package that no installer has listed."""

import glob
import os
from pathlib import Path

from overhand_core import limits
from overhand_core.errors import UsageError
from overhand_core.sizes import format_size


class TooLarge(UsageError):
    pass


def stamp_of(path: str) -> tuple[int, int, int]:
    """Facts about a file that change whenever its contents do."""
    status = os.stat(path)
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def place_of(module: str, file: str) -> tuple[str, str]:
    """The folder from which a module is imported, and its outermost package as a path from there.

    A folder without an __init__.py does not count as that, because it may hold a whole project.
    """
    parts = module.split(".")
    depth = len(parts) + os.path.basename(file).startswith("__init__.")
    site = file
    for _ in range(depth):
        site = os.path.dirname(site)
    for length in range(1, len(parts)):
        if os.path.isfile(os.path.join(site, *parts[:length], "__init__.py")):
            return site, "/".join(parts[:length])
    return site, "/".join(parts)


def files_of_module(site: str, name: str) -> dict[str, str]:
    """A module's files, by their paths from the site. `name` is such a path, without a suffix."""
    path = os.path.join(site, name)
    if os.path.isdir(path):
        return files_in(path, name)
    if os.path.isfile(path):
        return {name: path}
    files = glob.glob(f"{glob.escape(path)}.*")
    return {os.path.relpath(file, site): file for file in files if file.endswith((".py", ".so"))}


def files_in(folder: str, name: str) -> dict[str, str]:
    """The readable files in a folder, except those of any virtual environment inside it."""
    files, size = {}, 0
    for parent, children, names in os.walk(folder, followlinks=True):
        if "pyvenv.cfg" in names or _leads_back(parent):
            children.clear()
            continue
        children[:] = filter(is_wanted, children)
        for file_name in filter(is_wanted, names):
            path = os.path.join(parent, file_name)
            if os.path.isfile(path) and os.access(path, os.R_OK):
                files[name + path.removeprefix(folder)] = path
                size += os.path.getsize(path)
        if size > limits.OWN_PACKAGE_BYTES or len(files) > limits.OWN_PACKAGE_FILES:
            raise TooLarge(
                f"{folder} has over {format_size(limits.OWN_PACKAGE_BYTES)} or "
                f"{limits.OWN_PACKAGE_FILES:,} files. Move its data out, and list that in `files`"
            )
    return files


def is_wanted(path: str) -> bool:
    """Hidden files stay behind, as they may be secrets. A hidden .libs has compiled code."""
    names = (name for name in path.split("/") if not name.endswith((".libs", ".dylibs")))
    return not any(name.startswith((".", "__pycache__")) for name in names)


def _leads_back(folder: str) -> bool:
    """Whether the folder is a link to one of its own ancestors."""
    if not os.path.islink(folder):
        return False
    target = Path(folder).resolve()
    return any(parent.resolve().is_relative_to(target) for parent in Path(folder).parents)
