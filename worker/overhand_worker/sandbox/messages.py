"""What an agent and its task processes say to each other, besides assignments and live profiles."""

import pickle
import struct
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from overhand_core.plan.results import Backlog, Failure, TaskResult
from overhand_core.reuse.dependencies import Dependencies

LENGTH = struct.Struct("Q")


class ProgressUpdate(NamedTuple):
    """Sent while an attempt is making progress, or has work to shed."""

    fraction: float
    backlog: Backlog | None
    has_moved: bool = True  # The agent times the periods in which it has not.
    is_loading: bool = False


class Hold(NamedTuple):
    """From the agent: whether the calls that `concurrency` limits have to wait."""

    is_held: bool


class Leave(NamedTuple):
    """From the agent: stop any attempt, and leave the functions. The answer has any error."""

    problem: str = ""


@dataclass
class AttemptEnded:
    outcome: TaskResult | Failure
    dependencies: Dependencies | None = None  # if the attempt may be reused
    # By step, the records that a new process should leave out as it runs the task again.
    bad_records: Mapping[int, dict[int, str]] | None = None
    is_fresh: bool = False  # whether the process is fit for another attempt


def framed(message: object) -> bytes:
    data = pickle.dumps(message)
    return LENGTH.pack(len(data)) + data
