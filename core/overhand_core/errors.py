"""Overhand's exceptions, and the way they quote a user's data."""

import contextlib
import reprlib
from collections.abc import Iterator


class Error(Exception):
    """The base of every error that Overhand raises."""

    __module__ = "overhand"


class UsageError(Error, ValueError):
    """The job, its settings or its paths were refused before anything ran."""

    __module__ = "overhand"


class JobFailed(Error):
    """A job started and could not finish."""

    __module__ = "overhand"

    id = ""  # the job's, for `resume`


class JobCancelled(Error):
    """A job was cancelled before it finished."""

    __module__ = "overhand"

    id = ""  # the job's, for `resume`


class ClusterError(Error):
    """A cluster could not be started or reached, or it refused the caller."""

    __module__ = "overhand"


class WaitTimeout(Error, TimeoutError):
    """The wait is over, and the job is still running."""

    __module__ = "overhand"


class RetryableError(Error):
    """Another attempt may fare better. A task that raises a plain `Error` is not tried again."""


class DamagedData(RetryableError):
    """Bytes that Overhand wrote are no longer what it wrote."""


class UnreadableRecord(Error):
    """One record cannot be parsed, in a file that is sound up to there."""


class UnsoundCombiner(Error):
    """Regrouping changed a combiner's result. The message has the counterexample."""


class StateWasCarried(Error):
    """A piece of a task has changed some state that the next piece had to start without."""


class SetupError(Error):
    """A task cannot start, and another attempt would fare no better."""


def with_causes(error: BaseException | None) -> Iterator[BaseException]:
    """An error and those that led to it, even if `from None` hides them."""
    while error is not None:
        yield error
        error = error.__context__


def blame(error: BaseException, step: int) -> bool:
    """Record that a step is at fault, unless another already is. Return whether this one is."""
    is_this_steps: bool = vars(error).setdefault("_overhand_step", step) == step
    return is_this_steps


def ask_for_origin(error: BaseException) -> None:
    """Ask the step before the one at fault to add the record that it was working on."""
    vars(error)["_overhand_lacks_origin"] = True


def takes_origin(error: BaseException) -> bool:
    """Whether the caller should answer `ask_for_origin`. Only the first to ask is told so."""
    return bool(vars(error).pop("_overhand_lacks_origin", False))


def step_at_fault(error: BaseException) -> int | None:
    return vars(error).get("_overhand_step")


@contextlib.contextmanager
def needs_extra(extra: str, feature: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise SetupError(
            f"{feature} needs {error.name or 'a package'}, which is not installed here. "
            f"Run: pip install 'overhand[{extra}]'"
        ) from None


_short = reprlib.Repr()
_short.maxstring = _short.maxother = 300
_short.maxtuple = _short.maxlist = _short.maxdict = 20


def short(value: object) -> str:
    """A repr that is short enough for a message, however large the value."""
    try:
        return _short.repr(value).encode(errors="backslashreplace").decode()
    except ValueError:  # Python refuses to print an int of thousands of digits.
        return f"<a very large {type(value).__name__}>"
