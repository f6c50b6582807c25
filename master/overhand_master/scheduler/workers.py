"""The workers, as the scheduler sees them."""

from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import dataclass, field

from overhand_core.messages.status import WorkerReport, WorkerState
from overhand_core.messages.workers import Hello, StageInfo
from overhand_core.packages.environment import Environment
from overhand_core.plan.tasks import AttemptId

_STRIKES = 5
_SECONDS_PER_STRIKE, _LONGEST_SET_ASIDE = 10, 600


@dataclass
class Worker:
    id: str
    last_heard: float
    hello: Hello | None = None  # None until one that the journal names has come back
    is_connected: bool = False
    running: dict[AttemptId, None] = field(default_factory=dict)  # a set that keeps its order
    stage_infos: dict[str, dict[int, StageInfo]] = field(default_factory=dict)  # by job and stage
    strikes: int = 0  # tasks that failed here and then succeeded elsewhere, since its last success
    set_aside_until: float = 0
    scratch: tuple[int, int] = (0, 0)  # bytes used, and free
    is_leaving: bool = False
    is_dismissed: bool = False
    adopters: dict[AttemptId, str] = field(default_factory=dict)  # yet to answer, as it leaves
    handover_tries: Counter[AttemptId] = field(default_factory=Counter)

    @property
    def address(self) -> str:
        return self.hello.address if self.hello else ""

    @property
    def free_slots(self) -> int:
        takes_tasks = self.is_connected and not self.is_leaving
        return self.hello.slots - len(self.running) if self.hello and takes_tasks else 0

    def strike(self, now: float) -> None:
        """A job may be at fault for a few failures. Across jobs, it is the worker."""
        self.strikes += 1
        if self.strikes >= _STRIKES:
            self.set_aside_until = now + min(self.strikes * _SECONDS_PER_STRIKE, _LONGEST_SET_ASIDE)

    def status(self, state: WorkerState) -> WorkerReport | None:
        if not (hello := self.hello):
            return None
        busy = len(self.running)
        return WorkerReport(
            self.id, hello.address, hello.slots, hello.memory, busy, state, *self.scratch
        )

    def state(self, now: float) -> WorkerState:
        if self.is_leaving:
            return WorkerState.DRAINING
        return WorkerState.SET_ASIDE if now < self.set_aside_until else WorkerState.ALIVE


class Workers:
    def __init__(self) -> None:
        self.by_id: dict[str, Worker] = {}
        self.idle: dict[str, Worker] = {}  # those with a free slot, longest without a task first
        self._departed: deque[WorkerReport] = deque(maxlen=10)
        self.leaving: dict[str, Worker] = {}
        self._last_to_go: Worker | None = None

    def __iter__(self) -> Iterator[Worker]:
        return iter(self.by_id.values())

    def expect(self, worker_id: str, now: float) -> Worker:
        return self.by_id.setdefault(worker_id, Worker(worker_id, now))

    def remove(self, worker_id: str) -> Worker | None:
        self.idle.pop(worker_id, None)
        state = WorkerState.LEFT if self.leaving.pop(worker_id, None) else WorkerState.LOST
        worker = self.by_id.pop(worker_id, None)
        if worker and (status := worker.status(state)):
            self._departed.append(status)
            self._last_to_go = worker
        return worker

    @property
    def departed(self) -> list[WorkerReport]:
        """The last few that have gone and not come back."""
        latest = {status.id: status for status in self._departed}
        return [status for status in latest.values() if status.id not in self.by_id]

    def staying(self) -> Iterator[Worker]:
        """Those that can be given tasks, when they have a free slot and a connection."""
        return (worker for worker in self if not worker.is_leaving)

    def environments(self) -> list[Environment]:
        """With no workers, the next is likely to be as the last one was."""
        workers = list(self.staying()) or filter(None, [self._last_to_go])
        hellos = (worker.hello for worker in workers if worker.hello)
        return [hello.environment for hello in hellos if hello.environment]

    def idle_for(self, job_id: str) -> Iterator[Worker]:
        """A worker that has just run this job's tasks goes before one that must load the job."""
        idle = self.idle.values()
        first, last = next(iter(idle)), next(reversed(idle))
        if job_id in last.stage_infos and job_id not in first.stage_infos and not last.running:
            yield last
        yield from idle

    def started(self, worker: Worker, attempt: AttemptId) -> None:
        worker.running[attempt] = None
        self.refresh(worker)

    def stopped(self, worker_id: str, attempt: AttemptId) -> None:
        if worker := self.by_id.get(worker_id):
            del worker.running[attempt]
            self.refresh(worker)

    def refresh(self, worker: Worker) -> None:
        if worker.is_leaving:
            self.leaving[worker.id] = worker
        self.idle.pop(worker.id, None)
        if worker.free_slots > 0:
            self.idle[worker.id] = worker

    def statuses(self, now: float) -> list[WorkerReport]:
        connected = (worker for worker in self if worker.is_connected)
        return [status for worker in connected if (status := worker.status(worker.state(now)))]
