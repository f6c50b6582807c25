"""Files that the job's code leaves on a worker, where the client would never see them.

Python tells an audit hook of each file that it writes. Compiled code and other programs tell
nobody, but they mostly write to a relative path. So where the worker's own folder is empty, as on
Compose, and thus has nothing to offer, the process works in a folder of its own, which is listed.

Temporary files and caches are not meant for the client. They are known by being gone at the task's
end, by their place or name, or by a library having chosen where they are. Being read again is no
sign, since a program may check or hash what it has made.
"""

import contextlib
import os
import re
import stat
import sys
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from overhand_core.callers import CallerKind, caller_of, outside_python
from overhand_core.errors import Error

_EVENTS = {"open": 0, "os.mkdir": 0, "os.rename": 1, "sqlite3.connect": 0}  # with the path's place
_NAME_TO_IGNORE = re.compile(r"^\.|cache|\.(lock|tmp)$", re.IGNORECASE)
_Stamp = tuple[int, int] | None  # None if there is no such file


class LeftFiles:
    """Make one before the job's code is loaded. It watches until the process ends."""

    def __init__(self, shared: Iterable[str], scratch: str) -> None:
        """`shared` are the folders that the client has too. `scratch` is the engine's."""
        # For each folder, whether a file there is lost. The nearest above a file decides.
        self._loses = {Path("/"): True} | {Path(folder).resolve(): False for folder in shared}
        self._working_folder, self._is_own = Path.cwd(), False
        if self._loses[self._deciding_folder(self._working_folder)]:
            self.watch(self._working_folder)
            if os.access(".", os.R_OK) and not os.listdir():
                os.chdir(tempfile.mkdtemp(dir=scratch))
                self._working_folder, self._is_own = Path.cwd(), True
                self.watch(self._working_folder)
        for temporary in scratch, tempfile.gettempdir(), "/tmp":
            self._loses[Path(temporary).resolve()] = False
        self._folders_made: set[Path] = set()  # by the user's own code
        self._before: dict[Path, _Stamp] = {}  # how each file that may be written was till then
        self._logs: set[Path] = set()
        sys.addaudithook(self._hear)

    def watch(self, folder: Path) -> None:
        """Files in this folder are lost, wherever it is."""
        self._loses[folder.resolve()] = True

    @contextlib.contextmanager
    def refused(self) -> Iterator[None]:
        """Around a task. What loading has left, such as a model, counts if the task adds to it."""
        self._before = self._stamps()
        yield
        changed = self._stamps().items() - self._before.items()
        left = sorted(path for path, _ in changed if self._is_lost(path))
        if not left:
            return
        folder = self._working_folder
        name = left[0].relative_to(folder) if left[0].is_relative_to(folder) else left[0]
        others = f" and {len(left) - 1:,} more" if len(left) > 1 else ""
        raise Error(
            f"The job left the file {str(name)!r}{others} on a worker, where the client will never "
            "see it. To keep files, give (path, bytes) pairs and write them with "
            "`.write(folder, overhand.WholeFiles())`, or a job's `output_format`. Make temporary "
            "files with `tempfile`, and keep downloads in a folder called cache. If the client "
            "does have the folder, name it in the master's --share."
        )

    def _stamps(self) -> dict[Path, _Stamp]:
        listed = self._working_folder.rglob("*") if self._is_own else ()
        paths = {*self._before, *listed} - self._logs
        return {path: stamp for path in paths if (stamp := _stamp_of(path))}

    def _deciding_folder(self, path: Path) -> Path:
        return next(folder for folder in (path, *path.parents) if folder in self._loses)

    def _is_lost(self, path: Path) -> bool:
        path = path.resolve()
        folder = self._deciding_folder(path)
        # A file system that somebody has mounted is there to be seen from outside.
        is_mounted = path.parent.stat().st_dev != folder.stat().st_dev
        is_ignored = any(map(_NAME_TO_IGNORE.search, path.relative_to(folder).parts))
        return self._loses[folder] and not is_mounted and not is_ignored

    def _hear(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event not in _EVENTS or (event == "open" and arguments[2] & os.O_ACCMODE == os.O_RDONLY):
            return
        named, frame = arguments[_EVENTS[event]], sys._getframe().f_back
        if isinstance(named, int) or not frame:
            return
        path = Path(os.path.abspath(os.fsdecode(named)))
        caller = caller_of(frame)
        if caller is CallerKind.JOB:  # `os.makedirs` or `zipfile` may be working for a library.
            caller = caller_of(outside_python(frame))
        if str(frame.f_globals.get("__name__")).startswith("logging"):
            self._logs.add(path)
        elif event == "os.mkdir":
            if caller is CallerKind.JOB:
                self._folders_made.add(path)
        elif caller is CallerKind.JOB or (
            caller is CallerKind.PACKAGE and self._was_chosen_by_the_user(named, path)
        ):
            self._before.setdefault(path, _stamp_of(path))

    def _was_chosen_by_the_user(self, named: Any, path: Path) -> bool:
        """A library that chooses for itself names a folder in full, and makes it itself."""
        return not os.path.isabs(named) or not self._folders_made.isdisjoint(path.parents)


def _stamp_of(path: Path) -> _Stamp:
    """With the time, since a task that is tried again writes files of the same size."""
    with contextlib.suppress(OSError):
        status = path.stat()
        if stat.S_ISREG(status.st_mode):
            return status.st_size, status.st_ctime_ns
    return None
