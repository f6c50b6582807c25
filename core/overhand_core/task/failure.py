"""Turning an exception in a task into a typed failure, told in the user's own terms."""

import errno
import os
import shutil
import traceback

from msgspec.structs import replace

from overhand_core.errors import (
    ClusterError,
    Error,
    JobFailed,
    RetryableError,
    SetupError,
    StateWasCarried,
    UnsoundCombiner,
    WaitTimeout,
    step_at_fault,
    with_causes,
)
from overhand_core.plan.results import Failure, FailureKind, LostOutputs
from overhand_core.shuffle.buckets import LostBucket
from overhand_core.sizes import format_size

_OUR_PACKAGES = {"overhand", "overhand_core", "overhand_worker", "importlib", "contextlib"}
_LONGEST_MESSAGE = 20_000


def failure_of(error: BaseException, folders: list[str]) -> Failure:
    """`folders` are the ones that the task writes to."""
    return replace(_by_kind(error, folders), step=step_at_fault(error))


def _by_kind(error: BaseException, folders: list[str]) -> Failure:
    if isinstance(error, LostBucket) and error.origin:
        lost = LostOutputs(error.origin.stage, "", (error.origin.task,))  # The worker adds who.
        return Failure(FailureKind.LOST_BUCKET, str(error), lost=lost)
    if isinstance(error, UnsoundCombiner):
        return Failure(FailureKind.UNSOUND_COMBINER, str(error))
    if isinstance(error, StateWasCarried):
        return Failure(FailureKind.CARRIED_STATE, str(error))
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return no_space(error, folders)
    # A library that misses an optional dependency often raises an ImportError of its own.
    for cause in with_causes(error) if isinstance(error, ImportError) else ():
        if isinstance(cause, ModuleNotFoundError):
            return Failure(FailureKind.SETUP, f"{explain(error)}\n\n{_how_to_install(cause)}")
    if isinstance(error, SetupError):
        return Failure(FailureKind.SETUP, explain(error))
    kind = FailureKind.REFUSED if _would_recur(error) else FailureKind.ERROR
    return Failure(kind, explain(error))


def _would_recur(error: BaseException) -> bool:
    """Overhand's own errors are verdicts on the data or the job, unless the machine caused them."""
    is_ours = isinstance(error, Error) and _is_our_module(type(error).__module__)
    # The last three come from a hook that is itself a client of some cluster.
    may_pass = isinstance(error, RetryableError | ClusterError | JobFailed | WaitTimeout)
    return is_ours and not may_pass and not any(map(_is_the_machines_fault, with_causes(error)))


def _is_the_machines_fault(error: BaseException) -> bool:
    # gzip, bz2 and Arrow report damaged data as an OSError too, but with no number.
    has_number = isinstance(error, OSError) and error.errno is not None
    return has_number or isinstance(error, MemoryError | ConnectionError | TimeoutError)


def _how_to_install(error: ModuleNotFoundError) -> str:
    otherwise = "install it in their Python environment"
    if os.environ.get("OVERHAND_IMAGE"):
        otherwise = "list it in worker-requirements.txt and run `overhand up`"
    return (
        f"The workers do not have {error.name or 'that module'}. Name its package in the job's "
        f"`requirements`, or {otherwise}."
    )


def no_space(error: OSError, folders: list[str]) -> Failure:
    spaces = [
        f"{folder} has {format_size(usage.free)} free of {format_size(usage.total)}"
        for folder in folders
        if os.path.isdir(folder) and (usage := shutil.disk_usage(folder))
    ]
    return Failure(FailureKind.NO_SPACE, f"{error.strerror}: {'; '.join(spaces)}.")


def explain(error: BaseException) -> str:
    """A traceback without Overhand's frames, followed by the notes on where it happened."""
    text = "".join(_lines(error, set())).rstrip()
    if len(text) > _LONGEST_MESSAGE:
        text = f"{text[: _LONGEST_MESSAGE // 2]}\n[...]\n{text[-_LONGEST_MESSAGE // 2 :]}"
    return text.encode(errors="backslashreplace").decode()


def _lines(error: BaseException, seen: set[int]) -> list[str]:
    seen.add(id(error))
    lines = []
    cause = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
    if cause and id(cause) not in seen and _user_frames(cause):
        lines += [*_lines(cause, seen), "\nThat led to:\n\n"]
    if frames := _user_frames(error):
        lines += ["Traceback (most recent call last):\n", *frames.format()]
    notes = [f"{note}\n" for note in getattr(error, "__notes__", ())]
    if isinstance(error, SystemExit):
        return [*lines, f"SystemExit: a hook called sys.exit({error.code!r})\n", *notes]
    if isinstance(error, Error):
        return [*lines, f"{error}\n", *notes]
    return lines + traceback.format_exception_only(error)


def _user_frames(error: BaseException) -> traceback.StackSummary:
    summaries = traceback.extract_tb(error.__traceback__)
    frames = traceback.walk_tb(error.__traceback__)
    return traceback.StackSummary.from_list(
        summary
        for summary, (frame, _) in zip(summaries, frames, strict=False)
        if not _is_our_module(str(frame.f_globals.get("__name__")))
    )


def _is_our_module(name: str) -> bool:
    return name.partition(".")[0] in _OUR_PACKAGES
