"""Finding where a task is when it holds the GIL, as a runaway regular expression does.

Its own sampler cannot run then. But faulthandler can, and writes the stack to a file.
"""

import asyncio
import contextlib
import faulthandler
import os
import re
import signal
import sys
from collections.abc import Callable
from pathlib import Path

import psutil
from msgspec.structs import replace

from overhand_core.origins import is_local
from overhand_core.profile.model import Frame, LiveProfile, Profile

_SIGNAL = signal.SIGWINCH  # A process that is not ready for this one ignores it.
_SILENT_SECONDS, _SECONDS_BETWEEN_CHECKS = 3, 1
_BUSY_SECONDS = 0.05  # between checks; to wait for the GIL takes less
_NOT_SHOWN = "<frozen |.*/overhand_(?:core|worker)/"
_FRAME = re.compile(rf'^  File "(?!{_NOT_SHOWN})(.*)", line (\d+) in (.*)$', re.M)


def _file_of(pid: int, scratch: str) -> Path:
    return Path(scratch).with_name(f"stack-{pid}")


def answer_probes(scratch: str) -> None:
    """For the task process. The file is beside the attempt's folder, and goes with the job."""
    descriptor = os.open(_file_of(os.getpid(), scratch), os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    faulthandler.register(_SIGNAL, descriptor, all_threads=False)


class Probe:
    """For the agent. While an attempt sends no live profiles, this makes them up from that file."""

    def __init__(
        self, pid: Callable[[], int | None], scratch: str, report: Callable[[LiveProfile], object]
    ) -> None:
        self._pid, self._scratch, self._report = pid, scratch, report
        self._loop = asyncio.get_running_loop()
        self._next_check = self._loop.call_later(_SILENT_SECONDS, self._check)
        self._last, self._heard_at = LiveProfile(Profile()), self._loop.time()
        self._used: dict[int, float] = {}  # each thread's processor time, at the last check

    def heard(self, live_profile: LiveProfile) -> None:
        self._last, self._heard_at = live_profile, self._loop.time()

    def whereabouts(self) -> str:
        """Unlike a stack dump, this covers calls on other threads and on the event loop."""
        own = [frame for frame in self._last.stack if frame.is_own]
        if not own:
            return ""
        return f"\n\nIt was last seen at {own[-1].place}: {own[-1].source}".removesuffix(": ")

    def close(self) -> None:
        self._next_check.cancel()

    def _check(self) -> None:
        self._next_check = self._loop.call_later(_SECONDS_BETWEEN_CHECKS, self._check)
        silence = self._loop.time() - self._heard_at
        if silence < _SILENT_SECONDS or not (pid := self._pid()):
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
        """With `concurrency`, it is not the main one. Only Linux lets a signal be aimed at it."""
        if sys.platform != "linux":
            return pid
        before, threads = self._used, psutil.Process(pid).threads()
        self._used = {thread.id: thread.user_time + thread.system_time for thread in threads}
        since = {thread: used - before.get(thread, 0) for thread, used in self._used.items()}
        busiest = max(since, key=since.__getitem__, default=pid)
        return busiest if since.get(busiest, 0) > _BUSY_SECONDS else pid
