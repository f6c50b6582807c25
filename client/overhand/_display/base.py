"""The displays that write plain lines, and the words for stages that all displays use."""

import sys
import time
from typing import Self

from overhand._results.result import Result
from overhand_core.messages.status import JobReport, StageReport, Update
from overhand_core.sizes import format_size
from overhand_core.terminal import printable

NOTICEABLE_BYTES = 4 << 20  # Smaller transfers are over before they could be shown.
_MOST_STAGES = 12
_UNREMARKED_SECONDS = 2  # how long a job may wait for a worker before the user is told
_SECONDS_BETWEEN_LINES = 5


def say(text: str) -> None:
    if sys.stderr:
        print(printable(text, keep="\n"), file=sys.stderr, flush=True)


def warn(result: Result) -> None:
    for warning in result.take_warnings():
        say(f"Warning: {printable(warning)}")


class Display:
    """The quietest display, which only passes on what tasks print and what is amiss."""

    _said_waiting_for = ""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        pass

    def show(self, update: Update) -> None:
        for printed in update.printed:
            stream = sys.stderr if printed.is_stderr else sys.stdout
            encoding = getattr(stream, "encoding", None) or "utf-8"
            text = printed.text.encode(encoding, "backslashreplace").decode(encoding)
            if printed.is_stderr or (stream and stream.isatty()):  # A pipe may be carrying data.
                text = printable(text, keep="\r\n")
            print(text, end="", file=stream, flush=True)
        self.progress(update.status)

    def progress(self, status: JobReport) -> None:
        if status.seconds > _UNREMARKED_SECONDS and status.waiting_for != self._said_waiting_for:
            self._said_waiting_for = status.waiting_for
            if status.waiting_for:
                say(f"Waiting for {status.waiting_for}.")

    def transferring(self, direction: str, done: int, total: int) -> None:
        """Show how many bytes an upload or a download has moved."""

    def summarise(self, result: Result) -> None:
        # A pipeline's actions that write nothing give their answer to the program.
        if result.output or not result.outcome.flow:
            self.show_summary(result)
        warn(result)

    def show_summary(self, result: Result) -> None:
        pass


def stages_to_show(status: JobReport) -> list[StageReport]:
    """Finished stages make way, the earliest first, if there are many."""
    finished = [stage for stage in status.stages if stage.done == stage.tasks]
    hidden = set(finished[: max(len(status.stages) - _MOST_STAGES, 0)])
    return [stage for stage in status.stages if stage not in hidden][:_MOST_STAGES]


def stage_name(stage: StageReport) -> str:
    if stage.title:
        return printable(stage.title)
    first = f"step {stage.step + 1} {stage.phase}" if stage.step else str(stage.phase)
    return " + ".join([first, *(f"step {step + 1} map" for step in stage.later_steps)])


def stage_detail(stage: StageReport) -> str:
    failures = f", failed attempts: {stage.failures}" if stage.failures else ""
    return f"{stage.done:,}/{stage.tasks:,} tasks{failures}"


class PlainDisplay(Display):
    """Progress as plain lines, for logs and pipes."""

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
