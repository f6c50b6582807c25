"""How an output appears whole, or not at all. Each step can be cut short and run again.

  prepare     makes the staging folder, in which attempts write
  publish     gathers the winners' files for every output, and then switches each into place
  clean_up    removes the staging folder, and restores an earlier output that was not replaced

`folders` does this on disk and `objects` on S3. Both define `staging_for`, `check`, `prepare` and
`clean_up` as they are here, and the parts of `publish`: `get_ready`, `switch`, and `withdraw`,
which undoes `switch`. `marker` is the `_SUCCESS` file, `names` has the paths that a job may choose,
and `partitions` decides what stays under overwrite="partitions".
"""

import contextlib
from collections.abc import Sequence
from types import ModuleType

from overhand_core.errors import Error
from overhand_core.files import filesystem
from overhand_core.files.descriptions import Output, OutputFile

from . import folders
from .folders import explain_loss, is_published, is_ready, taking_turns
from .marker import MARKER, SKIPPED, SKIPPED_FILE

__all__ = [
    "MARKER",
    "SKIPPED",
    "SKIPPED_FILE",
    "explain_loss",
    "is_published",
    "is_ready",
    "taking_turns",
]

Publication = tuple[Output, Sequence[OutputFile]]


def _committer(path: str) -> ModuleType:
    if not filesystem.is_remote(path):
        return folders
    filesystem.check_writable(path)
    from . import objects

    return objects


def staging_for(path: str, job_id: str) -> str:
    """Where attempts write, out of the sight of whoever reads the output."""
    return str(_committer(path).staging_for(path, job_id))


def check(output: Output) -> None:
    """Refuse an output whose place is taken."""
    _committer(output.path).check(output)


def prepare(output: Output) -> None:
    with taking_turns([output.path] if output.partitioning else []):
        _committer(output.path).prepare(output)


def publish(*publications: Publication) -> None:
    """Publish several outputs. None shows until all are ready.

    If one then fails to switch, those that have switched are taken back.
    """
    # S3 is the likelier to fail, so it goes first.
    ordered = sorted(publications, key=lambda pair: not filesystem.is_remote(pair[0].path))
    switched = []
    shared = [output.path for output, _ in ordered if output.partitioning]
    with taking_turns(shared, is_publishing=True):
        for output, files in ordered:
            _committer(output.path).get_ready(output, files)
        try:
            for output, files in ordered:
                _committer(output.path).switch(output, files)
                switched.append(output)
        except BaseException:
            for output in switched:
                with contextlib.suppress(Error, OSError):  # The first error is the one to report.
                    _committer(output.path).withdraw(output)
            raise


def clean_up(output: Output) -> None:
    """Remove what the job left, whether or not it was published."""
    _committer(output.path).clean_up(output)
