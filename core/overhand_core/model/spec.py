"""A job as the master knows it: sizes, paths and numbers, and none of the user's code."""

from enum import StrEnum

from msgspec import Struct


class InputFile(Struct, frozen=True):
    path: str  # where the cluster reads it
    name: str  # what the user calls it
    size: int
    stamp: int = 0  # its modification time in nanoseconds, if it could change under the job
    format: int = 0  # an index into the step's input formats
    compression: str = ""
    splittable: bool = True


class SideFile(Struct, frozen=True):
    name: str
    path: str


class Placement(StrEnum):
    """What the engine must do before it knows which reducer gets a key."""

    MAP_ONLY = "map only"
    FIXED = "fixed"  # nothing: a map's buckets are the reducers
    SAMPLED = "sampled"  # choose cuts from a sample of the map's output
    BALANCED = "balanced"  # measure many small buckets and pack them onto reducers
    FOLDED = "folded"  # measure them only to choose n; bucket b goes to reducer b % n


class StepSpec(Struct, frozen=True):
    name: str
    placement: Placement
    reducers: int = 0  # 0 leaves the number to the engine
    split_size: int = 0  # and so does this
    max_attempts: int = 4
    task_timeout: float = 600
    side_files: tuple[SideFile, ...] = ()
    backup_attempts: bool = True
    skip_bad_records: int = 0
    check_combiner: bool = True
    packs_files: bool = True  # whether small files may share a map task


class Output(Struct, frozen=True):
    path: str = ""  # the folder that the cluster publishes
    staging: str = ""  # where attempts write, on the same file system
    name: str = ""  # what the user calls it; empty when the result is only iterated
    overwrite: bool = False
    client_path: str = ""  # the folder as the client reaches it
    is_in_store: bool = False  # The cluster cannot write there, so a client must fetch the files.
    typed: bool = False  # whether the files are Records


class JobSpec(Struct, frozen=True):
    id: str
    name: str
    steps: tuple[StepSpec, ...]
    files: tuple[InputFile, ...]
    output: Output
    bundle: str = ""  # the path of the job's code
    workspace: str = ""  # the folder for the data between steps
