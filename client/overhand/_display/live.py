"""Progress bars, for a terminal."""

import sys

from rich import progress
from rich.console import Console
from rich.table import Column

from overhand._results.result import Result
from overhand._results.summary import summary
from overhand_core.messages.status import JobReport
from overhand_core.sizes import format_size

from .base import (
    NOTICEABLE_BYTES,
    Display,
    has_summary,
    key_of,
    stage_detail,
    stage_name,
    stages_to_show,
)

_ROOM_AFTER_NAMES = 38


class LiveDisplay(Display):
    def __init__(self) -> None:
        self._console = Console(stderr=True, markup=False, highlight=False)
        names = Column(no_wrap=True, max_width=max(self._console.width - _ROOM_AFTER_NAMES, 20))
        self._bars = progress.Progress(
            progress.TextColumn("{task.description}", markup=False, table_column=names),
            progress.BarColumn(),
            progress.TaskProgressColumn(),
            progress.TextColumn("{task.fields[detail]}", markup=False),
            progress.TimeElapsedColumn(),
            console=self._console,
            redirect_stdout=sys.stdout.isatty(),  # Prints that are piped must stay in their pipe.
        )
        self._rows: dict[object, progress.TaskID] = {}

    def __exit__(self, *_: object) -> None:
        if self._bars.live.is_started:
            self._bars.stop()

    def progress(self, status: JobReport) -> None:
        if status.flow:  # A pipeline's summary says more, and a loop would fill the screen.
            self._bars.live.transient = True
        stages = stages_to_show(status)
        keys = set(map(key_of, stages))
        for row in [row for row in self._rows if isinstance(row, tuple) and row not in keys]:
            self._bars.remove_task(self._rows.pop(row))
        for stage in stages:
            is_waiting = status.waiting_for and stage.done < stage.tasks
            detail = f"waiting for {status.waiting_for}" if is_waiting else stage_detail(stage)
            self._update(key_of(stage), stage_name(stage), stage.fraction, detail)

    def moving(self, direction: str, done: int, total: int) -> None:
        if total >= NOTICEABLE_BYTES:
            self._update(direction, direction, done / total, format_size(total))

    def summarise(self, result: Result) -> None:
        if has_summary(result):
            text = summary(result.name, result.seconds, result.outcome)
            headline, _, rest = text.partition("\n")
            self._console.print(headline, style="bold green")
            self._console.print(rest)
        super().summarise(result)

    def _update(self, row: object, name: str, fraction: float, detail: str) -> None:
        if row not in self._rows:
            self._rows[row] = self._bars.add_task(name, total=1, detail=detail)
            self._bars.start()
        self._bars.update(self._rows[row], completed=fraction, detail=detail)
