"""All that the dashboard needs of the master. It may be used only on the master's own thread."""

from collections.abc import Mapping
from typing import Protocol

from overhand_core.messages.status import JobReport, Update
from overhand_master.scheduler import Scheduler


class MasterView(Protocol):
    scheduler: Scheduler

    @property
    def tallies(self) -> Mapping[tuple[str, ...], float]: ...
    def now(self) -> float: ...
    def update(self, job_id: str) -> Update: ...
    def live_statuses(self) -> list[JobReport]: ...
    def cancel(self, job_id: str) -> None: ...
