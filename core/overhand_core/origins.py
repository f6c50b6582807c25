"""Whether a file of code is the user's own, or came with Python or with a package."""

import functools
import os
import site
import sys
import sysconfig
from typing import Any

OUR_PACKAGES = {
    "overhand",
    "overhand_core",
    "overhand_master",
    "overhand_proto",
    "overhand_worker",
}
STANDARD = OUR_PACKAGES | sys.stdlib_module_names  # Every worker has these.


@functools.cache
def _library_folders() -> tuple[str, ...]:
    paths = sysconfig.get_paths()
    folders = [paths[name] for name in ("stdlib", "platstdlib", "purelib", "platlib")]
    return tuple(os.path.join(os.path.realpath(f), "") for f in folders + site.getsitepackages())


def is_in_the_installation(path: str) -> bool:
    """Whether any process of this Python would find it, however it was started."""
    return os.path.realpath(path).startswith(_library_folders())


def is_local(path: str) -> bool:
    real = os.path.realpath(path)
    is_installed = not {"site-packages", "dist-packages"}.isdisjoint(real.split(os.sep))
    return not is_installed and not real.startswith(_library_folders())


def singleton_name(value: object) -> str | None:
    """The "module:name" of a library's own instance of its class, such as `os.environ`.

    Each process has its own, and a copy would be cut off from the library.
    """
    kind: Any = type(value)
    return _singletons_of(kind).get(id(value))


@functools.cache
def _singletons_of(kind: type) -> dict[int, str]:
    # NumPy says that this class is in numpy.random, and keeps its instance a level further down.
    home = "numpy.random.mtrand" if kind.__name__ == "RandomState" else str(kind.__module__)
    space = getattr(sys.modules.get(home), "__dict__", {})
    if is_local(space.get("__file__") or os.curdir):
        return {}
    return {id(obj): f"{home}:{name}" for name, obj in list(space.items()) if type(obj) is kind}
