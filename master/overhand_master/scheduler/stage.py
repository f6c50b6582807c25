"""One stage's tasks: which wait, which run, and which have a winner."""

from collections import Counter, deque
from collections.abc import Callable
from typing import NamedTuple

from msgspec.structs import replace

from overhand_core import limits
from overhand_core.messages.status import StageReport
from overhand_core.messages.workers import Kill
from overhand_core.plan import outcome, placement
from overhand_core.plan.graph import Stage
from overhand_core.plan.results import Backlog, FailureKind, FinishedStage, Remainder, TaskResult
from overhand_core.plan.tasks import AttemptId, StagePlan, Task

from .effects import Effects
from .profiles import StageProfiler
from .rows import (
    DEFINITION,
    PROGRESS,
    AttemptRow,
    Key,
    PlanRow,
    Running,
    StageRow,
    TaskRow,
    Winner,
)
from .task_table import TaskTable
from .workers import Worker, Workers

MOST_TASKS_THAT_SHED = limits.REDUCERS  # in a stage
_LONGEST_LOADS_IN_A_ROW = 600  # bytes. So the master never holds a table of maps by buckets.
# An attempt that has not stopped by then is in a long record, and its slots can go to another.
_SECONDS_TO_KEEP_SLOTS = 2
# For so long, an attempt that has been given up on may still be using its shares. A worker that is
# cut off stops once it finds that out, which can take longer than it takes the master.
_SECONDS_TO_DIE = {FailureKind.CANCELLED.value: 3, FailureKind.LOST_WORKER.value: 8}


class Ask(NamedTuple):
    """An attempt has been asked to shed, for so many idle slots."""

    slots: int
    at: float

    def slots_kept(self, now: float) -> int:
        return self.slots if now - self.at < _SECONDS_TO_KEEP_SLOTS else 0


class StageRun:
    def __init__(self, job: str, number: int, spec: Stage, workers: Workers, effects: Effects):
        self.job, self.number, self.spec = job, number, spec
        self._workers, self._effects = workers, effects
        self.row = StageRow()
        self.profiler = StageProfiler(spec)
        self._plan: PlanRow | None = None
        self.tasks = TaskTable(0, self._save_task)
        self.wants_backup = False  # whether a straggler is waiting for lost input to be made again
        self._dying: list[tuple[float, dict[str, int]]] = []  # until when, and the shares
        self.reindex(0)

    @property
    def is_planned(self) -> bool:
        return self._plan is not None

    @property
    def plan(self) -> StagePlan:
        assert self._plan
        return self._plan.plan

    @property
    def is_finished(self) -> bool:
        """A stage stays finished when its map outputs go, as long as they come out the same."""
        return self.row.finished_at is not None

    @property
    def is_complete(self) -> bool:
        return self.is_planned and self.done == len(self.tasks)

    @property
    def has_waiting_tasks(self) -> bool:
        return bool(self._fresh or self._retries)

    @property
    def waiting_tasks(self) -> int:
        return len(self._fresh) + len(self._retries)

    def shares_held(self, now: float) -> list[dict[str, int]]:
        self._dying = [(until, shares) for until, shares in self._dying if until > now]
        return [running.shares for running in self.running.values()] + [
            shares for _, shares in self._dying
        ]

    def open(self, plan: StagePlan, now: float) -> None:
        row = self._effects.changes[Key(self.job, self.number, DEFINITION)] = PlanRow(plan, now)
        self.restore_plan(row)
        self.reindex(now)

    def restore_plan(self, row: PlanRow) -> None:
        self._plan = row
        self.tasks = TaskTable(len(row.plan.tasks), self._save_task)

    def restore_task(self, index: int, row: TaskRow) -> None:
        self.tasks.restore(index, row)

    def size_of(self, index: int) -> float:
        piece = self.tasks.piece(index)
        return self.plan.size_of(piece.of) * piece.share

    def task_for(self, attempt: AttemptId) -> Task:
        """A task that has won before must do just the same again, so it cannot shed."""
        piece, is_new = self.tasks.piece(attempt.index), not self.tasks[attempt.index].winner
        may_shed = is_new and self.spec.may_shed and not self.row.keeps_tasks_whole
        work, shares = self.plan.tasks[piece.of], self.running[attempt].shares
        sheds_often = may_shed and len(self.tasks) < MOST_TASKS_THAT_SHED
        return Task(attempt, work, piece.span, may_shed, shares, sheds_often)

    def reindex(self, now: float) -> None:
        """Work out from `tasks` everything that the journal does not hold."""
        self._fresh: deque[int] = deque()
        self._retries: dict[int, float] = {}  # tasks that have failed, and since when they wait
        self.running: dict[AttemptId, Running] = {}
        self.backlogs: dict[AttemptId, Backlog] = {}  # of those that have work to shed
        self.asks: dict[AttemptId, Ask] = {}
        self.done = self.failures = 0
        self._share_done = 0.0  # in tasks of the plan
        self.counters: Counter[str] = Counter()
        self.records: Counter[int] = Counter()  # passed on, by step
        self.recent_wins: deque[tuple[float, float]] = deque(maxlen=101)  # seconds and size
        planned = self.plan.starting_order() if self.is_planned else ()
        for index in (*planned, *range(len(planned), len(self.tasks))):
            task = self.tasks[index]
            self.failures += task.failures
            if task.is_done:
                self._count_done(index, 1)
            for serial, running in task.running.items():
                self.running[self.attempt_id(index, serial)] = running
            if task.winner:
                self._count(task.winner.result, Counter.update)
                self.recent_wins.append((task.winner.seconds, self.size_of(index)))
            self.queue(index, now)

    def start_new_epoch(self, now: float) -> None:
        """Forget the plan too, since what it was made from has changed."""
        self.kill_all(now)
        used = max((task.attempts for task in self.tasks), default=0)
        self._effects.forget_stage(self.job, self.number)
        row = StageRow(self.row.epoch + 1, self.row.first_serial + used)
        self._save(replace(row, keeps_tasks_whole=self.row.keeps_tasks_whole))
        self._plan, self.wants_backup = None, False
        self.tasks = TaskTable(0, self._save_task)
        self.reindex(now)

    def keep_tasks_whole(self) -> None:
        self.profiler.carries_state = True
        self._save(replace(self.row, keeps_tasks_whole=True))

    def attempt_id(self, index: int, serial: int) -> AttemptId:
        return AttemptId(self.job, self.number, self.row.epoch, index, serial)

    def queue(self, index: int, now: float, is_urgent: bool = False) -> None:
        """Make a task wait for a slot, unless it is done or still has an attempt running."""
        task = self.tasks[index]
        if task.is_done or task.running or task.error:
            return
        if task.failed_on or is_urgent:
            self._retries[index] = now
        else:
            self._fresh.append(index)

    def take(self, may_retry: Callable[[TaskRow, float], bool], may_start: bool) -> int | None:
        for index, since in self._retries.items():
            if may_retry(self.tasks[index], since):
                del self._retries[index]
                return index
        return self._fresh.popleft() if self._fresh and may_start else None

    def start(self, index: int, worker: Worker, shares: dict[str, int], now: float) -> AttemptId:
        task = self.tasks.changing(index)
        attempt = self.attempt_id(index, self.row.first_serial + task.attempts)
        task.attempts += 1
        running = Running(worker.id, now, 0, now, is_backup=bool(task.running), shares=shares)
        task.running[attempt.serial] = self.running[attempt] = running
        self._workers.started(worker, attempt)
        return attempt

    def record(self, attempt: AttemptId, now: float, ending: str, message: str = "") -> AttemptRow:
        running, phase = self.running[attempt], self.spec.phase
        row = AttemptRow(self.job, attempt, running.worker, phase, running.since, now, ending)
        peak = self.profiler.peak_memory(attempt)
        return row._replace(is_backup=running.is_backup, message=message, peak_memory=peak)

    def stop(self, attempt: AttemptId, now: float, ending: str, message: str = "") -> Running:
        self._effects.attempts.append(self.record(attempt, now, ending, message))
        self.profiler.stopped(attempt)
        self.expect(attempt, None)
        running = self.running.pop(attempt)
        del self.tasks.changing(attempt.index).running[attempt.serial]
        self._workers.stopped(running.worker, attempt)
        if running.shares and ending in _SECONDS_TO_DIE:
            self._dying.append((now + _SECONDS_TO_DIE[ending], running.shares))
        return running

    def expect(self, attempt: AttemptId, backlog: Backlog | None) -> None:
        if backlog:
            self.backlogs[attempt] = backlog
        else:
            self.backlogs.pop(attempt, None)
            self.asks.pop(attempt, None)

    def shed(self, index: int, remainder: Remainder, slots: int, now: float) -> None:
        """Shorten a task to what it has done, and make the rest into tasks for so many slots."""
        count = max(min(slots, remainder.pieces), 1)
        for piece in self.tasks.cut_off_rest(index, remainder, count):
            self.queue(piece, now)
        self._effects.has_new_tasks = True

    def hand_on(self, index: int) -> int:
        """Have the piece that a task has just shed carry on its attempts. Return it, unqueued."""
        task, heir = self.tasks[index], self.tasks.changing(self._fresh.pop())
        heir.attempts, heir.history = task.attempts, task.history
        return len(self.tasks) - 1

    def error(self) -> str:
        return self.tasks.error()

    def kill(self, attempt: AttemptId, now: float) -> None:
        self._effects.send(self.stop(attempt, now, FailureKind.CANCELLED).worker, Kill(attempt))
        self.queue(attempt.index, now)

    def kill_all(self, now: float) -> None:
        for attempt in list(self.running):
            self.kill(attempt, now)

    def win(self, attempt: AttemptId, result: TaskResult, now: float) -> bool:
        """Return whether the task had won before, with different buckets."""
        task, running = self.tasks[attempt.index], self.stop(attempt, now, "succeeded")
        seconds = now - running.since
        self.recent_wins.append((seconds, self.size_of(attempt.index)))
        task.is_done, self.wants_backup = True, False
        self._count_done(attempt.index, 1)
        for serial in list(task.running):
            self.kill(self.attempt_id(attempt.index, serial), now)
        earlier = task.winner
        if earlier and _digest(earlier.result) == _digest(result):
            return False  # Later stages may have read the earlier result's files, so that stands.
        if earlier:
            self._count(earlier.result, Counter.subtract)
        self._count(result, Counter.update)
        if earlier and earlier.summed_load:
            self._take_from_sum(earlier.summed_load)
        task.winner = self._winner(seconds, result)
        return earlier is not None

    def _winner(self, seconds: float, result: TaskResult) -> Winner:
        """A long list of loads goes into the stage's sum."""
        output = result.map_output
        if not output or len(output.loads) <= _LONGEST_LOADS_IN_A_ROW:
            return Winner(seconds, result)
        loads = self.row.loads or [0] * self.plan.config.buckets
        before = sum(loads)
        placement.add_loads(loads, output.loads)
        self._save(replace(self.row, loads=loads))
        shortened = replace(result, map_output=replace(output, loads=b""))
        return Winner(seconds, shortened, sum(loads) - before)

    def _take_from_sum(self, load: int) -> None:
        """Which buckets had the load is unknown. The total, which picks a join's form, is right."""
        total = max(sum(self.row.loads), load)
        loads = [own * (total - load) // total for own in self.row.loads]
        self._save(replace(self.row, loads=loads))

    def _count(self, result: TaskResult, add: Callable[..., None]) -> None:
        add(self.records, result.records)
        for tally in result.steps:
            add(self.counters, tally.counters)

    def _count_done(self, index: int, change: int) -> None:
        self.done += change
        self._share_done += change * self.tasks.piece(index).share

    def undo(self, index: int, now: float) -> None:
        """The task's map output has gone."""
        self.tasks.changing(index).is_done = False
        self._count_done(index, -1)
        self.queue(index, now)

    def set_finished(self, at: float | None) -> None:
        self._save(replace(self.row, finished_at=at, profile=self.profiler.totals().profile()))

    def _save_task(self, index: int, row: TaskRow) -> None:
        self._effects.changes[Key(self.job, self.number, index)] = row

    def _save(self, row: StageRow) -> None:
        self.row = self._effects.changes[Key(self.job, self.number, PROGRESS)] = row

    def as_finished(self) -> FinishedStage:
        results = [task.winner.result for task in self.tasks if task.winner]
        loads = placement.total_loads(self.plan.config.buckets, results)
        for bucket, load in enumerate(self.row.loads):
            loads[bucket] += load
        if len(self.tasks) == len(self.plan.tasks):
            return FinishedStage(self.plan, results, loads)
        # With its results in input order and its parts numbered so, it is like any other stage.
        order = self.tasks.in_input_order()
        positions = sorted(range(len(results)), key=order.__getitem__)
        results = [
            outcome.with_parts_numbered(results[index], at) for at, index in enumerate(order)
        ]
        return FinishedStage(self.plan, results, loads, tuple(positions))

    def status(self, now: float, title: str) -> StageReport:
        """Map outputs that go once the stage has finished do not move the bar back."""
        assert self._plan
        count = len(self.tasks)
        done = count if self.is_finished else self.done
        under_way: dict[int, float] = {}
        for attempt, running in self.running.items():
            under_way[attempt.index] = max(running.fraction, under_way.get(attempt.index, 0))
        shares = (fraction * self.tasks.piece(index).share for index, fraction in under_way.items())
        fraction = (self._share_done + sum(shares)) / len(self.plan.tasks)
        return StageReport(
            self.spec.steps[0],
            self.spec.phase,
            count,
            done,
            len(self.running),
            1 if done == count else min(max(fraction, 0), 1),
            self.failures,
            (self.row.finished_at or now) - self._plan.opened_at,
            self.spec.steps[1:],
            self.number,
            title,
        )


def _digest(result: TaskResult) -> int | None:
    return result.map_output.digest if result.map_output else None
