"""What the system says of a task's use of the processor and of memory."""

import contextlib
import functools
import sys
import threading
from pathlib import Path
from time import process_time

import psutil

_NEARLY_ALL = 0.9
_SMALL_PROCESS = 40 << 20  # Its peak is little more than Python itself needs.


class BusyClock:
    """Tells computing from waiting. Make it on the thread that does the work."""

    def __init__(self) -> None:
        self._statistics = f"/proc/self/task/{threading.get_native_id()}/schedstat"
        self._used, self._queued = process_time(), 0.0

    def restart(self) -> None:
        self._used = process_time()

    def share_of(self, seconds: float) -> float:
        """How much of the `seconds` since the last call was spent computing.

        Time in the queue for a core counts too, or a busy machine would look like a slow service.
        """
        before, self._used = self._used, process_time()
        busy = self._used - before
        if busy < _NEARLY_ALL * seconds:
            before, self._queued = self._queued, self._seconds_queued()
            busy += self._queued - before
        return 1 if busy >= _NEARLY_ALL * seconds else busy / seconds

    def _seconds_queued(self) -> float:
        try:
            return int(Path(self._statistics).read_bytes().split()[1]) / 1e9
        except OSError:  # Only Linux tells.
            return 0


class MemoryGauge:
    """The most memory that the process has held since `restart`.

    The system keeps only one peak for a process's whole life. If an earlier attempt set that, this
    attempt's is the highest of the sizes that were seen at the calls of `peak`.
    """

    def __init__(self) -> None:
        self._earlier_peak = self._highest = 0

    @functools.cached_property
    def _process(self) -> psutil.Process:
        """Made only when needed, since a tiny job would notice the time that it takes."""
        return psutil.Process()

    def restart(self) -> None:
        self._earlier_peak, self._highest = _lifetime_peak(), 0

    def peak(self) -> int:
        peak = _lifetime_peak()
        is_this_attempts = peak > self._earlier_peak or 0 < peak < _SMALL_PROCESS
        with contextlib.suppress(OSError, psutil.Error):  # The job may have every file open.
            seen = peak if is_this_attempts else self._process.memory_info().rss
            self._highest = max(self._highest, seen)
        return self._highest


def _lifetime_peak() -> int:
    if sys.platform == "win32":
        return 0
    import resource

    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
