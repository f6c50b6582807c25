"""Overhand's exceptions, and the way they quote a user's data."""

import reprlib


class Error(Exception):
    """The base of every error that Overhand raises."""

    __module__ = "overhand"


class UsageError(Error, ValueError):
    """The job, its settings or its paths were refused before anything ran."""

    __module__ = "overhand"


class JobFailed(Error):
    """A job started and could not finish."""

    __module__ = "overhand"


class JobCancelled(Error):
    """A job was cancelled before it finished."""

    __module__ = "overhand"


class ClusterError(Error):
    """A cluster could not be started or reached, or it refused the caller."""

    __module__ = "overhand"


class WaitTimeout(Error, TimeoutError):
    """The wait is over, and the job is still running."""

    __module__ = "overhand"


class DamagedData(Error):
    """Bytes that Overhand wrote are no longer what it wrote."""


class SetupError(Error):
    """A task cannot start, and another attempt would fare no better."""


_brief = reprlib.Repr()
_brief.maxstring = _brief.maxother = 300
_brief.maxtuple = _brief.maxlist = _brief.maxdict = 20


def brief(value: object) -> str:
    """A repr that is short enough for a message, however large the value."""
    try:
        return _brief.repr(value)
    except ValueError:  # Python refuses to print an int of thousands of digits.
        return f"<a very large {type(value).__name__}>"
