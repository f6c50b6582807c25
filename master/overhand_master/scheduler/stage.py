"""One stage's tasks: which wait, which run, and which have a winner."""

from collections import Counter, deque
from collections.abc import Callable, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from overhand_core import limits
from overhand_core.messages.status import StageReport
from overhand_core.messages.workers import AttemptProgress, Kill
from overhand_core.plan import outcome, placement
from overhand_core.plan.graph import Stage
from overhand_core.plan.results import Backlog, FailureKind, FinishedStage, Remainder, TaskResult
from overhand_core.plan.tasks import AttemptId, StagePlan, Task, size_of

from .effects import Effects
from .health import HealthTracker
from .profiles import StageProfiler
from .rows import (
    DEFINITION,
    PROGRESS,
    AttemptRow,
    Key,
    PlanRow,
    Row,
    Running,
    StageRow,
    Winner,
)
from .task_table import TaskTable
from .workers import Worker, Workers

MOST_TASKS_THAT_SHED = limits.REDUCERS  # in a stage
# A longer list of loads goes into the stage's sum, so the master holds no table of maps by buckets.
_MOST_BYTES_OF_LOADS_IN_A_ROW = 600
# An attempt that has not stopped by then is in a long record, and its slots can go to another.
_SECONDS_TO_KEEP_SLOTS = 2
# How long a retry waits for a slot on a worker where it has not failed yet.
_RETRY_ELSEWHERE_SECONDS = 30
# For so long, an attempt that has been given up on may still be using its shares. A worker that is
# cut off stops once it finds that out, which can take longer than it takes the master.
_SECONDS_TO_DIE: dict[str, float] = {FailureKind.CANCELLED: 3, FailureKind.LOST_WORKER: 8}


class ShedRequest(NamedTuple):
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
        self.wants_backup = False  # whether a straggler is waiting for lost input to be made again
        # The shares of attempts that were given up on, each with the time until which they count.
        self._lingering_shares: list[tuple[float, dict[str, int]]] = []
        self.set_plan(None)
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
        """Whether every task is done right now, with any map output still held."""
        return self.is_planned and self.done == len(self.tasks)

    @property
    def waiting_tasks(self) -> int:
        return len(self._fresh) + len(self._retries)

    def shares_held(self, now: float) -> Iterator[dict[str, int]]:
        self._lingering_shares = [entry for entry in self._lingering_shares if entry[0] > now]
        yield from (shares for _, shares in self._lingering_shares)
        yield from (running.shares for running in self.running.values())

    def open(self, plan: StagePlan, now: float) -> None:
        row = PlanRow(plan, now)
        self._save(DEFINITION, row)
        self.set_plan(row)
        self.reindex(now)

    def set_plan(self, row: PlanRow | None) -> None:
        self._plan = row
        self.tasks = TaskTable(len(row.plan.tasks) if row else 0, self._save)

    def size_of(self, index: int) -> float:
        piece = self.tasks.piece(index)
        return size_of(self.plan.tasks[piece.of]) * piece.share

    def task_for(self, attempt: AttemptId) -> Task:
        piece = self.tasks.piece(attempt.index)
        # A task that has won before must do just the same again, so it cannot shed.
        has_won = self.tasks[attempt.index].winner is not None
        may_shed = self.spec.may_shed and not has_won and not self.row.keeps_tasks_whole
        sheds_often = may_shed and len(self.tasks) < MOST_TASKS_THAT_SHED
        work, shares = self.plan.tasks[piece.of], self.running[attempt].shares
        return Task(attempt, work, piece.span, may_shed, shares, sheds_often)

    def reindex(self, now: float) -> None:
        """Work out from `tasks` everything that the journal does not hold."""
        self._fresh: deque[int] = deque()  # waiting tasks that any worker may start
        self._retries: dict[int, float] = {}  # tasks that have failed, and since when they wait
        self.running: dict[AttemptId, Running] = {}
        self.backlogs: dict[AttemptId, Backlog] = {}  # of the attempts that have work to shed
        self.shed_requests: dict[AttemptId, ShedRequest] = {}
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
        """Forget the tasks, and the plan too, since what it was made from has changed."""
        self.kill_all(now)
        serials_used = max((task.attempts for task in self.tasks), default=0)
        self._effects.forget_stage(self.job, self.number)
        old = self.row
        self.row = StageRow(
            old.epoch + 1, old.first_serial + serials_used, keeps_tasks_whole=old.keeps_tasks_whole
        )
        self._save(PROGRESS, self.row)
        self.wants_backup = False
        self.set_plan(None)
        self.reindex(now)

    def changing_row(self) -> StageRow:
        """The stage's row, which will be journalled as it stands when the event is over."""
        self._save(PROGRESS, self.row)
        return self.row

    def _save(self, slot: int, row: Row) -> None:
        self._effects.changes[Key(self.job, self.number, slot)] = row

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

    def take(self, worker: Worker, health: HealthTracker, now: float) -> int | None:
        """Take a waiting task that suits the worker off the queue. Retries come first."""
        for index, since in self._retries.items():
            avoided = self.tasks[index].failed_on if now - since < _RETRY_ELSEWHERE_SECONDS else ()
            if health.may_start(worker, now, avoided):
                del self._retries[index]
                return index
        return self._fresh.popleft() if self._fresh and health.may_start(worker, now) else None

    def start(self, index: int, worker: Worker, shares: dict[str, int], now: float) -> AttemptId:
        task = self.tasks.changing(index)
        attempt = self.attempt_id(index, self.row.first_serial + task.attempts)
        task.attempts += 1
        running = Running(worker.id, now, 0, now, is_backup=bool(task.running), shares=shares)
        task.running[attempt.serial] = self.running[attempt] = running
        self._workers.started(worker, attempt)
        return attempt

    def attempt_row(
        self, attempt: AttemptId, now: float, ending: str, message: str = ""
    ) -> AttemptRow:
        running, live = self.running[attempt], self.profiler.live_profiles.get(attempt)
        return AttemptRow(
            self.job,
            attempt,
            running.worker,
            self.spec.phase,
            running.since,
            now,
            ending,
            running.is_backup,
            message,
            live.profile.peak_memory if live else 0,
        )

    def stop(self, attempt: AttemptId, now: float, ending: str, message: str = "") -> Running:
        """Take an attempt off its worker's slot, however it has ended."""
        self._effects.attempts.append(self.attempt_row(attempt, now, ending, message))
        self.profiler.stopped(attempt)
        self.set_backlog(attempt, None)
        running = self.running.pop(attempt)
        del self.tasks.changing(attempt.index).running[attempt.serial]
        self._workers.stopped(running.worker, attempt)
        if running.shares and ending in _SECONDS_TO_DIE:
            self._lingering_shares.append((now + _SECONDS_TO_DIE[ending], running.shares))
        return running

    def progressed(self, progress: AttemptProgress, now: float) -> None:
        """Take in what a heartbeat says of a running attempt."""
        running = self.running[progress.attempt]
        self.set_backlog(progress.attempt, progress.backlog)
        if progress.live_profile:
            self.profiler.update(progress.attempt, progress.live_profile)
        if progress.is_loading:
            running.loaded_at = running.moved_at = now
        if running.fraction != progress.fraction:
            running.fraction, running.moved_at = progress.fraction, now

    def set_backlog(self, attempt: AttemptId, backlog: Backlog | None) -> None:
        """An attempt that has no backlog is no longer expected to shed."""
        if backlog:
            self.backlogs[attempt] = backlog
        else:
            self.backlogs.pop(attempt, None)
            self.shed_requests.pop(attempt, None)

    def shed(self, index: int, remainder: Remainder, slots: int, now: float) -> None:
        """Shorten a task to what it has done, and make the rest into tasks for so many slots."""
        count = max(min(slots, remainder.pieces), 1)
        for piece in self.tasks.cut_off_rest(index, remainder, count):
            self.queue(piece, now)
        self._effects.has_new_tasks = True

    def pass_attempts_to_rest(self, index: int) -> int:
        """Give a task's count of attempts, and its history, to the one piece that it has just shed.

        That piece is taken off the queue, and its index is returned.
        """
        rest = self._fresh.pop()
        task, heir = self.tasks[index], self.tasks.changing(rest)
        heir.attempts, heir.history = task.attempts, task.history
        return rest

    def kill(self, attempt: AttemptId, now: float) -> None:
        running = self.stop(attempt, now, FailureKind.CANCELLED)
        self._effects.send(running.worker, Kill(attempt))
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
        if earlier:
            if _digest(earlier.result) == _digest(result):
                return False  # The earlier result stands, since later stages may have read it.
            self._count(earlier.result, Counter.subtract)
            if earlier.summed_load:
                self._take_from_sum(earlier.summed_load)
        self._count(result, Counter.update)
        task.winner = self._winner(seconds, result)
        return earlier is not None

    def _winner(self, seconds: float, result: TaskResult) -> Winner:
        """The result to store, without its list of loads if that is long."""
        output = result.map_output
        if not output or len(output.loads) <= _MOST_BYTES_OF_LOADS_IN_A_ROW:
            return Winner(seconds, result)
        row = self.changing_row()
        row.loads = row.loads or [0] * self.plan.config.buckets
        before = sum(row.loads)
        placement.add_loads(row.loads, output.loads)
        shortened = replace(result, map_output=replace(output, loads=b""))
        return Winner(seconds, shortened, sum(row.loads) - before)

    def _take_from_sum(self, load: int) -> None:
        """Which buckets had the load is unknown. The total, which picks a join's form, is right."""
        row = self.changing_row()
        total = max(sum(row.loads), load)
        row.loads = [own * (total - load) // total for own in row.loads]

    def _count(self, result: TaskResult, add: Callable[..., None]) -> None:
        """`add` is `Counter.update` or `Counter.subtract`."""
        for tally in result.steps:
            add(self.records, {tally.step: tally.records})
            add(self.counters, tally.counters)

    def _count_done(self, index: int, change: int) -> None:
        self.done += change
        self._share_done += change * self.tasks.piece(index).share

    def undo(self, index: int, now: float) -> None:
        """Make a task wait to run again, because its map output has gone."""
        self.tasks.changing(index).is_done = False
        self._count_done(index, -1)
        self.queue(index, now)

    def set_finished(self, at: float | None) -> None:
        row = self.changing_row()
        row.finished_at, row.profile = at, self.profiler.totals().profile()

    def as_finished(self) -> FinishedStage:
        results = [task.winner.result for task in self.tasks if task.winner]
        loads = placement.total_loads(self.plan.config.buckets, results)
        for bucket, load in enumerate(self.row.loads):
            loads[bucket] += load
        if len(self.tasks) == len(self.plan.tasks):
            return FinishedStage(self.plan, results, loads)
        # With its results in input order and its parts numbered so, a stage whose tasks have shed
        # is like any other.
        order = self.tasks.in_input_order()
        positions = sorted(range(len(order)), key=order.__getitem__)
        in_order = []
        for position, index in enumerate(order):
            numbered = (outcome.numbered(parts, position) for parts in results[index].parts)
            in_order.append(replace(results[index], parts=tuple(numbered)))
        return FinishedStage(self.plan, in_order, loads, tuple(positions))

    def status(self, now: float, title: str) -> StageReport:
        """Map outputs that go once the stage has finished do not move the bar back."""
        assert self._plan
        count = len(self.tasks)
        done = count if self.is_finished else self.done
        under_way: dict[int, float] = {}  # by task, the fraction that its furthest attempt has done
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
