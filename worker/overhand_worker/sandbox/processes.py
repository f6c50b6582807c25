"""The agent's side of its task processes."""

import asyncio
import contextlib
import os
import pickle
import signal
import socket
from collections.abc import Callable
from typing import Any

from overhand_core import limits
from overhand_core.plan.results import Failure, FailureKind
from overhand_core.plan.tasks import AttemptId
from overhand_core.profile.model import LiveProfile
from overhand_core.task.assignment import Assignment

from . import forkserver
from .killing import kill_descendants, kill_group
from .messages import LENGTH, AttemptEnded, Hold, Leave, ProgressUpdate, framed
from .printing import OnPrint, OutputCapture
from .probing import StackProbe

_SECONDS_TO_LOAD = 120  # A job's imports may be slow, however short its task_timeout is.
_SECONDS_TO_BREAK_OFF = 2  # for a process to stop its attempt, and leave its functions
_SECONDS_OF_SLACK = 0.5  # Updates come at intervals.
_SECONDS_A_TICK = 0.25
_TICKS_BETWEEN_PROBES = 4
_READ_BYTES = 64 << 10  # A larger buffer would be mapped and unmapped for every message.


class TaskProcess:
    def __init__(self, job: str, control: socket.socket, stdout: int, stderr: int, status: int):
        self.job = job
        self._control, self._status = control, status
        self._output = OutputCapture(stdout, stderr)
        self._messages: asyncio.Queue[Any] = asyncio.Queue()
        self._received = bytearray()
        self._pid: int | None = None
        self._must_die = False  # as soon as its pid is known
        self._may_have_children = False  # that an unfinished attempt has started
        self._has_loaded = self._has_assignment = self._is_in_attempt = False
        self._seconds_left = 0.0  # until its attempt times out, unless it makes progress
        self.is_fresh = True  # whether it is fit for another attempt
        self.has_entered = False  # whether it may have functions to leave
        self._on_print: OnPrint = lambda text, is_stderr: None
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
        on_print: OnPrint,
    ) -> AttemptEnded:
        timeout = assignment.config.timeout
        patience = self._seconds_left = timeout + _SECONDS_OF_SLACK
        self._may_have_children, self._has_assignment, self._on_print = True, False, on_print
        if not self._has_loaded:
            self._seconds_left = max(patience, _SECONDS_TO_LOAD)
            on_progress(ProgressUpdate(0, None, is_loading=True))
        probe = StackProbe(assignment.scratch, on_progress)
        with self._output.to(on_print):
            deadline = asyncio.timeout(None)
            self._tick_later(deadline, probe, 1)
            try:
                async with deadline:
                    await self._send((bundle_path, assignment))
                    self._has_assignment = self._is_in_attempt = True
                    while True:
                        message = await self._messages.get()
                        if isinstance(message, LiveProfile):
                            probe.heard(message)
                        elif not isinstance(message, ProgressUpdate):
                            break
                        elif message.is_loading:
                            self.has_entered = True
                            self._seconds_left = max(patience, limits.SECONDS_TO_ENTER)
                        elif message.has_moved:
                            self._seconds_left = patience
                        on_progress(message)
            except TimeoutError:
                return AttemptEnded(await self._time_out(timeout, probe.last_location()))
            finally:
                self._next_tick.cancel()
            self._has_loaded, self._is_in_attempt = True, False
            if isinstance(message, AttemptEnded):
                self.is_fresh, outcome = message.is_fresh, message.outcome
                self._may_have_children = isinstance(outcome, Failure) or bool(outcome.stopped_by)
                return message
            cause = _describe_exit(message)
            return AttemptEnded(Failure(FailureKind.CRASH, cause + self._output.stderr_tail()))

    def _tick_later(self, deadline: asyncio.Timeout, probe: StackProbe, ticks: int) -> None:
        """Time the attempt in ticks, so that a pause of the machine, however long, is only one."""

        def tick() -> None:
            self._seconds_left -= _SECONDS_A_TICK
            if self._seconds_left < 0:
                deadline.reschedule(0)
                return
            self._tick_later(deadline, probe, ticks + 1)
            if self._pid and ticks % _TICKS_BETWEEN_PROBES == 0:
                probe.check(self._pid)

        self._next_tick = self._loop.call_later(_SECONDS_A_TICK, tick)

    def tell(self, message: AttemptId | Hold) -> None:
        """An attempt's id asks it to shed."""
        if self._has_assignment:  # Until then, this could land in the middle of the assignment.
            with contextlib.suppress(OSError):
                self._control.send(framed(message))

    async def leave(self) -> str:
        """Have the process exit the context managers that it has entered. Return any problem."""
        if not (self.has_entered and self._has_assignment and self.is_alive):
            return ""
        seconds = _SECONDS_TO_BREAK_OFF if self._is_in_attempt else limits.SECONDS_TO_LEAVE
        with self._output.to(self._on_print), contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._send(Leave())
                message = await self._messages.get()
                while isinstance(message, ProgressUpdate | LiveProfile | AttemptEnded):
                    message = await self._messages.get()
                return message.problem if isinstance(message, Leave) else _describe_exit(message)
        return "" if self._is_in_attempt else f"It took more than {seconds} s."

    async def _send(self, message: object) -> None:
        with contextlib.suppress(OSError):  # If the process has died, its exit code is coming.
            await self._loop.sock_sendall(self._control, framed(message))

    async def _time_out(self, timeout: float, last_location: str) -> Failure:
        if self._pid and self.is_alive:
            with contextlib.suppress(ProcessLookupError, TimeoutError):
                os.kill(self._pid, signal.SIGUSR2)  # It answers by printing where it is stuck.
                await asyncio.wait_for(self._exited.wait(), 1)
        return Failure(
            FailureKind.TIMEOUT,
            f"The task timed out: it read, wrote and counted nothing for {timeout:g} s. If it is "
            "only slow, raise task_timeout, or call self.count() as it works."
            f"{last_location}{self._output.stderr_tail()}",
        )

    async def kill(self) -> None:
        """Stop the process and whatever it has started, and close its socket and pipes."""
        self._must_die = True
        if self._pid and self.is_alive:
            if self._may_have_children:
                kill_descendants(self._pid)
            kill_group(self._pid)
        await self._exited.wait()
        self._loop.remove_reader(self._control)
        self._control.close()
        self._output.close()

    def _receive(self) -> bool:
        """Queue the whole messages that have arrived. Return whether there was any data."""
        try:
            data = self._control.recv(_READ_BYTES)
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
            message = pickle.loads(received[LENGTH.size : end])
            if message is not None:
                self._messages.put_nowait(message)
            del received[:end]
        return bool(data)

    def _read_status(self) -> None:
        """The fork server writes the process's pid, and later its exit code."""
        data = os.read(self._status, forkserver.NUMBER.size)
        number = forkserver.NUMBER.unpack(data)[0] if data else None
        if self._pid is None and number:
            self._pid = number
            if self._must_die:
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
