"""Which workers a job prefers. A worker in poor standing is still used when there is no other."""

from collections.abc import Callable

from .rows import TaskRow
from .workers import Worker, Workers

# How long a retry waits for a slot on a worker where it has not failed yet.
RETRY_ELSEWHERE_SECONDS = 30
_FAILURES_IN_A_ROW = 3
_SET_ASIDE_SECONDS = 60


class Standing:
    def __init__(self, workers: Workers) -> None:
        self._workers = workers
        self.unreachable: set[str] = set()  # Their peers could not fetch from them.
        self._failed_tasks: dict[str, set[tuple[int, int]]] = {}  # since each one's last success
        self._set_aside_until: dict[str, float] = {}

    def failed(self, worker: str, stage: int, index: int, now: float) -> None:
        tasks = self._failed_tasks.setdefault(worker, set())
        tasks.add((stage, index))
        if len(tasks) >= _FAILURES_IN_A_ROW:
            self._set_aside_until[worker] = now + _SET_ASIDE_SECONDS

    def succeeded(self, worker: str) -> None:
        self._failed_tasks.pop(worker, None)
        self._set_aside_until.pop(worker, None)

    def is_good(self, worker: Worker, now: float) -> bool:
        until = max(self._set_aside_until.get(worker.id, 0), worker.set_aside_until)
        return now >= until and worker.id not in self.unreachable

    def may_start(self, worker: Worker, now: float) -> bool:
        return self._is_among_the_best(worker, lambda other: self._faults(other, (), now))

    def may_retry(self, worker: Worker, task: TaskRow, since: float, now: float) -> bool:
        tried = task.failed_on if now - since < RETRY_ELSEWHERE_SECONDS else ()
        return self._is_among_the_best(worker, lambda other: self._faults(other, tried, now))

    def _faults(self, worker: Worker, tried: list[str] | tuple[()], now: float) -> tuple[bool, ...]:
        """The gravest first."""
        return worker.id in self.unreachable, worker.id in tried, not self.is_good(worker, now)

    def _is_among_the_best(
        self, worker: Worker, faults: Callable[[Worker], tuple[bool, ...]]
    ) -> bool:
        own = faults(worker)
        return not any(own) or all(own <= faults(other) for other in self._workers.present())
