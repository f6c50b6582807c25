"""Which workers a job prefers. A worker in poor standing is still used when there is no other."""

from collections import Counter
from collections.abc import Callable

from .rows import TaskRow
from .workers import Worker, Workers

# How long a retry waits for a slot on a worker where it has not failed yet.
RETRY_ELSEWHERE_SECONDS = 30
_FAILURES_IN_A_ROW = 3
_SET_ASIDE_SECONDS = 60
_UNREACHABLE_SECONDS = 60  # at first, and twice as long each time that it happens again


class Standing:
    def __init__(self, workers: Workers) -> None:
        self._workers = workers
        self.unfit: set[str] = set()  # They cannot load the job.
        self.installing: set[str] = set()  # They get no task, and so lose no slot, until done.
        self._unreachable_until: dict[str, float] = {}  # Their peers could not fetch from them.
        self._times_unreachable: Counter[str] = Counter()
        self._failed_tasks: dict[str, set[tuple[int, int]]] = {}  # since each one's last success
        self._set_aside_until: dict[str, float] = {}

    def failed(self, worker: str, stage: int, index: int, now: float) -> None:
        tasks = self._failed_tasks.setdefault(worker, set())
        tasks.add((stage, index))
        if len(tasks) >= _FAILURES_IN_A_ROW:
            self._set_aside_until[worker] = now + _SET_ASIDE_SECONDS

    def succeeded(self, worker: Worker, failed_on: list[str], now: float) -> None:
        """`failed_on` are the workers on which the same task has failed."""
        for other in filter(None, map(self._workers.by_id.get, failed_on)):
            other.strike(now)
        worker.strikes = worker.set_aside_until = 0
        self._failed_tasks.pop(worker.id, None)
        self._set_aside_until.pop(worker.id, None)

    def blames_holder(self, reader: str, holder: str, now: float) -> bool:
        """Of two workers that cannot reach each other, one has to leave the job for a while."""
        if self._is_unreachable(holder, now):
            return True
        if self._is_unreachable(reader, now):
            return False
        seconds = _UNREACHABLE_SECONDS << self._times_unreachable[holder]
        self._unreachable_until[holder] = now + seconds
        self._times_unreachable[holder] += 1
        return True

    def _is_unreachable(self, worker: str, now: float) -> bool:
        return now < self._unreachable_until.get(worker, 0)

    def is_good(self, worker: Worker, now: float) -> bool:
        return worker.id not in self.installing and not any(self._faults(worker, (), now))

    def may_start(self, worker: Worker, now: float) -> bool:
        return self._is_among_the_best(worker, lambda other: self._faults(other, (), now))

    def may_retry(self, worker: Worker, task: TaskRow, since: float, now: float) -> bool:
        tried = task.failed_on if now - since < RETRY_ELSEWHERE_SECONDS else ()
        return self._is_among_the_best(worker, lambda other: self._faults(other, tried, now))

    def _faults(self, worker: Worker, tried: list[str] | tuple[()], now: float) -> tuple[bool, ...]:
        """The gravest first."""
        until = max(self._set_aside_until.get(worker.id, 0), worker.set_aside_until)
        is_unreachable = self._is_unreachable(worker.id, now)
        return worker.id in self.unfit, is_unreachable, worker.id in tried, now < until

    def _is_among_the_best(
        self, worker: Worker, faults: Callable[[Worker], tuple[bool, ...]]
    ) -> bool:
        if worker.id in self.installing:
            return False
        own = faults(worker)
        return not any(own) or all(own <= faults(other) for other in self._workers.staying())
