"""`overhand.count` and `overhand.file`, for functions that have no job to ask."""

import contextlib
import contextvars
from collections.abc import Iterator
from pathlib import Path

from overhand_core.errors import Error

from .job import Context

served_context = contextvars.ContextVar[Context | None]("context", default=None)
_contexts: list[Context] = []  # for threads that a function starts, which inherit no ContextVar


@contextlib.contextmanager
def serving(context: Context) -> Iterator[None]:
    before = served_context.get()
    served_context.set(context)
    _contexts.append(context)
    try:
        yield
    finally:
        served_context.set(before)
        del _contexts[max(at for at, served in enumerate(_contexts) if served is context)]


def serve_from_here(context: Context) -> None:
    """For the rest of one call among many, which has `contextvars` of its own."""
    served_context.set(context)


def running_context() -> Context | None:
    """That of the step whose function is running."""
    context = served_context.get()
    return _contexts[-1] if context is None and _contexts else context


def count(name: str, amount: int = 1) -> None:
    """Add to a counter of the job that is calling this function. Outside a job it does nothing.

    >>> def parse(text):
    ...     overhand.count("digits", len(text))
    ...     return int(text)
    >>> overhand.from_items(["4", "15"]).map(parse).write("parsed").counters["digits"]
    3
    """
    if (context := running_context()) is not None:
        context.count(name, amount)


def file(name: str) -> Path:
    """The local path of the side file with this base name.

    >>> _ = Path("stop.txt").write_text("the of")
    >>> words = overhand.from_items(["the", "end"]).with_settings(files=["stop.txt"])
    >>> list(words.filter(lambda word: word not in overhand.file("stop.txt").read_text().split()))
    ['end']
    """
    if (context := running_context()) is None:
        raise Error("overhand.file() works only inside a function that a job is running.")
    return context.file(name)
