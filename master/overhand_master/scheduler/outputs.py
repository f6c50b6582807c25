"""The one owner of a job's map outputs: who holds each, and its loss, move and release."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

from overhand_core.messages.workers import Location, Release
from overhand_core.plan.tasks import AttemptId

from .effects import Effects
from .rows import Held
from .stage import StageRun
from .workers import Worker, Workers


class MapOutputs:
    """A map output is known by the attempt that made it. Only this class changes `TaskRow.held`."""

    def __init__(self, stages: Sequence[StageRun], workers: Workers, effects: Effects) -> None:
        self._stages, self._workers, self._effects = stages, workers, effects
        # By stage and then by worker, the indices of the tasks. No set here is empty.
        self._held: defaultdict[int, dict[str, set[int]]] = defaultdict(dict)
        self._locations: dict[int, tuple[Location, ...]] = {}  # a cache, by stage

    def restore(self) -> None:
        for stage in self._stages:
            for index, task in enumerate(stage.tasks):
                if task.held:
                    self._held[stage.number].setdefault(task.held.worker, set()).add(index)

    def holders(self) -> list[str]:
        return [worker for by_worker in self._held.values() for worker in by_worker]

    def holder_of(self, attempt: AttemptId) -> str | None:
        """None unless the attempt's map output is one that readers will ask for."""
        tasks = self._stages[attempt.stage].tasks
        held = tasks[attempt.index].held if attempt.index < len(tasks) else None
        return held.worker if held and held.serial == attempt.serial else None

    def held_by(
        self, worker: str, stage: int | None = None, by_time: float = math.inf
    ) -> Iterator[AttemptId]:
        """Outputs may be lost or moved while this is read."""
        for number in sorted(self._held) if stage is None else [stage]:
            for index in sorted(self._held[number].get(worker, ())):
                held = self._stages[number].tasks[index].held
                if held and held.since <= by_time:
                    yield self._stages[number].attempt_id(index, held.serial)

    def add(self, attempt: AttemptId, worker: str, now: float) -> None:
        task = self._stages[attempt.stage].tasks.changing(attempt.index)
        task.held = Held(worker, attempt.serial, now)
        self._held[attempt.stage].setdefault(worker, set()).add(attempt.index)
        self._locations.pop(attempt.stage, None)

    def move(self, attempt: AttemptId, worker: str, now: float) -> None:
        self._remove(attempt)
        self.add(attempt, worker, now)

    def lose(self, attempt: AttemptId, now: float) -> None:
        self._remove(attempt)
        self._stages[attempt.stage].undo(attempt.index, now)

    def _remove(self, attempt: AttemptId) -> None:
        task = self._stages[attempt.stage].tasks.changing(attempt.index)
        by_worker = self._held[attempt.stage]
        assert task.held
        by_worker[task.held.worker].remove(attempt.index)
        if not by_worker[task.held.worker]:
            del by_worker[task.held.worker]
        task.held = None
        self._locations.pop(attempt.stage, None)

    def release(self, stage: int, now: float) -> None:
        """Free all of a stage's outputs. If they are needed after all, they are made again."""
        for worker in sorted(self._held[stage]):
            attempts = tuple(self.held_by(worker, stage))
            self._effects.send(worker, Release(attempts))
            for attempt in attempts:
                self.lose(attempt, now)
        del self._held[stage]

    def connection_changed(self, worker: str) -> None:
        for stage in [stage for stage in self._locations if worker in self._held[stage]]:
            del self._locations[stage]

    def locations(self, stage: int) -> tuple[Location, ...] | None:
        """Where all of a stage's outputs are, or None while any of them is out of reach."""
        if stage not in self._locations and self._stages[stage].is_complete:
            holders = [self._workers.by_id[worker] for worker in sorted(self._held[stage])]
            if all(worker.is_connected for worker in holders):
                self._locations[stage] = tuple(self._location(worker, stage) for worker in holders)
        return self._locations.get(stage)

    def _location(self, worker: Worker, stage: int) -> Location:
        maps = tuple(sorted(self._held[stage][worker.id]))
        tasks = self._stages[stage].tasks
        serials = tuple(held.serial for index in maps if (held := tasks[index].held))
        return Location(stage, worker.id, worker.address, maps, serials)
