"""The record of a job that is running or has failed, which lies beside its entries.

A master may die and leave a record that says its job is running. So on disk a job counts as running
only while its record is also locked.
"""

import contextlib
import fcntl

from msgspec.structs import replace

from overhand_core.plan.graph import Capacity, Resumed
from overhand_core.structs import FrozenStruct

from .entries import frame_of, read_frame, write_blocks
from .folders import STORAGE_ERRORS, Drafts, PrivateFolder

JOBS = "jobs"
Inputs = list[tuple[str, str]]  # the name and the identity of each


class JobRecord(FrozenStruct):
    name: str
    started_at: float
    steps: str  # a digest of their outlines and their graph
    files: Inputs
    reuse: bool
    resumed: tuple[Resumed, ...]  # the job itself, and then those that it took over
    is_running: bool
    capacity: Capacity | None = None


def record_name(job: str) -> str:
    return f"{JOBS}/{job}/record"


def write_record(folder: PrivateFolder, job: str, record: JobRecord) -> None:
    drafts: Drafts = {}
    with folder.drafting(record_name(job), drafts) as file:
        write_blocks(file, frame_of(record_name(job), record))
    folder.seal(drafts)


def lock_record(folder: PrivateFolder, job: str, held: contextlib.ExitStack) -> None:
    """Until `held` is closed. NFS locks a file exclusively only if it is open for writing."""
    if not folder.is_remote:
        file = held.enter_context(open(f"{folder.path}/{record_name(job)}", "r+b"))  # noqa: SIM115
        fcntl.flock(file, fcntl.LOCK_EX)


def read_record(folder: PrivateFolder, job: str) -> JobRecord | None:
    with contextlib.suppress(*STORAGE_ERRORS), folder.open(record_name(job)) as file:
        if not folder.is_private():
            return None
        record = read_frame(record_name(job), file, JobRecord)
        if folder.is_remote:
            return record
        try:  # The lock is shared, so that two readers do not take each other for the master.
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return record
        return replace(record, is_running=False)
    return None
