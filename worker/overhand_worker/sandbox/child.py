"""A task process: it loads one job's code, and runs that job's attempts one after another."""

import contextlib
import faulthandler
import gc
import math
import os
import pickle
import queue
import signal
import socket
import sys
import threading
import time
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from overhand_core.code.loading import load
from overhand_core.code.program import Program
from overhand_core.packages import sites
from overhand_core.plan.results import TaskResult
from overhand_core.plan.tasks import AttemptId
from overhand_core.profile.model import LiveProfile
from overhand_core.profile.sampler import Sampler
from overhand_core.reuse.tracking.tracker import DependencyTracker
from overhand_core.task.assignment import Assignment
from overhand_core.task.attempt import Attempt, NeedsFreshProcess
from overhand_core.task.failure import explain, failure_of

from .killing import kill_descendants
from .messages import LENGTH, AttemptEnded, Hold, Leave, ProgressUpdate, framed
from .probing import answer_probes
from .threads import fit_threads

_UPDATE_SECONDS = 0.1
_SECONDS_BETWEEN_LIVE_PROFILES = 1
# Python's own C functions would crowd the job's lines out of a crash's report.
_NO_C_STACK: dict[str, Any] = {"c_stack": False} if sys.version_info >= (3, 14) else {}


class Watch:
    """Watches an attempt from another thread of its process, for the agent's sake."""

    def __init__(self, attempt: Attempt, assignment: Assignment) -> None:
        self._activity, self._shedder = attempt.activity, attempt.shedder
        self._id, self._timeout = assignment.task.attempt, assignment.config.timeout
        self.moved_at = time.monotonic()
        self._mark: object = None
        self._reading_mark = 0
        self._next_reading_check = 0.0

    def shed(self, attempt: AttemptId) -> None:
        if attempt == self._id:
            self._shedder.ask()

    @property
    def carries_state(self) -> bool:
        return self._shedder.has_refused

    def update(self, is_held: bool) -> ProgressUpdate | None:
        self._activity.is_held = is_held
        fraction, backlog = self._shedder.poll()
        has_moved = self._has_moved()
        update = ProgressUpdate(fraction or self._activity.fraction, backlog, has_moved)
        return update if has_moved or backlog else None

    def _has_moved(self) -> bool:
        """The slow check, of whether a hook reads its values, is made only now and then."""
        mark, now = self._activity.mark(), time.monotonic()
        if mark == self._mark and now < self._next_reading_check:
            return False
        self._next_reading_check = now + self._timeout / 4
        if mark == self._mark:
            before, self._reading_mark = self._reading_mark, self._activity.reading_mark()
            if before == self._reading_mark:
                return False
        self._mark, self.moved_at = mark, now
        return True


def serve(agent: socket.socket, scratch: str, slots: int) -> None:
    fit_threads(Path(scratch), slots)
    faulthandler.enable(all_threads=False, **_NO_C_STACK)
    faulthandler.register(signal.SIGUSR2, all_threads=False, chain=True)
    with contextlib.suppress(OSError):  # When memory runs out, Linux should spare the agent.
        Path("/proc/self/oom_score_adj").write_text("500")
    sys.stdout, sys.stderr = (
        open(fd, "w", buffering=1, encoding="utf-8", errors="backslashreplace", closefd=False)  # noqa: SIM115
        for fd in (1, 2)
    )
    gc.set_threshold(20_000)
    _AttemptServer(agent).serve()


class _AttemptServer:
    def __init__(self, agent: socket.socket) -> None:
        self._agent = agent
        self._sending = threading.Lock()
        self._program: Program | None = None
        self._watch: Watch | None = None
        self._sampler = Sampler()
        self._tracker: DependencyTracker | None = None
        self._live_profile_due = math.inf
        self._pid = os.getpid()
        self._is_held = self._may_be_interrupted = False
        self._requests: queue.SimpleQueue[Any] = queue.SimpleQueue()

    def serve(self) -> None:
        threading.Thread(target=self._keep_reporting, daemon=True).start()
        threading.Thread(target=self._keep_listening, daemon=True).start()
        while request := self._requests.get():
            if isinstance(request, Leave):
                self._send(Leave(self._leave()))
                continue
            ending = self._run(*request)
            if os.getpid() != self._pid:
                return  # A hook forked, and the copy came back here.
            with self._sending:
                self._live_profile_due = math.inf
                profile = self._sampler.end()
            result = ending.outcome
            if isinstance(result, TaskResult):
                ending.outcome = replace(result, profile=profile)
                ending.is_fresh = not result.stopped_by and self._make_fresh()
            self._send(ending)
            gc.collect()  # The attempt's buffers are held in cycles.

    def _send(self, message: object) -> None:
        """The message follows all that has been printed, and any attempt's last update."""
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

    def _run(self, bundle_path: str, assignment: Assignment) -> AttemptEnded:
        config = assignment.config
        fetching = assignment.seconds_to_fetch if assignment.runs else 0
        self._sampler.begin(assignment.task.attempt.stage, fetching)
        self._live_profile_due = time.monotonic() + _SECONDS_BETWEEN_LIVE_PROFILES
        try:
            attempt = Attempt(assignment, self._prepare(bundle_path, assignment))
            self._sampler.follow(attempt)
            try:
                if any(step.enters is not None for step in config.steps):
                    signal.signal(signal.SIGUSR1, self._interrupt)
                    self._may_be_interrupted = True
                    self._send(ProgressUpdate(0, None, is_loading=True))
                    attempt.load()
                    self._send(ProgressUpdate(0, None))
                self._watch = Watch(attempt, assignment)
                result = attempt.run()
            finally:
                self._may_be_interrupted = False
            if not (self._tracker and config.fingerprint):
                return AttemptEnded(result)
            dependencies = self._tracker.dependencies(attempt.relied_on)
            return AttemptEnded(replace(result, why_run=self._tracker.doubt), dependencies)
        except BaseException as error:
            failure = failure_of(error, [assignment.scratch, *config.folders])
            bad_records = error.bad_records if isinstance(error, NeedsFreshProcess) else None
            return AttemptEnded(failure, bad_records=bad_records)

    def _prepare(self, bundle_path: str, assignment: Assignment) -> Program:
        """The first attempt loads the program, and what that uses is tracked too."""
        config = assignment.config
        # It holds the side files. What a killed task leaves there is removed with the job.
        job_folder = os.path.dirname(assignment.scratch)
        if not self._program:
            answer_probes(assignment.scratch)
            sites.activate(assignment.sites.own)
            if config.keeping and config.keeping.is_watched:
                self._tracker = DependencyTracker(config.keeping.process.folder, assignment.sites)
        if self._tracker:
            self._tracker.begin(config.paths, [job_folder, *config.folders])
        if not self._program:
            self._program = load(bundle_path, job_folder)
            gc.freeze()
        return self._program

    def _live_profile(self) -> LiveProfile | None:
        now, watch = time.monotonic(), self._watch
        if now < self._live_profile_due:
            return None
        self._live_profile_due = now + _SECONDS_BETWEEN_LIVE_PROFILES
        live_profile = LiveProfile(self._sampler.so_far(), self._sampler.stack)
        if not watch:
            return live_profile
        still = now - watch.moved_at
        return replace(live_profile, still_seconds=still, carries_state=watch.carries_state)

    def _make_fresh(self) -> bool:
        """Put the program back as it was loaded. Return whether this process may go on."""
        if self._tracker and self._tracker.is_crowded:
            return False
        try:
            return self._program is not None and self._program.restore()
        except Exception:  # A key's own __hash__, say. A new process needs none of that.
            return False

    def _keep_reporting(self) -> None:
        while True:
            time.sleep(_UPDATE_SECONDS)
            with self._sending:
                try:
                    update = self._watch and self._watch.update(self._is_held)
                    self._agent.sendall(framed(update) + framed(self._live_profile()))
                except OSError:  # The agent has gone, and perhaps the fork server too.
                    kill_descendants(self._pid)
                    os.killpg(0, signal.SIGKILL)
