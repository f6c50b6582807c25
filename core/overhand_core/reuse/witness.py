"""Noting what a job's running code looks at, so that its work is reused only while that lasts.

Python tells an audit hook of each file that it opens and each folder that it lists, and `os.stat`
is wrapped. A compiled library opens files without Python, so those are found in three other ways:
the paths that the job's code or its records hold, those that the library's Python half tidies up,
and the files that are open when a task ends.

A process runs many tasks, and what one of them has loaded may serve the next. So all that the
process has looked at counts for each task from then on.
"""

import contextlib
import importlib.util
import os
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from types import FrameType
from typing import Any
from urllib.parse import unquote, urlsplit

from overhand_core.origins import is_local
from overhand_core.packages.sites import Sites

from .callers import Caller, caller_of, is_in_a_task
from .imported import Imported
from .listening import listening
from .looks import MOST_LOOKS, Looks
from .manifests import files_named_in
from .seen import How, Seen, current_folder, this_python, what_changed

__all__ = ["Seen", "Witness", "what_changed"]

_OF_THE_JOB = (Caller.JOB, Caller.PACKAGE)
_READ_BY_C = ("TZ", "LANG", "LC_ALL", "LC_CTYPE")  # of the environment, without Python being told
_imported = Imported()  # It outlasts a witness, as the modules do.


class Witness:
    """Make it before the job's code is loaded. It watches all threads until it is closed."""

    def __init__(self, folder: bytes = b"") -> None:
        """`folder` is the current one, if loading the job will change that."""
        self._variables = set(_READ_BY_C)
        self._looks, self._started_ns = Looks(), time.time_ns()
        self._folder = folder or current_folder()
        self._busy: set[int] = set()  # the threads on which it is itself looking at files
        self._lock = threading.Lock()
        self._has_libraries = False  # whether the attempt's code may open files unseen
        self._own_site = ""
        self._pid = os.getpid()
        self._open_before = dict(_open_files())
        for path in (path for path, is_read in self._open_before.items() if not is_read):
            self._looks.note_writing(path)
        self._wide = {self._folder, os.fsencode(sys.prefix), os.path.expanduser(b"~")}
        self._closing = contextlib.ExitStack()
        self._closing.enter_context(listening(self._hear))

    def close(self) -> None:
        self._closing.close()

    @property
    def is_crowded(self) -> bool:
        """Whether a new process should take over, so that later tasks depend on fewer files."""
        return len(self._looks) > MOST_LOOKS // 100

    def expect(self, held: Iterable[str], own: Iterable[str | os.PathLike[str]]) -> None:
        """Before each attempt. `held` are its stage's `paths`.

        `own` are the files and folders that the engine gives it: scratch, staging and side files.
        """
        with self._at_work():
            ignored = [_absolute(path) for path in own if path]
            self._looks.ignore(ignored)
            self._wide.update(os.path.dirname(one) for one in ignored if not os.path.isfile(one))
            self._has_libraries = bool(held := list(held))
            for path in held:
                self._suspect(_absolute(path))

    def expect_packages(self, sites: Sites) -> None:
        """Fingerprints cover all that came with the job, but for its own unimported modules."""
        self._looks.ignore(map(os.fsencode, filter(None, sites)))
        self._own_site = sites.own

    def seen(self) -> Seen | str:
        """After an attempt. Text is the reason why its work cannot be kept."""
        with self._at_work():
            for path, is_read in _open_files():
                if is_read and path not in self._open_before and os.path.isfile(path):
                    self._looks.suspect(path)
            looks, packages = self._looks.settled(), _imported.packages(self._started_ns)
        if replaced := _imported.replaced:
            return f"{replaced} changed while it ran"
        variables = dict.fromkeys(sorted(self._variables), "")
        return self._looks.doubt or Seen(this_python(), packages, looks, self._folder, variables)

    @contextlib.contextmanager
    def _at_work(self) -> Iterator[None]:
        self._busy.add(thread := threading.get_ident())
        try:
            with self._lock:
                yield
        finally:
            self._busy.discard(thread)

    def _hear(self, kind: str, arguments: tuple[Any, ...], frame: FrameType) -> None:
        if threading.get_ident() in self._busy or os.getpid() != self._pid:
            return
        if kind == "variable" and isinstance(arguments[0], str) and arguments[0] in self._variables:
            return  # It may be read for every record.
        with self._at_work():
            try:
                self._note(kind, arguments, frame)
            except (TypeError, ValueError):  # It is no path, as the call itself will say.
                pass
            except OSError as error:
                self._looks.doubt = f"its files could not be watched: {error.strerror}"

    def _note(self, kind: str, arguments: tuple[Any, ...], frame: FrameType) -> None:
        looks, caller = self._looks, caller_of(frame)
        match kind, *arguments:
            case "feed", *_ if self._has_libraries:
                for named in files_named_in(*arguments):
                    self._suspect(_absolute(named))
            case ("submit",) if is_in_a_task(frame):
                looks.doubt = "it ran a job of its own, whose files cannot be seen"
            case _ if caller is Caller.NO_MATTER:
                pass
            case "variable", name:
                self._variables.add(os.fsdecode(name))
            case ("open", path, *_) | ("import", _, path, *_) if caller is Caller.IMPORTER:
                self._note_import(os.fsdecode(path))
            case "open", path, _, flags:
                self._note_open(_absolute(path), int(flags))
            case _ if caller not in _OF_THE_JOB:
                pass
            case "start", *_:
                looks.doubt = "it started another process, whose files cannot be seen"
            case "list", path:
                if isinstance(path, int):
                    path = os.readlink(f"/proc/self/fd/{path}")
                looks.note(_absolute(path or "."), How.LISTED)
            case "ask", path:
                looks.note(_absolute(path), How.ASKED_AFTER)
            case "tidy", path if caller is Caller.PACKAGE:
                if os.path.exists(path := _absolute(path)):
                    self._suspect(path)
            case ("mkdir", path, *_) if not os.path.exists(path):
                looks.note_making(_absolute(path))
            case "rename", _, path, *_:
                looks.note_making(_absolute(path))
            case "connect", database:
                self._note_database(os.fsdecode(database))
            case "load", path if "/" in os.fsdecode(path):
                looks.note(_absolute(path), How.READ)

    def _note_open(self, path: bytes, flags: int) -> None:
        self._note_module(os.fsdecode(path))
        if flags & (os.O_TRUNC | os.O_EXCL):
            self._looks.note_making(path)
        elif flags & os.O_ACCMODE == os.O_WRONLY:
            self._looks.note_writing(path)
        else:
            self._looks.note(path, How.READ)

    def _note_import(self, path: str) -> None:
        """Of a module of the user's that was not sent, but is found on the disk."""
        if path.endswith(".pyc") and "__pycache__" in path:
            path = importlib.util.source_from_cache(path)
        self._note_module(path)
        if ".pyc" not in path and is_local(path):
            self._looks.note(_absolute(path), How.READ)

    def _note_module(self, path: str) -> None:
        if self._own_site and path.startswith(self._own_site) and path.endswith(".py"):
            name = os.path.relpath(path, self._own_site)
            self._looks.doubt = f"it loaded {name}, which no import statement names"

    def _note_database(self, name: str) -> None:
        if name.startswith("file:"):
            name = unquote(urlsplit(name).path)
        if name not in ("", ":memory:"):
            self._looks.note(_absolute(name), How.READ)
            self._looks.note(_absolute(f"{os.path.realpath(name)}-wal"), How.JOURNAL)

    def _suspect(self, path: bytes) -> None:
        """Unless it is a package's own, or holds so much else that nobody would read it whole."""
        inside = os.path.join(path, b"")
        is_wide = any(os.path.join(one, b"").startswith(inside) for one in self._wide)
        if not is_wide and is_local(os.fsdecode(path)):
            self._looks.suspect(path)


def _absolute(path: Any) -> bytes:
    """Links are left as they are, so that to point one elsewhere is a change. Hence `..` stays."""
    joined = os.path.join(current_folder(), os.fsencode(path))
    return joined if b".." in joined else os.path.normpath(joined)


def _open_files() -> Iterator[tuple[bytes, bool]]:
    """Each with whether it is open for reading. Only Linux tells."""
    for name in os.listdir(b"/proc/self/fd") if os.path.isdir("/proc/self/fd") else ():
        with contextlib.suppress(OSError):
            link = b"/proc/self/fd/" + name
            yield os.readlink(link), bool(os.lstat(link).st_mode & 0o400)
