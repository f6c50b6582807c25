"""What the pages show. Only small snapshots are taken on the master's own thread."""

import asyncio
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from msgspec.structs import replace

from overhand_core.kernel.rules import RECORD_LOAD
from overhand_core.messages.status import JobReport, Update
from overhand_core.plan.graph import Phase
from overhand_core.plan.tasks import StagePlan, size_of
from overhand_core.profile.model import Profile
from overhand_master.journal import JournalReader
from overhand_master.scheduler.rows import AttemptRow
from overhand_master.server.master import Master

from . import profiles
from .metrics import Metrics

T = TypeVar("T")
_MOST_JOBS = 100
_MOST_REDUCER_BARS = 200
_MOST_WORKERS = 24  # on a job's timeline
_WAIT_SECONDS = 30


class _JobSnapshot(NamedTuple):
    """The fields that have defaults are empty once the job has ended."""

    update: Update
    slots: int  # in the whole cluster
    running: Sequence[AttemptRow] = ()
    reduce_plans: Sequence[tuple[str, StagePlan]] = ()  # each with the name of its step
    profiles: Sequence[Profile] = ()
    stuck: Sequence[dict[str, Any]] = ()


@dataclass
class Views:
    master: Master  # It may be used only through `_ask`.
    master_loop: asyncio.AbstractEventLoop
    journal: JournalReader

    def _ask(self, question: Callable[[], T]) -> T:
        async def on_the_masters_thread() -> T:
            return question()

        asked = asyncio.run_coroutine_threadsafe(on_the_masters_thread(), self.master_loop)
        return asked.result(_WAIT_SECONDS)

    def cluster(self) -> dict[str, Any]:
        master = self.master
        live, workers = self._ask(
            lambda: (master.live_statuses(), master.workers() + master.scheduler.workers.departed)
        )
        # A job that has ended between the two questions is in both answers.
        jobs = {
            job.id: replace(job, counters={}, error="", flow=(), profile=())
            for job in [*reversed(live), *self.journal.latest_jobs(_MOST_JOBS)]
        }
        return {"jobs": list(jobs.values()), "workers": workers}

    def job(self, job_id: str) -> dict[str, Any]:
        snapshot = self._ask(lambda: _snapshot(self.master, job_id))
        status, outcome = snapshot.update.status, snapshot.update.outcome
        if outcome:
            reducers = [
                _reducer_chart(step.name, [partition.records for partition in step.partitions])
                | {"hot_keys": step.hot_keys}
                for step in outcome.steps
                if step.partitions
            ]
        else:
            reducers = [
                _reducer_chart(name, [size // RECORD_LOAD for size in map(size_of, plan.tasks)])
                | {"is_estimate": True}
                for name, plan in snapshot.reduce_plans
            ]
        return {
            "status": status,
            "slots": snapshot.slots,
            "reducers": reducers,
            "output": outcome.output.name if outcome else "",
            "stuck": snapshot.stuck,
            **profiles.view(status, snapshot.profiles or self.journal.profiles(status.id)),
            **self._timeline(status, snapshot.running),
        }

    def _timeline(self, status: JobReport, running: Sequence[AttemptRow]) -> dict[str, Any]:
        """If there are too many workers to draw, those with unusual attempts are kept first."""
        unusual, ended = self.journal.bars(status)
        live = [row._asdict() | {"attempt": str(row.attempt)} for row in running]
        workers = list(dict.fromkeys(bar["worker"] for bar in unusual + live + ended))
        shown = workers[:_MOST_WORKERS]
        return {
            "attempts": [bar for bar in ended + live if bar["worker"] in shown],
            "workers_left_out": len(workers) - len(shown),
        }

    def cancel(self, job_id: str) -> bool:
        self._ask(lambda: self.master.cancel(job_id))
        return True

    def metrics(self) -> Metrics:
        master = self.master
        return self._ask(
            lambda: Metrics(master.live_statuses(), master.workers(), dict(master.metric_totals))
        )


def _snapshot(master: Master, job_id: str) -> _JobSnapshot:
    update = master.update(job_id)
    slots = sum(worker.slots for worker in master.scheduler.workers)
    job = master.scheduler.jobs.get(update.status.id)
    if not job:
        return _JobSnapshot(update, slots)
    running = [
        stage.attempt_row(attempt, master.now(), "running")
        for stage in job.stages
        for attempt in stage.running
    ]
    plans = [
        (job.spec.steps[stage.spec.steps[0]].name, stage.plan)
        for stage in job.stages
        if stage.tasks and stage.spec.phase is Phase.REDUCE
    ]
    return _JobSnapshot(update, slots, running, plans, job.profiles(), profiles.stuck_attempts(job))


def _reducer_chart(name: str, sizes: list[int]) -> dict[str, Any]:
    """With very many reducers, each bar is the largest of several neighbours."""
    reducers = range(len(sizes))
    width = math.ceil(len(sizes) / _MOST_REDUCER_BARS)
    tallest = (max(reducers[start:][:width], key=sizes.__getitem__) for start in reducers[::width])
    bars = [{"reducer": reducer, "records": sizes[reducer]} for reducer in tallest]
    return {"name": name, "count": len(sizes), "total": sum(sizes), "bars": bars}
