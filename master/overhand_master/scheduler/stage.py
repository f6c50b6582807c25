"""One stage's tasks: which wait, which run, and which have a winner."""

from collections import Counter, defaultdict, deque
from collections.abc import Callable

from msgspec.structs import replace

from overhand_core.loads import LoadTotals
from overhand_core.model.messages import Holding, Kill
from overhand_core.model.stage import FinishedStage, StagePlan
from overhand_core.model.status import StageStatus
from overhand_core.model.task import AttemptId, FailureKind, TaskResult

from .effects import Effects
from .rows import PROGRESS, AttemptRow, Key, Running, StageRow, TaskRow, Winner
from .workers import Worker, Workers


class Stage:
    def __init__(
        self,
        job: str,
        number: int,
        plan: StagePlan,
        opened_at: float,
        workers: Workers,
        effects: Effects,
    ) -> None:
        self.job, self.number, self.plan = job, number, plan
        self._workers, self._effects = workers, effects
        self.opened_at, self.epoch = opened_at, 0
        self.is_void = False  # A later stage has replaced it.
        self.loads = LoadTotals(plan.brief.buckets if plan.makes_buckets else 0)
        self.tasks = [TaskRow() for _ in plan.shares]
        self._holdings: tuple[Holding, ...] | None = None
        self.reindex(0)

    def reindex(self, now: float) -> None:
        """Work out from `tasks` everything that the journal does not hold."""
        self._fresh: deque[int] = deque()
        self._retries: dict[int, float] = {}  # tasks that have failed, and since when they wait
        self.running: dict[AttemptId, Running] = {}
        self.held: defaultdict[str, set[int]] = defaultdict(set)
        self.done = self.failures = 0
        self.counters: Counter[str] = Counter()
        self.recent_wins: deque[tuple[float, int]] = deque(maxlen=101)  # seconds and size
        for index in self.plan.starting_order():
            task = self.tasks[index]
            self.failures += task.failures
            for serial, running in task.running.items():
                self.running[self.attempt_id(index, serial)] = running
            if task.winner:
                self.counters.update(task.winner.result.counters)
            if task.winner and task.is_done:
                self.done += 1
                self.held[task.winner.holder].add(index)
                self.recent_wins.append((task.winner.seconds, self.plan.size_of(index)))
            self.queue(index, now)

    def attempt_id(self, index: int, serial: int) -> AttemptId:
        return AttemptId(self.job, self.number, self.epoch, index, serial)

    @property
    def is_complete(self) -> bool:
        return self.done == len(self.tasks)

    @property
    def has_waiting_tasks(self) -> bool:
        return bool(self._fresh or self._retries)

    def queue(self, index: int, now: float) -> None:
        """Make a task wait for a slot, unless it is done or still has an attempt running."""
        task = self.tasks[index]
        if task.is_done or task.running:
            return
        if task.failed_on:
            self._retries[index] = now
        else:
            self._fresh.append(index)

    def take(self, may_retry: Callable[[TaskRow, float], bool], may_start: bool) -> int | None:
        for index, since in self._retries.items():
            if may_retry(self.tasks[index], since):
                del self._retries[index]
                return index
        return self._fresh.popleft() if self._fresh and may_start else None

    def start(self, index: int, worker: Worker, now: float) -> AttemptId:
        task = self.changing(index)
        attempt = self.attempt_id(index, task.attempts)
        task.attempts += 1
        running = Running(worker.id, now, 0, now, is_backup=bool(task.running))
        task.running[attempt.serial] = self.running[attempt] = running
        self._workers.started(worker, attempt)
        return attempt

    def record(self, attempt: AttemptId, now: float, ending: str, message: str = "") -> AttemptRow:
        running, phase = self.running[attempt], self.plan.brief.phase
        times = running.since, now
        return AttemptRow(
            self.job, attempt, running.worker, phase, *times, ending, running.is_backup, message
        )

    def stop(self, attempt: AttemptId, now: float, ending: str, message: str = "") -> Running:
        self._effects.attempts.append(self.record(attempt, now, ending, message))
        running = self.running.pop(attempt)
        del self.changing(attempt.index).running[attempt.serial]
        self._workers.stopped(running.worker, attempt)
        return running

    def kill(self, attempt: AttemptId, now: float) -> None:
        self._effects.send(self.stop(attempt, now, FailureKind.CANCELLED).worker, Kill(attempt))

    def kill_all(self, now: float) -> None:
        for attempt in list(self.running):
            self.kill(attempt, now)

    def win(self, attempt: AttemptId, result: TaskResult, now: float) -> bool:
        """Return whether the task had won before with different buckets."""
        task, running = self.tasks[attempt.index], self.stop(attempt, now, "succeeded")
        worker, seconds = running.worker, now - running.since
        self.recent_wins.append((seconds, self.plan.size_of(attempt.index)))
        for serial in list(task.running):
            self.kill(self.attempt_id(attempt.index, serial), now)
        earlier = task.winner
        self.counters.update(result.counters)
        if earlier:
            self.counters.subtract(earlier.result.counters)
        if result.loads and not earlier:
            self.loads.add(result.loads)
            self._save()
        task.winner = Winner(attempt.serial, worker, now, seconds, replace(result, loads=b""))
        self.done += 1
        self.held[worker].add(attempt.index)
        self._holdings = None
        return earlier is not None and earlier.result.digest != result.digest

    def winning_attempt(self, index: int) -> AttemptId:
        winner = self.tasks[index].winner
        assert winner
        return self.attempt_id(index, winner.serial)

    def move_buckets(self, index: int, holder: str, now: float) -> None:
        winner = self.changing(index).winner
        assert winner
        self.held[winner.holder].remove(index)
        self.held[holder].add(index)
        winner.holder, winner.since = holder, now
        self._holdings = None

    def lose_buckets(self, index: int, now: float) -> None:
        winner = self.changing(index).winner
        assert winner
        self.held[winner.holder].remove(index)
        winner.holder = ""
        self.done -= 1
        self._holdings = None
        self.queue(index, now)

    def start_new_epoch(self, now: float) -> None:
        self.kill_all(now)
        for index, task in enumerate(self.tasks):
            if task.winner:
                self.changing(index).winner = None
        self.epoch += 1
        self.loads = LoadTotals(self.plan.brief.buckets if self.plan.makes_buckets else 0)
        self._holdings = None
        self._save()
        self.reindex(now)

    def holdings(self) -> tuple[Holding, ...] | None:
        """Where every map's buckets are, or None while any of them is out of reach."""
        if self._holdings is None and self.is_complete:
            hellos = [
                self._workers.by_id[worker].hello for worker in self.held if self.held[worker]
            ]
            if all(hellos):
                self._holdings = tuple(
                    self._holding(hello.worker, hello.address) for hello in hellos if hello
                )
        return self._holdings

    def _holding(self, worker: str, address: str) -> Holding:
        maps = tuple(sorted(self.held[worker]))
        winners = (self.tasks[index].winner for index in maps)
        return Holding(worker, address, maps, tuple(winner.serial for winner in winners if winner))

    def changing(self, index: int) -> TaskRow:
        """The task's row, which will be journalled as it stands when the event is over."""
        task = self._effects.changes[Key(self.job, self.number, index)] = self.tasks[index]
        return task

    def _save(self) -> None:
        row = StageRow(self.epoch, self.loads.packed())
        self._effects.changes[Key(self.job, self.number, PROGRESS)] = row

    def finished(self) -> FinishedStage:
        results = [task.winner.result for task in self.tasks if task.winner]
        return FinishedStage(self.plan, results, self.loads.by_bucket())

    def status(self, is_behind_us: bool, until: float) -> StageStatus:
        """Buckets that are lost once reducers have started do not move the bar back."""
        count = len(self.tasks)
        done = count if is_behind_us else self.done
        under_way: dict[int, float] = {}
        for attempt, running in self.running.items():
            under_way[attempt.index] = max(running.fraction, under_way.get(attempt.index, 0))
        fraction = min((done + sum(under_way.values())) / count, 1)
        brief = self.plan.brief
        return StageStatus(
            brief.step,
            brief.phase,
            count,
            done,
            len(self.running),
            fraction,
            self.failures,
            until - self.opened_at,
        )
