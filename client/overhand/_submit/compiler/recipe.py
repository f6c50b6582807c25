"""What a dataset is made from: a graph of the calls that built it."""

import os
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from overhand_core.api.job import Job
from overhand_core.api.partitioners import Partitioner
from overhand_core.formats.base import Format
from overhand_core.kernel import fields
from overhand_core.steps.base import Step
from overhand_core.steps.grouping import Keyed

AStep = TypeVar("AStep", bound=Step)


@dataclass(frozen=True)
class Call:
    """One of the user's calls, for messages."""

    label: str
    place: str

    @staticmethod
    def to(method: str, *shown: Any) -> "Call":
        frame = sys._getframe(1)
        while frame.f_back and str(frame.f_globals.get("__name__")).startswith("overhand."):
            frame = frame.f_back
        labels = ", ".join(fields.label(one) for one in shown if one is not None)
        return Call(f"{method}({labels})", f"{frame.f_code.co_filename}:{frame.f_lineno}")

    def of(self, code: AStep) -> AStep:
        code.label, code.place = self.label, self.place
        return code

    @property
    def title(self) -> str:
        return f"{self.label} at {os.path.basename(self.place)}"


@dataclass(frozen=True, eq=False)
class Node:
    call: Call
    parents: tuple["Node", ...]


@dataclass(frozen=True, eq=False)
class Reading(Node):
    input: object
    format: Format | None = None
    with_path: bool = False
    holds_items: bool = False  # whether it is Records with an item for each value, and no keys


@dataclass(frozen=True, eq=False)
class Narrow(Node):
    code: Step


@dataclass(frozen=True, eq=False)
class Grouping(Node):
    code: Keyed
    key: Any  # the field by which items meet
    key_in_result: Any = ()  # where that is in the items that come out; () if it is not known
    reducers: int | None = None
    partitioner: Partitioner | None = None


@dataclass(frozen=True, eq=False)
class Sorting(Node):
    key: Any


@dataclass(frozen=True, eq=False)
class Joining(Node):
    keys: tuple[Any, Any]
    how: str


@dataclass(frozen=True, eq=False)
class Union(Node):
    pass


@dataclass(frozen=True, eq=False)
class Limiting(Node):
    n: int
    is_preview: bool = False  # If so, it may give more, and should read as little as it can.


@dataclass(frozen=True, eq=False)
class Applying(Node):
    job: Job


def parents_first(ends: Sequence[Node]) -> Iterator[Node]:
    """Each node once. A loop can make a recipe too deep for recursion."""
    done: set[Node] = set()
    waiting = [(end, False) for end in reversed(ends)]
    while waiting:
        node, has_its_parents = waiting.pop()
        if node in done:
            continue
        if has_its_parents:
            done.add(node)
            yield node
        else:
            waiting += [(node, True), *((parent, False) for parent in reversed(node.parents))]
