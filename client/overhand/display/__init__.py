"""Showing a job to a person. All of it goes to stderr, except what tasks print to stdout."""

import sys

from .base import Display
from .plain import PlainDisplay

__all__ = ["Display", "for_command_line", "for_library", "say_on_terminal"]


def _is_terminal() -> bool:
    return bool(sys.stderr and sys.stderr.isatty())


def say_on_terminal(text: str) -> None:
    if _is_terminal():
        print(text, file=sys.stderr)


def for_library() -> Display:
    if not _is_terminal():
        return Display()
    from .live import LiveDisplay  # Rich is slow to import.

    return LiveDisplay()


def for_command_line() -> Display:
    return for_library() if _is_terminal() else PlainDisplay()
