"""The one policy for trying again: random pauses that double, until the caller's patience ends."""

from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

T = TypeVar("T")
MayPass = Callable[[BaseException], bool]  # whether an error may go away by itself


def persist(attempt: Callable[[], T], may_pass: MayPass, seconds: float) -> T:
    """Call `attempt` until it succeeds, or raises an error for which `may_pass` is false.

    The `seconds` run from the first failure. Once they are up, the last error is raised.
    """
    try:
        return attempt()
    except Exception as error:
        if not may_pass(error):
            raise
    import tenacity  # Only after a failure, because it is slow to import.

    return tenacity.Retrying(**_policy(may_pass, seconds))(attempt)


async def persist_async(
    attempt: Callable[[], Awaitable[T]], may_pass: MayPass, seconds: float
) -> T:
    try:
        return await attempt()
    except Exception as error:
        if not may_pass(error):
            raise
    import tenacity

    return await tenacity.AsyncRetrying(**_policy(may_pass, seconds))(attempt)


def _policy(may_pass: MayPass, seconds: float) -> dict[str, Any]:
    import tenacity

    longest_pause = max(seconds / 100, 0.1)
    return {
        "retry": tenacity.retry_if_exception(
            lambda error: isinstance(error, Exception) and may_pass(error)
        ),
        "wait": tenacity.wait_random_exponential(0.05, longest_pause),
        "stop": tenacity.stop_after_delay(seconds),
        "reraise": True,
    }
