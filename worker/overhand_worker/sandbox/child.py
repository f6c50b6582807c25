"""A task process: it loads one job's code, and runs that job's attempts one after another."""

import contextlib
import faulthandler
import gc
import os
import pickle
import queue
import signal
import socket
import struct
import sys
import threading
import time
from pathlib import Path
from typing import Any, NamedTuple

from overhand_core.code.loading import load
from overhand_core.code.program import Program
from overhand_core.plan.results import Failure, Outlook, TaskResult
from overhand_core.plan.tasks import AttemptId
from overhand_core.task.assignment import Assignment
from overhand_core.task.attempt import Attempt
from overhand_core.task.failure import explain, failure_of

from .killing import kill_descendants
from .threads import fit_threads

LENGTH = struct.Struct("Q")
_PULSE_SECONDS = 0.1


class Pulse(NamedTuple):
    """Sent while an attempt is making progress, or has work to shed."""

    fraction: float
    outlook: Outlook | None
    has_moved: bool = True  # The agent times the stretches in which it has not.
    is_loading: bool = False


class Hold(NamedTuple):
    """From the agent: whether the calls that `concurrency` limits have to wait."""

    is_held: bool


class Leave(NamedTuple):
    """From the agent: stop any attempt, and leave the functions. The answer has any error."""

    problem: str = ""


class Ending(NamedTuple):
    outcome: TaskResult | Failure
    is_fresh: bool  # whether the process is fit for another attempt


def framed(message: object) -> bytes:
    data = pickle.dumps(message)
    return LENGTH.pack(len(data)) + data


def serve(agent: socket.socket, scratch: str, slots: int) -> None:
    fit_threads(Path(scratch), slots)
    faulthandler.enable(all_threads=False)
    faulthandler.register(signal.SIGUSR2, all_threads=False, chain=True)
    with contextlib.suppress(OSError):  # When memory runs out, Linux should spare the agent.
        Path("/proc/self/oom_score_adj").write_text("500")
    sys.stdout, sys.stderr = (
        open(fd, "w", buffering=1, encoding="utf-8", errors="backslashreplace", closefd=False)  # noqa: SIM115
        for fd in (1, 2)
    )
    gc.set_threshold(20_000)
    _TaskProcess(agent).serve()


class _TaskProcess:
    def __init__(self, agent: socket.socket) -> None:
        self._agent = agent
        self._sending = threading.Lock()
        self._program: Program | None = None
        self._watch: _Watch | None = None
        self._pid = os.getpid()
        self._is_held = self._may_be_interrupted = False
        self._requests: queue.SimpleQueue[Any] = queue.SimpleQueue()

    def serve(self) -> None:
        threading.Thread(target=self._keep_pulsing, daemon=True).start()
        threading.Thread(target=self._keep_listening, daemon=True).start()
        while request := self._requests.get():
            if isinstance(request, Leave):
                self._send(Leave(self._leave()))
                continue
            outcome = self._run(*request)
            if os.getpid() != self._pid:
                return  # A hook forked, and the copy came back here.
            self._send(Ending(outcome, isinstance(outcome, TaskResult) and self._restore()))
            gc.collect()  # The attempt's buffers are held in cycles.

    def _send(self, message: object) -> None:
        """It follows all that has been printed, and any attempt's last pulse."""
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(ValueError, OSError):
                stream.flush()
        with self._sending:
            self._watch = None
            self._agent.sendall(framed(message))

    def _leave(self) -> str:
        try:
            if self._program:
                self._program.lasting.close()
        except BaseException as error:
            return explain(error)
        return ""

    def _interrupt(self, *_: object) -> None:
        if self._may_be_interrupted:
            raise KeyboardInterrupt

    def _keep_listening(self) -> None:
        """The agent sends an attempt's assignment, and later perhaps its id, to have it shed."""
        try:
            with contextlib.suppress(OSError), self._agent.makefile("rb") as messages:
                while header := messages.read(LENGTH.size):
                    self._hear(pickle.loads(messages.read(*LENGTH.unpack(header))))
        finally:
            self._requests.put(None)

    def _hear(self, message: object) -> None:
        watch = self._watch
        if isinstance(message, Hold):
            self._is_held = message.is_held
        elif not isinstance(message, AttemptId):
            self._is_held = False  # An assignment comes only while the master is there.
            self._requests.put(message)
        elif watch:
            watch.shed(message)
        if isinstance(message, Leave) and self._may_be_interrupted:
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGUSR1)

    def _run(self, bundle_path: str, assignment: Assignment) -> TaskResult | Failure:
        try:
            if not self._program:
                # What a killed task leaves in that folder is removed with the rest of the job.
                self._program = load(bundle_path, os.path.dirname(assignment.scratch))
                gc.freeze()
            attempt = Attempt(assignment, self._program)
            try:
                if any(step.enters is not None for step in assignment.config.steps):
                    signal.signal(signal.SIGUSR1, self._interrupt)
                    self._may_be_interrupted = True
                    self._send(Pulse(0, None, is_loading=True))
                    attempt.load()
                    self._send(Pulse(0, None))
                self._watch = _Watch(attempt, assignment)
                return attempt.run()
            finally:
                self._may_be_interrupted = False
        except BaseException as error:
            return failure_of(error, [assignment.scratch, *assignment.config.folders])

    def _restore(self) -> bool:
        try:
            return self._program is not None and self._program.restore()
        except Exception:  # A key's own __hash__, say. A new process needs none of that.
            return False

    def _keep_pulsing(self) -> None:
        while True:
            time.sleep(_PULSE_SECONDS)
            with self._sending:
                try:
                    pulse = self._watch and self._watch.pulse(self._is_held)
                    self._agent.sendall(framed(pulse))
                except OSError:  # The agent has gone, and perhaps the fork server too.
                    kill_descendants(self._pid)
                    os.killpg(0, signal.SIGKILL)


class _Watch:
    def __init__(self, attempt: Attempt, assignment: Assignment) -> None:
        self._activity, self._shedder = attempt.activity, attempt.shedder
        self._id, self._timeout = assignment.task.attempt, assignment.config.timeout
        self._mark: object = None
        self._reading_mark = 0
        self._next_close_look = 0.0

    def shed(self, attempt: AttemptId) -> None:
        if attempt == self._id:
            self._shedder.ask()

    def pulse(self, is_held: bool) -> Pulse | None:
        self._activity.is_held = is_held
        (fraction, outlook), has_moved = self._shedder.look(), self._has_moved()
        pulse = Pulse(fraction or self._activity.fraction, outlook, has_moved)
        return pulse if has_moved or outlook else None

    def _has_moved(self) -> bool:
        mark, now = self._activity.mark(), time.monotonic()
        if mark == self._mark and now < self._next_close_look:
            return False
        self._next_close_look = now + self._timeout / 4
        if mark == self._mark:
            before, self._reading_mark = self._reading_mark, self._activity.reading_mark()
            if before == self._reading_mark:
                return False
        self._mark = mark
        return True
