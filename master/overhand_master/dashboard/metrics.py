"""The master's figures in Prometheus's format."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from overhand_core.messages.status import JobReport, State, WorkerReport
from overhand_core.plan.graph import Phase
from overhand_core.plan.results import FailureKind

_LABEL_VALUES: dict[str, list[str]] = {
    "state": [State.SUCCEEDED, State.FAILED, State.CANCELLED],
    "phase": [*Phase],
    "ending": ["succeeded", *FailureKind],
}
_COUNTERS = {
    "jobs_ended": ("Jobs that have ended.", ["state"]),
    "attempts": ("Attempts that have ended.", ["phase", "ending"]),
    "attempt_seconds": ("Time that slots have spent on those attempts.", ["phase"]),
    "shuffle_bytes": ("Bytes shuffled by the jobs that have ended.", []),
}


@dataclass
class Metrics(Collector):
    """A snapshot of the master, taken for one scrape."""

    jobs: list[JobReport]
    workers: list[WorkerReport]
    totals: dict[tuple[str, ...], float]  # by a counter's name and then its labels

    def collect(self) -> Iterator[Metric]:
        jobs, workers = self.jobs, self.workers
        yield _by_state("jobs", "Unfinished jobs.", ["pending", "running"], jobs)
        yield _by_state("workers", "Workers.", ["alive", "draining"], workers)
        yield GaugeMetricFamily(
            "overhand_slots", "Slots on all workers.", sum(worker.slots for worker in workers)
        )
        yield GaugeMetricFamily(
            "overhand_slots_busy",
            "Slots that run an attempt.",
            sum(worker.running for worker in workers),
        )
        yield GaugeMetricFamily(
            "overhand_tasks_unfinished",
            "Planned tasks without a winner.",
            sum(stage.tasks - stage.done for job in jobs for stage in job.stages),
        )
        yield GaugeMetricFamily(
            "overhand_scratch_bytes",
            "Buckets that workers hold.",
            sum(worker.scratch_bytes for worker in workers),
        )
        for name, (meaning, labels) in _COUNTERS.items():
            family = CounterMetricFamily(f"overhand_{name}", meaning, labels=labels)
            # Every series starts at 0, or increase() would miss its first event.
            for values in itertools.product(*(_LABEL_VALUES[label] for label in labels)):
                family.add_metric(values, self.totals.get((name, *values), 0))
            yield family


def _by_state(
    name: str, meaning: str, usual: list[str], reports: Sequence[JobReport | WorkerReport]
) -> Metric:
    """A gauge with a series for each of the `usual` states, and for any other that is met."""
    states = [str(report.state) for report in reports]
    family = GaugeMetricFamily(f"overhand_{name}", meaning, labels=["state"])
    for state in dict.fromkeys(usual + states):
        family.add_metric([state], states.count(state))
    return family
