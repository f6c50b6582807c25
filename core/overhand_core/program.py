"""The half of a job that only task processes see: the user's objects."""

from dataclasses import dataclass

from .formats.base import Format
from .job import Job
from .partitioners import Partitioner


@dataclass(frozen=True)
class Step:
    """One job of a chain, with its settings resolved. Every attempt gets a fresh copy."""

    job: Job
    partitioner: Partitioner | None
    input_formats: tuple[Format, ...]
    output_format: Format
    compression: str = ""
    has_folders: bool = False  # whether its output is the user's, and so goes by `folder`
    part_name: str = "part-{letter}-{index:05}"
