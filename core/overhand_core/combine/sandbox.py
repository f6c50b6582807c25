"""A throwaway copy of this process, from which a hook's side effects do not get out.

It guards against accidents and not against malice. Every open descriptor leads to /dev/null and no
new one can be had, which also stops libraries written in C. Python's `open` still reads, and what
it writes goes nowhere. Other ways out, such as deleting or connecting, raise `Stopped`.
"""

import builtins
import contextlib
import functools
import gc
import io
import os
import pickle
import random
import resource
import signal
import sys
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")

_HOOK_SECONDS = 3  # for one call of a hook, which may be waiting for a thread that is not here
_IMPORT_SECONDS = 30
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
# Prefixes of the names of Python's audit events.
_FORBIDDEN_EVENTS = (
    "socket.",
    "subprocess.",
    "sqlite3.connect",
    "syslog.",
    "shutil.",
    "tempfile.",
    "os.chmod",
    "os.chown",
    "os.exec",
    "os.fork",
    "os.kill",
    "os.link",
    "os.mkdir",
    "os.posix_spawn",
    "os.remove",
    "os.rename",
    "os.rmdir",
    "os.setxattr",
    "os.symlink",
    "os.system",
    "os.truncate",
    "os.utime",
)


class Stopped(BaseException):
    """Not an Exception, so that a hook's own retries do not catch it."""


class Sandbox:
    """Making one cuts this process off from everything but the descriptor `kept`."""

    def __init__(self, kept: int) -> None:
        self.effects: list[str] = []  # that have been prevented
        gc.disable()  # A collection would copy every page that the two processes share.
        random.seed(0)
        sys.dont_write_bytecode = True
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        self.restart_timeout()
        _protect_shared_memory()
        nowhere = os.open(os.devnull, os.O_RDWR)
        for descriptor in set(map(int, os.listdir("/dev/fd"))) - {kept, nowhere}:
            os.dup2(nowhere, descriptor)
        sys.stdout = sys.stderr = open(nowhere, "w", errors="replace")  # noqa: SIM115
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        self._limits = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (0, self._limits[1]))
        builtins.open = io.open = functools.partial(self._open, builtins.open)
        builtins.__import__ = functools.partial(self._import, builtins.__import__)
        sys.addaudithook(self._audit)

    def restart_timeout(self) -> None:
        """Call this before each call of a hook."""
        signal.alarm(_HOOK_SECONDS)

    @contextlib.contextmanager
    def _allowing_descriptors(self) -> Iterator[None]:
        before = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, self._limits)
        try:
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_NOFILE, before)

    def _open(self, real: Any, file: Any, mode: str = "r", *more: Any, **options: Any) -> Any:
        if set(mode) & set("wax+"):
            self.effects.append(f"writes to {file}")
            file, mode = os.devnull, mode.replace("x", "w")
        with self._allowing_descriptors():
            return real(file, mode, *more, **options)

    def _import(self, real: Any, *arguments: Any, **options: Any) -> Any:
        left = signal.alarm(_IMPORT_SECONDS)
        try:
            with self._allowing_descriptors():
                return real(*arguments, **options)
        finally:
            signal.alarm(left)

    def _audit(self, event: str, details: tuple[Any, ...]) -> None:
        is_writing = event == "open" and details[0] != os.devnull and details[2] & _WRITING
        if is_writing or (event.startswith(_FORBIDDEN_EVENTS) and event != "socket.gethostname"):
            self.effects.append(f"calls {event.removesuffix('.__new__')}")
            raise Stopped


def run_sandboxed(work: Callable[[Sandbox], T]) -> T | None:
    """Return what `work` returns in a sandbox, or None if it crashed or hung."""
    reader, writer = os.pipe()
    # Python warns of forking beside other threads. If the copy hangs for that, its alarm ends it.
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        pid = os.fork()
    if pid == 0:
        try:
            with open(writer, "wb") as pipe:
                pickle.dump(work(Sandbox(kept=writer)), pipe)
        finally:
            os._exit(0)
    os.close(writer)
    try:
        with open(reader, "rb") as answers:
            answer: T = pickle.load(answers)
    except (EOFError, pickle.UnpicklingError):
        return None
    finally:
        with contextlib.suppress(ProcessLookupError, ChildProcessError):
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)
    return answer


def _protect_shared_memory() -> None:
    """A write to a mapped file, as np.memmap and SQLite make, needs no descriptor."""
    maps = Path("/proc/self/maps")
    if not maps.exists():
        return
    for line in maps.read_bytes().splitlines():
        if b" rw-s " not in line:
            continue
        import ctypes
        import mmap

        start, end = (int(address, 16) for address in line.split()[0].split(b"-"))
        ctypes.CDLL(None).mprotect(
            ctypes.c_void_p(start), ctypes.c_size_t(end - start), mmap.PROT_READ
        )
