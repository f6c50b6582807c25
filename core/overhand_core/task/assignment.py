"""What a runner hands to an attempt."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from overhand_core.api.job import Context
from overhand_core.packages.sites import Sites
from overhand_core.plan.tasks import StageConfig, Task
from overhand_core.shuffle.buckets import Run


class Assignment(NamedTuple):
    """A task, with what its runner has made ready for it on this machine."""

    config: StageConfig
    task: Task
    scratch: str  # an empty folder that is removed afterwards
    memory: int
    side_files: dict[int, dict[str, Path]]  # by step
    buckets_path: str  # where to leave the map output, if the stage makes one
    runs: Sequence[Iterable[Run]] = ()  # for each of the config's bucket inputs, in map order
    seconds_to_fetch: float = 0  # those runs
    sites: Sites = Sites()  # of the packages that came with the job
    bad_records: Mapping[int, dict[int, str]] = {}  # by step, `Skipper.failed` of an earlier run

    def new_context(self, step: int) -> Context:
        """A context that has only what all the step's tasks share, and that counts nothing."""
        attempt = self.task.attempt
        return Context(files=self.side_files[step], job_id=attempt.job, index=attempt.index)
