"""One job's stages, from the first plan to the verdict."""

import heapq
from collections.abc import Iterable

from msgspec.structs import replace

from overhand_core.api import counters
from overhand_core.errors import Error
from overhand_core.messages.status import JobReport, State
from overhand_core.messages.workers import Install, Location, StageInfo
from overhand_core.plan.flow import flow_of, stage_title
from overhand_core.plan.outcome import stage_name
from overhand_core.plan.progress import Progress
from overhand_core.plan.results import TaskResult
from overhand_core.plan.tasks import AttemptId
from overhand_core.profile.model import LiveProfile, Profile, ProfileSummary
from overhand_core.traversal import reachable

from .effects import Effects, Remove
from .ending import JobEnding
from .health import HealthTracker
from .outputs import MapOutputs
from .resources import Resources
from .rows import (
    COMBINERS,
    JOB_WIDE,
    CombinersRow,
    EndingRow,
    EndingState,
    JobRow,
    Key,
    PlanRow,
    Row,
    StageRow,
    TaskRow,
)
from .stage import StageRun
from .workers import Worker, Workers


class JobRun:
    """Call `review` after anything that may have changed what the job needs."""

    def __init__(self, row: JobRow, workers: Workers, effects: Effects) -> None:
        self.id, self.spec, self.submitted_at = row.spec.id, row.spec, row.submitted_at
        self.workers, self.effects = workers, effects
        self.stages = [
            StageRun(self.id, number, stage, workers, effects)
            for number, stage in enumerate(self.spec.stages)
        ]
        self.outputs = MapOutputs(self.stages, workers, effects)
        self.health = HealthTracker(workers)
        self.resources = Resources(self.spec, self.stages)
        self.ending: JobEnding | None = None
        self.needed: list[StageRun] = []  # the planned stages whose waiting tasks should run
        self._progress = Progress(self.spec)
        self._links = self._progress.links
        self._open: list[StageRun] = []  # planned and not finished; empty if that is not known
        self._busy: set[int] = set()  # the stages that may have attempts or map outputs
        self._has_started = False

    def plan_first_stages(self) -> None:
        """Call this at submit, so that an input which cannot be cut into splits is refused."""
        for stage in self.stages:
            self._progress.plan(stage.number)

    def restore(self, rows: Iterable[tuple[Key, Row]], now: float) -> None:
        ending = None
        for key, row in rows:
            match row:
                case CombinersRow():
                    self._progress.dropped_combiners = row.dropped
                case EndingRow():
                    ending = row
                case PlanRow():
                    self.stages[key.stage].set_plan(row)
                    self._progress.plans[key.stage] = row.plan
                case StageRow():
                    self.stages[key.stage].row = row
                    if row.keeps_tasks_whole:
                        self._progress.kept_whole.add(key.stage)
                    self.stages[key.stage].profiler.include(row.profile or Profile())
                case TaskRow():
                    self.stages[key.stage].tasks.restore(key.slot, row)
                    self._has_started = True
        for stage in self.stages:
            stage.reindex(now)
            if stage.is_finished:
                self._progress.restore(stage.number, stage.as_finished())
            for attempt, running in stage.running.items():
                self.workers.started(self.workers.get_or_add(running.worker, now), attempt)
        if ending:
            self._wind_up(ending, now)
            return
        self._busy = set(self._progress.plans)
        self.outputs.restore()
        for holder in self.outputs.holders():
            self.workers.get_or_add(holder, now)
        self.review(now)

    def send_packages(self, worker: Worker) -> None:
        """Call this when the job is submitted, and whenever a worker connects."""
        if self.spec.shipments and worker.is_connected and not (self.ending or worker.is_leaving):
            self.health.installing.add(worker.id)
            worker.stage_infos.setdefault(self.id, {})
            self.effects.send(worker.id, Install(self.id, self.spec.shipments))

    def review(self, now: float) -> None:
        for stage in self._open or self.stages:
            if error := stage.tasks.due_error():
                self.end(State.FAILED, error, now)
        if self.ending:
            return
        # Most events finish no stage, and must not cost more in a job that has many.
        if not self._open or any(stage.is_complete for stage in self._open):
            try:
                self._advance(now)
            except Error as error:
                self.end(State.FAILED, f"{self.spec.name} failed: {error}", now)
        if not self.ending:
            self._update_needed_stages(now)

    def _advance(self, now: float) -> None:
        """Plan every stage whose parents have finished, and finish every stage that is complete."""
        progress = self._progress
        queue = [stage.number for stage in self._open or self.stages]
        still_open = set()
        while queue:
            stage = self.stages[heapq.heappop(queue)]
            if stage.number in progress.finished:
                continue
            plan = progress.plan(stage.number)
            if plan and not stage.is_planned:
                stage.open(plan, now)
            if stage.is_complete:
                stage.set_finished(now)
                progress.finish(stage.number, stage.as_finished())
                for child in self._links.children[stage.number]:
                    heapq.heappush(queue, child)
            elif stage.is_planned:
                still_open.add(stage.number)
        self._open = [self.stages[number] for number in sorted(still_open)]
        if progress.is_done:
            self._wind_up(EndingRow(EndingState.PUBLISHING, State.SUCCEEDED), now)
        elif paths := progress.unneeded_files():
            self.effects.commands.append(Remove(tuple(paths)))

    def _update_needed_stages(self, now: float) -> None:
        """A finished stage runs again only for a task that is waiting for its map outputs."""
        needed = reachable([stage.number for stage in self._open], self._awaited_by)
        self.needed = [self.stages[number] for number in sorted(needed)]
        self._busy |= needed
        for number in sorted(self._busy - needed, reverse=True):  # Readers come first.
            stage = self.stages[number]
            readers = (self.stages[reader] for reader in self._links.consumers[number])
            is_being_read = any(reader.running or not reader.is_finished for reader in readers)
            if not (stage.is_planned and is_being_read):
                stage.kill_all(now)
                self.outputs.release(number, now)
                self._busy.remove(number)

    def _awaited_by(self, number: int) -> Iterable[int]:
        """The stages whose map outputs this one needs in order to start an attempt."""
        stage = self.stages[number]
        return self._links.producers[number] if stage.waiting_tasks or stage.wants_backup else ()

    @property
    def attempts_running(self) -> int:
        return sum(len(self.stages[number].running) for number in self._busy)

    def idle_slots(self, now: float) -> int:
        idle = self.workers.idle.values()
        return sum(worker.free_slots for worker in idle if self.health.may_start(worker, now))

    def slots_promised(self, now: float) -> int:
        """How many idle slots wait for the pieces of attempts that have been asked to shed."""
        requests = (request for stage in self.needed for request in stage.shed_requests.values())
        return sum(request.slots_kept(now) for request in requests)

    def is_holder(self, worker: str, attempt: AttemptId) -> bool:
        """Whether reducers will ask this worker for the attempt's buckets."""
        return not self.ending and self.outputs.holder_of(attempt) == worker

    def has_its_inputs(self, stage: StageRun) -> bool:
        return None not in map(self.outputs.locations, self._links.producers[stage.number])

    def startable(self, now: float) -> list[StageRun]:
        return [
            stage
            for stage in self.needed
            if stage.waiting_tasks
            and self.has_its_inputs(stage)
            and self.resources.has_room(stage, now)
        ]

    def offer(self, worker: Worker, now: float) -> bool:
        """Start a task on the worker's free slot, if the job has one for it."""
        for stage in sorted(self.startable(now), key=lambda stage: len(stage.running)):
            index = stage.take(worker, self.health, now)
            if index is not None:
                self.launch(stage, index, worker, now)
                return True
        return False

    def launch(self, stage: StageRun, index: int, worker: Worker, now: float) -> None:
        locations: list[Location] = []
        for producer in sorted(self._links.producers[stage.number]):
            locations += self.outputs.locations(producer) or ()
        info = StageInfo(self.id, stage.number, stage.plan.config, tuple(locations))
        # While nothing has changed, both are made of the same objects, and so compare quickly.
        sent = worker.stage_infos.setdefault(self.id, {})
        if sent.get(stage.number) != info:
            self.effects.send(worker.id, info)
        sent[stage.number] = info
        attempt = stage.start(index, worker, self._shares_for(stage, now), now)
        self.effects.send(worker.id, stage.task_for(attempt))
        self._has_started = True

    def _shares_for(self, stage: StageRun, now: float) -> dict[str, int]:
        if not self.resources.free(stage, now):
            return {}
        starting = min(1 + stage.waiting_tasks, max(self.idle_slots(now), 1))
        return self.resources.grant(stage, starting, now)

    def succeeded(self, attempt: AttemptId, result: TaskResult, now: float) -> None:
        stage = self.stages[attempt.stage]
        worker = self.workers.by_id[stage.running[attempt].worker]
        self.health.succeeded(worker, stage.tasks[attempt.index].failed_on, now)
        if result.profile:
            stage.profiler.update(attempt, LiveProfile(result.profile))
        if result.remainder:
            stage.set_backlog(attempt, None)
            slots = 1 + self.idle_slots(now) - self.slots_promised(now)  # with the attempt's own
            slots = self.resources.most_pieces(stage, attempt, slots, now)
            stage.shed(attempt.index, result.remainder, 1 if result.stopped_by else slots, now)
            self.effects.log.append(f"{attempt.in_full} has shed the rest of its work")
        is_different = stage.win(
            attempt, replace(result, remainder=None, stopped_by=None, profile=None), now
        )
        if stage.spec.makes_buckets:
            self.outputs.add(attempt, worker.id, now)
        if is_different and stage.is_finished:
            self.effects.log.append(
                f"{attempt.in_full} came out differently, so all that came of it starts again"
            )
            stage.set_finished(None)
            self._restart(self._progress.reopen(stage.number), now)

    def drop_combiner(self, step: int, reason: str, now: float) -> list[int]:
        """Return the stages that have started again."""
        restarted = self._progress.drop_combiner(step, reason)
        self._restart(restarted, now)
        row = CombinersRow(self._progress.dropped_combiners)
        self.effects.changes[Key(self.id, JOB_WIDE, COMBINERS)] = row
        return restarted

    def restart_without_shedding(self, stage: StageRun, now: float) -> None:
        stage.changing_row().keeps_tasks_whole = True
        self._progress.kept_whole.add(stage.number)
        stage.profiler.carries_state = True
        self._restart(self._progress.restart(stage.number), now)

    def _restart(self, stages: list[int], now: float) -> None:
        self._open = []
        for number in stages:
            self.outputs.release(number, now)
            self.stages[number].start_new_epoch(now)

    def end(self, verdict: State, error: str, now: float) -> None:
        """Fail or cancel the job. Only the first verdict counts, so nothing stops a commit."""
        if not self.ending:
            self._wind_up(EndingRow(EndingState.FORGETTING, verdict, error), now)

    def _wind_up(self, row: EndingRow, now: float) -> None:
        outcome = None
        if row.verdict is State.SUCCEEDED:
            outcome = replace(self._progress.outcome(), profile=self._summaries())
        self.needed = []
        involved = [
            worker.id
            for worker in self.workers
            if worker.stage_infos.pop(self.id, None) is not None
        ]
        self.ending = JobEnding(self.spec, row, outcome, involved, self.effects, now)
        # Kill follows Forget, so that workers can first keep what the running attempts have done.
        for stage in self.stages:
            stage.kill_all(now)

    def note_idle_slots(self, seconds: float, now: float) -> None:
        for stage in self.needed:
            if stage.running:
                stage.profiler.idle_seconds += seconds * self.idle_slots(now)

    @property
    def stages_with_tasks(self) -> list[StageRun]:
        return [stage for stage in self.stages if stage.tasks]

    def profiles(self) -> tuple[Profile, ...]:
        return tuple(stage.profiler.totals().profile() for stage in self.stages_with_tasks)

    def _summaries(self) -> tuple[ProfileSummary, ...]:
        return tuple(
            stage.profiler.summary(stage_name(self.spec, stage.number))
            for stage in self.stages_with_tasks
        )

    def _waiting_for(self) -> str:
        workers = {worker.id for worker in self.workers.staying()}
        if self.ending or workers - self.health.installing:
            return ""
        if workers:
            return "the workers to install its packages"
        return "a worker: the cluster has none"

    def status(self, now: float) -> JobReport:
        outcome = self.ending.outcome if self.ending else None
        shown = self.stages_with_tasks
        return JobReport(
            self.id,
            self.spec.name,
            State.RUNNING if self._has_started else State.PENDING,
            self.submitted_at,
            now - self.submitted_at,
            tuple(stage.status(now, stage_title(self.spec, stage.spec)) for stage in shown),
            self._waiting_for(),
            counters=counters.within_limits(counters.total(stage.counters for stage in shown)),
            warnings=outcome.warnings if outcome else tuple(self._progress.warnings()),
            flow=flow_of(self.spec, lambda stage, step: self.stages[stage].records[step]),
            profile=self._summaries(),
        )
