"""Hearing of all that Python does with files, processes and the environment, on any thread."""

import functools
import os
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

from overhand_core.audit import FEEDING, PASSING_ENVIRONMENT, SUBMITTING
from overhand_core.reuse.dependencies import EVERY_VARIABLE

# Takes the kind of thing that is being done, its arguments, and the frame that is doing it.
Listener = Callable[[str, tuple[Any, ...], FrameType | None], None]

_STARTING = ("subprocess.Popen", "os.system", "os.exec", "os.posix_spawn", "os.fork", "os.forkpty")
_KINDS_OF_EVENT = dict.fromkeys(_STARTING, "start") | {
    SUBMITTING: "submit",
    FEEDING: "feed",
    PASSING_ENVIRONMENT: "environment",
    "open": "open",
    "os.listdir": "list",
    "os.scandir": "list",
    "os.mkdir": "mkdir",
    "os.rename": "rename",
    "import": "import",
    "sqlite3.connect": "connect",
    "ctypes.dlopen": "load",
}
_HANDLING_PATHS = {"posixpath", "genericpath", "os", "pathlib", "pathlib._local"}


def install_hooks(listener: Listener) -> None:
    """They stay for the life of the process."""

    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        if event in _KINDS_OF_EVENT:
            listener(_KINDS_OF_EVENT[event], arguments, sys._getframe().f_back)

    def stat(original: Callable[..., Any], path: Any, *arguments: Any, **options: Any) -> Any:
        if options.get("dir_fd") is None:
            listener("stat", (path,), sys._getframe().f_back)
        return original(path, *arguments, **options)

    def tidy(original: Callable[..., Any], path: Any) -> Any:
        # Joining or splitting a path comes here too, perhaps for every record.
        frame = sys._getframe().f_back
        if frame and frame.f_globals.get("__name__") not in _HANDLING_PATHS:
            listener("tidy", (path,), frame)
        return original(path)

    # `os.getenv`, `in` and `os.environb` all come through these two methods.
    kind: Any = type(os.environ)
    get, iterate = kind.__getitem__, kind.__iter__

    def get_variable(environment: Any, name: Any) -> Any:
        listener("variable", (name,), sys._getframe().f_back)
        return get(environment, name)

    def list_variables(environment: Any) -> Any:
        listener("variable", (EVERY_VARIABLE,), sys._getframe().f_back)
        return iterate(environment)

    kind.__getitem__, kind.__iter__ = get_variable, list_variables
    for name in ("stat", "lstat", "access", "readlink"):  # These raise no audit event.
        _wrap(os, name, stat)
    _wrap(os, "fspath", tidy)
    _wrap(os.path, "expanduser", tidy)
    sys.addaudithook(audit)


def _wrap(module: object, name: str, wrapper: Callable[..., Any]) -> None:
    original = getattr(module, name)
    wrapped = functools.wraps(original)(functools.partial(wrapper, original))
    setattr(module, name, wrapped)
    for functions in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks):
        if original in functions:
            functions.add(wrapped)
