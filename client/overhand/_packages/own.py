"""The files of a module or a package that no installer has listed."""

import glob
import os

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
    """Hidden files stay behind, as they may be secrets. So does a virtual environment."""
    files, size = {}, 0
    for parent, children, names in os.walk(folder):
        if "pyvenv.cfg" in names:
            children.clear()
            continue
        children[:] = (one for one in children if _is_wanted(one) or one in (".libs", ".dylibs"))
        paths = (os.path.join(parent, one) for one in names if _is_wanted(one))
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


def _is_wanted(name: str) -> bool:
    return not name.startswith((".", "__pycache__"))
