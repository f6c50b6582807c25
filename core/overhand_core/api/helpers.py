"""`overhand.count` and `overhand.file`, for functions that have no job to ask."""

import contextlib
import contextvars
from collections.abc import Iterator
from pathlib import Path

from overhand_core.errors import Error

from .job import Job

_job = contextvars.ContextVar[Job | None]("job", default=None)
_jobs: list[Job] = []  # for threads that a function starts, which do not inherit that


@contextlib.contextmanager
def serving(job: Job) -> Iterator[None]:
    before = _job.get()
    _job.set(job)
    _jobs.append(job)
    try:
        yield
    finally:
        _job.set(before)
        del _jobs[max(at for at, one in enumerate(_jobs) if one is job)]


def serve_from_here(job: Job) -> None:
    """For the rest of this `contextvars` context, which is that of one call among many."""
    _job.set(job)


def running_job() -> Job | None:
    job = _job.get()
    return _jobs[-1] if job is None and _jobs else job


def count(name: str, amount: int = 1) -> None:
    """Add to a counter of the job that is calling this function. Outside a job it does nothing.

    >>> def parse(text):
    ...     overhand.count("digits", len(text))
    ...     return int(text)
    >>> overhand.from_items(["4", "15"]).map(parse).write("parsed").counters["digits"]
    3
    """
    if (job := running_job()) is not None:
        Job.count(job, name, amount)


def file(name: str) -> Path:
    """The local path of the side file with this base name.

    >>> _ = Path("stop.txt").write_text("the of")
    >>> words = overhand.from_items(["the", "end"]).with_settings(files=["stop.txt"])
    >>> list(words.filter(lambda word: word not in overhand.file("stop.txt").read_text().split()))
    ['end']
    """
    if (job := running_job()) is None:
        raise Error("overhand.file() works only inside a function that a job is running.")
    return Job.file(job, name)
