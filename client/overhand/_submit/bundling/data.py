"""The data files of the user's packages, for workers that do not have the client's disk."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from overhand_core import limits
from overhand_core.code.bundle import Module

_MOST_BYTES = limits.BUNDLE_BYTES // 16
_MOST_FILES = 1000


def package_data(modules: Mapping[str, Module]) -> dict[str, dict[bytes, bytes]]:
    """By folder. Workers refuse to look for the data of a package that has too much to send."""
    if not any(module.reads_files for module in modules.values()):
        return {}
    return data_in(module.filename for module in modules.values() if module.is_package)


def data_in(packages: Iterable[str]) -> dict[str, dict[bytes, bytes]]:
    """Each package is given as the path of its __init__.py."""
    # A folder without an __init__.py that holds only other packages may hold a whole project.
    folders = sorted(map(os.path.dirname, filter(os.path.isfile, packages)))
    outermost = [folder for folder in folders if os.path.dirname(folder) not in folders]
    return {folder: files for folder in outermost if (files := _files_in(folder))}


def _files_in(folder: str) -> dict[bytes, bytes]:
    paths: list[Path] = []
    for parent, children, names in os.walk(folder):
        children[:] = sorted(name for name in children if not name.startswith((".", "__pycache__")))
        wanted = (name for name in names if not name.startswith(".") and not name.endswith(".py"))
        paths += filter(Path.is_file, (Path(parent, name) for name in sorted(wanted)))
        if len(paths) > _MOST_FILES:
            return {}
    try:
        if sum(path.stat().st_size for path in paths) > _MOST_BYTES:
            return {}
        return {os.fsencode(path.relative_to(folder)): path.read_bytes() for path in paths}
    except OSError:
        return {}
