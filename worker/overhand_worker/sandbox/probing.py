"""Finding where a task is when it holds the GIL, as a runaway regular expression does.

The task's own sampler cannot run then. But faulthandler can, and writes the stack to a file.
"""

import contextlib
import faulthandler
import os
import re
import signal
import sys
import time
from collections.abc import Callable
from pathlib import Path

import psutil
from msgspec.structs import replace

from overhand_core.origins import is_local
from overhand_core.profile.model import Frame, LiveProfile, Profile

_SIGNAL = signal.SIGWINCH  # A process that is not ready for this one ignores it.
_SILENT_SECONDS = 3
_BUSY_SECONDS = 0.05  # between checks; to wait for the GIL takes less
_NOT_SHOWN = "<frozen |.*/overhand_(?:core|worker)/"
_FRAME = re.compile(rf'^  File "(?!{_NOT_SHOWN})(.*)", line (\d+) in (.*)$', re.M)


def _file_of(pid: int, scratch: str) -> Path:
    return Path(scratch).with_name(f"stack-{pid}")


def answer_probes(scratch: str) -> None:
    """For the task process. The file is beside the attempt's folder, and goes with the job."""
    descriptor = os.open(_file_of(os.getpid(), scratch), os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    faulthandler.register(_SIGNAL, descriptor, all_threads=False)


class StackProbe:
    """For the agent. While an attempt sends no live profiles, this makes them up from that file."""

    def __init__(self, scratch: str, report: Callable[[LiveProfile], object]) -> None:
        self._scratch, self._report = scratch, report
        self._used: dict[int, float] = {}  # each thread's processor time, at the last check
        self.heard(LiveProfile(Profile()))

    def heard(self, live_profile: LiveProfile) -> None:
        self._last, self._heard_at = live_profile, time.monotonic()

    def last_location(self) -> str:
        """Unlike a stack dump, this covers calls on other threads and on the event loop."""
        own = [frame for frame in self._last.stack if frame.is_own]
        if not own:
            return ""
        return f"\n\nIt was last seen at {own[-1].place}: {own[-1].source}".removesuffix(": ")

    def check(self, pid: int) -> None:
        """Call this about once a second."""
        silence = time.monotonic() - self._heard_at
        if silence < _SILENT_SECONDS:
            return
        with contextlib.suppress(OSError, psutil.Error):
            file = _file_of(pid, self._scratch)
            found = _FRAME.findall(file.read_text(errors="replace"))  # the previous answer
            os.truncate(file, 0)
            os.kill(self._busiest_thread(pid), _SIGNAL)
            if found:
                stack = tuple(
                    Frame(name, f"{Path(path).name}:{line}", is_own=is_local(path))
                    for path, line, name in reversed(found)
                )
                self._last = replace(self._last, stack=stack)
                self._report(replace(self._last, still_seconds=self._last.still_seconds + silence))

    def _busiest_thread(self, pid: int) -> int:
        """With `concurrency`, that is not the main thread. Only Linux can signal one thread."""
        if sys.platform != "linux":
            return pid
        before, threads = self._used, psutil.Process(pid).threads()
        self._used = {thread.id: thread.user_time + thread.system_time for thread in threads}
        since = {thread: used - before.get(thread, 0) for thread, used in self._used.items()}
        busiest = max(since, key=since.__getitem__, default=pid)
        return busiest if since.get(busiest, 0) > _BUSY_SECONDS else pid
