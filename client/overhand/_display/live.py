"""Progress bars, for a terminal."""

import sys

from rich import progress
from rich.console import Console
from rich.table import Column

from overhand._results.result import Result
from overhand_core.messages.status import JobReport
from overhand_core.sizes import format_size

from .base import NOTICEABLE_BYTES, Display, stage_detail, stage_name, stages_to_show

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
        self._rows: dict[int | str, progress.TaskID] = {}  # by stage, or by direction of transfer

    def __exit__(self, *_: object) -> None:
        if self._bars.live.is_started:
            self._bars.stop()

    def progress(self, status: JobReport) -> None:
        if status.flow:  # A pipeline's summary says more, and a loop would fill the screen.
            self._bars.live.transient = True
        stages = stages_to_show(status)
        for row in self._rows.keys() - {"upload", "download", *(stage.number for stage in stages)}:
            self._bars.remove_task(self._rows.pop(row))
        for stage in stages:
            is_waiting = status.waiting_for and stage.done < stage.tasks
            detail = f"waiting for {status.waiting_for}" if is_waiting else stage_detail(stage)
            self._update(stage.number, stage_name(stage), stage.fraction, detail)

    def transferring(self, direction: str, done: int, total: int) -> None:
        if total >= NOTICEABLE_BYTES:
            self._update(direction, direction, done / total, format_size(total))

    def show_summary(self, result: Result) -> None:
        headline, *details = result.summary(sys.stderr)
        self._console.print(headline, style="bold green")
        self._console.print(*details, sep="\n")

    def _update(self, row: int | str, name: str, fraction: float, detail: str) -> None:
        if row not in self._rows:
            self._rows[row] = self._bars.add_task(name, total=1, detail=detail)
            self._bars.start()
        self._bars.update(self._rows[row], completed=fraction, detail=detail)
