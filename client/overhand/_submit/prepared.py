"""A step that has been checked, with all that the client keeps beside its code."""

from pathlib import Path
from typing import Any, NamedTuple

from overhand_core.plan.graph import ToBuckets
from overhand_core.settings import Settings
from overhand_core.steps.base import Step


class PreparedStep(NamedTuple):
    code: Step  # If it has a job, that is a copy whose attributes include the overrides.
    settings: Settings
    shuffle: ToBuckets | None  # that follows a job's map; None if the job only maps
    side_files: dict[str, Path]
    requirements: tuple[str, ...]

    def with_code(self, **changes: Any) -> "PreparedStep":
        return self._replace(code=self.code.replace(**changes))
