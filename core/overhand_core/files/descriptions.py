"""The files that a job reads and writes, as they are described to those who run it."""

from overhand_core.structs import FrozenStruct


class InputFile(FrozenStruct):
    path: str  # where the cluster reads it
    name: str  # what the user calls it
    size: int
    stamp: int = 0  # its modification time in nanoseconds, if it could change under the job
    format: int | None = 0  # an index into the step's input formats; None for Records
    compression: str = ""
    splittable: bool = True
    identity: str = ""  # changes whenever its contents may have; empty if that cannot be told


class FileRange(FrozenStruct):
    """The records of a file that start at or after `start` and before `end`."""

    file: InputFile
    start: int
    end: int


class SideFile(FrozenStruct):
    name: str
    path: str


class Partitioning(FrozenStruct):
    """The layout of an output of which only the folders that are written get replaced."""

    columns: tuple[str, ...]  # of the `name=value` folders; none for a job's `folder`
    suffix: str  # of a part's name
    empty_part: bytes  # what an output that has no records holds, so that readers can open it
    schemas: tuple[bytes, ...] = ()  # of the earlier parts, which the new ones have to match
    # Known once the job has run: the columns whose folders go by value, and not by their text.
    typed_columns: tuple[str, ...] = ()


class Output(FrozenStruct):
    path: str = ""  # the folder that the cluster publishes
    staging: str = ""  # where attempts write, on the same file system
    name: str = ""  # what the user calls it; empty when the result is only iterated
    overwrite: bool = False
    client_path: str = ""  # the folder as the client reaches it
    is_in_store: bool = False  # The cluster cannot write there, so a client must fetch the files.
    typed: bool = False  # whether the files are Records
    client_host: str = ""  # the machine that `client_path` is on
    partitioning: Partitioning | None = None
    is_cache: bool = False  # It stays in the store while it is wanted, and then goes at once.
    holder: str = ""  # the client whose disappearance frees that cache
    lacks_header: bool = False  # whether its parts are CSV with none; known once the job has run


class OutputFile(FrozenStruct):
    name: str  # within the output folder
    path: str  # where the attempt wrote it
    size: int
    pieces: tuple[str, ...] = ()  # to be joined, in place of a path
    digest: str = ""  # of its contents, if a later stage reads it


def output_id(job_id: str, number: int) -> str:
    """Tells the folders of a job's several outputs apart."""
    return f"{job_id}_{number}" if number else job_id
