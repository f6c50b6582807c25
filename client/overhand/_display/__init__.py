"""Showing a job to a person. All of it goes to stderr, except what tasks print to stdout."""

import re
import sys
from typing import Any

import msgspec

from overhand._results.summary import last_partitions
from overhand_core.messages.status import JobReport
from overhand_core.plan.outcome import Outcome

from .base import Display, PlainDisplay, say, warn
from .notebook import NotebookDisplay, is_notebook

__all__ = [
    "Display",
    "as_json",
    "for_command_line",
    "for_library",
    "print_json",
    "say",
    "say_on_terminal",
    "warn",
]


def _is_terminal() -> bool:
    return bool(sys.stderr and sys.stderr.isatty())


def say_on_terminal(text: str) -> None:
    if _is_terminal() or is_notebook():
        say(text)


def for_library() -> Display:
    if is_notebook():
        return NotebookDisplay()
    if not _is_terminal():
        return Display()
    from .live import LiveDisplay  # Rich is slow to import.

    return LiveDisplay()


def for_command_line() -> Display:
    return for_library() if _is_terminal() else PlainDisplay()


def as_json(status: JobReport, outcome: Outcome | None) -> dict[str, Any]:
    fields = msgspec.structs.asdict(status)
    if outcome:
        fields |= {
            "output": outcome.output.name,
            "partitions": last_partitions(outcome),
            "steps": outcome.steps,
        }
    return fields


def print_json(data: object, indent: int = 2) -> None:
    text = msgspec.json.format(msgspec.json.encode(data), indent=indent).decode()
    # JSON allows these control characters as they are, and some terminals obey them.
    print(re.sub(r"[\x7f-\x9f]", lambda found: f"\\u{ord(found[0]):04x}", text), flush=True)
