"""The files of a module or a package that no installer has listed."""

import glob
import os
from pathlib import Path

from overhand_core import limits
from overhand_core.errors import UsageError
from overhand_core.sizes import format_size


class TooLarge(UsageError):
    pass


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
    """By their paths from the site. `name` is such a path, without any suffix."""
    path = os.path.join(site, name)
    if os.path.isdir(path):
        return files_in(path, name)
    alone = (one for one in glob.glob(f"{glob.escape(path)}.*") if one.endswith((".py", ".so")))
    files = [path] if os.path.isfile(path) else alone
    return {os.path.relpath(one, site): one for one in files}


def files_in(folder: str, name: str) -> dict[str, str]:
    """Without any virtual environment that it has."""
    files, size = {}, 0
    for parent, children, names in os.walk(folder, followlinks=True):
        if "pyvenv.cfg" in names or _leads_back(parent):
            children.clear()
            continue
        children[:] = filter(is_wanted, children)
        paths = (os.path.join(parent, one) for one in names if is_wanted(one))
        for path in paths:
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
    """Whether it is a link to a folder that it is in."""
    if not os.path.islink(folder):
        return False
    target = Path(folder).resolve()
    return any(one.resolve().is_relative_to(target) for one in Path(folder).parents)
