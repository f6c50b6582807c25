"""The quietest display, which only passes on what tasks print and what is amiss."""

import sys
from typing import Self

from overhand._results.result import Result
from overhand_core.messages.status import JobReport, StageReport, Update
from overhand_core.terminal import printable

NOTICEABLE_BYTES = 4 << 20  # Smaller transfers are over before they could be shown.
_MOST_STAGES = 12
_UNREMARKED_SECONDS = 2  # how long a job may wait for a worker before the user is told


def say(text: str) -> None:
    if sys.stderr:
        print(printable(text, keep="\n"), file=sys.stderr, flush=True)


def warn(result: Result) -> None:
    for warning in result.take_warnings():
        say(f"Warning: {printable(warning)}")


class Display:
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
