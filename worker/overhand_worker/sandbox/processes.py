"""The agent's side of its task processes."""

import asyncio
import contextlib
import os
import pickle
import signal
import socket
from collections.abc import Callable, Mapping
from typing import Any

from overhand_core import limits
from overhand_core.plan.results import Failure, FailureKind, TaskResult
from overhand_core.plan.tasks import AttemptId
from overhand_core.profile.model import LiveProfile
from overhand_core.reuse.keeper import Basis
from overhand_core.task.assignment import Assignment

from . import forkserver
from .killing import kill_descendants, kill_group
from .messages import LENGTH, AttemptEnded, Hold, Leave, ProgressUpdate, framed
from .printing import Printing
from .probing import Probe

_SECONDS_TO_LOAD = 120  # A job's imports may be slow, however short its task_timeout is.
_SECONDS_TO_BREAK_OFF = 2  # an attempt, and leave its functions
_SECONDS_OF_SLACK = 0.5  # Updates come at intervals.
_SECONDS_A_TICK = 0.25


class _Silence:
    """Ends a wait after so many ticks. A pause of the machine, however long, is only one."""

    def __init__(self, wait: asyncio.Timeout, seconds: float) -> None:
        self.seconds_left = seconds
        self._wait, self._loop = wait, asyncio.get_running_loop()
        self._next_tick = self._loop.call_later(_SECONDS_A_TICK, self._tick)

    def _tick(self) -> None:
        self.seconds_left -= _SECONDS_A_TICK
        if self.seconds_left < 0:
            self._wait.reschedule(self._loop.time())
        else:
            self._next_tick = self._loop.call_later(_SECONDS_A_TICK, self._tick)

    def close(self) -> None:
        self._next_tick.cancel()


class TaskProcess:
    def __init__(self, job: str, control: socket.socket, stdout: int, stderr: int, status: int):
        self.job = job
        self._control, self._status = control, status
        self._printing = Printing(stdout, stderr)
        self._messages: asyncio.Queue[Any] = asyncio.Queue()
        self._received = bytearray()
        self._pid: int | None = None
        self._is_doomed = self._has_loaded = self._is_busy = False
        self._has_its_task = self._is_at_work = False
        self.is_fresh = True
        self.basis: Basis | None = None  # of its latest attempt
        self.bad_records: Mapping[int, dict[int, str]] = {}  # as in its latest `Ending`
        self.has_entered = False  # whether it may have functions to leave
        self._on_print: Callable[[str, bool], object] = lambda text, is_stderr: None
        self._loop = asyncio.get_running_loop()
        self._exited = asyncio.Event()
        control.setblocking(False)
        self._loop.add_reader(control, self._receive)
        self._loop.add_reader(status, self._read_status)

    @property
    def is_alive(self) -> bool:
        return not self._exited.is_set()

    async def run(
        self,
        bundle_path: str,
        assignment: Assignment,
        on_progress: Callable[[ProgressUpdate | LiveProfile], object],
        on_print: Callable[[str, bool], object],
    ) -> TaskResult | Failure:
        timeout = assignment.config.timeout
        patience = timeout + _SECONDS_OF_SLACK
        self._is_busy, self._has_its_task, self._on_print = True, False, on_print
        if not self._has_loaded:
            on_progress(ProgressUpdate(0, None, is_loading=True))
        probe = Probe(lambda: self._pid, assignment.scratch, on_progress)
        with self._printing.to(on_print), contextlib.closing(probe):
            try:
                first_wait = patience if self._has_loaded else max(patience, _SECONDS_TO_LOAD)
                async with asyncio.timeout(None) as wait:
                    with contextlib.closing(_Silence(wait, first_wait)) as silence:
                        await self._send((bundle_path, assignment))
                        self._has_its_task = self._is_at_work = True
                        while isinstance(
                            message := await self._messages.get(), ProgressUpdate | LiveProfile
                        ):
                            on_progress(message)
                            if isinstance(message, LiveProfile):
                                probe.heard(message)
                                continue
                            self.has_entered |= message.is_loading
                            if message.is_loading:
                                silence.seconds_left = max(patience, limits.SECONDS_TO_ENTER)
                            elif message.has_moved:
                                silence.seconds_left = patience
            except TimeoutError:
                return await self._time_out(timeout, probe.whereabouts())
            self._has_loaded, self._is_at_work = True, False
            if isinstance(message, AttemptEnded):
                self.is_fresh, self.basis = message.is_fresh, message.basis
                self.bad_records = message.bad_records
                outcome = message.outcome
                self._is_busy = not isinstance(outcome, TaskResult) or bool(outcome.stopped_by)
                return outcome
            cause = _describe_exit(message)
            return Failure(FailureKind.CRASH, f"{cause}{self._printing.last_words()}")

    def tell(self, message: AttemptId | Hold) -> None:
        """An attempt's id asks it to shed."""
        if self._has_its_task:  # Until then, this could land in the middle of the assignment.
            with contextlib.suppress(OSError):
                self._control.send(framed(message))

    async def leave(self) -> str:
        """Have it leave the functions that it has entered, and return what went wrong with that."""
        if not (self.has_entered and self._has_its_task and self.is_alive):
            return ""
        seconds = _SECONDS_TO_BREAK_OFF if self._is_at_work else limits.SECONDS_TO_LEAVE
        with self._printing.to(self._on_print), contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._send(Leave())
                while isinstance(
                    message := await self._messages.get(),
                    ProgressUpdate | LiveProfile | AttemptEnded,
                ):
                    pass
                return message.problem if isinstance(message, Leave) else _describe_exit(message)
        return "" if self._is_at_work else f"It took more than {seconds} s."

    async def _send(self, message: object) -> None:
        with contextlib.suppress(OSError):  # If it has died, that is on its way.
            await self._loop.sock_sendall(self._control, framed(message))

    async def _time_out(self, timeout: float, whereabouts: str) -> Failure:
        if self._pid and self.is_alive:
            with contextlib.suppress(ProcessLookupError, TimeoutError):
                os.kill(self._pid, signal.SIGUSR2)  # It answers by printing where it is stuck.
                await asyncio.wait_for(self._exited.wait(), 1)
        return Failure(
            FailureKind.TIMEOUT,
            f"The task timed out: it read, wrote and counted nothing for {timeout:g} s. If it is "
            "only slow, raise task_timeout, or call self.count() as it works."
            f"{whereabouts}{self._printing.last_words()}",
        )

    async def kill(self) -> None:
        """Stop the process and whatever it has started."""
        self._is_doomed = True
        if self._pid and self.is_alive:
            if self._is_busy:
                kill_descendants(self._pid)
            kill_group(self._pid)
        await self._exited.wait()

    def close(self) -> None:
        self._loop.remove_reader(self._control)
        self._control.close()
        self._printing.close()

    def _receive(self) -> bool:
        try:
            data = self._control.recv(1 << 20)
        except BlockingIOError:
            return False
        except OSError:
            data = b""
        if not data:
            self._loop.remove_reader(self._control)
        received = self._received
        received += data
        while len(received) >= LENGTH.size:
            end = LENGTH.size + LENGTH.unpack_from(received)[0]
            if len(received) < end:
                break
            if (message := pickle.loads(received[LENGTH.size : end])) is not None:
                self._messages.put_nowait(message)
            del received[:end]
        return bool(data)

    def _read_status(self) -> None:
        data = os.read(self._status, forkserver.NUMBER.size)
        number = forkserver.NUMBER.unpack(data)[0] if data else None
        if self._pid is None and number:
            self._pid = number
            if self._is_doomed:
                kill_group(number)
            return
        if number is None and self._pid:  # The fork server has died, and cannot do this.
            kill_group(self._pid)
        self._loop.remove_reader(self._status)
        os.close(self._status)
        while self._receive():
            pass
        self._messages.put_nowait(number)
        self._exited.set()


def _describe_exit(code: int | None) -> str:
    if code is None:
        return "The task's process crashed, along with the process that started it."
    if code >= 0:
        return f"The task's process crashed with exit status {code}."
    name = next((known.name for known in signal.Signals if known == -code), f"signal {-code}")
    if -code == signal.SIGKILL:
        return f"The task's process was killed by {name}, most likely because memory ran out."
    return f"The task's process crashed with {name} ({signal.strsignal(-code)})."
