"""Publishing on S3, which cannot rename. There, complete means that `_SUCCESS` exists.

Attempts write under a hidden prefix inside the output. To publish: claim the output, set a copy of
any earlier one aside, record the intent, remove the earlier output, copy the winners in, and write
the marker last. Earlier partitions that stay are not touched.
"""

from collections.abc import Callable, Sequence

from msgspec.structs import replace

from overhand_core import retry
from overhand_core.errors import Error, UsageError
from overhand_core.files import filesystem
from overhand_core.files.descriptions import Output, OutputFile
from overhand_core.files.filesystem.base import is_outage
from overhand_core.files.filesystem.s3 import S3

from . import marker, partitions
from .marker import STAGING

# A request's own retries last only a few seconds, and here the output may be half replaced.
_PATIENCE_SECONDS = 120


def staging_for(path: str, job_id: str) -> str:
    return f"{path}/{STAGING}{job_id}"


def _entries(names: list[str]) -> list[str]:
    """The names that are part of the output itself, and not of any job's staging."""
    return [name for name in names if not name.startswith(STAGING)]


def check(output: Output) -> None:
    if {"", ".", ".."} & set(output.path.split("/")[2:]):
        raise UsageError(
            f"The output {output.path} has //, . or .. in it, which servers treat differently."
        )
    names = filesystem.relative_names(output.path)
    claimed = _staging_folders_with("claim", output, names)
    if others := claimed - {output.staging}:
        raise UsageError(
            f"Another job is putting its output in {output.path}, or was cut off while it "
            f"did. If none is running, delete {min(others)}/claim. The next job that may "
            "overwrite the output will then first put back what was there."
        )
    if output.overwrite:
        # Roll back each job that was cut off and has lost its claim.
        for abandoned in sorted(_staging_folders_with("intent", output, names) - claimed):
            clean_up(replace(output, staging=abandoned))
            names = filesystem.relative_names(output.path)
    marker.check_replaceable(output, _entries(names))
    partitions.check(output)


def _staging_folders_with(note: str, output: Output, names: list[str]) -> set[str]:
    """The staging folders, of any job, that hold this note. `names` are all that the output has."""
    return {
        f"{output.path}/{folder}"
        for folder, _, inside in (name.partition("/") for name in names)
        if folder.startswith(STAGING) and inside == note
    }


def prepare(output: Output) -> None:
    try:
        check(output)
        _write(f"{output.staging}/started", b"")  # Better to find out now that it is read-only.
    except OSError as error:
        raise UsageError(
            f"The output {output.name or output.path} cannot be written: {error.strerror}."
        ) from None


def _patient(step: Callable[..., None]) -> Callable[..., None]:
    """Have a step retried through an outage. If it still fails, put the earlier output back."""

    def patient_step(output: Output, *arguments: object) -> None:
        try:
            retry.persist(lambda: step(output, *arguments), is_outage, _PATIENCE_SECONDS)
        except OSError as error:
            try:
                retry.persist(lambda: _roll_back(output), is_outage, _PATIENCE_SECONDS)
            except OSError:
                raise Error(f"{error}. Any earlier output is kept in {output.staging}.") from None
            raise

    return patient_step


@_patient
def get_ready(output: Output, files: Sequence[OutputFile]) -> None:
    intent = f"{output.staging}/intent"
    if not filesystem.exists(intent):
        # Of two jobs that get here together, at least one sees the other's claim.
        _write(f"{output.staging}/claim", b"")
        check(output)
        kept = set(partitions.kept(output, files))
        replaced = [
            name for name in _entries(filesystem.relative_names(output.path)) if name not in kept
        ]
        _copy(replaced, output.path, f"{output.staging}/earlier")
        _write(intent, marker.listing([file.name for file in files]))


@_patient
def switch(output: Output, files: Sequence[OutputFile]) -> None:
    _remove(output, _set_aside(output))
    kept = partitions.kept(output, files)
    files = partitions.needed(files, kept)
    S3().copy_all({f"{output.path}/{file.name}": file.path for file in files if not file.pieces})
    for file in files:
        if file.pieces:
            filesystem.join(file.pieces, f"{output.path}/{file.name}")
    names = [*(file.name for file in files), *kept]
    _write(f"{output.path}/{marker.MARKER}", marker.contents(output, names))


@_patient
def withdraw(output: Output) -> None:
    _remove(output, [])  # With no marker, the output counts as half published.
    _roll_back(output)


def _set_aside(output: Output) -> list[str]:
    """The names in the copy of the earlier output."""
    return filesystem.relative_names(f"{output.staging}/earlier")


def clean_up(output: Output) -> None:
    _roll_back(output)
    filesystem.remove(output.staging)


def _roll_back(output: Output) -> None:
    """If publishing had begun and not ended, put the earlier output back."""
    intent, earlier = f"{output.staging}/intent", f"{output.staging}/earlier"
    if filesystem.exists(intent):
        if not filesystem.exists(f"{output.path}/{marker.MARKER}"):
            _remove(output, marker.names_in(intent))
            _copy(_set_aside(output), earlier, output.path)
        S3().abort_uploads(f"{output.path}/")  # A large copy is a multipart upload too.


def _copy(names: list[str], source: str, target: str) -> None:
    """Copy the marker last, so that it never stands beside an incomplete output."""
    parts = [name for name in names if name != marker.MARKER]
    S3().copy_all({f"{target}/{name}": f"{source}/{name}" for name in parts})
    if marker.MARKER in names:
        S3().copy_all({f"{target}/{marker.MARKER}": f"{source}/{marker.MARKER}"})


def _remove(output: Output, names: list[str]) -> None:
    """Remove the marker, and only then these files."""
    S3().remove_all([f"{output.path}/{marker.MARKER}"])
    S3().remove_all([f"{output.path}/{name}" for name in names])


def _write(path: str, data: bytes) -> None:
    with filesystem.open_write(path) as file:
        file.write(data)
