"""What a step of a pipeline needs to know of the steps before it in its task."""

from collections.abc import Iterable
from typing import NamedTuple

from overhand_core.api.job import Job
from overhand_core.pipeline.batches import MapBatches
from overhand_core.pipeline.grouping import Reduce
from overhand_core.pipeline.items import Calling, FlatMap, FromPairs, Map
from overhand_core.pipeline.operator import Operator

from .step import RunningStep


class Upstream(NamedTuple):
    may_yield: bool = False  # A generator may fill one object again for each item.
    may_hold_items: bool = False  # and pass them on after later ones have been read
    maker: Operator | None = None  # the last step whose function makes new items

    def then(self, job: Job) -> "Upstream":
        calls_apart = isinstance(job, Calling) and job.calls_apart
        may_hold_items = calls_apart or isinstance(job, MapBatches) or not isinstance(job, Operator)
        return Upstream(
            self.may_yield or isinstance(job, FlatMap | Reduce | FromPairs),
            self.may_hold_items or may_hold_items,
            job if isinstance(job, Map | FlatMap | MapBatches | Reduce) else self.maker,
        )


def upstreams_of(steps: Iterable[RunningStep]) -> dict[RunningStep, Upstream]:
    upstreams, so_far = {}, Upstream()
    for step in steps:
        upstreams[step] = so_far
        so_far = so_far.then(step.job)
    return upstreams
