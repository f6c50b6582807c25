"""The types in which ended jobs are stored.

History outlives releases, so it shares no type with the messages, which are free to change. Each
`Stored` type mirrors a message field by field, and `encode` and `decode` convert by field name.
"""

from typing import TypeVar

import msgspec
from msgspec import Struct

from overhand_core.messages.status import JobReport
from overhand_core.messages.workers import Printed
from overhand_core.plan.outcome import Outcome
from overhand_core.profile.model import Profile

Value = TypeVar("Value", JobReport, Outcome, Printed, Profile)


class StoredStage(Struct):
    step: int
    phase: str
    tasks: int
    done: int
    running: int
    fraction: float
    failures: int
    seconds: float
    later_steps: tuple[int, ...] = ()  # from version 2
    number: int = 0  # from version 2
    title: str = ""  # from version 2


class StoredEdge(Struct):
    source: int
    records: int


class StoredNode(Struct):
    name: str
    inputs: tuple[StoredEdge, ...]
    records: int
    stages: tuple[int, ...]


class StoredFrame(Struct):
    function: str
    place: str
    source: str
    is_own: bool


class StoredStack(Struct):
    frames: tuple[int, ...]
    is_users: bool
    busy: float
    waiting: float


class StoredProfile(Struct):
    frames: tuple[StoredFrame, ...]
    stacks: tuple[StoredStack, ...]
    peak_memory: int


class StoredHotLine(Struct):
    place: str
    source: str
    seconds: float
    waiting: float


class StoredStageProfile(Struct):
    name: str
    functions: float
    engine: float
    waiting: float
    peak_memory: int
    hot_lines: tuple[StoredHotLine, ...]
    kept_whole: str


class StoredStatus(Struct):
    id: str
    name: str
    state: str
    submitted_at: float
    seconds: float
    stages: tuple[StoredStage, ...]
    error: str
    counters: dict[str, int]
    warnings: tuple[str, ...]
    flow: tuple[StoredNode, ...] = ()  # from version 2
    profile: tuple[StoredStageProfile, ...] = ()  # from version 2


class StoredPartition(Struct):
    records: int
    bytes: int


class StoredHotKey(Struct):
    text: str
    records: int


class StoredStep(Struct):
    name: str
    counters: dict[str, int]
    partitions: tuple[StoredPartition, ...]
    hot_keys: tuple[StoredHotKey, ...]
    drawn: int = 0  # from version 3


class StoredFile(Struct):
    name: str
    path: str
    size: int
    pieces: tuple[str, ...]
    digest: str = ""  # from version 2


class StoredPartitioning(Struct):
    columns: tuple[str, ...]
    suffix: str
    empty_part: bytes
    schemas: tuple[bytes, ...]


class StoredOutput(Struct):
    path: str
    staging: str
    name: str
    overwrite: bool
    client_path: str
    is_in_store: bool
    typed: bool
    # From version 2.
    client_host: str = ""
    partitioning: StoredPartitioning | None = None
    is_cache: bool = False
    holder: str = ""


class StoredWritten(Struct):
    files: tuple[StoredFile, ...]
    output: StoredOutput
    schemas: tuple[bytes, ...]


class StoredOutcome(Struct):
    steps: tuple[StoredStep, ...]
    files: tuple[StoredFile, ...]
    output: StoredOutput
    warnings: tuple[str, ...]
    schemas: tuple[bytes, ...]
    other_outputs: tuple[StoredWritten, ...] = ()  # from version 2
    flow: tuple[StoredNode, ...] = ()  # from version 2
    profile: tuple[StoredStageProfile, ...] = ()  # from version 2
    reuse: tuple[str, ...] = ()  # from version 2


class StoredAttempt(Struct):
    job: str
    stage: int
    epoch: int
    index: int
    serial: int


class StoredPrinted(Struct):
    attempt: StoredAttempt
    text: str
    is_stderr: bool


STORED_AS: dict[type, type[Struct]] = {
    JobReport: StoredStatus,
    Outcome: StoredOutcome,
    Printed: StoredPrinted,
    Profile: StoredProfile,
}


def encode(value: Value) -> bytes:
    stored = msgspec.convert(value, STORED_AS[type(value)], from_attributes=True)
    return msgspec.msgpack.encode(stored)


def decode(data: bytes, kind: type[Value]) -> Value:
    stored = msgspec.msgpack.decode(data, type=STORED_AS[kind])
    return msgspec.convert(stored, kind, from_attributes=True)
