"""A step that has been checked, with all that the client keeps beside its code."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from overhand_core.plan.graph import ToBuckets
from overhand_core.settings import Settings
from overhand_core.steps.base import Step


@dataclass(frozen=True)
class PreparedStep:
    code: Step  # If it has a job, that is a copy whose attributes include the overrides.
    settings: Settings
    shuffle: ToBuckets | None  # that follows a job's map; None if the job only maps
    side_files: dict[str, Path]
    requirements: tuple[str, ...]

    def with_code(self, **changes: Any) -> "PreparedStep":
        return replace(self, code=self.code.replace(**changes))
