"""The workers, as the scheduler sees them."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from overhand_core.model.messages import Briefing, Hello
from overhand_core.model.status import WorkerStatus
from overhand_core.model.task import AttemptId


@dataclass
class Worker:
    id: str
    last_heard: float
    hello: Hello | None = None  # None until one that the journal names has come back
    running: dict[AttemptId, None] = field(default_factory=dict)  # a set that keeps its order
    briefings: dict[str, dict[int, Briefing]] = field(default_factory=dict)  # by job and stage

    @property
    def free_slots(self) -> int:
        return self.hello.slots - len(self.running) if self.hello else 0


class Workers:
    def __init__(self) -> None:
        self.by_id: dict[str, Worker] = {}
        self.idle: dict[str, Worker] = {}  # those with a free slot, longest without a task first

    def __iter__(self) -> Iterator[Worker]:
        return iter(self.by_id.values())

    def expect(self, worker_id: str, now: float) -> Worker:
        return self.by_id.setdefault(worker_id, Worker(worker_id, now))

    def remove(self, worker_id: str) -> Worker | None:
        self.idle.pop(worker_id, None)
        return self.by_id.pop(worker_id, None)

    def present(self) -> Iterator[str]:
        """The workers that can be given tasks, now or when a slot comes free."""
        return (worker.id for worker in self if worker.hello)

    def started(self, worker: Worker, attempt: AttemptId) -> None:
        worker.running[attempt] = None
        self.refresh(worker)

    def stopped(self, worker_id: str, attempt: AttemptId) -> None:
        if worker := self.by_id.get(worker_id):
            del worker.running[attempt]
            self.refresh(worker)

    def refresh(self, worker: Worker) -> None:
        self.idle.pop(worker.id, None)
        if worker.free_slots > 0:
            self.idle[worker.id] = worker

    def statuses(self) -> list[WorkerStatus]:
        return [
            WorkerStatus(
                worker.id, hello.address, hello.slots, hello.memory, len(worker.running), "alive"
            )
            for worker in self
            if (hello := worker.hello)
        ]
