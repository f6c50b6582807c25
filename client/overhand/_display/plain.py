"""Progress as plain lines, for logs and pipes."""

import sys
import time

from overhand._results.result import Result
from overhand_core.messages.status import JobReport
from overhand_core.sizes import format_size
from overhand_core.terminal import printable

from .base import NOTICEABLE_BYTES, Display, say, stage_detail, stage_name

_SECONDS_BETWEEN_LINES = 5


class PlainDisplay(Display):
    def __init__(self) -> None:
        self._said: dict[object, str] = {}
        self._last_line_at = time.monotonic()

    def progress(self, status: JobReport) -> None:
        self._say("job", f"Job {status.id}: {printable(status.name)}", is_news=True)
        if status.waiting_for:
            self._say("waiting", f"Waiting for {status.waiting_for}.", is_news=True)
        for stage in status.stages:
            line = f"{stage_name(stage)} {int(stage.fraction * 100)}% ({stage_detail(stage)})"
            self._say(stage.number, line, is_news=stage.done == stage.tasks)

    def transferring(self, direction: str, done: int, total: int) -> None:
        if total >= NOTICEABLE_BYTES:
            line = f"{direction} {100 * done // total}% of {format_size(total)}"
            self._say(direction, line, is_news=done == total)

    def show_summary(self, result: Result) -> None:
        say("\n".join(result.summary(sys.stderr)))

    def _say(self, topic: object, line: str, is_news: bool) -> None:
        is_due = time.monotonic() - self._last_line_at > _SECONDS_BETWEEN_LINES
        if (is_news or is_due) and self._said.get(topic) != line:
            self._said[topic], self._last_line_at = line, time.monotonic()
            say(line)
