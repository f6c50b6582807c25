"""The repository's files that make a cluster, gathered from wherever Overhand is installed."""

import importlib.resources
from pathlib import Path

_HERE = Path(__file__).resolve().parent
_IN_A_WHEEL = _HERE / "files"  # setup.py puts them there.
_PACKAGES = {
    "overhand": "client",
    "overhand_core": "core",
    "overhand_master": "master",
    "overhand_proto": "proto",
    "overhand_worker": "worker",
}
_SUFFIXES = {".py", ".pyi", ".pyx", ".pxi", ".proto", ".typed"}

REQUIREMENTS = "worker-requirements.txt"


def top_file(name: str) -> Path:
    """A file from the top of the repository, where an editable install still has it."""
    return (_IN_A_WHEEL if _IN_A_WHEEL.is_dir() else _HERE.parents[2]) / name


def build_context(requirements: bytes) -> dict[str, bytes]:
    """What the Dockerfile reads, by its path in a clone."""
    names = "Dockerfile", "pyproject.toml", "setup.py"
    files = {name: top_file(name).read_bytes() for name in names} | {REQUIREMENTS: requirements}
    for package, parent in _PACKAGES.items():
        folder = Path(str(importlib.resources.files(package))).resolve()
        for path in filter(_is_source, folder.rglob("*")):
            files[f"{parent}/{package}/{path.relative_to(folder)}"] = path.read_bytes()
    return files


def _is_source(path: Path) -> bool:
    is_wanted = path.suffix in _SUFFIXES or path.parent.name == "static"
    return is_wanted and path.is_file() and path.parent != _IN_A_WHEEL
