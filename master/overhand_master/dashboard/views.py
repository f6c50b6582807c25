"""What the pages show. Only small snapshots come from the master's own thread."""

import asyncio
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from msgspec.structs import asdict

from overhand_core.kernel.rules import RECORD_LOAD
from overhand_core.plan.graph import Phase
from overhand_master.journal import JournalReader

from . import profiles, timeline
from .master import MasterView
from .metrics import MetricValues

T = TypeVar("T")
_MOST_JOBS = 100
_MOST_BARS = 200
_WAIT_SECONDS = 30


class Views:
    def __init__(self, master: MasterView, journal: Path, loop: asyncio.AbstractEventLoop) -> None:
        self._master, self._journal, self._loop = master, JournalReader(journal), loop

    def _ask(self, question: Callable[[], T]) -> T:
        async def on_the_masters_thread() -> T:
            return question()

        asked = asyncio.run_coroutine_threadsafe(on_the_masters_thread(), self._loop)
        return asked.result(_WAIT_SECONDS)

    def cluster(self) -> dict[str, Any]:
        master, workers = self._master, self._master.scheduler.workers
        live, everyone = self._ask(
            lambda: (master.live_statuses(), [*workers.statuses(master.now()), *workers.departed])
        )
        ended = self._journal.latest_jobs(_MOST_JOBS)
        jobs = {
            job.id: asdict(job) | {"counters": {}, "error": "", "flow": (), "profile": ()}
            for job in [*live[::-1], *ended]
        }
        return {"jobs": list(jobs.values()), "workers": everyone}

    def job(self, job_id: str) -> dict[str, Any]:
        master = self._master

        def snapshot() -> tuple[Any, ...]:
            update, now = master.update(job_id), master.now()
            job = master.scheduler.jobs.get(update.status.id)
            stages = job.stages if job else []
            running = [
                stage.record(attempt, now, "running")
                for stage in stages
                for attempt in stage.running
            ]
            slots = sum(worker.hello.slots for worker in master.scheduler.workers if worker.hello)
            planned = [
                (job.spec.steps[stage.spec.steps[0]].name, stage.plan)
                for stage in stages
                if job and stage.tasks and stage.spec.phase is Phase.REDUCE
            ]
            return update, running, planned, slots, job and profiles.live(job)

        update, running, planned, slots, live = self._ask(snapshot)
        status, outcome = update.status, update.outcome
        if outcome:
            reducers = [
                _bars(step.name, [part.records for part in step.partitions])
                | {"hot_keys": step.hot_keys}
                for step in outcome.steps
                if step.partitions
            ]
        else:
            reducers = [
                _bars(name, [plan.size_of(n) // RECORD_LOAD for n in range(len(plan.tasks))])
                | {"is_estimate": True}
                for name, plan in planned
            ]
        return {
            "status": status,
            "slots": slots,
            "reducers": reducers,
            "output": outcome.output.name if outcome else "",
            **profiles.view(
                status, live or profiles.JobProfiles(self._journal.profiles(status.id))
            ),
            **timeline.attempts(self._journal, status, running),
        }

    def log(self, job_id: str, attempt: str) -> str:
        return self._journal.log_of(job_id, attempt)

    def cancel(self, job_id: str) -> bool:
        self._ask(lambda: self._master.cancel(job_id))
        return True

    def totals(self) -> MetricValues:
        master = self._master
        return self._ask(
            lambda: MetricValues(
                master.live_statuses(),
                master.scheduler.workers.statuses(master.now()),
                dict(master.tallies),
            )
        )


def _bars(name: str, sizes: list[int]) -> dict[str, Any]:
    """With very many reducers, each bar is the largest of several neighbours."""
    width = -(-len(sizes) // _MOST_BARS)
    groups = (range(start, min(start + width, len(sizes))) for start in range(0, len(sizes), width))
    tallest = (max(group, key=sizes.__getitem__) for group in groups)
    bars = [{"reducer": reducer, "records": sizes[reducer]} for reducer in tallest]
    return {"name": name, "count": len(sizes), "total": sum(sizes), "bars": bars}
