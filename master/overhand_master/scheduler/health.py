"""Which workers a job prefers. A worker with a bad record is still used when there is no other."""

from collections import Counter, defaultdict
from collections.abc import Collection

from .workers import Worker, Workers

_FAILURES_IN_A_ROW = 3
_SET_ASIDE_SECONDS = 60
_UNREACHABLE_SECONDS = 60  # at first, and twice as long each time that it happens again


class HealthTracker:
    """One job's view. `Worker.strike` has what counts against a worker in every job."""

    def __init__(self, workers: Workers) -> None:
        self._workers = workers
        # All of these are by the worker's id.
        self.unfit: set[str] = set()  # They cannot load the job.
        self.installing: set[str] = set()  # They get no task, and so lose no slot, until done.
        self._unreachable_until: dict[str, float] = {}  # Their peers could not fetch from them.
        self._times_unreachable: Counter[str] = Counter()
        # The stage and index of each task that has failed there since the last success.
        self._failed_tasks: defaultdict[str, set[tuple[int, int]]] = defaultdict(set)
        self._set_aside_until: dict[str, float] = {}

    def failed(self, worker: str, stage: int, index: int, now: float) -> None:
        self._failed_tasks[worker].add((stage, index))
        if len(self._failed_tasks[worker]) >= _FAILURES_IN_A_ROW:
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

    def is_healthy(self, worker: Worker, now: float) -> bool:
        return worker.id not in self.installing and not any(self._faults(worker, (), now))

    def may_start(self, worker: Worker, now: float, avoided: Collection[str] = ()) -> bool:
        """Whether no other worker is a better choice. A retry has workers to be `avoided`."""
        if worker.id in self.installing:
            return False
        own = self._faults(worker, avoided, now)
        if not any(own):
            return True
        return all(own <= self._faults(other, avoided, now) for other in self._workers.staying())

    def _faults(self, worker: Worker, avoided: Collection[str], now: float) -> tuple[bool, ...]:
        """The gravest is first, so the better of two workers has the lesser tuple."""
        return (
            worker.id in self.unfit,
            self._is_unreachable(worker.id, now),
            worker.id in avoided,
            now < max(self._set_aside_until.get(worker.id, 0), worker.set_aside_until),
        )
