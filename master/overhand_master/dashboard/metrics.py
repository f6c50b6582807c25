"""The master's figures in Prometheus's format."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

from prometheus_client import CollectorRegistry, Metric, generate_latest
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


class MetricValues(NamedTuple):
    jobs: list[JobReport]
    workers: list[WorkerReport]
    tallies: dict[tuple[str, ...], float]  # by a counter's name and then its labels


class _MetricsCollector(Collector):
    def __init__(self, totals: MetricValues) -> None:
        self._totals = totals

    def collect(self) -> Iterator[Metric]:
        jobs, workers, tallies = self._totals
        yield _by_state("jobs", "Unfinished jobs.", ["pending", "running"], [j.state for j in jobs])
        yield _by_state("workers", "Workers.", ["alive", "draining"], [w.state for w in workers])
        stages = [stage for job in jobs for stage in job.stages]
        for name, meaning, value in (
            ("slots", "Slots on all workers.", sum(worker.slots for worker in workers)),
            ("slots_busy", "Slots that run an attempt.", sum(worker.running for worker in workers)),
            (
                "tasks_unfinished",
                "Planned tasks without a winner.",
                sum(s.tasks - s.done for s in stages),
            ),
            ("scratch_bytes", "Buckets that workers hold.", sum(w.scratch_bytes for w in workers)),
        ):
            yield GaugeMetricFamily(f"overhand_{name}", meaning, value)
        for name, (meaning, labels) in _COUNTERS.items():
            family = CounterMetricFamily(f"overhand_{name}", meaning, labels=labels)
            # Every series starts at 0, or increase() would miss its first event.
            for values in itertools.product(*(_LABEL_VALUES[label] for label in labels)):
                family.add_metric(values, tallies.get((name, *values), 0))
            yield family


def _by_state(name: str, meaning: str, usual: list[str], states: list[str]) -> Metric:
    family = GaugeMetricFamily(f"overhand_{name}", meaning, labels=["state"])
    for state in dict.fromkeys(usual + states):
        family.add_metric([str(state)], states.count(state))
    return family


def exposition(totals: MetricValues) -> bytes:
    registry = CollectorRegistry()
    registry.register(_MetricsCollector(totals))
    return generate_latest(registry)
