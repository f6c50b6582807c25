"""Turning what the hooks hear into a task's dependencies."""

import contextlib
import glob
import importlib.util
import os
import stat
import sys
import threading
from collections.abc import Iterable, Iterator, Sequence
from types import FrameType
from typing import Any
from urllib.parse import unquote, urlsplit

from overhand_core.callers import CallerKind, caller_of
from overhand_core.origins import is_local
from overhand_core.packages.sites import Sites
from overhand_core.reuse.dependencies import EVERY_VARIABLE, Access, Dependencies, current_folder

from .files import MOST_FILES, FileTracker
from .hooks import install_hooks
from .manifests import files_named_in
from .packages import PackageTracker

# These variables always count, since they are read where no hook hears of it, as by C.
_ALWAYS_READ = (
    "TZ LANG LANGUAGE LC_ALL LC_COLLATE LC_CTYPE LC_MESSAGES LC_MONETARY LC_NUMERIC LC_TIME "
    "HOME PYTHONPATH"
)
# On Linux, this has a link to each open file, whose mode says whether it is open for reading.
_OPEN_FILES = "/proc/self/fd"


class DependencyTracker:
    """Make one before the job's code is loaded. It tracks every thread, until the process ends."""

    def __init__(self, folder: bytes, sites: Sites) -> None:
        """`folder` is the job's current one, if that is not the worker's."""
        if folder:  # Loading would change to it, but the paths that `begin` takes may be relative.
            os.chdir(folder)
        self._variables = set(_ALWAYS_READ.split())
        self._packages = PackageTracker()
        self._files = FileTracker()
        # Fingerprints cover all that came with the job, but for its own unimported modules.
        self._files.ignored.update(map(os.fsencode, filter(None, sites)))
        self._own_site = sites.own
        # Nobody would read these whole, or any folder above them.
        self._broad_folders = {current_folder(), os.fsencode(sys.prefix), os.path.expanduser(b"~")}
        self._has_libraries = False  # whether the attempt's code may open files without Python
        self._lock = threading.Lock()
        self._busy_thread = 0  # the one on which the tracker is itself using files
        self._pid = os.getpid()
        install_hooks(self._hear)

    @property
    def doubt(self) -> str:
        """Why the work of this process cannot be reused, if it cannot."""
        return self._packages.doubt or self._files.doubt

    @property
    def is_crowded(self) -> bool:
        """Whether a new process should take over, so that later tasks depend on fewer files."""
        return len(self._files.used) > MOST_FILES // 100

    def begin(self, named_paths: Sequence[str], engine_paths: Iterable[str]) -> None:
        """Before each attempt.

        `named_paths` are those that its code holds. `engine_paths` are the folders that the engine
        gives it, for scratch, staging and side files, which do not count.
        """
        with self._untracked():
            for path in map(_absolute, filter(None, engine_paths)):
                self._files.ignored.add(path)
                self._broad_folders.add(os.path.dirname(path))
            self._has_libraries = bool(named_paths)
            for path in map(_absolute, named_paths):
                self._suspect(path)

    def dependencies(self, task_facts: Iterable[str]) -> Dependencies | None:
        """After an attempt. There are none if there is `doubt`."""
        with self._untracked():
            for link in glob.glob(f"{_OPEN_FILES}/*"):
                with contextlib.suppress(OSError):
                    path = os.fsencode(os.readlink(link))
                    if os.lstat(link).st_mode & stat.S_IRUSR and os.path.isfile(path):
                        self._files.suspect(path)
            files = self._files.stamps()
            self._packages.stamp_new_modules()
        if self.doubt:
            return None
        return Dependencies(
            files, self._packages.stamps, sorted(self._variables), sorted(task_facts)
        )

    @contextlib.contextmanager
    def _untracked(self) -> Iterator[None]:
        with self._lock:
            self._busy_thread = threading.get_ident()
            try:
                yield
            finally:
                self._busy_thread = 0

    def _hear(self, kind: str, arguments: tuple[Any, ...], frame: FrameType | None) -> None:
        if not frame or threading.get_ident() == self._busy_thread or os.getpid() != self._pid:
            return
        if kind == "variable" and isinstance(arguments[0], str) and arguments[0] in self._variables:
            return  # It may be read for every record.
        with self._untracked():
            try:
                self._note(kind, arguments, caller_of(frame))
            except (TypeError, ValueError):  # The argument is no path, as the call itself will say.
                pass
            except OSError as error:
                self._files.doubt = f"its files could not be watched: {error.strerror}"

    def _note(self, kind: str, arguments: tuple[Any, ...], caller: CallerKind) -> None:
        files = self._files
        match kind, *arguments:
            case "feed", *_ if self._has_libraries:
                for named in files_named_in(*arguments):
                    self._suspect(_absolute(named))
            case ("submit",):
                files.doubt = "it ran a job of its own, whose files cannot be seen"
            case ("environment",):
                self._variables.add(EVERY_VARIABLE)
            case _ if caller is CallerKind.IGNORED:
                pass
            case "variable", name:
                self._variables.add(os.fsdecode(name))
            case ("open", path, *_) | ("import", _, path, *_) if caller is CallerKind.IMPORTER:
                self._note_import(os.fsdecode(path))
            case "open", path, _, flags:
                self._note_open(_absolute(path), int(flags))
            case _ if caller in (CallerKind.IMPORTER, CallerKind.PACKAGE_IMPORT):
                pass
            case "start", *_:
                files.doubt = "it started another process, whose files cannot be seen"
            case "list", path:
                if isinstance(path, int):
                    path = os.readlink(f"{_OPEN_FILES}/{path}")
                files.note(_absolute(path or "."), Access.LIST)
            case "stat", path:
                files.note(_absolute(path), Access.STAT)
            case "tidy", path if caller is CallerKind.PACKAGE and os.path.exists(_absolute(path)):
                self._suspect(_absolute(path))
            case ("mkdir", path, *_) if not os.path.exists(path):
                files.note_making(_absolute(path))
            case "rename", _, path, *_:
                files.note_making(_absolute(path))
            case "connect", database:
                self._note_database(os.fsdecode(database))
            case "load", path if "/" in os.fsdecode(path):
                files.note(_absolute(path), Access.READ)

    def _note_open(self, path: bytes, flags: int) -> None:
        self._note_module(os.fsdecode(path))
        if flags & (os.O_TRUNC | os.O_EXCL):
            self._files.note_making(path)
        elif flags & os.O_ACCMODE == os.O_WRONLY:
            self._files.note_writing(path)
        else:
            self._files.note(path, Access.READ)

    def _note_import(self, path: str) -> None:
        """Of a module of the user's that was not sent, but is found on the disk."""
        if path.endswith(".pyc") and "__pycache__" in path:
            path = importlib.util.source_from_cache(path)
        self._note_module(path)
        if ".pyc" not in path and is_local(path):
            self._files.note(_absolute(path), Access.READ)

    def _note_module(self, path: str) -> None:
        if self._own_site and path.startswith(self._own_site) and path.endswith(".py"):
            name = os.path.relpath(path, self._own_site)
            self._files.doubt = f"it loaded {name}, which no import statement names"

    def _note_database(self, name: str) -> None:
        if name.startswith("file:"):
            name = unquote(urlsplit(name).path)
        if name not in ("", ":memory:"):
            self._files.note(_absolute(name), Access.READ)
            self._files.note(_absolute(f"{os.path.realpath(name)}-wal"), Access.JOURNAL)

    def _suspect(self, path: bytes) -> None:
        """Unless the path is a package's own, or holds one of the broad folders."""
        inside = os.path.join(path, b"")
        is_broad = any((folder + b"/").startswith(inside) for folder in self._broad_folders)
        if not is_broad and is_local(os.fsdecode(path)):
            self._files.suspect(path)


def _absolute(path: Any) -> bytes:
    """Links are left as they are, so that to point one elsewhere is a change. Hence `..` stays."""
    joined = os.path.join(current_folder(), os.fsencode(path))
    return joined if b".." in joined else os.path.normpath(joined)
