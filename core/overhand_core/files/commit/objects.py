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

_STAGING = "_overhand-"
# A request's own retries last only a few seconds, and here the output may be half replaced.
_PATIENCE_SECONDS = 120


def staging_for(path: str, job_id: str) -> str:
    return f"{path}/{_STAGING}{job_id}"


def _entries(names: list[str]) -> list[str]:
    """The names that are part of the output itself, and not of any job's staging."""
    return [name for name in names if not name.startswith(_STAGING)]


def check(output: Output) -> None:
    if {"", ".", ".."} & set(output.path.split("/")[2:]):
        raise UsageError(
            f"The output {output.path} has //, . or .. in it, which servers treat differently."
        )
    names = filesystem.relative_names(output.path)
    for staging, _, inside in (name.partition("/") for name in names):
        other = f"{output.path}/{staging}"
        if staging.startswith(_STAGING) and inside == "claim" and other != output.staging:
            raise UsageError(
                f"Another job is putting its output in {output.path}, or was cut off while it "
                f"did. If none is running, delete {other}/claim. The next job that may overwrite "
                "the output will then first put back what was there."
            )
    if output.overwrite and _undo_abandoned(output, names):
        names = filesystem.relative_names(output.path)
    marker.check_replaceable(output, _entries(names))
    partitions.check(output)


def _undo_abandoned(output: Output, names: list[str]) -> bool:
    """Roll back each job that was cut off and has lost its claim. Return whether there was any."""
    has_found_any = False
    for staging, _, inside in (name.partition("/") for name in names):
        if staging.startswith(_STAGING) and inside == "intent" and f"{staging}/claim" not in names:
            clean_up(replace(output, staging=f"{output.path}/{staging}"))
            has_found_any = True
    return has_found_any


def prepare(output: Output) -> None:
    try:
        check(output)
        _write(f"{output.staging}/started", b"")  # Better to find out now that it is read-only.
    except OSError as error:
        raise UsageError(
            f"The output {output.name or output.path} cannot be written: {error.strerror}."
        ) from None


def get_ready(output: Output, files: Sequence[OutputFile]) -> None:
    _persist(output, lambda: _get_ready(output, files))


def switch(output: Output, files: Sequence[OutputFile]) -> None:
    _persist(output, lambda: _switch(output, files))


def withdraw(output: Output) -> None:
    _persist(output, lambda: _remove(output, []))
    _persist(output, lambda: _roll_back(output))


def _persist(output: Output, step: Callable[[], None]) -> None:
    """Retry a step through an outage. If it still fails, put the earlier output back."""
    try:
        retry.persist(step, is_outage, _PATIENCE_SECONDS)
    except OSError as error:
        try:
            retry.persist(lambda: _roll_back(output), is_outage, _PATIENCE_SECONDS)
        except OSError:
            raise Error(f"{error}. Any earlier output is kept in {output.staging}.") from None
        raise


def _get_ready(output: Output, files: Sequence[OutputFile]) -> None:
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


def _switch(output: Output, files: Sequence[OutputFile]) -> None:
    _remove(output, _set_aside(output))
    kept = partitions.kept(output, files)
    files = partitions.needed(files, kept)
    S3().copy_all({f"{output.path}/{file.name}": file.path for file in files if not file.pieces})
    for file in files:
        if file.pieces:
            filesystem.join(file.pieces, f"{output.path}/{file.name}")
    names = [*(file.name for file in files), *kept]
    _write(f"{output.path}/{marker.MARKER}", marker.contents(names))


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
