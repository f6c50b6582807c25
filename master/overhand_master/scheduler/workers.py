"""The workers, as the scheduler sees them."""

from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import dataclass, field

from overhand_core.messages.status import WorkerReport, WorkerState
from overhand_core.messages.workers import StageInfo
from overhand_core.packages.environment import Environment
from overhand_core.plan.graph import Capacity
from overhand_core.plan.tasks import AttemptId

_STRIKES = 5
_SECONDS_PER_STRIKE, _LONGEST_SET_ASIDE = 10, 600


@dataclass
class Worker:
    id: str
    last_heard: float
    # These four come with its Hello. A worker that only the journal names has no slots as yet.
    address: str = ""
    slots: int = 0
    memory: int = 0
    environment: Environment | None = None
    is_connected: bool = False
    running: dict[AttemptId, None] = field(default_factory=dict)  # a set that keeps its order
    # The latest that it was sent, by job and stage. Every job of which it may have anything has an
    # entry, if only an empty one, so that the worker is told to forget that job.
    stage_infos: dict[str, dict[int, StageInfo]] = field(default_factory=dict)
    strikes: int = 0  # tasks that failed here and then succeeded elsewhere, since its last success
    set_aside_until: float = 0
    scratch: tuple[int, int] = (0, 0)  # bytes used, and free
    is_leaving: bool = False
    is_dismissed: bool = False
    # As it leaves, the peer that has been asked to adopt each map output, and has yet to answer.
    adopters: dict[AttemptId, str] = field(default_factory=dict)
    adoption_tries: Counter[AttemptId] = field(default_factory=Counter)

    @property
    def free_slots(self) -> int:
        return self.slots - len(self.running) if self.is_connected and not self.is_leaving else 0

    def strike(self, now: float) -> None:
        """A few failures may be a job's fault. Many, over all jobs, are the worker's."""
        self.strikes += 1
        if self.strikes >= _STRIKES:
            self.set_aside_until = now + min(self.strikes * _SECONDS_PER_STRIKE, _LONGEST_SET_ASIDE)

    def report(self, now: float) -> WorkerReport:
        state = WorkerState.SET_ASIDE if now < self.set_aside_until else WorkerState.ALIVE
        return self.report_as(WorkerState.DRAINING if self.is_leaving else state)

    def report_as(self, state: WorkerState) -> WorkerReport:
        return WorkerReport(
            self.id, self.address, self.slots, self.memory, len(self.running), state, *self.scratch
        )


class Workers:
    def __init__(self) -> None:
        self.by_id: dict[str, Worker] = {}
        self.idle: dict[str, Worker] = {}  # those with a free slot, longest without a task first
        self.leaving: dict[str, Worker] = {}
        self._departed: deque[Worker] = deque(maxlen=10)

    def __iter__(self) -> Iterator[Worker]:
        return iter(self.by_id.values())

    def get_or_add(self, worker_id: str, now: float) -> Worker:
        return self.by_id.setdefault(worker_id, Worker(worker_id, now))

    def remove(self, worker_id: str) -> Worker | None:
        self.idle.pop(worker_id, None)
        self.leaving.pop(worker_id, None)
        worker = self.by_id.pop(worker_id, None)
        if worker and worker.slots:
            self._departed.append(worker)
        return worker

    @property
    def departed(self) -> list[WorkerReport]:
        """The last few that have gone and not come back."""
        latest = {worker.id: worker for worker in self._departed if worker.id not in self.by_id}
        return [
            worker.report_as(WorkerState.LEFT if worker.is_leaving else WorkerState.LOST)
            for worker in latest.values()
        ]

    def staying(self) -> Iterator[Worker]:
        """Those that can be given tasks, when they have a free slot and a connection."""
        return (worker for worker in self if not worker.is_leaving)

    def capacity(self) -> Capacity:
        known = [worker for worker in self.staying() if worker.slots]
        least_memory = min((worker.memory // worker.slots for worker in known), default=0)
        return Capacity(sum(worker.slots for worker in known), least_memory)

    def environments(self) -> list[Environment]:
        """With no workers, the next is likely to be as the last one was."""
        workers = list(self.staying()) or list(self._departed)[-1:]
        return [worker.environment for worker in workers if worker.environment]

    def idle_for(self, job_id: str) -> Iterator[Worker]:
        """The idle workers, best first: one that has just run the job need not load it."""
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
        """Bring `idle` and `leaving` up to date with a change in the worker."""
        if worker.is_leaving:
            self.leaving[worker.id] = worker
        self.idle.pop(worker.id, None)
        if worker.free_slots > 0:
            self.idle[worker.id] = worker
