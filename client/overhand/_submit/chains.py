"""Several jobs as the steps of one."""

from collections.abc import Mapping
from typing import Any

from overhand_core.api.job import Job
from overhand_core.errors import UsageError
from overhand_core.settings import SETTINGS, Scope


class Chain:
    def __init__(self, jobs: list[Job]) -> None:
        self.jobs = jobs

    def overrides_for(self, step: int, overrides: Mapping[str, Any]) -> dict[str, Any]:
        scopes = {Scope.EVERY_STEP}
        if step == 0:
            scopes.add(Scope.INPUT)
        if step == len(self.jobs) - 1:
            scopes |= {Scope.LAST_SHUFFLE, Scope.OUTPUT}
        return {name: value for name, value in overrides.items() if SETTINGS[name].scope in scopes}

    def __repr__(self) -> str:
        return f"chain({', '.join(type(job).__name__ for job in self.jobs)})"


def chain(*jobs: Job | Chain) -> Chain:
    """One job in which each step reads the typed pairs that the step before it made."""
    if not jobs:
        raise UsageError("A chain needs at least one job.")
    return Chain([step for job in jobs for step in (job.jobs if isinstance(job, Chain) else [job])])
