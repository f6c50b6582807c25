"""Hearing of all that Python does with files, processes and the environment, on any thread."""

import contextlib
import functools
import os
import sys
import threading
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

from overhand_core.audit import FEEDING, SUBMITTING

from .seen import EVERY_VARIABLE

# Takes the kind of thing that is being done, its arguments, and the frame that is doing it.
Listener = Callable[[str, tuple[Any, ...], FrameType], None]

_STARTING = ("subprocess.Popen", "os.system", "os.exec", "os.posix_spawn", "os.fork", "os.forkpty")
_AUDITED = dict.fromkeys(_STARTING, "start") | {
    SUBMITTING: "submit",
    FEEDING: "feed",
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
_listeners: list[Listener] = []
_unwrapping = contextlib.ExitStack()
_changing = threading.Lock()


@contextlib.contextmanager
def listening(listener: Listener) -> Iterator[None]:
    with _changing:
        if not _listeners:
            _add_audit_hook()
            for name in ("stat", "lstat", "access", "readlink"):  # These raise no audit event.
                _wrap(os, name, _asking)
            _watch_the_environment()
            _wrap(os, "fspath", _tidying)
            _wrap(os.path, "expanduser", _tidying)
        _listeners.append(listener)
    try:
        yield
    finally:
        with _changing:
            _listeners.remove(listener)
            if not _listeners:
                _unwrapping.close()


def _tell(kind: str, arguments: tuple[Any, ...], frame: FrameType | None) -> None:
    if frame:
        for listener in _listeners[:]:
            listener(kind, arguments, frame)


@functools.cache
def _add_audit_hook() -> None:
    """Once, since it can never be removed."""

    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        if event in _AUDITED and _listeners:
            _tell(_AUDITED[event], arguments, sys._getframe().f_back)

    sys.addaudithook(audit)


def _asking(original: Callable[..., Any], path: Any, *arguments: Any, **options: Any) -> Any:
    if options.get("dir_fd") is None:
        _tell("ask", (path,), sys._getframe().f_back)
    return original(path, *arguments, **options)


def _tidying(original: Callable[..., Any], path: Any) -> Any:
    # Joining or splitting a path comes here too, perhaps for every record.
    frame = sys._getframe().f_back
    if frame and frame.f_globals.get("__name__") not in _HANDLING_PATHS:
        _tell("tidy", (path,), frame)
    return original(path)


def _watch_the_environment() -> None:
    """`os.getenv`, `in` and `os.environb` all come through these two."""
    kind = type(os.environ)
    get, iterate = kind.__getitem__, kind.__iter__

    def getting(environment: Any, name: Any) -> Any:
        _tell("variable", (name,), sys._getframe().f_back)
        return get(environment, name)

    def iterating(environment: Any) -> Any:
        _tell("variable", (EVERY_VARIABLE,), sys._getframe().f_back)
        return iterate(environment)

    for method, new in ("__getitem__", getting), ("__iter__", iterating):
        _unwrapping.callback(setattr, kind, method, getattr(kind, method))
        setattr(kind, method, new)


def _wrap(owner: object, name: str, wrapper: Callable[..., Any]) -> None:
    original = getattr(owner, name)
    new = functools.wraps(original)(functools.partial(wrapper, original))
    setattr(owner, name, new)
    _unwrapping.callback(setattr, owner, name, original)
    for able in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks):
        if original in able:
            able.add(new)
            _unwrapping.callback(able.discard, new)
