"""Files that the job's code leaves on a worker, where the client would never see them.

Python tells an audit hook of each file that it writes. Compiled code and other programs tell
nobody, but they mostly write to a relative path. So where the worker's own folder is empty, as on
Compose, and thus has nothing to offer, the process works in a folder of its own, which is listed.

Temporary files and caches are not meant for the client. They are known by being gone at the task's
end, by their place, by being read again, or by a library having chosen where they are.
"""

import contextlib
import os
import sys
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import FrameType
from typing import Any

from overhand_core.callers import CallerKind, caller_of
from overhand_core.errors import Error

_EVENTS = {"open", "os.mkdir", "os.rename"}


class LeftFiles:
    """Make one before the job's code is loaded. It watches until the process ends."""

    def __init__(self, shared: Iterable[str], scratch: str) -> None:
        """`shared` are the folders that the client has too. `scratch` is the engine's."""
        # For each folder, whether a file there is lost. The nearest above a file decides.
        self._loses = {Path("/"): True} | {Path(folder).resolve(): False for folder in shared}
        self._working_folder, self._is_own = Path.cwd(), False
        if self._loses[self._deciding_folder(self._working_folder)]:
            if os.access(".", os.R_OK) and not os.listdir():
                os.chdir(tempfile.mkdtemp(dir=scratch))
                self._working_folder, self._is_own = Path.cwd(), True
            self.watch(self._working_folder)
        for temporary in scratch, tempfile.gettempdir(), "/tmp":
            self._loses[Path(temporary).resolve()] = False
        self._folders_made: set[Path] = set()  # by the user's own code
        self._written: set[Path] = set()
        self._not_for_the_client: set[Path] = set()
        sys.addaudithook(self._hear)

    def watch(self, folder: Path) -> None:
        """Files in this folder are lost, wherever it is."""
        self._loses[folder.resolve()] = True

    @contextlib.contextmanager
    def refused(self) -> Iterator[None]:
        """Around a task. What loading has left, such as a model, counts if the task adds to it."""
        before = self._sizes()
        yield
        left = sorted(path for path, _ in self._sizes().items() - before.items())
        if not left:
            return
        folder = self._working_folder
        name = left[0].relative_to(folder) if left[0].is_relative_to(folder) else left[0]
        others = f" and {len(left) - 1:,} more" if len(left) > 1 else ""
        raise Error(
            f"The job left the file {str(name)!r}{others} on a worker, where the client will never "
            "see it. To keep files, give (path, bytes) pairs and write them with "
            "`.write(folder, overhand.WholeFiles())`, or a job's `output_format`. Make temporary "
            "files with `tempfile`. If the client does have the folder, name it in the master's "
            "--share."
        )

    def _sizes(self) -> dict[Path, int]:
        self._written = {path for path in self._written.copy() if path.is_file()}
        listed = self._working_folder.rglob("*") if self._is_own else ()
        files = self._written.union(filter(Path.is_file, listed)) - self._not_for_the_client
        return {path: path.stat().st_size for path in files if self._is_lost(path)}

    def _deciding_folder(self, path: Path) -> Path:
        return next(folder for folder in (path, *path.parents) if folder in self._loses)

    def _is_lost(self, path: Path) -> bool:
        path = path.resolve()
        folder = self._deciding_folder(path)
        # A file system that somebody has mounted is there to be seen from outside.
        is_mounted = path.parent.stat().st_dev != folder.stat().st_dev
        names = path.relative_to(folder).parts
        is_a_cache = any(name.startswith(".") or "cache" in name.lower() for name in names)
        return self._loses[folder] and not is_mounted and not is_a_cache

    def _hear(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event not in _EVENTS:
            return
        named = arguments[1 if event == "os.rename" else 0]
        frame: FrameType | None = sys._getframe().f_back
        if isinstance(named, int) or not frame:
            return
        path = Path(os.path.abspath(os.fsdecode(named)))
        if event == "open" and arguments[2] & os.O_ACCMODE == os.O_RDONLY:
            is_listed = self._is_own and path.is_relative_to(self._working_folder)
            if path in self._written or (is_listed and path.exists()):
                self._not_for_the_client.add(path)
            return
        caller = caller_of(frame)
        if str(frame.f_globals.get("__name__")).startswith("logging"):
            self._not_for_the_client.add(path)
        elif event == "os.mkdir":
            if caller is CallerKind.JOB:
                self._folders_made.add(path)
        elif caller is CallerKind.JOB or (
            caller is CallerKind.PACKAGE and self._was_chosen_by_the_user(named, path)
        ):
            self._written.add(path)

    def _was_chosen_by_the_user(self, named: Any, path: Path) -> bool:
        """A library that chooses for itself names a folder in full, and makes it itself."""
        return not os.path.isabs(named) or not self._folders_made.isdisjoint(path.parents)
