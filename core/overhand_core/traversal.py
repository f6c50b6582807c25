"""Following the edges of any graph, be it of stages or of modules."""

from collections.abc import Callable, Iterable
from typing import TypeVar

T = TypeVar("T")


def reachable(starts: Iterable[T], neighbours: Callable[[T], Iterable[T]]) -> set[T]:
    """These nodes, their neighbours, and so on."""
    found, waiting = set[T](), list(starts)
    while waiting:
        if (node := waiting.pop()) not in found:
            found.add(node)
            waiting += neighbours(node)
    return found
