"""Writes that wait to be carried out together."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from overhand._results.result import Result
from overhand_core.errors import UsageError, short
from overhand_core.terminal import printable_errors

from . import actions
from .actions import Action, JobRunner


@dataclass(frozen=True)
class LazyWrite:
    """What `write(lazy=True)` gives, for `write_all`."""

    action: Action
    runner: Callable[[], JobRunner]

    def __repr__(self) -> str:
        return f"<{self.action.call.label}, which runs when it is given to overhand.write_all>"


@printable_errors()
def write_all(writes: Iterable[LazyWrite]) -> list[Result]:
    """Carry out several lazy writes as one job, in which shared steps run once.

    No output appears unless the whole job succeeds. Skipped records go with the first.

    >>> numbers = overhand.from_items(range(4)).map(lambda n: n * n)
    >>> odd = numbers.filter(lambda n: n % 2).write("odd", lazy=True)
    >>> [result.output for result in overhand.write_all([odd, numbers.write("all", lazy=True)])]
    ['odd', 'all']
    """
    # A dataset and a result can be iterated too, which would run or read them.
    is_one = isinstance(writes, Result | str) or hasattr(writes, "write")
    if is_one or not isinstance(writes, Iterable):
        raise UsageError(
            f"write_all needs a list, not {short(writes)}. "
            "Write write_all([a.write(..., lazy=True), b.write(..., lazy=True)])."
        )
    if not (checked := list(map(_checked, writes))):
        return []
    if any(write.runner() is not checked[0].runner() for write in checked[1:]):
        raise UsageError(
            "write_all runs one job, and these datasets belong to different clients. "
            "Read them all with one client, or write them one by one."
        )
    first = actions.run(checked[0].runner, *(write.action for write in checked))
    return [first, *first.others]


def _checked(write: object) -> LazyWrite:
    if isinstance(write, LazyWrite):
        return write
    if isinstance(write, Result):
        raise UsageError(
            f"{write.output or 'A result'} has been written already. For write_all, "
            "add lazy=True to its write."
        )
    raise UsageError(
        f"write_all takes what dataset.write(output, lazy=True) returns, not {short(write)}."
    )
