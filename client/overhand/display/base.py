"""The quietest display, which only passes on what tasks print."""

import sys
from typing import Self

from overhand_core.model.status import JobStatus, StageStatus, Update

from ..result import Result


class Display:
    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        pass

    def show(self, update: Update) -> None:
        for printed in update.printed:
            stream = sys.stderr if printed.is_stderr else sys.stdout
            encoding = getattr(stream, "encoding", None) or "utf-8"
            text = printed.text.encode(encoding, "backslashreplace").decode(encoding)
            print(text, end="", file=stream, flush=True)
        self.progress(update.status)

    def progress(self, status: JobStatus) -> None:
        pass

    def uploading(self, done: int, total: int) -> None:
        self.moving("upload", done, total)

    def downloading(self, done: int, total: int) -> None:
        self.moving("download", done, total)

    def moving(self, direction: str, done: int, total: int) -> None:
        pass

    def summarise(self, result: Result) -> None:
        pass


def stage_name(stage: StageStatus) -> str:
    return f"step {stage.step + 1} {stage.phase}" if stage.step else str(stage.phase)


def stage_detail(stage: StageStatus) -> str:
    failures = f", failed attempts: {stage.failures}" if stage.failures else ""
    return f"{stage.done:,}/{stage.tasks:,} tasks{failures}"


NOTICEABLE_BYTES = 4 << 20  # Smaller transfers are over before they could be shown.
