"""Finding where a task is when it holds the GIL, as a runaway regular expression does.

Its own sampler cannot run then. But faulthandler can, and writes the stack to a file.
"""

import asyncio
import contextlib
import faulthandler
import os
import re
import signal
from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

from overhand_core.profile.model import Frame, Profile, Sighting

_SIGNAL = signal.SIGWINCH  # A process that is not ready for this one ignores it.
_SILENT_SECONDS, _SECONDS_BETWEEN_LOOKS = 3, 1
_FRAME = re.compile(r'^  File "(?!<|.*/overhand_(?:core|worker)/)(.*)", line (\d+) in (.*)$', re.M)


def _file_of(pid: int, scratch: str) -> Path:
    return Path(scratch).with_name(f"stack-{pid}")


def answer_probes(scratch: str) -> None:
    """For the task process. The file is beside the attempt's folder, and goes with the job."""
    descriptor = os.open(_file_of(os.getpid(), scratch), os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    faulthandler.register(_SIGNAL, descriptor, all_threads=False)


class Probe:
    """For the agent. While an attempt sends no sightings, this makes them up from that file."""

    def __init__(
        self, pid: Callable[[], int | None], scratch: str, report: Callable[[Sighting], object]
    ) -> None:
        self._pid, self._scratch, self._report = pid, scratch, report
        self._loop = asyncio.get_running_loop()
        self._next_look = self._loop.call_later(_SILENT_SECONDS, self._look)
        self._last, self._heard_at = Sighting(Profile()), self._loop.time()

    def heard(self, sighting: Sighting) -> None:
        self._last, self._heard_at = sighting, self._loop.time()

    def whereabouts(self) -> str:
        """Unlike a stack dump, this covers calls on other threads and on the event loop."""
        own = [frame for frame in self._last.stack if frame.is_own]
        return f"\n\nIt was last seen at {own[-1].place}: {own[-1].source}" if own else ""

    def close(self) -> None:
        self._next_look.cancel()

    def _look(self) -> None:
        self._next_look = self._loop.call_later(_SECONDS_BETWEEN_LOOKS, self._look)
        silence = self._loop.time() - self._heard_at
        if silence < _SILENT_SECONDS or not (pid := self._pid()):
            return
        with contextlib.suppress(OSError):
            file = _file_of(pid, self._scratch)
            found = _FRAME.findall(file.read_text(errors="replace"))  # its answer to the last look
            os.truncate(file, 0)
            os.kill(pid, _SIGNAL)
            frames = (Frame(name, f"{Path(path).name}:{line}") for path, line, name in found[::-1])
            if found:
                still = self._last.still_seconds + silence
                self._report(replace(self._last, stack=tuple(frames), still_seconds=still))
